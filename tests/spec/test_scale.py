"""Large plans. Their times are in the benchmarks."""

import json

import pytest

from tests.spec.support import argv, entry, plan_of, refused

MANY = 3000
POINTS = f"{{n: '${{{{ range({MANY}) }}}}'}}"


def test_a_fan_in_of_thousands() -> None:
    *parts, table = plan_of(f"""
        jobs:
          part: {{matrix: {POINTS}, run: x}}
          table: {{needs: part, run: "x ${{{{ needs.part.dirs }}}}"}}
    """).jobs
    assert table.needs == tuple(f"part-{n}" for n in range(MANY))
    assert argv(table.command) == [f"/home/runs/exp/{part.id}" for part in parts]


@pytest.mark.parametrize("step", [-1, 1])
def test_a_chain_thousands_deep(step: int) -> None:
    link = f"{{job: a, where: {{n: '${{{{ n + {step} }}}}'}}, optional: true}}"
    jobs = plan_of(entry(f"matrix: {POINTS}\nneeds: {link}")).jobs
    assert [job.needs for job in jobs] == [(f"a-{n + step}",) * (0 <= n + step < MANY) for n in range(MANY)]


def test_a_cycle_thousands_long_is_shown_in_short() -> None:
    jobs = [{"id": f"j{n}", "command": "x", "deps": [f"j{(n + 1) % MANY}"]} for n in range(MANY)]
    assert len(refused(json.dumps({"jobs": jobs}), "cycle", "more)", path="/p/x.json").message) < 200
