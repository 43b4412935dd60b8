"""Early stopping by successive halving on Pareto rank (MO-ASHA).

The driver publishes what every stage scored at each rung, and a stage ranks itself against that when
it gets there. A verdict sent by the driver would arrive a whole step late.
"""

import math
from collections.abc import Mapping, Sequence

from pydantic import Field

from tcup.core.entries import Report
from tcup.core.pareto import Point, best_of, to_point
from tcup.core.trainable import Direction
from tcup.settings import Settings

Rungs = Sequence[Mapping[str, Point]]
"""For each rung, the point of every stage that has reached it, by key."""


class Halving(Settings):
    factor: float = Field(default=2, gt=1)
    """One stage in this many passes a rung, and each rung is this many times as far as the one before."""
    rungs: int = Field(default=2, ge=1, le=8)
    min_peers: int = Field(default=3, ge=1)
    """Every stage passes a rung until this many others have reached it."""

    def points(
        self, reports: Sequence[Report], last_step: int, objectives: Mapping[str, Direction]
    ) -> list[tuple[int, Point]]:
        """For each rung that a stage has reached, the step and the point of its first report there."""
        scored = [report for report in reports if objectives.keys() <= report.metrics.keys()]
        reached: list[tuple[int, Point]] = []
        for rung in range(self.rungs):
            step = last_step / self.factor ** (self.rungs - rung)
            if report := next((report for report in scored if report.step >= step), None):
                reached.append((report.step, to_point(report.metrics, objectives)))
        return reached

    def passes(self, point: Point, peers: Sequence[Point]) -> bool:
        if len(peers) < self.min_peers:
            return True
        # The newcomer goes first, so that it wins a tie.
        return 0 in best_of([point, *peers], math.ceil((len(peers) + 1) / self.factor))
