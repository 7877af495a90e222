"""The `command` of a Weights & Biases sweep, with its macros, as `run` and `args`."""

import re
import shlex
from typing import Any

from sweepflow.importers.emit import Code, literal
from sweepflow.importers.reading import Reading, about, expression
from sweepflow.spec import convert
from sweepflow.spec.problems import Mistake, suggest
from sweepflow.spec.values import Map

_DEFAULT = ("${env}", "${interpreter}", "${program}", "${args}")
_STYLES = {
    "args": ["equals", "booleans", "python"],
    "args_no_boolean_flags": ["equals", "python"],
    "args_no_equals": ["booleans", "python"],
    "args_no_hyphens": ["hydra"],
}
_WORDS = {
    "interpreter": "python",
    "args_json": "${{ point | tojson }}",
    "args_json_file": "${{ job.config }}",
}
_MACRO = re.compile(r"\$\{(env|program|interpreter|args\w*|envvar:\w+)\}", re.ASCII)


def job_keys(top: Map, reading: Reading, is_nested: bool) -> dict[str, Any]:
    with about(top, "command"):
        written = top.get("command") or list(_DEFAULT)
        if not isinstance(written, list):
            raise Mistake("'command' must be a list of words", "write one word on each line, after a '- '")
        words = [convert.named("command", convert.text, word) for word in written]
        styles = [word[2:-1] for word in words if word in map("${{{}}}".format, _STYLES)]
        own = [_word(word, top) for word in words if word != "${env}" and word[2:-1] not in styles]
        if len(styles) > 1 or not own:
            raise Mistake("'command' needs a program, and at most one macro for the arguments", "correct it")
    keys: dict[str, Any] = {"run": Code(" ".join(own))}
    if styles:
        keys |= {"args": expression("point"), "args_style": _STYLES[styles[0]] + ["dotted"] * is_nested}
        if words[-1][2:-1] != styles[0]:
            reading.note(f"${{{styles[0]}}} now comes last in the command, after the words that followed it")
        if is_nested:
            reading.note("nested parameters are passed with dotted names, such as optimizer.lr")
    return keys | {"config": _config(words, reading)}


def _config(words: list[str], reading: Reading) -> dict[str, Any]:
    if any("${args_json_file}" in word for word in words):
        reading.note("the parameters are in the JSON file alone, and not in wandb.config")
        return {"file": "parameters.json", "base": expression("point")}
    return {"base": expression("point | under('value')")}


def _word(word: str, top: Map) -> str:
    """The agent starts the program with no shell, so all but the macros is text."""
    parts = _MACRO.split(word)
    texts = [
        _macro(part, top) if i % 2 else literal(shlex.quote(part)) for i, part in enumerate(parts) if part
    ]
    return "".join(texts) or "''"


def _macro(name: str, top: Map) -> str:
    if name.startswith("envvar:"):
        return f'"${{{name.removeprefix("envvar:")}}}"'
    if name in _WORDS:
        return _WORDS[name]
    if name != "program":
        fix = "give it a line of its own" if name in (*_STYLES, "env") else suggest(name, (*_STYLES, *_WORDS))
        raise Mistake(f"the macro ${{{name}}} cannot be used here", fix)
    if top.get("program") is None:
        raise Mistake("the sweep names no 'program'", "add program: train.py", top.place)
    return literal(shlex.quote(convert.named("program", convert.text, top["program"])))
