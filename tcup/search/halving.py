"""Early stopping by successive halving on Pareto rank (MO-ASHA).

The driver publishes what every stage scored at each rung, and a stage ranks itself against that when
it gets there. A verdict sent by the driver would arrive a whole step late.
"""

import math
from collections.abc import Mapping, Sequence

from tcup.protocol.trainable import Direction
from tcup.spec.options import Halving
from tcup.storage.pareto import Point, best_of, to_point
from tcup.storage.schema import Report


def rung_points(
    halving: Halving, reports: Sequence[Report], last_step: int, objectives: Mapping[str, Direction]
) -> list[tuple[int, Point]]:
    """For each rung that a stage has reached, the step and the point of its first report there."""
    scored = [report for report in reports if objectives.keys() <= report.metrics.keys()]
    reached: list[tuple[int, Point]] = []
    for rung in range(halving.rungs):
        step = last_step / halving.factor ** (halving.rungs - rung)
        if report := next((report for report in scored if report.step >= step), None):
            reached.append((report.step, to_point(report.metrics, objectives)))
    return reached


def passes(halving: Halving, point: Point, peers: Sequence[Point]) -> bool:
    if len(peers) < halving.min_peers:
        return True
    # The newcomer goes first, so that it wins a tie.
    return 0 in best_of([point, *peers], math.ceil((len(peers) + 1) / halving.factor))
