"""Pareto arithmetic. In a point, every coordinate is better when higher."""

import math
import operator
from collections.abc import Mapping, Sequence

from tcup.protocol.trainable import Direction

Point = Sequence[float]

_MOST_EXACT_WORK = 10**8
"""About a tenth of a second: 460 points over six objectives, or 40 over eight."""


def to_point(metrics: Mapping[str, float], objectives: Mapping[str, Direction]) -> tuple[float, ...]:
    return tuple(metrics[name] if way == "max" else -metrics[name] for name, way in objectives.items())


def shortfalls(
    metrics: Mapping[str, float], floors: Mapping[str, float], objectives: Mapping[str, Direction]
) -> dict[str, float]:
    """How far each floor is missed: zero or less where it is met. A minimised objective's is a ceiling."""
    return {
        name: (metrics[name] - floor) * (1 if objectives[name] == "min" else -1)
        for name, floor in floors.items()
    }


def non_dominated(points: Sequence[Point]) -> list[int]:
    """The indices of the front, best first coordinate first. Of equal points, the first stands for all."""
    import moocore

    kept = moocore.is_nondominated(points, maximise=True, keep_weakly=True) if points else []
    first = {tuple(points[index]): index for index in reversed(range(len(points))) if kept[index]}
    return [first[point] for point in sorted(first, reverse=True)]


def hypervolume(points: Sequence[Point], reference: Point) -> float:
    """The volume that the points dominate above `reference`. It is estimated where exact would take long."""
    import moocore

    front = [points[i] for i in non_dominated(points) if all(map(operator.gt, points[i], reference))]
    if len(reference) > 5 and len(front) ** (len(reference) - 3) > _MOST_EXACT_WORK:
        return float(moocore.hv_approx(front, reference, maximise=True, nsamples=2**16))
    return float(moocore.hypervolume(front, reference, maximise=True)) if front else 0.0


def best_of(points: Sequence[Point], count: int) -> list[int]:
    """The indices of the best `count` points: by Pareto rank, and within a rank farthest point first."""
    chosen: list[int] = []
    rest = list(range(len(points)))
    while rest and len(chosen) < count:
        rank = [rest[index] for index in non_dominated([points[i] for i in rest])]
        if len(chosen) + len(rank) > count:
            rank = [rank[i] for i in _farthest_first([points[i] for i in rank], count - len(chosen))]
        chosen += rank
        rest = sorted(set(rest) - set(rank))
    return chosen


def _farthest_first(points: Sequence[Point], count: int) -> list[int]:
    spans = [max(column) - min(column) or 1.0 for column in zip(*points, strict=True)]
    scaled = [tuple(map(operator.truediv, point, spans)) for point in points]
    chosen = [0]
    gaps = [math.inf] * len(points)
    while len(chosen) < count:
        gaps = [
            min(gap, math.dist(point, scaled[chosen[-1]])) for gap, point in zip(gaps, scaled, strict=True)
        ]
        chosen.append(gaps.index(max(gaps)))
    return chosen
