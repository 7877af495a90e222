"""A command line read back into `args`, so that higher layers can change and remove its options."""

import shlex
from collections.abc import Sequence
from typing import Any

from sweepflow.spec.problems import Mistake
from sweepflow.spec.values import as_text, is_number, scalar, shown

_OPERATORS = ("&&", "||", "|", ";", "&", ">", ">>", "<", "2>", "2>&1", "&>")


def words(text: str) -> list[str]:
    try:
        found = shlex.split(text.replace("\\\n", " "))
    except ValueError as error:
        raise Mistake(f"the command cannot be split into words: {error}", "check its quotes") from None
    if operator := next((word for word in found if word in _OPERATORS), None):
        raise Mistake(f"the command goes on with {shown(operator)}", "keep only the program and its options")
    return found


def options(found: Sequence[str]) -> dict[str, Any]:
    """The words before the first option name the program, and are passed over."""
    given: dict[str, list[Any]] = {}
    values: list[Any] = []
    for word in found:
        if not word.startswith("-") or word == "-" or is_number(scalar(word)):
            values.append(_value(word))
            continue
        name, equals, value = word.removeprefix("--").partition("=")
        if name in given:
            raise Mistake(f"the command gives {word.partition('=')[0]} twice", "keep one of them")
        values = given[name] = [_value(value)] if equals else []
    return {name: items[0] if len(items) == 1 else items or True for name, items in given.items()}


def _value(word: str) -> Any:
    """`--fast False` and `--name null` have to reach the program again as they were."""
    number = scalar(word)
    return number if is_number(number) and as_text(number) == word else word
