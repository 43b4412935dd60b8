"""What a search has spent: which parents are trained, what a new one costs, and each branch's trials."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np

from tcup.search.points import Array, Points
from tcup.spec.space import Choice, Params
from tcup.spec.spec import Configuration, Spec
from tcup.storage.schema import StageRun, Trial
from tcup.storage.state import SweepState

_OVERHEAD_SECONDS = 0.25
"""About what it costs to start a stage and to store it."""
_TIMED = 32
_PAYBACK = 4
"""A parent is trained only while the time budget has this many times its cost left."""


class Spending:
    def __init__(
        self,
        spec: Spec,
        points: Points,
        state: SweepState,
        others: Sequence[SweepState],
        configure: Callable[[Params], Configuration | None],
    ) -> None:
        self._spec, self._points, self._state, self._configure = spec, points, state, configure
        self.seconds_left = math.inf
        stages = [list(spec.space).index(name.partition(".")[0]) for name in points.names]
        self._widths = [sum(each <= stage for each in stages) for stage in range(len(spec.space) - 1)]
        """For each stage before the last, how many of a row's first columns decide it."""
        self._parents: list[dict[bytes, tuple[SweepState, str]]] = [{} for _ in self._widths]
        self._runs: list[dict[str, SweepState]] = [{} for _ in spec.space]
        self._trials: Counter[bytes] = Counter()
        """On each parent of the last stage."""
        self._branches = Counter[tuple[int, int]](
            {
                (column, branch): 0
                for column, options in enumerate(points.ranges)
                if isinstance(options, Choice) and options.branches
                for branch in range(len(options.options))
            }
        )
        self._seen = 0
        for other in others:
            for trial in other.trials.values():
                if other.status(trial) in ("complete", "pruned"):
                    self._note_stages(trial, other)

    @property
    def width(self) -> int:
        """How many of a row's first columns belong to the stages that trials can share."""
        return self._widths[-1] if self._widths else 0

    def update(self) -> None:
        for number in range(self._seen, len(self._state.trials)):
            row = self._note_stages(self._state.trials[number], self._state)
            self._trials[row[: self.width].tobytes()] += 1
            self._branches.update([pair for pair in self._branches if row[pair[0]] == pair[1]])
        self._seen = len(self._state.trials)

    def _note_stages(self, trial: Trial, state: SweepState) -> Array:
        row = self._points.row(trial.params)
        for stage, key in enumerate(trial.stages):
            if stage < len(self._widths):
                columns = row[: self._widths[stage]].tobytes()
                if columns not in self._parents[stage] and self._is_ours(trial, stage):
                    self._parents[stage][columns] = state, key
            self._runs[stage][key] = state
        return row

    def _is_ours(self, trial: Trial, stage: int) -> bool:
        """In another sweep, or before a revision, the same parameters may have stood for another parent."""
        today, names = self._configure(trial.params), list(self._spec.space)[: stage + 1]
        same = today is not None and today.seed == trial.seed
        return same and all(today and today.settings[name].stored() == trial.settings[name] for name in names)

    def _run(self, stage: int, columns: bytes) -> StageRun | None:
        state, key = self._parents[stage].get(columns, (None, ""))
        return state.stages[key] if state else None

    def parents(self, states: Collection[str] = ("complete",)) -> Array:
        """The first columns of each parent in one of these states, from the least used up."""
        runs = {each: self._run(-1, each) for each in self._parents[-1]} if self.width else {}
        done = [columns for columns, run in runs.items() if run and run.state in states]
        rows = [np.frombuffer(columns) for columns in sorted(done, key=self._trials.__getitem__)]
        return np.array(rows).reshape(len(rows), self.width)

    def costs(self, rows: Array) -> Array:
        """What each would cost, where a trial on a trained parent costs 1."""
        costs, last = np.ones(len(rows)), self._seconds(-1)
        for stage, width in enumerate(self._widths):
            seconds = self._seconds(stage)
            # Rounded to a power of 4, so that a busy machine seldom changes which trials are chosen.
            ratio = 4.0 ** max(0, round(math.log(seconds / last, 4)))
            new = ratio if self.seconds_left > _PAYBACK * seconds else 1e12
            # A trial that waits for a parent leaves a worker idle.
            prices = {"complete": 0, "pending": ratio / 2, "running": ratio / 2}
            runs = (self._run(stage, row[:width].tobytes()) for row in rows)
            costs += [prices.get(run.state, math.inf) if run else new for run in runs]
        return costs

    def affordable(self) -> float:
        """About how many trials the whole budget is good for."""
        return min(self._spec.trials or math.inf, self._seen + self.seconds_left / self._seconds(-1))

    def _seconds(self, stage: int) -> float:
        runs = (state.stages[key] for key, state in reversed(self._runs[stage].items()))
        timed = itertools.islice((run.seconds for run in runs if run.state == "complete"), _TIMED)
        return _OVERHEAD_SECONDS + statistics.median(list(timed) or [0])

    def neglected(self) -> list[tuple[int, int]]:
        """The column and the position of each branch that has not had its share of the trials."""
        share = min(0.75 * math.sqrt(self._seen), self._seen / (2 * len(self._branches) or 1))
        return [pair for pair, count in self._branches.items() if count < int(share)]
