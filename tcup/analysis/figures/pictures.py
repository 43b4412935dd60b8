"""Draws a figure to a PNG, SVG or PDF file with Matplotlib. A PDF is made for a paper's column."""

import dataclasses
import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from tcup.analysis.figures.figure import (
    COLOURS,
    INK,
    Bars,
    Figure,
    HeatMap,
    Numbers,
    Plot,
    Ranges,
    label_sides,
)
from tcup.analysis.tables import number

_LOOK: Any = {
    "text.parse_math": False,  # A name with dollar signs in it is not a formula.
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e8eaed",
    "svg.fonttype": "none",
}
COLUMN_WIDTH = 3.25
"""In inches."""
_IN_A_COLUMN: Any = {
    "font.size": 7,
    "axes.titlesize": 7.5,
    "figure.titlesize": 7.5,
    "axes.linewidth": 0.6,
    "grid.linewidth": 0.5,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}
_STYLES: dict[str, dict[str, Any]] = {
    "points": {"marker": "o", "markersize": 6, "linestyle": ""},
    "beads": {"marker": "o", "markersize": 3.5, "linestyle": ""},
    "dust": {"marker": "o", "markersize": 3, "markeredgewidth": 0, "linestyle": "", "alpha": 0.7},
    "diamonds": {"marker": "D", "markersize": 5, "linestyle": ""},
    "crosses": {"marker": "x", "markersize": 10, "markeredgewidth": 2, "linestyle": ""},
    "rings": {"marker": "o", "markersize": 13, "markeredgewidth": 2, "fillstyle": "none", "linestyle": ""},
    "line": {"marker": "o", "markersize": 4, "linewidth": 2},
    "faint": {"linewidth": 1, "alpha": 0.3},
    "steps": {"drawstyle": "steps-post", "linewidth": 2},
}


def picture(figure: Figure, kind: str) -> bytes:
    """`kind` is png, svg or pdf."""
    narrow = kind == "pdf"
    with matplotlib.rc_context(_LOOK | (_IN_A_COLUMN if narrow else {})), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        size = (10.0, figure.height() / 100)
        if narrow:
            figure, size = _in_a_column(figure)
        canvas = Canvas(size, layout="constrained")
        canvas.suptitle(figure.title, fontweight="bold")
        legend: dict[str, Any] = {}
        rows, columns = figure.shape()
        for index, panel in enumerate(figure.panels):
            axes = canvas.add_subplot(rows, columns, index + 1, title=panel.title)
            if isinstance(panel, Plot):
                legend |= _plot(axes, panel, 0.6 if narrow else 1)
            elif isinstance(panel, Bars):
                _bars(axes, panel, named=index % columns == 0)
            else:
                _heat_map(axes, panel)
        if legend:
            names = [textwrap.fill(name, 28) if narrow else name for name in legend]
            place: Any = {"loc": "outside lower center", "ncols": 2 if narrow else 4, "columnspacing": 1}
            canvas.legend(legend.values(), names, **place, frameon=False, markerscale=1.3)
        content = io.BytesIO()
        canvas.savefig(content, format=kind, dpi=150)
    return content.getvalue()


def _in_a_column(figure: Figure) -> tuple[Figure, tuple[float, float]]:
    """With its panels one above the other and its texts wrapped, and its size in inches."""
    panels, height = [], 0.6
    for panel in figure.panels:
        if isinstance(panel, Bars):
            names = [textwrap.fill(name, 24, max_lines=3) for name in panel.names]
            panel = dataclasses.replace(panel, names=names)
            height += 0.4 + len(names) * (0.03 + 0.11 * max(name.count("\n") + 1 for name in names))
        else:
            height += 2.1
        panels.append(dataclasses.replace(panel, title=textwrap.fill(panel.title, 44)))
    title = textwrap.fill(figure.title, 46)
    return dataclasses.replace(figure, title=title, panels=panels, columns=1), (COLUMN_WIDTH, height)


def _floats(values: Sequence[Any]) -> np.ndarray:
    return np.array(values, float)


def _errors(values: Numbers, ranges: Ranges) -> np.ndarray | None:
    return np.abs(_floats(ranges).T - _floats(values)) if ranges else None


def _plot(axes: Axes, panel: Plot, scale: float) -> dict[str, Any]:
    """`scale` is for markers and lines."""
    axes.set(xlabel=panel.x, ylabel=panel.y)
    axes.grid(panel.ticks)
    axes.margins(0.08)
    if not panel.ticks:
        axes.set(xticks=[], yticks=[])
    drawn = {}
    for series in panel.series:
        x, y = _floats(series.x), _floats(series.y)
        if series.x_ranges or series.y_ranges:
            errors = _errors(series.y, series.y_ranges), _errors(series.x, series.x_ranges)
            axes.errorbar(x, y, *errors, "none", ecolor=series.colour, elinewidth=scale, alpha=0.35)
        style = {
            k: v * scale if k.endswith(("size", "width")) else v for k, v in _STYLES[series.style].items()
        }
        [drawn[series.name]] = axes.plot(x, y, color=series.colour, **style)
        sides = label_sides(panel, series, (8, 24) if scale == 1 else (7, 18))
        for label, (across, up), *point in zip(series.labels, sides, x, y, strict=False):
            align: Any = {"ha": ("center", "left", "right")[across], "va": ("center", "bottom", "top")[up]}
            offset: Any = {"xytext": (6 * scale * across, 5 * scale * up), "textcoords": "offset points"}
            axes.annotate(label, tuple(point), size="small", color=INK, **align, **offset)
    return {name: line for name, line in drawn.items() if name}


def _bars(axes: Axes, panel: Bars, named: bool) -> None:
    places = range(len(panel.names))
    errors = _errors(panel.values, panel.ranges)
    axes.barh(places, _floats(panel.values), 0.7, xerr=errors, color=COLOURS[5], ecolor=INK, capsize=3)
    axes.set_yticks(places, panel.names if named else [])
    axes.set_ylim(len(places) - 0.4, -0.6)
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.grid(axis="x")


def _heat_map(axes: Axes, panel: HeatMap) -> None:
    values, (low, high) = _floats(panel.values), panel.scale
    axes.imshow(values, "viridis", aspect="auto", origin="lower", vmin=low, vmax=high)
    axes.set_xticks(range(len(panel.columns)), panel.columns)
    axes.set_yticks(range(len(panel.rows)), panel.rows)
    axes.set(xlabel=panel.x, ylabel=panel.y)
    for row, column in np.argwhere(np.isfinite(values)):
        value = float(values[row, column])
        colour = "black" if value > (low + high) / 2 else "white"
        axes.text(column, row, number(value), ha="center", va="center", color=colour)
