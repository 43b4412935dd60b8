"""Draws figures with Altair: four kinds of panel, laid out for a web page, a picture or a paper.

A panel's fields have fixed names. Users' text goes only into its data and titles, so Vega never reads it as
a field or an expression. Altair is imported when something is drawn, because that takes most of a second.
"""

import math
import re
import resource
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from tcup.analysis.formats import Table, to_csv
from tcup.analysis.outputs import write_file
from tcup.errors import TcupError

if TYPE_CHECKING:
    from altair import LayerChart

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart, and two more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255")
GREY, INK = "#a9afb7", "#30343b"

PICTURES = ("png", "svg", "pdf")
SHAPES = (
    "circle",
    "square",
    "triangle-up",
    "diamond",
    "cross",
    "triangle-down",
    "triangle-left",
    "triangle-right",
)

Medium = Literal["page", "picture", "paper"]

_WIDTHS: dict[Medium, int] = {"page": 1040, "picture": 860, "paper": 368}
"""In pixels. For paper they are scaled to a column's width, where text of 11 pixels is 7 points high."""
_DOT = 18
_ONLY_DRAWN = ("dx", "dy", "shade")
_COLUMN_POINTS = 234
_ADDRESS_SPACE_GIB = 128
_SVG_SIZE = re.compile(r'width="([\d.]+)" height="([\d.]+)"')
_LOOK = {
    "font": "Helvetica, Arial, sans-serif",
    "aria": False,
    "view": {"stroke": None},
    "title": {"fontSize": 12, "fontWeight": "normal", "color": INK},
    "axis": {"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal", "gridColor": "#e8eaed"},
    "axisQuantitative": {"tickCount": 6, "labelFlush": False},
}
_LEGEND: dict[str, Any] = {
    "orient": "bottom",
    "offset": 10,
    "columnPadding": 16,
    "labelFontSize": 11,
    "labelLimit": 0,
    "titleLimit": 0,
    "titleFontWeight": "normal",
    "symbolOpacity": 1,
    "symbolStrokeWidth": 0,
}
_LABEL_LENGTH = 28
_LABEL_LINES = (
    rf"split(trim(replace(datum.label, regexp('(.{{1,{_LABEL_LENGTH}}})( +|$)', 'g'), '$1\n')), '\n')"
)
"""A Vega expression that wraps a long name, since two that are cut short may look the same."""

Rows = Sequence[Mapping[str, Any]]


class Marker(NamedTuple):
    colour: str
    size: float = _DOT
    shape: str = "circle"
    """One of Vega's shapes, or an SVG path."""


@dataclass(frozen=True)
class Figure:
    name: str
    """Its file's name, without a suffix."""
    title: str
    panels: Sequence["LayerChart"]
    caption: str = ""
    columns: int = 2
    height: int = 250
    """Of each panel, in pixels."""
    margin: int = 70
    """The width to leave beside each panel, for its axis."""
    zooms: bool = True
    key: str = ""
    """What a saved figure says in small print, since it has neither title nor caption."""


def scatter(
    rows: Rows, markers: Mapping[str, Marker], x: str | None, y: str | None, by: str | None = None
) -> "LayerChart":
    """Each row has `x`, `y`, `details` to show on hover, and a `group` that is one of `markers`.

    It may have the ends of intervals (`x_low`, `x_high`, `y_low`, `y_high`), and a `label` to write on its
    side `dx`, `dy`, or be `faint`. An axis without a title is left out. `by` is the legend's title.
    """
    import altair as alt

    scale = alt.Scale(zero=False, nice=False, padding=24 if x else 8)
    axes = [alt.Axis(title=title) if title else None for title in (x, y)]
    across, up = alt.X("x:Q", scale=scale, axis=axes[0]), alt.Y("y:Q", scale=scale, axis=axes[1])
    legend = alt.Legend(title=by, labelExpr=_LABEL_LINES)
    colours, sizes, shapes = (
        alt.Scale(type="ordinal", domain=list(markers), range=each)
        for each in zip(*markers.values(), strict=True)
    )
    base = alt.Chart().encode(across, up, alt.Color("group:N", scale=colours, legend=legend))
    points = base.mark_point(filled=True, size=_DOT, opacity=0.85, strokeWidth=0).encode(tooltip="details:N")
    if any(marker != Marker(marker.colour) for marker in markers.values()):
        points = points.encode(
            alt.Size("group:O", scale=sizes, legend=legend), alt.Shape("group:N", scale=shapes, legend=legend)
        )
    if any("faint" in row for row in rows):
        points = points.encode(opacity=alt.condition("datum.faint", alt.value(0.2), alt.value(0.95)))
    layers = [points]
    for axis in "xy":
        if any(f"{axis}_low" in row for row in rows):
            bar = base.mark_rule(opacity=0.35).encode(**{axis: f"{axis}_low:Q", f"{axis}2": f"{axis}_high:Q"})
            layers.append(bar.transform_filter(f"isValid(datum.{axis}_low)"))
    if any("label" in row for row in rows):
        align = alt.ExprRef("['right', 'center', 'left'][datum.dx + 1]")
        dx, dy = alt.ExprRef("7 * datum.dx"), alt.ExprRef("-11 * datum.dy")
        text = alt.Chart().mark_text(align=align, dx=dx, dy=dy, fontSize=10, color=INK)
        layers.append(text.encode(across, up, text="label:N").transform_filter("isValid(datum.label)"))
    frame = alt.ViewBackground(stroke=None if x else GREY)
    return alt.LayerChart(layer=layers, data={"values": rows}, view=frame)


def spread(rows: Rows, x: str, y: str, kind: Literal["linear", "log", "levels"]) -> "LayerChart":
    """A setting against a score. Each row has `x`, `y` and `details`."""
    import altair as alt

    if kind == "levels":
        across = alt.X("x:N", title=x, axis=alt.Axis(labelAngle=0, labelOverlap=True))
    else:
        scale = alt.Scale(type=kind, zero=False, nice=False, padding=10)
        across = alt.X("x:Q", title=x, scale=scale, axis=alt.Axis(tickCount=4, format="~g"))
    up = alt.Y("y:Q", title=y, scale=alt.Scale(zero=False, nice=False, padding=10))
    points = alt.Chart().mark_circle(size=28, opacity=0.6, color=COLOURS[0])
    return alt.LayerChart(layer=[points.encode(across, up, tooltip="details:N")], data={"values": rows})


def lines(rows: Rows, x: str, y: str, steps: bool = False, by: str | None = None) -> "LayerChart":
    """Each row has `x`, `y`, `details` and a `group`. With a `curve` too, it is part of that faint line."""
    import altair as alt

    groups = list(dict.fromkeys(row["group"] for row in rows))
    legend = alt.Legend(title=by, labelExpr=_LABEL_LINES) if any(groups) else None
    colours = alt.Scale(domain=groups, range=list(COLOURS))
    base = alt.Chart().encode(
        alt.X("x:Q", title=x, scale=alt.Scale(nice=False, padding=10)),
        alt.Y("y:Q", title=y, scale=alt.Scale(zero=False, nice=False, padding=16)),
        alt.Color("group:N", scale=colours, legend=legend),
    )
    thick = base.transform_filter("!isValid(datum.curve)")
    faint = base.transform_filter("isValid(datum.curve)")
    layers = [
        thick.mark_line(strokeWidth=2.5, interpolate="step-after" if steps else "linear"),
        faint.mark_line(strokeWidth=1, opacity=0.3).encode(detail="curve:N"),
        thick.mark_circle(size=40, opacity=0 if steps else 1).encode(tooltip="details:N"),
    ]
    return alt.LayerChart(layer=layers, data={"values": rows})


def bars(rows: Rows, title: str) -> "LayerChart":
    """Each row has a `name`, a `mean` and `details`, and may have the `low` and `high` of an interval."""
    import altair as alt

    names = alt.Scale(domain=[row["name"] for row in rows], paddingInner=0.3, paddingOuter=0.2)
    centred = alt.ExprRef(f"6.5 - 6.5 * length({_LABEL_LINES})")
    axis = alt.Axis(title=None, labelExpr=_LABEL_LINES, labelOffset=centred, labelLimit=0)
    base = alt.Chart().encode(alt.Y("name:N", scale=names, axis=axis), tooltip="details:N")
    most_lines = max(len(textwrap.wrap(row["name"], _LABEL_LENGTH)) for row in rows)
    height = max(24, 13 * most_lines + 4) * len(rows)
    layers = [
        base.mark_bar(color=COLOURS[5]).encode(alt.X("mean:Q", title=None, stack=None)),
        base.mark_rule(color=INK).encode(x="low:Q", x2="high:Q"),
        *(base.mark_tick(color=INK, size=7, opacity=1).encode(x=end) for end in ("low:Q", "high:Q")),
        alt.Chart({"values": [{"zero": 0}]}).mark_rule(color=INK).encode(x="zero:Q"),
    ]
    return alt.LayerChart(layer=layers, data={"values": rows}, title=title, height=height)


def heat_map(rows: Rows, title: str, x: tuple[str, list[str]], y: tuple[str, list[str]]) -> "LayerChart":
    """An axis is a title and its levels. Each row has `x`, `y`, `text`, `details`, and a `shade` up to 1."""
    import altair as alt

    base = alt.Chart().encode(
        alt.X(
            "x:O", title=x[0], scale=alt.Scale(domain=x[1]), axis=alt.Axis(labelAngle=0, labelOverlap=True)
        ),
        alt.Y("y:O", title=y[0], scale=alt.Scale(domain=y[1], reverse=True)),
        tooltip="details:N",
    )
    shades = alt.Color("shade:Q", scale=alt.Scale(scheme="viridis", domain=[0, 1]), legend=None)
    texts = base.mark_text(color=alt.ExprRef("datum.shade > 0.5 ? 'black' : 'white'")).encode(text="text:N")
    return alt.LayerChart(
        layer=[base.mark_rect(stroke="white").encode(shades), texts], data={"values": rows}, title=title
    )


def vega_lite(figure: Figure, medium: Medium = "page") -> dict[str, Any]:
    """The figure's Vega-Lite specification."""
    import altair as alt

    for_paper = medium == "paper"
    columns = 1 if for_paper else min(figure.columns, len(figure.panels))
    width = _WIDTHS[medium] // columns - figure.margin
    panels = []
    for index, panel in enumerate(figure.panels):
        sized = panel.copy(deep=False)
        sized.width = width
        if panel.height is alt.Undefined:
            sized.height = min(figure.height, 250) if for_paper else figure.height
        if panel.title is not alt.Undefined:
            sized.title = alt.Title(textwrap.wrap(panel.title, max(width // 7, 20)))
        if figure.zooms and medium == "page":
            zoom = alt.selection_interval(f"zoom{index}", bind="scales", zoom="wheel![event.ctrlKey]")
            sized.layer = [panel.layer[0].add_params(zoom), *panel.layer[1:]]
        panels.append(sized)
    if medium == "page":
        title = alt.Title(
            textwrap.wrap(figure.title, 90), anchor="middle", fontWeight="bold", fontSize=14, offset=12
        )
    else:
        small = textwrap.wrap(figure.key, _WIDTHS[medium] // 6)
        title = alt.Title(small, orient="bottom", anchor="start", fontSize=10, offset=8)
    chart = alt.concat(*panels, columns=columns, title=title, config=_LOOK)
    chart = chart.configure_legend(**_LEGEND, columns=2 if for_paper else 6)
    return _drawable(chart.to_dict(validate=False))


def _drawable(value: Any) -> Any:
    """Without the numbers that JSON lacks, and the characters that SVG lacks."""
    if isinstance(value, dict):
        return {key: _drawable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_drawable(each) for each in value]
    if isinstance(value, str):
        return re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\N{REPLACEMENT CHARACTER}", value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def can_draw() -> bool:
    """vl-convert's JavaScript engine reserves 64 GiB of addresses, and aborts the process if it cannot."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return limit == resource.RLIM_INFINITY or limit >= _ADDRESS_SPACE_GIB * 2**30


def check_can_draw() -> None:
    if not can_draw():
        raise TcupError(f"cannot draw a figure while `ulimit -v` is below {_ADDRESS_SPACE_GIB} GiB")


def picture(figure: Figure, kind: str) -> bytes:
    """`kind` is png, svg or pdf. The last two are as wide as a paper's column, with one panel in a row."""
    import vl_convert

    check_can_draw()

    def svg(medium: Medium, margin: int = figure.margin) -> str:
        spec = vega_lite(replace(figure, margin=margin), medium)
        return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])

    if kind == "png":
        return vl_convert.svg_to_png(svg("picture"), scale=1.8)
    # Only a first drawing tells how much room the axis takes.
    overflow = round(_size(svg("paper", 0))[0]) - _WIDTHS["paper"]
    drawing = svg("paper", min(overflow, _WIDTHS["paper"] * 2 // 3))
    width, height = _size(drawing)
    unit = "pt" if kind == "svg" else ""
    size = f'width="{_COLUMN_POINTS}{unit}" height="{height * _COLUMN_POINTS / width}{unit}"'
    drawing = _SVG_SIZE.sub(size, drawing, count=1)
    return drawing.encode() if kind == "svg" else vl_convert.svg_to_pdf(drawing)


def _size(svg: str) -> tuple[float, float]:
    width, height = _SVG_SIZE.findall(svg)[0]
    return float(width), float(height)


def drawn_data(figure: Figure) -> bytes:
    """As CSV: a row for each mark, with the names of its panel and axes."""
    rows = []
    for panel in figure.panels:
        names = {"panel": panel.title} if isinstance(panel.title, str) else {}
        names |= {f"{axis}_axis": name for axis, name in _axes(panel).items() if name}
        rows += [
            names | {k: v for k, v in row.items() if k not in _ONLY_DRAWN}
            for row in cast(Any, panel.data)["values"]
        ]
    return to_csv(Table("", rows)).encode()


def _axes(panel: "LayerChart") -> dict[str, str | None]:
    encoding = panel.layer[0].to_dict(validate=False, context={"top_level": False})["encoding"]
    return {
        axis: (encoding[axis].get("axis") or {}).get("title") or encoding[axis].get("title") for axis in "xy"
    }


def save_figures(figures: Iterable[Figure], folder: Path) -> list[str]:
    """Saves each as PNG, SVG and PDF, with its data as CSV, and returns the paths."""
    return [
        write_file(
            folder / (re.sub(r"[^\w-]+", "_", figure.name) + f".{kind}"),
            drawn_data(figure) if kind == "csv" else picture(figure, kind),
        )
        for figure in figures
        for kind in (*PICTURES, "csv")
    ]
