"""The best of many noisy trials is partly luck. So the leaders run again on other seeds."""

import functools
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from tcup.protocol.trainable import Direction
from tcup.spec.spec import Spec
from tcup.storage.pareto import balance, to_point
from tcup.storage.schema import Trial
from tcup.storage.state import Checkpoint, SweepState

SEEDS = 3
"""A leader has this many in the end, its first included."""
_SHARE, _FEWEST_TRIALS, _MOST = 0.1, 20, 32
_STANDARD_ERRORS = 2


def quota(trials: int) -> int:
    """How many of a search's last trials are repeats."""
    return min(int(_SHARE * trials), _MOST) if trials >= _FEWEST_TRIALS else 0


def is_due(spec: Spec, trials: int, finished: int, seconds: float) -> bool:
    """Whether a search that has come this far is so near the end of its budget that repeats should begin."""
    by_trials = spec.trials is not None and trials >= spec.trials - quota(spec.trials)
    # A repeat is never pruned, so it may take twice as long as most trials.
    needed = min(2 * quota(finished) / max(finished, 1), _SHARE) * seconds
    by_time = spec.time_budget is not None and spec.time_budget - seconds < needed
    return spec.sampler == "auto" and (by_trials or by_time)


@dataclass(frozen=True)
class Estimate:
    """What a checkpoint's settings score at its step."""

    metrics: Mapping[str, float]
    """The mean over the seeds."""
    seeds: int


class Repeats:
    def __init__(self, state: SweepState) -> None:
        self._state = state
        self.runs: dict[int, list[Trial]] = {}
        """Each trial that has been repeated, and then its repeats."""
        for trial in state.trials.values():
            if trial.repeats is not None:
                self.runs.setdefault(trial.repeats, [state.trials[trial.repeats]]).append(trial)
        self._scores: dict[tuple[int, int], list[Mapping[str, float]]] = defaultdict(list)
        for first, trials in self.runs.items():
            for trial in trials:
                run = state.stages[trial.stages[-1]]
                for report in filter(state.archive().has_objectives, run.reports):
                    if run.state != "failed" and not state.checkpoint(trial, run, report).flagged:
                        self._scores[first, report.step].append(report.metrics)
        self._several = [scores for scores in self._scores.values() if len(scores) > 1]
        self.noise = functools.cache(self._noise)

    def first_of(self, checkpoint: Checkpoint) -> int | None:
        """The trial whose repeats bear on it, if there is one."""
        trial = self._state.entries[checkpoint.trial]
        first = trial.id if trial.repeats is None else trial.repeats
        return first if first in self.runs and checkpoint.stage == trial.stages[-1] else None

    def estimate(self, checkpoint: Checkpoint) -> Estimate:
        first = self.first_of(checkpoint)
        scores = None if first is None else self._scores.get((first, checkpoint.step))
        if not scores:
            return Estimate(checkpoint.metrics, 1)
        names = [name for name in checkpoint.metrics if all(name in each for each in scores)]
        means = {name: statistics.fmean(each[name] for each in scores) for name in names}
        return Estimate({**checkpoint.metrics, **means}, len(scores))

    def _noise(self, metric: str) -> float:
        """The standard deviation between seeds, pooled over all repeats. Zero if there are none."""
        groups = [[each[metric] for each in scores if metric in each] for scores in self._several]
        groups = [group for group in groups if len(group) > 1]
        squares = sum(statistics.variance(group) * (len(group) - 1) for group in groups)
        return math.sqrt(squares / (sum(len(group) - 1 for group in groups) or 1))

    @property
    def seeds_matter(self) -> bool:
        return any(map(self.noise, self._state.config.objectives))

    def without_luck(self, checkpoint: Checkpoint, ways: Mapping[str, Direction]) -> dict[str, float]:
        """Its estimate, with each of these metrics two standard errors towards the worse."""
        estimate = self.estimate(checkpoint)
        metrics = dict(estimate.metrics)
        for name, way in ways.items():
            margin = _STANDARD_ERRORS * self.noise(name) / math.sqrt(estimate.seeds)
            metrics[name] += -margin if way == "max" else margin
        return metrics

    def next(self) -> tuple[Trial, int] | None:
        """A leader that lacks a seed, and that seed. None once a repeat has shown that seeds change nothing.

        The leaders by the last stage's own metric, by balance, and by each objective take turns.
        """
        if self._several and not self.seeds_matter:
            return None
        state, archive = self._state, self._state.archive()
        firsts = [each for each in state.trials.values() if each.repeats is None and each.variant is None]
        found = [
            (trial, self.estimate(each))
            for trial in firsts
            if state.status(trial) == "complete"
            for each in state.checkpoints_of(trial, state.stages[trial.stages[-1]])
            if archive.has_objectives(each) and not archive.violation(each)
        ]
        points = [to_point(each.metrics, archive.objectives) for _, each in found]
        merits = [state.config.merit(state.config.stages[-1].name, each.metrics) for _, each in found]
        measures = [merits, balance(points), *zip(*points, strict=True)]
        orders = [sorted(range(len(found)), key=each.__getitem__, reverse=True) for each in measures]
        for index in itertools.chain.from_iterable(zip(*orders, strict=True)):
            trial = found[index][0]
            seeds = len(self.runs.get(trial.id, [trial]))
            if seeds < SEEDS:
                return trial, trial.seed + seeds
        return None
