"""Stopping early: weak trials by successive halving (MO-ASHA), and a search once its front stands still.

For halving, the driver publishes what every stage scored at each rung, and a stage ranks itself against that
when it gets there. A verdict sent by the driver would arrive a whole step late.
"""

import bisect
import math
from collections.abc import Sequence

from tcup.spec.options import Halving
from tcup.storage.pareto import ParetoArchive, Point, best_of
from tcup.storage.schema import Report, SweepConfig, Trial
from tcup.storage.state import Checkpoint, SweepState


def rung_points(
    halving: Halving, reports: Sequence[Report], last_step: int, config: SweepConfig
) -> list[tuple[int, Point]]:
    """For each rung that a stage has reached, the step of its first report there, and its point.

    A rung's point begins with the report's `ParetoArchive.violation`.
    """
    archive = ParetoArchive[Report](config.objectives, config.floors)
    scored = list(filter(archive.has_objectives, reports))
    reached: list[tuple[int, Point]] = []
    for rung in range(halving.rungs):
        step = last_step / halving.factor ** (halving.rungs - rung)
        if report := next((report for report in scored if report.step >= step), None):
            reached.append((report.step, (archive.violation(report), *archive.point(report))))
    return reached


def passes(halving: Halving, point: Point, peers: Sequence[Point]) -> bool:
    """Whether it is among the best at a rung: first by its violation, then by Pareto rank, then by spread."""
    if len(peers) < halving.min_peers:
        return True
    places = math.ceil((len(peers) + 1) / halving.factor) - sum(peer[0] < point[0] for peer in peers)
    # The newcomer goes first, so that it wins a tie.
    equals = [each[1:] for each in (point, *peers) if each[0] == point[0]]
    return 0 in best_of(equals, places)


class PlateauStopper:
    """For `stop_after`: counts the finished trials since the last one that has a checkpoint on the front.

    Trials count by their numbers, so the order in which they end makes no difference. A revision of the sweep
    starts the count again.
    """

    def __init__(self, state: SweepState) -> None:
        revisions = state.config.revisions
        self._state = state
        self._first = revisions[-1].trials if revisions else 0
        self._finished: list[int] = []
        self._archive = state.archive()
        self._new: list[Checkpoint] = []
        self._count: int | None = 0

    def tell(self, trial: Trial) -> None:
        bisect.insort(self._finished, trial.id)
        self._count = None
        for run in self._state.chain(trial):
            self._new += self._state.checkpoints_of(trial, run)

    def trials_without_progress(self) -> int:
        if self._count is None:
            # Of equal checkpoints, the earliest trial's counts.
            known = sorted([*self._archive.members, *self._new], key=lambda each: each.trial)
            self._archive, self._new = self._state.archive(known), []
            last = max([self._first - 1, *(each.trial for each in self._archive.front())])
            self._count = len(self._finished) - bisect.bisect(self._finished, last)
        return self._count
