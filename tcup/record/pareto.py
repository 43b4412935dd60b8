"""Pareto arithmetic. In a point, every coordinate is better when higher."""

import math
import operator
from collections.abc import Mapping, Sequence

from tcup.protocol.trainable import Direction

Point = Sequence[float]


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
    front: list[int] = []
    # In this order, no point is dominated by a later one. The newest member is the likeliest to do it.
    for index in sorted(range(len(points)), key=lambda i: [-value for value in points[i]]):
        if not any(all(map(operator.ge, points[member], points[index])) for member in reversed(front)):
            front.append(index)
    return front


def hypervolume(points: Sequence[Point], reference: Point) -> float:
    """The volume that the points dominate above `reference`."""
    above = [tuple(map(operator.sub, point, reference)) for point in points]
    return _volume([point for point in above if min(point) > 0])


def _volume(points: Sequence[Point]) -> float:
    """Adds up slices along the first coordinate."""
    front = [points[index] for index in non_dominated(points)]
    if not front:
        return 0.0
    if len(front[0]) == 1:
        return front[0][0]
    depths = [point[0] - below for point, below in zip(front, [p[0] for p in front[1:]] + [0], strict=True)]
    if len(front[0]) == 2:
        return sum(depth * point[1] for depth, point in zip(depths, front, strict=True))
    return sum(depth * _volume([p[1:] for p in front[: n + 1]]) for n, depth in enumerate(depths) if depth)


def best_of(points: Sequence[Point], count: int) -> list[int]:
    """The indices of the best `count` points: by Pareto rank, and within a rank farthest point first."""
    chosen: list[int] = []
    rest = list(range(len(points)))
    while rest and len(chosen) < count:
        rank = [rest[index] for index in non_dominated([points[i] for i in rest])]
        if len(chosen) + len(rank) > count:
            rank = [rank[i] for i in _spread_out([points[i] for i in rank], count - len(chosen))]
        chosen += rank
        rest = sorted(set(rest) - set(rank))
    return chosen


def _spread_out(points: Sequence[Point], count: int) -> list[int]:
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
