"""The Pareto front, and its arithmetic. In a point, every coordinate is better when higher."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

from tcup.protocol.trainable import Direction

Point = Sequence[float]

_MOST_EXACT_WORK = 10**8
"""About a tenth of a second: 460 points over six objectives, or 40 over eight."""


class Scored(Protocol):
    """A checkpoint or a report."""

    @property
    def metrics(self) -> Mapping[str, float]: ...

    @property
    def flagged(self) -> bool: ...


T = TypeVar("T", bound=Scored)


class ParetoArchive(Generic[T]):
    """The best checkpoints so far. Every front in tcup comes from this class.

    A flag of the audit and a missed floor are violated constraints: such a checkpoint is on the front only
    while there is no better kind. Of equal checkpoints, the one that was added first stands for all.
    """

    def __init__(
        self, objectives: Mapping[str, Direction], floors: Mapping[str, float] = {}, items: Iterable[T] = ()
    ) -> None:
        self.objectives, self.floors = objectives, floors
        self.members: list[T] = []
        """The checkpoints that no other dominates, and the honest ones that only flagged ones dominate."""
        self._points: list[Point] = []
        self.add(items)

    def point(self, item: Scored) -> tuple[float, ...]:
        return to_point(item.metrics, self.objectives)

    def has_objectives(self, item: Scored) -> bool:
        return self.objectives.keys() <= item.metrics.keys()

    def constraints(self, item: Scored) -> dict[str, float]:
        """As Optuna takes them: each is above zero where it is violated."""
        return shortfalls(item.metrics, self.floors, self.objectives) | {"audit": float(item.flagged)}

    def meets_floors(self, item: Scored) -> bool:
        if not self.floors.keys() <= item.metrics.keys():
            return False
        return all(gap <= 0 for gap in shortfalls(item.metrics, self.floors, self.objectives).values())

    def violation(self, item: Scored) -> int:
        """0 if it is feasible, 1 if it misses a floor, 2 if it is flagged, and 3 for both."""
        return 2 * item.flagged + (not self.meets_floors(item))

    def add(self, items: Iterable[T]) -> list[T]:
        """Returns the members that have lost their place. An item that lacks an objective is passed over."""
        earlier, new = self.members, [(each, self.point(each)) for each in items if self.has_objectives(each)]
        if not new:
            return []
        # The honest ones go first, so that a flagged copy of one cannot stand for it.
        candidates = sorted(
            [*zip(earlier, self._points, strict=True), *new], key=lambda each: each[0].flagged
        )
        points = [point for _, point in candidates]
        honest = sum(not each.flagged for each, _ in candidates)
        kept = set(non_dominated(points[:honest]))
        if honest < len(points):
            kept.update(non_dominated(points))
        self.members = [candidates[index][0] for index in sorted(kept)]
        self._points = [points[index] for index in sorted(kept)]
        staying = set(map(id, self.members))
        return [each for each in earlier if id(each) not in staying]

    def front(self) -> list[T]:
        """The members that violate least, best first objective first."""
        violations = [self.violation(each) for each in self.members]
        least = min(violations, default=0)
        front = [each for each, found in zip(self.members, violations, strict=True) if found == least]
        return sorted(front, key=self.point, reverse=True)

    def would_keep(self, item: Scored) -> bool:
        """Whether adding it would make it a member."""
        return self.has_objectives(item) and not is_covered(self.point(item), self._rivals(item))

    def count_ahead(self, item: Scored) -> int:
        """How many members equal or beat it."""
        point = self.point(item)
        return sum(is_covered(point, [rival]) for rival in self._rivals(item))

    def _rivals(self, item: Scored) -> Iterator[Point]:
        pairs = zip(self.members, self._points, strict=True)
        return (point for each, point in pairs if item.flagged or not each.flagged)

    def hypervolume(self, reference: Mapping[str, float]) -> float:
        """The volume between `reference` and the feasible front."""
        feasible = [self.point(each) for each in self.members if not self.violation(each)]
        return hypervolume(feasible, to_point(reference, self.objectives))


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


def is_covered(point: Point, front: Iterable[Point]) -> bool:
    """Whether a point of `front` equals or beats it on every objective."""
    return any(all(map(operator.ge, member, point)) for member in front)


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


def balance(points: Sequence[Point]) -> list[float]:
    """Each point's sum, with each coordinate scaled so that it runs from 0 to 1 along the front."""
    columns = zip(*(points[index] for index in non_dominated(points)), strict=True)
    spans = [(min(column), max(column) - min(column) or 1.0) for column in columns]
    return [
        sum((value - low) / span for value, (low, span) in zip(point, spans, strict=True)) for point in points
    ]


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
