"""`stop_after`: a search ends once that many trials in a row have not grown the front."""

import bisect

from tcup.storage.pareto import Point, non_dominated, to_point
from tcup.storage.schema import SweepConfig, Trial
from tcup.storage.state import SweepState


class Stagnation:
    """Counts the finished trials since the last one that has a point on the front.

    Trials count by their numbers, so the order in which they end makes no difference. Once any point meets
    the floors, only such points count. A revision of the sweep starts the count again.
    """

    def __init__(self, config: SweepConfig) -> None:
        self._first = config.revisions[-1].trials if config.revisions else 0
        self._finished: list[int] = []
        self._front: list[tuple[int, Point]] = []
        """Each point with the first trial that reached it."""
        self._within_floors = False
        self._count: int | None = 0

    def tell(self, trial: Trial, state: SweepState) -> None:
        bisect.insort(self._finished, trial.id)
        self._count = None
        objectives = state.config.objectives
        runs = (run for run in state.chain(trial) if run.state != "failed")
        for metrics in (report.metrics for run in runs for report in run.kept_reports()):
            if objectives.keys() <= metrics.keys():
                within_floors = state.meets_floors(metrics)
                if within_floors and not self._within_floors:
                    self._front, self._within_floors = [], True
                if within_floors == self._within_floors:
                    self._front.append((trial.id, to_point(metrics, objectives)))

    @property
    def trials(self) -> int:
        if self._count is None:
            found = sorted(self._front)
            self._front = [found[index] for index in non_dominated([point for _, point in found])]
            last = max([self._first - 1, *(number for number, _ in self._front)])
            self._count = len(self._finished) - bisect.bisect(self._finished, last)
        return self._count
