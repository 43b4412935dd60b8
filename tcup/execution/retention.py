"""Which checkpoints stay: each stage's own best, and under `keep: front` only the weights of the front."""

import operator
from collections import ChainMap
from collections.abc import Iterable

from tcup.storage import pareto
from tcup.storage.pareto import Point
from tcup.storage.schema import StageRun, SweepConfig

AUDIT_FLAGS = "audit_flags"
"""A metric that a stage may report. Where it is not zero, the audit would refuse that step's checkpoint."""


def _rivals(run: StageRun) -> set[int]:
    """The steps that may displace others. One that `pick` will pass over must not cost it the next best."""
    return {report.step for report in run.kept_reports() if not report.metrics.get(AUDIT_FLAGS)}


def _points(run: StageRun, config: SweepConfig) -> dict[int, Point]:
    return {
        report.step: pareto.to_point(report.metrics, config.objectives)
        for report in run.kept_reports()
        if config.objectives.keys() <= report.metrics.keys()
    }


def _front(points: dict[int, Point]) -> list[int]:
    return [list(points)[index] for index in pareto.non_dominated(list(points.values()))]


def _covered(point: Point, front: Iterable[Point]) -> bool:
    return any(all(map(operator.ge, member, point)) for member in front)


def thinned(run: StageRun, config: SweepConfig) -> StageRun:
    """With only its own front, its best, its latest, and the checkpoint to resume from."""
    points, rivals = _points(run, config), _rivals(run)
    front = _front(points)
    if not rivals.issuperset(front):
        front += _front({step: point for step, point in points.items() if step in rivals})
    best = run.best()
    steps = {*front, best and best.step, run.kept[-1], run.resume_step}
    return run.changed(
        kept=[step for step in run.kept if step in steps],
        dropped=[step for step in run.dropped if step in steps],
    )


def without_dominated(run: StageRun, config: SweepConfig, front: list[Point]) -> StageRun:
    """For a last stage: without the weights that `front` equals or beats, unless it resumes from them."""
    beaten = {step for step, point in _points(run, config).items() if _covered(point, front)}
    return run.changed(dropped=sorted({*run.dropped, *beaten} - {run.resume_step}))


class StoredFront:
    """The front of the stages that have ended well. One that still runs may fail, so it displaces none."""

    def __init__(self, config: SweepConfig) -> None:
        self._config = config
        self._members: dict[tuple[str, int], Point] = {}
        self._flagged: dict[tuple[str, int], Point] = {}
        """They keep their weights while nothing dominates them, and displace only each other."""

    def points(self) -> list[Point]:
        return list(self._members.values())

    def add(self, run: StageRun) -> set[str]:
        """Gives the keys of the stages that have lost a place on the front."""
        displaced: set[str] = set()
        rivals = _rivals(run)
        for step, point in _points(run, self._config).items() if run.state != "failed" else ():
            own = self._members if step in rivals else self._flagged
            beaten = _covered(point, own.values()) or (step not in rivals and _covered(point, self.points()))
            if step in run.stored and not beaten:
                for group in (own, self._flagged):
                    for place in [place for place, old in group.items() if _covered(old, [point])]:
                        del group[place]
                        displaced.add(place[0])
                own[run.key, step] = point
        return displaced

    def trimmed(self, run: StageRun) -> StageRun:
        """A finished stage, with only the weights that the front or a later stage needs."""
        if run.state == "failed":
            return run.changed(dropped=run.kept, resume_step=None)
        is_last = run.name == self._config.stages[-1].name
        parent = None if is_last else run.best()
        places = ChainMap(self._members, self._flagged)
        needed = {step for step in run.kept if (run.key, step) in places} | {parent and parent.step}
        return run.changed(dropped=[step for step in run.kept if step not in needed])
