"""A bash command with expressions in it, quoted so that each value stays that value."""

import re
import shlex
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from sweepflow.spec.expr.template import ExpressionScope, Template, is_complete, joined, split
from sweepflow.spec.parse import values
from sweepflow.spec.parse.problems import Mistake
from sweepflow.spec.parse.values import Place, Raw, as_text, shown
from sweepflow.spec.shell import arguments
from sweepflow.spec.shell.bash import HOLE, Heredoc, QuoteContext, Scan

_HARMLESS = re.compile(r"[\w@%+=:,./-]+", re.ASCII).fullmatch
_PLAIN = re.compile(r"[\w.+-]*", re.ASCII).fullmatch
# What bash takes for its own at the start of a command.
_SYNTAX = re.compile(
    r"\w+\+?=|(?:if|then|else|elif|fi|case|esac|for|select|while|until|do|done|in|function|time|coproc)$"
).match
_USE_ENV = 'pass it in a variable: env: {VALUE: "${{ ... }}"}, and $VALUE in the script'
_BARE = QuoteContext()
_PROGRAM = re.compile(r"\s*(?:\w+=\S*\s+)*+(?:\S*/)?([^\s;&|]+)").match
_PYTHON = re.compile(r"(?i:python)|\.py\b|\b(?:torchrun|accelerate|deepspeed|uv run)\b").search
_UTILITIES = (
    *("awk", "cat", "cp", "date", "deactivate", "echo", "grep", "gzip", "head", "ln", "ls", "mkdir", "mv"),
    *("rm", "rsync", "sed", "sleep", "sort", "sync", "tail", "tar", "tee", "touch", "wait"),
)
_BUILTINS = (".", "cd", "conda", "export", "module", "set", "source", "ulimit")


def word(text: str) -> str:
    """Quote text as one argument of a command."""
    if _HARMLESS(text):
        return text
    return values.substitute(text, _harmless_or_quoted, _variable('"${%s}"'))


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


def quote(value: Any, slot: QuoteContext) -> str:
    """Return the value as bash text that keeps its meaning in this context."""
    if isinstance(value, list):
        if slot.quoting == "bare" and not slot.one_word:
            return " ".join([quote(item, slot) for item in value])
        value = " ".join(map(as_text, value))
    if isinstance(value, Raw):
        return values.substitute(value, str, _variable("${%s}"))
    if isinstance(value, values.Placeholder) and (slot.quoting == "plain" or slot.requoted):
        quote(value.example, slot)
        value = re.sub(r"\W", "_", value, flags=re.ASCII)
    text = as_text(value)
    if slot.quoting == "none":
        raise Mistake(f"an expression cannot stand {slot.refusal[0]}", slot.refusal[1])
    if slot.requoted and (found := re.search(r"\{|[<>]\(", text)):
        raise Mistake(f"'{found[0]}' cannot be kept as text in quotes within quotes", _USE_ENV)
    if slot.in_array and slot.quoting in _WITHOUT_BACKSLASH and "'" in text:
        written = values.substitute(text, _WITHOUT_BACKSLASH[slot.quoting], _WRITERS[slot.quoting][1])
    elif slot.quoting == "bare" and not slot.touchy and not _SYNTAX(text):
        written = word(text)
    else:
        written = values.substitute(text, *_WRITERS[slot.quoting])
    if slot.heredoc and slot.quoting not in ("heredoc", "verbatim") and "\n" in written:
        raise Mistake("a line break cannot be kept in a command inside a here-document", _USE_ENV)
    if slot.heredoc and "\x01" in written:
        raise Mistake("bash can drop the control character 0x01 from a here-document", _USE_ENV)
    if slot.in_array and ("\x01" in written or "\x7f" in written):
        raise Mistake("bash can garble the control characters 0x01 and 0x7f in an array", _USE_ENV)
    return _in_backticks(written) if slot.in_backticks else written


def argument(parts: Any) -> str:
    """Return one word of `args` as bash text. It is given whole, or as a flag and its value."""
    if isinstance(parts, Raw):
        return quote(parts, _BARE)
    if isinstance(parts, str):
        return word(parts)
    return "".join(map(argument, parts)) if isinstance(parts[-1], Raw) else word("".join(parts))


def check_heredoc(script: str, start: int, end: int, heredoc: Heredoc) -> None:
    """Refuse a value that a here-document would change.

    No escape keeps a line from ending a here-document, or `<<-` from stripping a tab.
    """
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


class RunScript:
    """A job's `run`: scanned once, then filled in for each job."""

    def __init__(self, written: str, place: Place) -> None:
        self.written = written
        self.place = place
        self._literals, self.expressions = split(written, place)
        self.is_one_expression = is_complete(self._literals)
        self._slots = self._find_slots() if self.expressions else []
        self._heredocs = any(slot.heredoc for slot in self._slots)

    @cached_property
    def _scan(self) -> Scan:
        return Scan(HOLE.join(self._literals))

    def _find_slots(self) -> list[QuoteContext]:
        scan = self._scan
        if scan.unclosed:
            raise Mistake(f"a {scan.unclosed} in this command is never closed", "close it", self.place)
        holes = sorted(scan.slots)
        for i, hole in enumerate(holes):
            if length := scan.open_names.get(hole):
                self._literals[i] = f"{self._literals[i][:-length]}{{{self._literals[i][-length:]}}}"
        return [scan.slots[hole] for hole in holes]

    @cached_property
    def _argument_place(self) -> tuple[int, int]:
        """Return the literal that takes the arguments, and how far from its end they go."""
        # They go ahead of a comment, a here-document or a line break.
        text, end = self._scan.script, self._scan.end
        return text.count(HOLE, 0, end), len(text[end:].partition(HOLE)[0])

    @property
    def ends_in_pipe(self) -> bool:
        return self._scan.ending == "piped"

    @cached_property
    def _commands(self) -> list[str]:
        """The text of each pipeline."""
        text, starts = self._scan.script, self._scan.starts
        return [text[start:end] for start, end in zip(starts, [*starts[1:], self._scan.end], strict=False)]

    @cached_property
    def closing_utility(self) -> str | None:
        """The last command's name, if it only tidies up after a program that runs before it."""
        names = [found[1] for text in self._commands if (found := _PROGRAM(text))]
        follows_a_program = any(name not in (*_UTILITIES, *_BUILTINS) for name in names[:-1])
        return names[-1] if follows_a_program and names[-1] in _UTILITIES else None

    def attached(self, words: Sequence[Any]) -> Sequence[Any]:
        """Return the words as they are passed. Python's parsers take `--name=value`; a shell's may not."""
        is_due = arguments.dashed(words) and self._commands and _PYTHON(self._commands[-1])
        return arguments.attached(words) if is_due else words

    def values(self, scope: ExpressionScope) -> list[Any]:
        return [scope.value(expression) for expression in self.expressions]

    def command(self, values: Sequence[Any], words: Sequence[Any]) -> str:
        """Return the script with its expressions' values and the words of its `args`."""
        return str(self.fill(values, [argument(each) for each in self.attached(words)]))

    def fill(self, values: Sequence[Any], quoted: Sequence[str] = ()) -> str:
        texts = []
        for value, slot, expression in zip(values, self._slots, self.expressions, strict=True):
            try:
                texts.append(quote(value, slot))
            except Mistake as mistake:
                raise expression.locate(mistake) from None
        literals = self._with(quoted) if quoted else self._literals
        command = joined(literals, texts)
        if self._heredocs:
            self._check_heredocs(command, literals, texts)
        return command

    def _with(self, quoted: Sequence[str]) -> list[str]:
        if self._scan.ending == "compound" or self._scan.unclosed:
            fix = "end 'run' with the program that takes them, or write them in 'run' as ${{ }}"
            raise Mistake(
                "'args' cannot be appended: 'run' does not end in a simple command", fix, self.place
            )
        literals = list(self._literals)
        which, trailing = self._argument_place
        part = literals[which]
        cut = len(part) - trailing
        literals[which] = f"{part[:cut]} {' '.join(quoted)}{part[cut:]}"
        return literals

    def _check_heredocs(self, command: str, literals: list[str], texts: list[str]) -> None:
        end = 0
        for literal, text, slot, expression in zip(
            literals, texts, self._slots, self.expressions, strict=False
        ):
            end += len(literal) + len(text)
            try:
                if slot.heredoc:
                    check_heredoc(command, end - len(text), end, slot.heredoc)
            except Mistake as mistake:
                raise expression.locate(mistake) from None

    @cached_property
    def template(self) -> Template:
        return Template(
            lambda scope: Raw(self.fill(self.values(scope))), self.expressions, self.place, self.written
        )
