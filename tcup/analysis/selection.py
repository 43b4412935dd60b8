"""Chooses one checkpoint of a front, on the metrics that its stage reported."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tcup.analysis.results import CheckpointRef, SweepResults
from tcup.errors import InputError
from tcup.spec.messages import suggestion
from tcup.storage.pareto import to_point
from tcup.storage.schema import SweepConfig

Flagged = list[tuple[CheckpointRef, Sequence[str]]]


def knee(front: Sequence[CheckpointRef], config: SweepConfig) -> CheckpointRef:
    """With each objective scaled to run from 0 to 1, the point with the highest sum.

    With two objectives it is the one that stands out farthest from the line between the front's ends.
    Among equals, such as those two ends, the last stage's own metric decides.
    """
    points = [to_point(checkpoint.metrics, config.objectives) for checkpoint in front]
    spans = [(min(column), max(column) - min(column) or 1.0) for column in zip(*points, strict=True)]
    sums = [
        sum((value - low) / span for value, (low, span) in zip(point, spans, strict=True)) for point in points
    ]
    select = config.stages[-1].select
    ranks = [
        (round(total, 9), each.metrics.get(select, -math.inf))
        for total, each in zip(sums, front, strict=True)
    ]
    return front[ranks.index(max(ranks))]


@dataclass(frozen=True)
class Criteria:
    """What a checkpoint must meet to be picked, and what it should be best at."""

    at_least: Mapping[str, float]
    at_most: Mapping[str, float]
    best: str | None

    @property
    def metrics(self) -> set[str]:
        return {*self.at_least, *self.at_most, *([self.best] if self.best else [])}

    def allows(self, checkpoint: CheckpointRef) -> bool:
        return (
            self.metrics <= checkpoint.metrics.keys()
            and all(checkpoint.metrics[name] >= floor for name, floor in self.at_least.items())
            and all(checkpoint.metrics[name] <= ceiling for name, ceiling in self.at_most.items())
        )


def eligible(
    pool: SweepResults, at_least: Mapping[str, float], at_most: Mapping[str, float], best: str | None
) -> list[CheckpointRef]:
    """The undominated checkpoints that are within the bounds."""
    front, criteria = pool.undominated, Criteria(at_least, at_most, best)
    if not front:
        raise InputError("the sweep has no checkpoint yet that reports every objective")
    known = dict.fromkeys(name for checkpoint in front for name in checkpoint.metrics)
    needed = criteria.metrics
    for name in needed - known.keys():
        raise InputError(f"no metric is called {name!r}{suggestion(name, known)}")
    within = list(filter(criteria.allows, front))
    if not within:
        values = {
            name: [each.metrics[name] for each in front if name in each.metrics] for name in sorted(needed)
        }
        spans = ", ".join(
            f"{name} runs from {min(each):.2f} to {max(each):.2f}" for name, each in values.items()
        )
        raise InputError(f"no checkpoint of the front meets every floor and ceiling; on it, {spans}")
    if at_least or at_most:
        return within
    return [each for each in within if _meets_floors(each)] or within


def _meets_floors(checkpoint: CheckpointRef) -> bool:
    return checkpoint.sweep.state.meets_floors(checkpoint.metrics)


def choose(
    pool: SweepResults, criteria: Criteria, flags: Callable[[CheckpointRef], Sequence[str]]
) -> tuple[CheckpointRef | None, Flagged]:
    """The knee or the best that has no flags, and those passed over. No other is audited.

    Once a checkpoint is passed over, those that only it dominated are in the running.
    """
    config, best = pool.config, criteria.best
    rest, passed_over = eligible(pool, criteria.at_least, criteria.at_most, best), Flagged()
    floors_hold = not (criteria.at_least or criteria.at_most) and _meets_floors(rest[0])
    while rest:
        if best is None:
            chosen = knee(rest, config)
        else:
            extreme = min if config.objectives.get(best) == "min" else max
            chosen = extreme(rest, key=lambda checkpoint: checkpoint.metrics[best])
        if not (found := flags(chosen)):
            return chosen, passed_over
        passed_over.append((chosen, found))
        front = pool.front_without({each.place for each, _ in passed_over})
        rest = [each for each in front if criteria.allows(each) and (_meets_floors(each) or not floors_hold)]
    return None, passed_over
