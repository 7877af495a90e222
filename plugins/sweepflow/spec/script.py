"""A bash command with expressions in it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from sweepflow.spec import quoting
from sweepflow.spec.bash import HOLE, Scan, Slot
from sweepflow.spec.problems import Mistake
from sweepflow.spec.template import Evaluator, Template, is_whole, joined, split
from sweepflow.spec.values import Place, Raw


class Script:
    """Scanned once, then filled in for each job."""

    def __init__(self, written: str, place: Place) -> None:
        self.written = written
        self.place = place
        self._literals, self.expressions = split(written, place)
        self.is_one_expression = is_whole(self._literals)
        self._slots = self._find_slots() if self.expressions else []
        self._heredocs = any(slot.heredoc for slot in self._slots)

    @cached_property
    def _scan(self) -> Scan:
        return Scan(HOLE.join(self._literals))

    def _find_slots(self) -> list[Slot]:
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
        """Which literal, and how far from its end: ahead of a comment, a here-document or a line break."""
        text, end = self._scan.script, self._scan.end
        return text.count(HOLE, 0, end), len(text[end:].partition(HOLE)[0])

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
        which, trailing = self._argument_place
        part = literals[which]
        cut = len(part) - trailing
        literals[which] = f"{part[:cut]} {' '.join(arguments)}{part[cut:]}"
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
