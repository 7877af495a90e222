"""Airflow parses a DAG file again only if its time is later than the end of the last parse."""

import os

from sweepflow.catalog.registry import note_parse, repeat_wake
from sweepflow.store.home import Home


def test_a_touch_during_a_parse_is_repeated_until_another_parse_begins(tmp_path):
    home = Home(tmp_path)
    home.loaders.mkdir(parents=True)
    home.catalog.mkdir(parents=True)
    loader = home.loaders / "sweepflow_dags.py"
    note_parse(home, loader.stem)
    os.utime(next(home.catalog.iterdir()), (100, 100))
    loader.touch()
    os.utime(loader, (101, 101))

    repeat_wake(home)
    assert loader.stat().st_mtime > 101

    os.utime(loader, (102, 102))
    note_parse(home, loader.stem)
    repeat_wake(home)
    assert loader.stat().st_mtime == 102
