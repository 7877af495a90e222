"""A bash command with expressions in it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from sweepflow.spec import quoting
from sweepflow.spec.bash import HOLE, Scan
from sweepflow.spec.problems import Mistake
from sweepflow.spec.template import Evaluator, Template, is_whole, joined, split
from sweepflow.spec.values import Place, Raw


class Script:
    """Scanned once, then filled in for each job."""

    def __init__(self, written: str, place: Place) -> None:
        self.written = written
        self.place = place
        self._literals, self.expressions = split(written, place)
        text = HOLE.join(self._literals)
        self._scan = scan = Scan(text)
        if scan.unclosed and self.expressions:
            raise Mistake(f"a {scan.unclosed} in this command is never closed", "close it", place)
        holes = sorted(scan.slots)
        self._slots = [scan.slots[hole] for hole in holes]
        for i, hole in enumerate(holes):
            if length := scan.open_names.get(hole):
                self._literals[i] = f"{self._literals[i][:-length]}{{{self._literals[i][-length:]}}}"
        self.is_one_expression = is_whole(self._literals)
        self._heredocs = any(slot.heredoc for slot in self._slots)
        # Arguments go in ahead of what trails the last command: a comment, a here-document, a line break.
        self._last_part = text.count(HOLE, 0, scan.end)
        self._trailing = len(text[scan.end :].partition(HOLE)[0])

    @property
    def ends_in_pipe(self) -> bool:
        return self._scan.ending == "piped"

    def values(self, scope: Evaluator) -> list[Any]:
        return [scope.value(expression) for expression in self.expressions]

    def fill(self, values: Sequence[Any], arguments: Sequence[str] = ()) -> str:
        texts = []
        for value, slot, expression in zip(values, self._slots, self.expressions, strict=True):
            try:
                texts.append(quoting.quote(value, slot))
            except Mistake as mistake:
                raise expression.locate(mistake) from None
        literals = self._with(arguments) if arguments else self._literals
        command = joined(literals, texts)
        if self._heredocs:
            self._check_heredocs(command, literals, texts)
        return command

    def _with(self, arguments: Sequence[str]) -> list[str]:
        if self._scan.ending == "compound" or self._scan.unclosed:
            fix = "end 'run' with the program that takes them, or write them in 'run' as ${{ }}"
            raise Mistake(
                "'args' cannot be appended: 'run' does not end in a simple command", fix, self.place
            )
        literals = list(self._literals)
        part = literals[self._last_part]
        cut = len(part) - self._trailing
        literals[self._last_part] = f"{part[:cut]} {' '.join(arguments)}{part[cut:]}"
        return literals

    def _check_heredocs(self, command: str, literals: list[str], texts: list[str]) -> None:
        end = 0
        for literal, text, slot, expression in zip(
            literals, texts, self._slots, self.expressions, strict=False
        ):
            end += len(literal) + len(text)
            try:
                if slot.heredoc:
                    quoting.check_heredoc(command, end - len(text), end, slot.heredoc)
            except Mistake as mistake:
                raise expression.locate(mistake) from None

    @cached_property
    def template(self) -> Template:
        return Template(
            lambda scope: Raw(self.fill(self.values(scope))), self.expressions, self.place, self.written
        )
