"""Writes a value into bash so that it stays that value, whatever surrounds it."""

import re
import shlex
from collections.abc import Callable
from typing import Any

from sweepflow.spec import pending
from sweepflow.spec.bash import Heredoc, Slot
from sweepflow.spec.problems import Mistake
from sweepflow.spec.values import Raw, as_text, shown

_HARMLESS = re.compile(r"[\w@%+=:,./-]+", re.ASCII).fullmatch
_PLAIN = re.compile(r"[\w.+-]*", re.ASCII).fullmatch
# What bash takes for its own at the start of a command.
_SYNTAX = re.compile(
    r"\w+\+?=|(?:if|then|else|elif|fi|case|esac|for|select|while|until|do|done|in|function|time|coproc)$"
).match
_USE_ENV = 'pass it in a variable: env: {VALUE: "${{ ... }}"}, and $VALUE in the script'


def word(text: str) -> str:
    """One argument of a command."""
    if _HARMLESS(text):
        return text
    return pending.substitute(text, _harmless_or_quoted, _variable('"${%s}"'))


def _quoted(text: str) -> str:
    return "'" + _in_single(text) + "'"


def _harmless_or_quoted(text: str) -> str:
    return text if _HARMLESS(text) else _quoted(text)


def _in_single(text: str) -> str:
    return text.replace("'", "'\\''")


def _escaping(chars: str) -> Callable[[str], str]:
    table = str.maketrans({char: "\\" + char for char in chars})
    return lambda text: text.translate(table)


_in_double = _escaping('\\$`"')
_in_heredoc = _in_backticks = _escaping("\\$`")


def _plain(text: str) -> str:
    if not _PLAIN(text):
        message = f"{shown(text)} cannot be kept as text here, where only a number or a simple word is safe"
        raise Mistake(message, _USE_ENV)
    return text


def _variable(layout: str) -> Callable[[str, str, str], str]:
    def write(name: str, operator: str, default: str) -> str:
        return layout % (name + operator + (default if _PLAIN(default) else f'"{_in_double(default)}"'))

    return write


# For each quoting: how to write text there, and how to write a variable.
_WRITERS: dict[str, tuple[Callable[[str], str], Callable[[str, str, str], str]]] = {
    "bare": (_quoted, _variable('"${%s}"')),
    "single": (_in_single, _variable("'\"${%s}\"'")),
    "double": (_in_double, _variable("${%s}")),
    "ansi": (_escaping("\\'"), _variable("'\"${%s}\"$'")),
    "default": (lambda text: f'"{_in_double(text)}"', _variable('"${%s}"')),
    "heredoc": (_in_heredoc, _variable("${%s}")),
    "verbatim": (str, _variable("${%s}")),
    "comment": (lambda text: text.replace("\n", " "), _variable("${%s}")),
    "plain": (_plain, _variable("${%s}")),
}
_WITHOUT_BACKSLASH: dict[str, Callable[[str], str]] = {
    "bare": shlex.quote,
    "single": lambda text: text.replace("'", "'\"'\"'"),
}


def quote(value: Any, slot: Slot) -> str:
    if isinstance(value, list):
        if slot.quoting == "bare" and not slot.one_word:
            return " ".join([quote(item, slot) for item in value])
        value = " ".join(map(as_text, value))
    if isinstance(value, Raw):
        return pending.substitute(value, str, _variable("${%s}"))
    text = as_text(value)
    if slot.quoting == "none":
        raise Mistake(f"an expression cannot stand {slot.refusal[0]}", slot.refusal[1])
    if slot.requoted and (found := re.search(r"\{|[<>]\(", text)):
        raise Mistake(f"'{found[0]}' cannot be kept as text in quotes within quotes", _USE_ENV)
    if slot.in_array and slot.quoting in _WITHOUT_BACKSLASH and "'" in text:
        written = pending.substitute(text, _WITHOUT_BACKSLASH[slot.quoting], _WRITERS[slot.quoting][1])
    elif slot.quoting == "bare" and not slot.touchy and not _SYNTAX(text):
        written = word(text)
    else:
        written = pending.substitute(text, *_WRITERS[slot.quoting])
    if slot.heredoc and slot.quoting not in ("heredoc", "verbatim") and "\n" in written:
        raise Mistake("a line break cannot be kept in a command inside a here-document", _USE_ENV)
    if slot.heredoc and "\x01" in written:
        raise Mistake("bash can drop the control character 0x01 from a here-document", _USE_ENV)
    if slot.in_array and ("\x01" in written or "\x7f" in written):
        raise Mistake("bash can garble the control characters 0x01 and 0x7f in an array", _USE_ENV)
    return _in_backticks(written) if slot.in_backticks else written


def check_heredoc(script: str, start: int, end: int, heredoc: Heredoc) -> None:
    """No escape keeps a line from ending a here-document, or `<<-` from stripping a tab."""
    first = script.rfind("\n", 0, start) + 1
    last = script.find("\n", end)
    for line in script[first : last if last >= 0 else None].split("\n"):
        line = line.lstrip("\t") if heredoc.strips_tabs else line
        if line == heredoc.delimiter or (line.startswith(heredoc.delimiter) and ")" in line):
            fix = f"end the here-document with a word other than {heredoc.delimiter}"
            raise Mistake("a line of this value would end the here-document", fix)
    leads = script.startswith("\t", start, end) and not script[first:start].strip("\t")
    if heredoc.strips_tabs and (leads or "\n\t" in script[start:end]):
        raise Mistake("<<- would strip a tab from this value", "write << instead")
