"""Draws a figure to a PNG, SVG or PDF file with Matplotlib."""

import io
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
from tcup.analysis.sheets import number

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
_STYLES: dict[str, dict[str, Any]] = {
    "points": {"marker": "o", "markersize": 6, "linestyle": ""},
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
    with matplotlib.rc_context(_LOOK), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Canvas((10, figure.height() / 100), layout="constrained")
        canvas.suptitle(figure.title, fontweight="bold")
        legend: dict[str, Any] = {}
        rows, columns = figure.shape()
        for index, panel in enumerate(figure.panels):
            axes = canvas.add_subplot(rows, columns, index + 1, title=panel.title)
            if isinstance(panel, Plot):
                legend |= _plot(axes, panel)
            elif isinstance(panel, Bars):
                _bars(axes, panel, named=index % columns == 0)
            else:
                _heat_map(axes, panel)
        if legend:
            canvas.legend(
                legend.values(), legend, loc="outside lower center", ncols=4, frameon=False, markerscale=1.3
            )
        content = io.BytesIO()
        canvas.savefig(content, format=kind, dpi=150)
    return content.getvalue()


def _floats(values: Sequence[Any]) -> np.ndarray:
    return np.array(values, float)


def _errors(values: Numbers, ranges: Ranges) -> np.ndarray | None:
    return np.abs(_floats(ranges).T - _floats(values)) if ranges else None


def _plot(axes: Axes, panel: Plot) -> dict[str, Any]:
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
            axes.errorbar(x, y, *errors, "none", ecolor=series.colour, elinewidth=1, alpha=0.35)
        [drawn[series.name]] = axes.plot(x, y, color=series.colour, **_STYLES[series.style])
        for label, (across, up), *point in zip(series.labels, label_sides(panel, series), x, y, strict=False):
            align: Any = {"ha": ("center", "left", "right")[across], "va": ("center", "bottom", "top")[up]}
            offset: Any = {"xytext": (6 * across, 5 * up), "textcoords": "offset points"}
            axes.annotate(label, tuple(point), size=8, color=INK, **align, **offset)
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
