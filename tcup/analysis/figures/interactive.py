"""Turns a figure into Plotly's JSON, for a browser to draw."""

import html
import json
from collections.abc import Iterator
from typing import Any

from plotly.subplots import make_subplots

from tcup.analysis.figures.figure import (
    COLOURS,
    GREY,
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

_STYLES: dict[str, dict[str, Any]] = {
    "points": {"mode": "markers", "marker_size": 9},
    "beads": {"mode": "markers", "marker_size": 6},
    "dust": {"mode": "markers", "marker_size": 5, "opacity": 0.7},
    "diamonds": {"mode": "markers+text", "marker_size": 9, "marker_symbol": "diamond"},
    "crosses": {"mode": "markers", "marker_size": 13, "marker_symbol": "x-thin-open", "marker_line_width": 2},
    "rings": {"mode": "markers", "marker_size": 18, "marker_symbol": "circle-open", "marker_line_width": 2},
    "line": {"mode": "lines+markers", "line_width": 2.5},
    "faint": {"mode": "lines", "line_width": 1, "opacity": 0.3, "hoverinfo": "skip"},
    "steps": {"mode": "lines", "line_shape": "hv", "line_width": 2.5},
}

_ACROSS, _UP = {-1: "left", 0: "center", 1: "right"}, {-1: "bottom", 0: "middle", 1: "top"}
_FRAME = {"showticklabels": False, "showgrid": False, "showline": True, "mirror": True, "linecolor": GREY}

Options = dict[str, Any]


def _text(text: str) -> str:
    """Plotly reads some HTML in every text, links included."""
    return html.escape(text, quote=False).replace("\n", "<br>")


def plotly_json(figure: Figure) -> Any:
    rows, columns = figure.shape()
    first, height = figure.panels[0], figure.height()
    named_axes = not isinstance(first, Bars) and bool(first.y)
    drawing = make_subplots(
        rows,
        columns,
        subplot_titles=[_text(panel.title) for panel in figure.panels],
        horizontal_spacing=0.1 if named_axes else 0.05,
        vertical_spacing=(110 if named_axes else 80) / height,
    )
    in_legend: set[str] = set()
    for index, panel in enumerate(figure.panels):
        place = {"row": index // columns + 1, "col": index % columns + 1}
        if isinstance(panel, Plot):
            traces = list(_scatters(panel, in_legend))
            x, y = (
                {"title": _text(title), "zeroline": False, **({} if panel.ticks else _FRAME)}
                for title in (panel.x, panel.y)
            )
        elif isinstance(panel, Bars):
            traces, x = [_bars(panel)], {"zerolinecolor": INK, "zerolinewidth": 1}
            y = {"type": "category", "autorange": "reversed", "dtick": 1, "showticklabels": place["col"] == 1}
        else:
            traces = [_heat_map(panel)]
            x, y = (
                {"title": _text(title), "type": "category", "showgrid": False} for title in (panel.x, panel.y)
            )
        for trace in traces:
            drawing.add_trace(trace, **place)
        drawing.update_xaxes(x, **place).update_yaxes(y, ticklabelstandoff=4, **place)
    drawing.update_annotations(font_size=13).update_layout(
        template="plotly_white",
        height=height,
        title={"text": f"<b>{_text(figure.title)}</b>", "x": 0.5, "font_size": 16},
        font={"color": INK, "family": "Helvetica, Arial, sans-serif"},
        margin={"t": 70, "b": 50, "l": 60, "r": 20},
        legend={"itemsizing": "constant", "tracegroupgap": 2},
    )
    return json.loads(drawing.to_json())


def _errors(values: Numbers, ranges: Ranges, colour: str) -> Options | None:
    if not ranges:
        return None
    below, above = (
        [
            None if value is None or end is None else abs(end - value)
            for value, end in zip(values, ends, strict=True)
        ]
        for ends in zip(*ranges, strict=True)
    )
    return {"array": above, "arrayminus": below, "color": colour, "thickness": 1, "width": 2}


def _scatters(panel: Plot, in_legend: set[str]) -> Iterator[Options]:
    for series in panel.series:
        listed = bool(series.name) and series.style != "faint" and series.name not in in_legend
        in_legend.update([series.name] * listed)
        pale = "rgba({}, {}, {}, 0.35)".format(*bytes.fromhex(series.colour[1:]))
        yield {
            "type": "scatter",
            "name": _text(series.name),
            "legendgroup": _text(series.name),
            "showlegend": listed,
            "x": list(series.x),
            "y": list(series.y),
            "error_x": _errors(series.x, series.x_ranges, pale),
            "error_y": _errors(series.y, series.y_ranges, pale),
            "marker_color": series.colour,
            "line_color": series.colour,
            "text": list(map(_text, series.labels)),
            "textposition": [f"{_UP[up]} {_ACROSS[across]}" for across, up in label_sides(panel, series)],
            "textfont_size": 11,
            "cliponaxis": not series.labels,
            "hovertext": list(map(_text, series.details)),
            "hoverinfo": "text" if series.details else "x+y+name",
            **_STYLES[series.style],
        }


def _bars(panel: Bars) -> Options:
    return {
        "type": "bar",
        "orientation": "h",
        "x": list(panel.values),
        "y": list(map(_text, panel.names)),
        "error_x": _errors(panel.values, panel.ranges, INK),
        "marker_color": COLOURS[5],
        "hoverinfo": "x+y",
        "showlegend": False,
    }


def _heat_map(panel: HeatMap) -> Options:
    return {
        "type": "heatmap",
        "x": list(map(_text, panel.columns)),
        "y": list(map(_text, panel.rows)),
        "z": [list(row) for row in panel.values],
        "text": [["" if value is None else number(value) for value in row] for row in panel.values],
        "texttemplate": "%{text}",
        "zmin": panel.scale[0],
        "zmax": panel.scale[1],
        "colorscale": "Viridis",
        "showscale": False,
        "hoverinfo": "x+y+z",
    }
