"""Works out the variables that an array script derives from its index, without running any of it.

Only plain assignments at the top level are followed: words, lists, a list's item, and arithmetic.
"""

import ast
import operator
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sweepflow.spec.shell.bash import Scan

INDEX = "SLURM_ARRAY_TASK_ID"

_WORD = (
    r"""(?:"[^"]*"|'[^']*'|\$\(\((?:[^()]|\([^()]*\))*\)\)"""
    r"""|\$\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\}|[^\s;&|()<>"'`\\])*+"""
)
_ASSIGNMENT = re.compile(
    rf"[ \t]*(export +|declare +-a +|readonly +)?([A-Za-z_]\w*)=(\([^()]*\)|{_WORD})"
    r"(?=[ \t]*(?:#.*)?(?:\n|;|\Z))"
)
_OPENS = re.compile(r"\s*(?:if|for|while|until|case|function|\w+\s*\(\)|[{(])(?!\w)")
_LENGTH = re.compile(r"\$\{#(\w+)\[[@*]\]\}")
_ARITHMETIC = re.compile(r"\$\(\(((?:[^()]|\([^()]*\))*)\)\)")
_VARIABLE = re.compile(r"\$\{(\w+)(?::?-\w*)?\}|\$([A-Za-z_]\w*)")
_ITEM = re.compile(r"\$\{(\w+)\[([^][]+)\]\}")
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: int(a / b),
    ast.Mod: lambda a, b: a - b * int(a / b),
}

_Values = Mapping[str, str | list[str]]


class Assignment(NamedTuple):
    name: str
    # Where it is in the script.
    start: int
    end: int
    is_exported: bool
    # For each index of the array.
    values: Sequence[str | list[str]]


class _Unknown(Exception):
    """Only bash could say what this is."""


def assignments(script: str, indices: Sequence[int]) -> list[Assignment]:
    """Return the assignments whose values are certain, up to the first branch, loop or function."""
    tasks: list[dict[str, str | list[str]]] = [{INDEX: str(index)} for index in indices]
    found = []
    for start in Scan(script).starts:
        if _OPENS.match(script, start) or script[:start].rstrip().endswith(("then", "do", "{")):
            break
        written = _ASSIGNMENT.match(script, start)
        if not written or script[:start].rstrip().endswith(("&&", "||")):
            continue
        if len(re.findall(rf"(?<![\w-]){written[2]}(?:\[.*\])?\+?=", script)) > 1:
            continue
        try:
            is_constant = "$" not in written[3]
            values = [_value(written[3], task) for task in tasks[: 1 if is_constant else None]]
        except (_Unknown, ValueError, SyntaxError, ArithmeticError, IndexError):
            continue
        values *= len(tasks) if is_constant else 1
        for task, value in zip(tasks, values, strict=True):
            task[written[2]] = value
        found.append(
            Assignment(
                written[2], start, written.end(), written[1] is not None and "export" in written[1], values
            )
        )
    return found


def _value(text: str, known: _Values) -> str | list[str]:
    if re.search(r"[`\\~*?]", _ARITHMETIC.sub("", _ITEM.sub("", text))):
        raise _Unknown
    if text.startswith("("):
        if re.search(r"[${]", text):
            raise _Unknown
        return shlex.split(text[1:-1], comments=True)
    if "$" not in text:
        return "".join(shlex.split(text))
    if "'" in text:
        raise _Unknown
    text = _LENGTH.sub(lambda found: str(len(_list(found[1], known))), text.replace('"', ""))
    text = _VARIABLE.sub(lambda found: _text(found[1] or found[2], known), text)
    text = _ARITHMETIC.sub(lambda found: str(_number(found[1], known)), text)
    text = _ITEM.sub(lambda found: _list(found[1], known)[_number(found[2], known)], text)
    if "$" in text:
        raise _Unknown
    return text


def _text(name: str, known: _Values) -> str:
    if not isinstance(value := known.get(name), str):
        raise _Unknown
    return value


def _list(name: str, known: _Values) -> list[str]:
    if not isinstance(value := known.get(name), list):
        raise _Unknown
    return value


def _number(text: str, known: _Values) -> int:
    def of(node: ast.expr) -> int:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name) if re.fullmatch(r"-?(?:0|[1-9]\d*)", value := _text(name, known)):
                return int(value)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](of(left), of(right))
        raise _Unknown

    return of(ast.parse(text.strip(), mode="eval").body)
