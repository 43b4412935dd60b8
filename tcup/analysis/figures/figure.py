"""What a figure shows, apart from how it is drawn. `pictures` draws it to a file, and `page` in a browser."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np

from tcup.errors import TcupError

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart, and two more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255")
GREY, INK = "#a9afb7", "#30343b"

Side = tuple[int, int]
"""A direction, across and up."""
_SIDES = ((0, 1), (1, 0), (0, -1), (-1, 0))

Numbers = Sequence[float | None]
Ranges = Sequence[tuple[float | None, float | None]]


@dataclass(frozen=True)
class Series:
    name: str
    """For the legend. Series of one name, in any panel, share an entry; an empty name has none."""
    x: Numbers
    y: Numbers
    """None breaks a line."""
    colour: str = COLOURS[0]
    style: Literal["points", "beads", "dust", "diamonds", "crosses", "rings", "line", "faint", "steps"] = (
        "points"
    )
    x_ranges: Ranges = ()
    y_ranges: Ranges = ()
    labels: Sequence[str] = ()
    """Written beside each point."""
    details: Sequence[str] = ()
    """Shown when a point is pointed at."""

    def only(self, indices: Sequence[int]) -> "Series":
        """With just those points."""
        columns = {
            name: getattr(self, name) for name in ("x", "y", "x_ranges", "y_ranges", "labels", "details")
        }
        kept: dict[str, Any] = {name: [each[i] for i in indices] for name, each in columns.items() if each}
        return replace(self, **kept)


@dataclass(frozen=True)
class Plot:
    title: str
    x: str
    y: str
    series: Sequence[Series]
    ticks: bool = True


@dataclass(frozen=True)
class Bars:
    title: str
    names: Sequence[str]
    values: Numbers
    ranges: Ranges = ()


@dataclass(frozen=True)
class HeatMap:
    title: str
    x: str
    y: str
    columns: Sequence[str]
    rows: Sequence[str]
    values: Sequence[Numbers]
    """[rows, columns]"""
    scale: tuple[float, float]


Panel = Plot | Bars | HeatMap


@dataclass(frozen=True)
class Figure:
    name: str
    """Its file's name, without a suffix."""
    title: str
    panels: Sequence[Panel]
    columns: int = 2
    caption: str = ""
    row_height: int | None = None

    def shape(self) -> tuple[int, int]:
        columns = min(self.columns, len(self.panels))
        return -(-len(self.panels) // columns), columns

    def height(self) -> int:
        """In pixels, at a width of a thousand."""
        first = self.panels[0]
        row = 90 + 26 * len(first.names) if isinstance(first, Bars) else 520 if len(self.panels) == 1 else 340
        return 80 + (self.row_height or row) * self.shape()[0]


def label_sides(plot: Plot, series: Series, grid: tuple[int, int] = (8, 24)) -> list[Side]:
    """For each label, the first side of its point that is clear of other points and labels.

    `grid` is how many labels fit across and up the plot.
    """
    if not series.labels:
        return []
    points = [
        (*point, each.style == "dust") for each in plot.series for point in zip(each.x, each.y, strict=True)
    ]
    everything = np.array(points, float)
    label_size = np.ptp(everything[:, :2], axis=0) / grid + 1e-12
    taken = everything[everything[:, 2] == 0, :2] / label_size
    sides = []
    for point in np.array([series.x, series.y], float).T / label_size:
        others = taken[(taken != point).any(axis=1)]
        places = {side: point + 0.7 * np.array(side) for side in _SIDES}
        crowds = {side: (abs(others - place) < 0.9).all(axis=1).sum() for side, place in places.items()}
        sides.append(min(crowds, key=crowds.__getitem__))
        taken = np.vstack([taken, places[sides[-1]]])
    return sides


def scores_on(split: str, demo: bool) -> str:
    """The end of a title."""
    return f"({split}{', demo scores' if demo else ''})"


def require(module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise TcupError(f'{purpose} needs {module}; in tcup\'s folder, run: pip install ".[analysis]"')
