"""Short forms of an axis's values that still tell them apart, for places with little room."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

_LONG_NUMBER, _LONG_TEXT = 7, 18
_FRACTION = re.compile(r"[-+]?(\d*\.\d+(e[-+]?\d+)?|\d+e-\d+)", re.IGNORECASE)


def short_labels(labels: Iterable[Mapping[str, str]]) -> dict[str, dict[str, str]]:
    """Return the short form of each value of each axis, given the labels of some jobs or rows."""
    values: dict[str, dict[str, None]] = {}
    for each in labels:
        for axis, label in each.items():
            values.setdefault(axis, {})[label] = None
    return {axis: dict(zip(each, _shortened(list(each)), strict=True)) for axis, each in values.items()}


def elided(text: str, room: int) -> str:
    """Return at most `room` characters. The middle goes, since names tend to differ at their ends."""
    return text if len(text) <= room else f"{text[: (room - 1) // 2]}…{text[-(room // 2) :]}"


def _shortened(labels: list[str]) -> list[str]:
    for digits in range(3, 17):
        if _are_distinct(rounded := [_rounded(label, digits) for label in labels]):
            labels = rounded
            break
    steps: tuple[Callable[[list[str]], list[str]], ...] = (_base_names, _without_ending, _without_beginning)
    for step in steps:
        if max(map(len, labels)) > _LONG_TEXT and _are_distinct(shorter := step(labels)):
            labels = shorter
    return labels


def _are_distinct(labels: Sequence[str]) -> bool:
    return all(labels) and len(set(labels)) == len(labels)


def _rounded(label: str, digits: int) -> str:
    if len(label) <= _LONG_NUMBER or not _FRACTION.fullmatch(label):
        return label
    value = float(label)
    text = f"{value:.{digits - 1}e}" if abs(value) < 0.01 else f"{value:.{digits}g}"
    return min(label, re.sub(r"\.?0*e(-?)\+?0*(?=\d)", r"e\1", text) if "." in text else text, key=len)


def _base_names(labels: list[str]) -> list[str]:
    """Drop folders, and the owner of a Hugging Face name."""
    return [label.rstrip("/").rpartition("/")[2] for label in labels]


def _without_ending(labels: list[str]) -> list[str]:
    """Drop the last words, where all labels have them."""
    return [label[::-1] for label in _without_beginning([label[::-1] for label in labels])]


def _without_beginning(labels: list[str]) -> list[str]:
    """Drop the first words, where all labels have them."""
    shared = re.match(r"(?s).*[-_/ ,]", os.path.commonprefix(labels)) if len(labels) > 1 else None
    return [label[shared.end() :] for label in labels] if shared else labels
