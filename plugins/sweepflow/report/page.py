"""Reports and comparisons as HTML that needs no other file and runs no script."""

from functools import cache
from html import escape
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from sweepflow.report import cells, charts, series, trial_cells
from sweepflow.report.cells import Shown
from sweepflow.report.model import Report

STYLES = Path(__file__).with_name("templates")
# A page lists every metric of a table unless that takes more cells than this.
_MOST_CELLS = 20_000


def as_html(shown: Shown) -> str:
    title = shown.experiment if isinstance(shown, Report) else ", ".join(shown.experiments)
    return _template("page.html").render(shown=shown, title=title, body=_body(shown))


def as_fragment(shown: Shown) -> str:
    """Return HTML for a page that has report.css already."""
    return _template(_body(shown)).render(shown=shown)


def as_frame(html: str) -> str:
    """Return a page in an iframe, for a notebook, whose own styles it must leave alone."""
    size = "width: 100%; height: 640px; border: 0"
    return f'<iframe sandbox style="{size}" srcdoc="{escape(html)}"></iframe>'


def _body(shown: Shown) -> str:
    return "results.html" if isinstance(shown, Report) else "comparison.html"


@cache
def _template(name: str) -> Template:
    environment = Environment(
        loader=FileSystemLoader(STYLES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        cells=cells, charts=charts, series=series, trial_cells=trial_cells, MOST_CELLS=_MOST_CELLS
    )
    return environment.get_template(name)
