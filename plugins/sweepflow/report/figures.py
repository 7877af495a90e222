"""A report's charts as PDF and SVG, sized for one column of a paper."""

import math
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from sweepflow.metrics import Curve
from sweepflow.report import cells, series, trial_cells, trial_series
from sweepflow.report.labels import elided
from sweepflow.report.model import Report, Row, SearchReport, Table, TrialGroup
from sweepflow.report.tables import mean_of

_WIDTH, _HEIGHT = 3.3, 2.2
_MOST_POINTS = 1000
_MOST_CELLS_A_SIDE = 30
# Okabe and Ito's colours, which colour-blind readers tell apart. The dashes do it in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
# What is drawn over a row's point.
_MARKS: dict[str, tuple[Callable[[Row], object], dict[str, Any]]] = {
    "best row": (lambda row: row.best, {"s": 55, "facecolors": "none", "edgecolors": "black"}),
    "stale": (lambda row: row.stale, {"s": 30, "marker": "x", "color": "black"}),
}
_TRIAL_LOOKS: dict[str, tuple[str, dict[str, Any]]] = {
    "pruned": ("pruned", {"color": "0.6", "linewidth": 0.5, "marker": "x", "ms": 3, "mew": 0.6}),
    "done": ("full run", {"color": _COLOURS[0], "linewidth": 0.7}),
    "best": ("best", {"color": _COLOURS[1], "linewidth": 1.4}),
}
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "legend.fontsize": 7,
    "legend.title_fontsize": 7,
    "legend.frameon": False,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": True,
    "lines.linewidth": 1.1,
    # Publishers refuse Matplotlib's default, Type 3 fonts.
    "pdf.fonttype": 42,
    "svg.hashsalt": "sweepflow",
    "text.usetex": False,
    "text.parse_math": True,
}
# Without a date, the same results give the same bytes.
_METADATA = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
# Matplotlib's settings are global, and the board draws in threads.
_drawing = threading.Lock()


def write_figures(report: Report, folder: Path) -> list[Path]:
    """Write each figure as PDF and SVG, and return the files."""
    files: list[Path] = []
    with _drawing, matplotlib.rc_context(_STYLE):
        for name, figure in figures_of(report):
            folder.mkdir(parents=True, exist_ok=True)
            for form, metadata in _METADATA.items():
                files.append(folder / f"{name}.{form}")
                figure.savefig(files[-1], metadata=metadata, bbox_inches="tight", pad_inches=0.02)
    return files


def figures_of(report: Report) -> Iterator[tuple[str, Figure]]:
    """Yield each figure with a name that is safe and unique as a file's, whatever the metric is called."""
    taken: set[str] = set()
    entries = [(table.name, _figures(table)) for table in report.tables]
    entries += [(search.entry, _search_figures(search)) for search in report.searches]
    for entry, figures in entries:
        for words, figure in figures:
            name = stem = "-".join(re.sub(r"\W+", "_", word, flags=re.ASCII)[:60] for word in (entry, *words))
            number = 1
            while name.lower() in taken:
                number += 1
                name = f"{stem}-{number}"
            taken.add(name.lower())
            yield name, figure


def _figures(table: Table) -> Iterator[tuple[tuple[str, ...], Figure]]:
    rows = series.plotted_rows(table)
    for metric in series.curve_metrics(table, rows):
        along = series.usual_along(rows, metric)
        if any(series.counted_curves(row, metric, along) for row in rows):
            yield (metric, "curves"), _curves(table, rows, metric, along)
    grid = series.grid_of(table)
    for metric in cells.main_metrics(table, table.metrics, series.MOST_CHARTS):
        if grid and grid.down and max(len(grid.lines), len(grid.columns)) <= _MOST_CELLS_A_SIDE:
            yield (metric, "heatmap"), _heat_map(table, grid, metric)
        for axis in cells.varying(table):
            if (points := series.axis_points(table, metric, axis)).rows:
                yield (metric, "by", axis), _against_axis(table, points, metric, axis)


def _search_figures(search: SearchReport) -> Iterator[tuple[tuple[str, ...], Figure]]:
    metric = search.summary.metric
    for group in search.groups:
        curves = [
            each for each in trial_series.trial_curves(group, _MOST_POINTS) if each.look in _TRIAL_LOOKS
        ]
        if curves:
            yield (metric, "trials", *group.by.values()), _trials(search, group, curves)
        if corners := trial_series.best_so_far(group):
            figure, plot = _new("GPU-hours", f"best {metric}")
            plot.plot(*zip(*corners, strict=True), color=_COLOURS[1], marker="o", ms=3, markevery=2)
            plot.set_xlim(left=0)
            plot.set_title(_text(trial_cells.group_name(group)), size=8)
            yield (metric, "best_so_far", *group.by.values()), figure


def _trials(search: SearchReport, group: TrialGroup, curves: list[trial_series.TrialCurve]) -> Figure:
    figure, plot = _new(trial_series.along_of(group), search.summary.metric)
    low, high = trial_series.value_range(curves, search.summary.direction)
    keys = {}
    for each in curves:
        label, look = _TRIAL_LOOKS[each.look]
        [keys[label]] = plot.plot(each.steps, each.values, markevery=[-1], **look)
    if high > low:
        plot.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
    plot.xaxis.set_major_locator(MaxNLocator(6, integer=bool(plot.dataLim.width >= 2), steps=[1, 2, 5, 10]))
    _legend(figure, list(keys.values()), list(keys), _text(trial_cells.group_name(group)))
    return figure


def _curves(table: Table, rows: Sequence[Row], metric: str, along: str) -> Figure:
    figure, plot = _new(along, metric)
    axes, lines, labels, banded = cells.varying(table), [], [], False
    for place, row in enumerate(rows):
        if curves := series.counted_curves(row, metric, along):
            lines.append(
                _draw_band(plot, curves, _COLOURS[place % len(_COLOURS)], _DASHES[place % len(_DASHES)])
            )
            labels.append(
                _text(cells.name_of(table, row, axes) or table.name) + (" (stale)" if row.stale else "")
            )
            banded = banded or len(curves) > 1
    values = np.concatenate([line.get_ydata() for line in plot.lines])
    values = values[np.isfinite(values)]
    if table.goals.get(metric) == "min" and values.size and 0 < values.min() < values.max() / 100:
        plot.set_yscale("log")
    start, end = plot.dataLim.intervalx
    plot.xaxis.set_major_locator(MaxNLocator(6, integer=bool(end - start >= 2), steps=[1, 2, 5, 10]))
    if end >= 10_000:
        plot.xaxis.set_major_formatter(EngFormatter(sep=""))
    if axes or banded or rows[0].stale:
        spread = f"mean ± s.d. over {', '.join(table.repeats)}" if banded else ""
        title = "; ".join(filter(None, [_text(" · ".join(axes)), _text(spread)]))
        _legend(figure, lines, labels, title)
    return figure


def _draw_band(plot: Axes, curves: Sequence[Curve], colour: str, dashes: str) -> Any:
    """Draw one row, and return its line. Where a seed has no value, the others go on as thin lines."""
    band = series.band_of(curves, _MOST_POINTS)
    [line] = plot.plot(band.steps, band.mean, color=colour, linestyle=dashes)
    if len(curves) > 1:
        plot.fill_between(
            band.steps, band.mean - band.std, band.mean + band.std, color=colour, alpha=0.18, lw=0
        )
        covered = band.steps[np.isfinite(band.mean)]
        start, end = (covered[0], covered[-1]) if covered.size else (math.inf, math.inf)
        for steps, values in map(series.arrays_of, curves):
            for part in (part for part in (steps <= start, steps >= end) if part.sum() > 1):
                points = (series.thinned(each[part], _MOST_POINTS) for each in (steps, values))
                plot.plot(*points, color=colour, linestyle=dashes, linewidth=0.5, alpha=0.6)
    return line


def _heat_map(table: Table, grid: series.Grid, metric: str) -> Figure:
    figure, plot = _new(grid.across, " · ".join(grid.down))
    rows = [[grid.at.get((line, column)) for column in grid.columns] for line in grid.lines]
    means = np.ma.masked_invalid(
        [[mean_of(row, metric) if row else math.nan for row in line] for line in rows]
    )
    # Darker is better.
    colours = matplotlib.colormaps["Blues_r" if table.goals.get(metric) == "min" else "Blues"]
    mesh = plot.pcolormesh(means, cmap=colours.with_extremes(bad="0.85"), edgecolors="white", linewidth=0.5)
    figure.colorbar(mesh, label=_text(metric), aspect=25).ax.spines[:].set_visible(False)
    style, shades = cells.style_of(table, metric), np.asarray(mesh.cmap(mesh.norm(means)))
    longest, stale = 1, False
    for y, line in enumerate(rows):
        for x, row in enumerate(line):
            text = "pruned" if row and row.pruned else cells.NOTHING
            if row and metric in row.metrics:
                text = f"{mean_of(row, metric):{style}}".replace("nan", "NaN") + ("†" if row.stale else "")
                stale = stale or bool(row.stale)
            dark = shades[y, x, :3] @ (0.3, 0.6, 0.1) < 0.5
            plot.text(x + 0.5, y + 0.5, text, ha="center", va="center", size=7, color="w" if dark else "k")
            if row and row.best and metric == table.deciding:
                plot.add_patch(
                    Rectangle((x, y), 1, 1, fill=False, lw=1.2, ec=_COLOURS[1], clip_on=False, zorder=3)
                )
            longest = max(longest, len(text))
    _label_ticks(plot, np.arange(len(grid.columns)) + 0.5, grid.columns, longest)
    plot.set_yticks(np.arange(len(grid.lines)) + 0.5, map(_text, grid.lines))
    plot.invert_yaxis()
    plot.tick_params(length=0)
    plot.spines[:].set_visible(False)
    if stale:
        plot.set_title("† stale", loc="right", size=7)
    width = (
        1.1
        + 0.06 * max(len(_text(each)) for each in grid.lines)
        + 0.065 * (longest + 1.5) * len(grid.columns)
    )
    figure.set_size_inches(max(_WIDTH, width), max(1.6, 0.8 + 0.25 * len(grid.lines)))
    return figure


def _against_axis(table: Table, points: series.AxisPoints, metric: str, axis: str) -> Figure:
    """Return each row's mean and deviation against its value of one axis.

    In a small grid, the rows that agree on the other axes share a colour and a line.
    """
    figure, plot = _new(axis, metric)
    others = [each for each in cells.varying(table) if each != axis]
    groups: dict[str, list[tuple[float, Row]]] = {}
    for place, row in sorted(zip(_spread_out(points), points.rows, strict=True), key=lambda pair: pair[0]):
        groups.setdefault(cells.name_of(table, row, others), []).append((place, row))
    joined = bool(others) and len(groups) <= min(len(_COLOURS), len(points.rows) / 2)
    if not joined:
        groups = {"": [each for group in groups.values() for each in group]}
    keys: dict[str, Any] = {}
    for (name, group), colour, dashes in zip(groups.items(), _COLOURS, cycle(_DASHES), strict=False):
        places, found = [place for place, _ in group], [row.metrics[metric] for _, row in group]
        means, deviations = [each.mean for each in found], [each.std or 0 for each in found]
        style = dashes if joined and not points.categories else "none"
        bars = plot.errorbar(places, means, deviations, c=colour, ls=style, marker="o", ms=3, elinewidth=0.6)
        if joined:
            keys[_text(name)] = bars.lines[0]
    for name, (wanted, look) in _MARKS.items():
        if marked := [
            (x, mean_of(row, metric)) for each in groups.values() for x, row in each if wanted(row)
        ]:
            plot.scatter(*zip(*marked, strict=True), label=name, zorder=3, linewidths=0.7, **look)
    if points.categories:
        _label_ticks(plot, np.arange(len(points.categories)), points.categories, 40 // len(points.categories))
        plot.set_xlim(-0.5, len(points.categories) - 0.5)
    elif points.log:
        plot.set_xscale("log")
        plot.xaxis.set_minor_formatter(NullFormatter())
    else:
        whole = all(float(each).is_integer() for each in points.places)
        plot.xaxis.set_major_locator(MaxNLocator(5, integer=whole, steps=[1, 2, 5, 10]))
    if plot.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper right", ncols=2, borderaxespad=0, handletextpad=0.2)
    if joined:
        _legend(figure, list(keys.values()), list(keys), _text(" · ".join(others)))
    return figure


def _spread_out(points: series.AxisPoints) -> list[float]:
    """Return the rows' places, with those of one category side by side so that their bars show."""
    places = np.array(points.places, dtype=float)
    for place in range(len(points.categories)):
        same = np.flatnonzero(np.array(points.places) == place)
        places[same] += np.linspace(-0.25, 0.25, len(same) + 2)[1:-1]
    return list(places)


def _legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str], title: str) -> None:
    """Put the legend beneath the plot, where it hides nothing, and make room for it."""
    columns = max(min(len(labels), 62 // (max(map(len, labels)) + 6)), 1)
    figure.legend(handles, labels, title=title, loc="outside lower center", ncols=columns, columnspacing=1)
    figure.set_figheight(_HEIGHT + 0.15 * (math.ceil(len(labels) / columns) + bool(title)))


def _new(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(_WIDTH, _HEIGHT), layout="constrained")
    plot = figure.add_subplot(xlabel=_text(x_label), ylabel=_text(y_label))
    return figure, plot


def _label_ticks(plot: Axes, places: Any, labels: Sequence[str], room: int) -> None:
    """Label the x axis, at a slant if a label has more than `room` characters."""
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    plot.set_xticks(places, map(_text, labels), **(slant if max(map(len, labels)) > room + 1 else {}))


def _text(text: str) -> str:
    """Return a user's text as a label: of bounded length, and never read as a formula."""
    return elided(cells.printable(text), 48).replace("$", r"\$")
