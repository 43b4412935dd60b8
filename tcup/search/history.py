"""The results that a sampler learns from. It stays small however long the sweep is, and keeps the front."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tcup.protocol.trainable import Direction
from tcup.search.credit import Array, by_credit
from tcup.spec.space import Params
from tcup.storage.pareto import Point, to_point

_BEST_SHARE = 0.25
"""Of a full history, this share is the best by credit. The rest is drawn at random, for contrast."""
_UNFINISHED_EACH = 4
"""Unfinished trials for each finished one, at most. So the best tenth, which TPE imitates, all finished."""


@dataclass(frozen=True, eq=False)
class Result:
    params: Params
    points: Sequence[Point]
    """One for each checkpoint of the trial's last stage. Empty if it was pruned or failed."""


class Observation(NamedTuple):
    params: Params
    point: Point


class History:
    def __init__(
        self,
        objectives: Mapping[str, Direction],
        floors: Mapping[str, float],
        reference: Mapping[str, float],
        rng: random.Random,
    ) -> None:
        self.results: list[Result] = []
        self.told = 0
        self._floors = _limits(floors, objectives)
        self._reference = _limits({**floors, **reference}, objectives)
        self._rng = rng

    def add(self, result: Result) -> None:
        self.results.append(result)
        self.told += 1

    def digest(self, size: int, repeats: bool = True) -> list[Observation]:
        """At most `size` observations, best first. Results that are neither among them nor on the front go.

        A trial is observed at its best checkpoint, and with `repeats` at each one that is on the front.
        A trial that did not finish is observed at the worst value of every objective.
        """
        owners = [(result, point) for result in self.results for point in result.points]
        if not owners:
            return []
        points = np.array([point for _, point in owners], dtype=float)
        order, front_size = by_credit(points, self._floors, self._reference)
        ranked, seen = [], set()
        for place, index in enumerate(order):
            if owners[index][0] not in seen or (repeats and place < front_size):
                seen.add(owners[index][0])
                ranked.append(owners[index])
        worst = tuple((points.min(axis=0) - 0.01 * np.ptp(points, axis=0)).tolist())
        unfinished = [(result, worst) for result in self.results if not result.points]
        ranked += unfinished[-_UNFINISHED_EACH * len(seen) :]
        if len(ranked) > size:
            best = int(_BEST_SHARE * size)
            others = sorted(self._rng.sample(range(best, len(ranked)), size - best))
            ranked = ranked[:best] + [ranked[index] for index in others]
            kept = {result for result, _ in ranked} | {owners[index][0] for index in order[:front_size]}
            self.results = [result for result in self.results if result in kept]
        return [Observation(result.params, point) for result, point in ranked]

    def shortfalls(self, point: Point) -> dict[str, float]:
        """As Optuna takes constraints: zero or less where a floor is met."""
        pairs = enumerate(zip(self._floors.tolist(), point, strict=True))
        return {str(index): floor - value for index, (floor, value) in pairs if floor > -math.inf}


def _limits(given: Mapping[str, float], objectives: Mapping[str, Direction]) -> Array:
    unlimited = {name: -math.inf if way == "max" else math.inf for name, way in objectives.items()}
    return np.array(to_point({**unlimited, **given}, objectives))
