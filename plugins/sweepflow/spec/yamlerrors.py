"""The parser says what it expected. This says what the user most likely did."""

import re

import yaml

from sweepflow.spec.problems import Mistake
from sweepflow.spec.values import Place


def explain(error: yaml.MarkedYAMLError, lines: list[str], file: str) -> Mistake:
    given = filter(None, (error.problem_mark, error.context_mark))
    marks = [min(mark.line, len(lines) - 1) for mark in given] or [0]
    line, problem, context = lines[marks[0]], error.problem or "", error.context or ""
    place = Place(file, marks[0] + 1)
    if re.match(r" *\t", line):
        return Mistake("this line is indented with a tab", "indent with spaces", place)
    for number in (marks[0], max(marks[0] - 1, 0), marks[-1]):
        if re.search(r"(?:^ *|[:-])[^\S \t]", lines[number]):
            message = "this line has a no-break or other special space, as text from a web page often does"
            return Mistake(message, "type plain spaces instead", Place(file, number + 1))
    if "flow" in context and re.search(r"(?<![\"'])\$\{\{", line):
        fix = 'quote it: {lr: "${{ lr }}"}'
        return Mistake("an expression inside {...} or [...] needs quotes", fix, place)
    if "mapping values" in problem:
        fix = "check the indentation; if the ': ' is part of a value, quote the value or write it under '|'"
        return Mistake("YAML does not allow a ': ' here", fix, place)
    if "end of stream" in problem or "expected ':'" in problem:
        place = Place(file, marks[-1] + 1)
    where = f" {context} that starts on line {marks[-1] + 1}" if context.startswith("while") else ""
    return Mistake(
        f"this is not valid YAML: {problem}{where}", "check the indentation, quotes and brackets", place
    )
