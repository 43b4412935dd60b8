"""Which checkpoints stay: each stage's own best, and under `keep: front` only the weights of the front."""

import operator
from collections.abc import Iterable

from tcup.record import pareto
from tcup.record.entries import Header, StageRun
from tcup.record.pareto import Point


def _points(run: StageRun, header: Header) -> dict[int, Point]:
    return {
        report.step: pareto.to_point(report.metrics, header.objectives)
        for report in run.kept_reports()
        if header.objectives.keys() <= report.metrics.keys()
    }


def _covered(point: Point, front: Iterable[Point]) -> bool:
    return any(all(map(operator.ge, member, point)) for member in front)


def thinned(run: StageRun, header: Header) -> StageRun:
    """With only its own front, its best, its latest, and the checkpoint to resume from."""
    points = _points(run, header)
    front = [list(points)[index] for index in pareto.non_dominated(list(points.values()))]
    best = run.best(header.select(run.name))
    steps = {*front, best and best.step, run.kept[-1], run.resume_step}
    return run.changed(
        kept=[step for step in run.kept if step in steps],
        dropped=[step for step in run.dropped if step in steps],
    )


def without_dominated(run: StageRun, header: Header, front: list[Point]) -> StageRun:
    """For a last stage: without the weights that `front` equals or beats, unless it resumes from them."""
    beaten = {step for step, point in _points(run, header).items() if _covered(point, front)}
    return run.changed(dropped=sorted({*run.dropped, *beaten} - {run.resume_step}))


class StoredFront:
    """The front of the stages that have ended well. One that still runs may fail, so it displaces none."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._members: dict[tuple[str, int], Point] = {}

    def points(self) -> list[Point]:
        return list(self._members.values())

    def add(self, run: StageRun) -> set[str]:
        """Gives the keys of the stages that have lost a place on the front."""
        displaced: set[str] = set()
        for step, point in _points(run, self._header).items() if run.state != "failed" else ():
            if step in run.stored and not _covered(point, self._members.values()):
                for place in [place for place, old in self._members.items() if _covered(old, [point])]:
                    del self._members[place]
                    displaced.add(place[0])
                self._members[run.key, step] = point
        return displaced

    def trimmed(self, run: StageRun) -> StageRun:
        """A finished stage, with only the weights that the front or a later stage needs."""
        if run.state == "failed":
            return run.changed(dropped=run.kept, resume_step=None)
        is_last = run.name == self._header.stages[-1].name
        parent = None if is_last else run.best(self._header.select(run.name))
        needed = {step for step in run.kept if (run.key, step) in self._members} | {parent and parent.step}
        return run.changed(dropped=[step for step in run.kept if step not in needed])
