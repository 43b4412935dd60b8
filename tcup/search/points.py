"""Many points of a search space at once, as the rows of an array."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tcup.spec import space
from tcup.spec.space import Choice, Params, Range

Array = NDArray[np.float64]


class Points:
    """A row has a column for each range: its number, or its option's position, or NaN if it is not in play.

    Rows hold the values themselves, so a column that is copied names the very same parent stage.
    """

    def __init__(self, tree: space.Tree, rng: np.random.Generator) -> None:
        found = list(space.ranges(tree))
        self.names = [name for name, _, _ in found]
        self.ranges = [options for _, options, _ in found]
        self._rng = rng
        self._needs = [
            [(column, value) for column, value in enumerate(self.row(needs)) if not math.isnan(value)]
            for _, _, needs in found
        ]
        self._defaults = self.row({name: options.default for name, options, _ in found})

    def row(self, params: Params) -> Array:
        """A value that its range does not have becomes NaN."""
        return np.array([_position(each, params.get(name, ...)) for name, each in self._columns()])

    def params(self, row: Array) -> Params:
        return {
            name: each.options[int(value)]
            if isinstance(each, Choice)
            else int(value)
            if each.whole
            else value
            for (name, each), value in zip(self._columns(), row.tolist(), strict=True)
            if not math.isnan(value)
        }

    def random(self, count: int) -> Array:
        return self.in_play(self._values(self._rng.random((count, len(self.names)))))

    def near(self, rows: Array) -> Array:
        """Each row with one or more of its columns moved, by small steps and by large."""
        count, width = rows.shape
        moves = self._rng.random(rows.shape) < self._rng.uniform(0, 0.7, (count, 1))
        moves[np.arange(count), self._rng.integers(width, size=count)] = True
        step = np.exp(self._rng.uniform(math.log(0.02), math.log(0.4), (count, 1)))
        least = np.array([0.7 / len(each.values() or ()) if each.values() else 0 for each in self.ranges])
        moved = self._shares(rows) + np.maximum(step, least) * self._rng.normal(size=rows.shape)
        redrawn = np.isnan(rows) | [not _is_ordered(each) for each in self.ranges]
        moved = np.where(redrawn, self._rng.random(rows.shape), moved.clip(0, 1))
        return self.in_play(np.where(moves | np.isnan(rows), self._values(moved), rows))

    def in_play(self, rows: Array) -> Array:
        """Without the values of the branches that a row does not take."""
        for column, needs in enumerate(self._needs):
            for fork, branch in needs:
                rows[rows[:, fork] != branch, column] = np.nan
        return rows

    def features(self, rows: Array) -> Array:
        """What a model sees: numbers from 0 to 1, and a column for each option that has no order."""
        rows = np.where(np.isnan(rows), self._defaults, rows)
        columns = []
        for options, values, shares in zip(self.ranges, rows.T, self._shares(rows).T, strict=True):
            if _is_ordered(options):
                columns.append(shares)
            else:
                count = len(options.values() or ())
                columns += [0.5 * (values == option) for option in range(1 if count == 2 else count)]
        return np.stack(columns, axis=1)

    def distances(self, rows: Array, centre: Array) -> Array:
        """The mean square distance over the centre's columns. Another option counts as half a range away."""
        gaps = self._shares(rows) - self._shares(centre[None])
        gaps = np.where([_is_ordered(each) for each in self.ranges], gaps, 0.5 * (rows != centre))
        return np.asarray((np.nan_to_num(gaps[:, ~np.isnan(centre)]) ** 2).mean(axis=1))

    def _columns(self) -> Iterable[tuple[str, Range]]:
        return zip(self.names, self.ranges, strict=True)

    def _shares(self, rows: Array) -> Array:
        """How far along its range each value is."""
        shares = np.full(rows.shape, np.nan)
        for column, options in enumerate(self.ranges):
            known = ~np.isnan(rows[:, column])
            values = rows[known, column]
            if isinstance(options, Choice):
                ranks = np.argsort(_order(options))
                shares[known, column] = (ranks[values.astype(int)] + 0.5) / len(ranks)
            else:
                low, high = _ends(options)
                shares[known, column] = ((np.log(values) if options.log else values) - low) / (
                    high - low or 1
                )
        return shares

    def _values(self, shares: Array) -> Array:
        rows = np.empty_like(shares)
        for column, (options, share) in enumerate(zip(self.ranges, shares.T, strict=True)):
            if isinstance(options, Choice):
                order = _order(options)
                rows[:, column] = order[np.minimum(share * len(order), len(order) - 1).astype(int)]
            else:
                low, high = _ends(options)
                values = low + share * (high - low)
                values = np.exp(values) if options.log else values
                rows[:, column] = (values.round() if options.whole else values).clip(
                    options.low, options.high
                )
        return rows + 0.0  # Rows are compared as bytes, and this turns -0 into 0.


def _position(options: Range, value: object) -> float:
    if isinstance(options, Choice):
        names = list(map(repr, options.options))
        return names.index(repr(value)) if repr(value) in names else math.nan
    return float(value) if isinstance(value, int | float) and value in options else math.nan


def _is_ordered(options: Range) -> bool:
    return not isinstance(options, Choice) or all(type(each) in (int, float) for each in options.options)


def _order(options: Choice) -> NDArray[np.intp]:
    """The positions of the options, from the smallest up."""
    return np.argsort(options.options) if _is_ordered(options) else np.arange(len(options.options))


def _ends(options: space.Interval) -> tuple[float, float]:
    """Each whole number has a stretch of its own, the ends too."""
    low, high = options.low - 0.5 * options.whole, options.high + 0.5 * options.whole
    return (math.log(low), math.log(high)) if options.log else (low, high)
