"""One `${{ }}`: compiled once, evaluated for many jobs."""

import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.visitor import NodeTransformer

from sweepflow.spec.expr import sandbox
from sweepflow.spec.expr.functions import FUNCTIONS, SANDBOX
from sweepflow.spec.expr.sandbox import settle
from sweepflow.spec.parse.decoding import check_text
from sweepflow.spec.parse.problems import Mistake, suggest
from sweepflow.spec.parse.values import Place

_DOTTED = re.compile(r"(?!(?:[Tt]rue|[Ff]alse|[Nn]one|not)\b)[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*", re.ASCII)
# What Python raises when an operator, a method or a filter is given the wrong thing.
_FAILURES = (
    TemplateError,
    ArithmeticError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    AssertionError,
)

# A key or an index that is written out, or None for one that is computed.
Step = str | int | None


class Names(Protocol):
    """Looks up the names that an expression uses."""

    def lookup(self, name: str) -> Any: ...


class Expression:
    """One compiled `${{ }}`. Call it with a job's names to get its value."""

    __slots__ = ("_function", "error", "place", "source")

    def __init__(self, source: str, place: Place) -> None:
        self.source = source.strip()
        self.place = place
        # Kept rather than raised, so that a text can report each of its broken expressions.
        self.error: Mistake | None = None
        try:
            self._function = _compile(self.source)
        except Mistake as mistake:
            self.error = self.locate(mistake)

    def __call__(self, names: Names) -> Any:
        if self.error:
            raise self.error.with_traceback(None)
        try:
            return self._function(names)
        except Mistake as mistake:
            raise self.locate(mistake) from None
        except (*_FAILURES, RecursionError) as error:
            fix = "check the kinds of its values; '~' joins texts, and '| int' makes a number"
            raise self.locate(Mistake(str(error) or type(error).__name__, fix)) from None

    def locate(self, mistake: Mistake) -> Mistake:
        if mistake.place is None:
            source = " ".join(self.source.split())
            mistake.message += f", in ${{{{ {source if len(source) <= 60 else source[:57] + '...'} }}}}"
        return mistake.at(self.place, self.source)

    @property
    def paths(self) -> tuple[tuple[str, ...], ...]:
        """Return all that it could read, in any branch: `vars.a[b]` gives `vars.a` and `b`."""
        return _paths(self.source)

    @property
    def chains(self) -> tuple[tuple[Step, ...], ...]:
        """Return each name with the keys that follow it: `a[0][b].c` gives `(a, 0, None, c)` and `(b,)`."""
        return _chains(self.source)


@functools.lru_cache(maxsize=4096)
def _compile(source: str) -> Callable[[Names], Any]:
    if _DOTTED.fullmatch(source):
        # Most expressions are this simple, and need none of Jinja's compiler.
        name, *attributes = source.split(".")
        return functools.partial(_follow, name, attributes)
    try:
        body = nodes.Assign(nodes.Name("result", "store"), _Rewriter().visit(_parse(source)), lineno=1)
        render = SANDBOX.from_string(nodes.Template([body], lineno=1)).root_render_func
    except TemplateSyntaxError as error:
        fix = "write a Jinja expression: 'and', 'or', 'not', 'a if test else b', and texts in quotes"
        raise Mistake(f"this is not an expression: {error.message}", fix) from None
    except (RecursionError, SyntaxError, MemoryError, ValueError):
        raise Mistake(
            "the expression is too long or too deeply nested", "name its parts under 'let'"
        ) from None

    def evaluate(names: Names) -> Any:
        context = Context(SANDBOX, {"scope": names}, None, {})
        for _ in render(context):
            pass
        return settle(context.vars["result"])

    return functools.partial(sandbox.counted, evaluate)


def _follow(name: str, attributes: list[str], names: Names) -> Any:
    value = names.lookup(name)
    for attribute in attributes:
        value = SANDBOX.getattr(value, attribute)
    return settle(value)


def _parse(source: str) -> nodes.Expr:
    parser = Parser(SANDBOX, source, state="variable")
    tree = parser.parse_expression()
    if not parser.stream.eos:
        raise TemplateSyntaxError(f"unexpected '{parser.stream.current.value}'", 1)
    return tree


def _filter(name: str, subject: nodes.Expr, *args: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(subject, name, list(args), [], None, None, lineno=1)


class _Rewriter(NodeTransformer):
    def visit_Name(self, node: nodes.Name) -> nodes.Node:
        """Look a name up only when it is reached, so that a `let` in a branch not taken is left alone."""
        return _filter(" name", nodes.Name("scope", "load"), nodes.Const(node.name))

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return _filter(" concat", nodes.List([self.visit(part) for part in node.nodes]))

    def visit_Const(self, node: nodes.Const) -> nodes.Node:
        if isinstance(node.value, str):
            check_text(node.value)
        elif node.value == math.inf:
            raise Mistake("a number here is too large", "use a smaller one")
        return node

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        """Wrap what is sliced, or Python's compiler would print a warning of its own about `1[2:]`."""
        self.generic_visit(node)
        if isinstance(node.arg, nodes.Slice):
            node.node = _filter(" itself", node.node)
        return node

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        if node.name not in SANDBOX.filters:
            known = [name for name in SANDBOX.filters if name.isalpha()]
            raise Mistake(f"there is no filter '{node.name}'", suggest(node.name, known))
        return self.generic_visit(node)

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        """Look a function up apart from the names, so that an axis called `max` or `len` hides none."""
        if not isinstance(node.node, nodes.Name):
            return self.generic_visit(node)
        name = node.node.name
        if name not in FUNCTIONS:
            fix = (
                f"it is a filter: write value | {name}"
                if name in SANDBOX.filters
                else suggest(name, FUNCTIONS)
            )
            raise Mistake(f"there is no function '{name}'", fix)
        call = nodes.Filter(
            nodes.Const(name), " call", node.args, node.kwargs, node.dyn_args, node.dyn_kwargs
        )
        return self.generic_visit(call.set_lineno(1))


@functools.lru_cache(maxsize=4096)
def _paths(source: str) -> tuple[tuple[str, ...], ...]:
    return tuple(sorted(set(_walk(_parse(source)))))


def _walk(node: nodes.Node) -> Iterator[tuple[str, ...]]:
    if path := _path(node):
        yield path
        return
    for child in node.iter_child_nodes():
        if not (isinstance(node, nodes.Call) and child is node.node and isinstance(child, nodes.Name)):
            yield from _walk(child)


def _path(node: nodes.Node) -> tuple[str, ...]:
    if isinstance(node, nodes.Name):
        return (node.name,)
    if isinstance(node, nodes.Getattr) and (parent := _path(node.node)):
        return (*parent, node.attr)
    if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const) and (parent := _path(node.node)):
        return (*parent, node.arg.value) if isinstance(node.arg.value, str) else ()
    return ()


@functools.lru_cache(maxsize=4096)
def _chains(source: str) -> tuple[tuple[Step, ...], ...]:
    if _DOTTED.fullmatch(source):
        return (tuple(source.split(".")),)
    return tuple(_chains_in(_parse(source)))


def _chains_in(node: nodes.Node) -> Iterator[tuple[Step, ...]]:
    steps: list[Step] = []
    while isinstance(node, nodes.Getattr | nodes.Getitem):
        if isinstance(node, nodes.Getattr):
            steps.append(node.attr)
        else:
            steps.append(node.arg.value if isinstance(node.arg, nodes.Const) else None)
            yield from _chains_in(node.arg)
        node = node.node
    if isinstance(node, nodes.Name):
        yield node.name, *reversed(steps)
    for child in node.iter_child_nodes():
        yield from _chains_in(child)
