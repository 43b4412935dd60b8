"""Runs tcup's own search on problems whose results are looked up, with no folder and no training."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tcup
from tcup.search import repeats
from tcup.search.auto import AutoSampler
from tcup.search.searcher import Searcher
from tcup.search.stopping import passes, rung_points
from tcup.spec.spec import Configuration, Spec
from tcup.storage.identity import StageIndex
from tcup.storage.opening import describe
from tcup.storage.pareto import Point
from tcup.storage.schema import Report, StageRun, Trial
from tcup.storage.state import SweepState

NO_PRIOR = (AutoSampler, "_priors", property(lambda self: [], lambda self, given: None))
"""Set this attribute, and the default is no more than the first trial."""


@dataclass(frozen=True)
class Outcome:
    """What a trial would give."""

    observed: Sequence[Mapping[str, float]]
    """The metrics of each step, as the search sees them."""
    points: Sequence[Point]
    """What each step is really worth, where higher is better."""
    seconds: float = 1
    parent_seconds: float = 0


@dataclass
class History:
    points: list[Sequence[Point]] = field(default_factory=list)
    """Of each trial, as far as it ran."""
    seconds: list[float] = field(default_factory=list)
    """Spent by the end of each."""
    proposing: list[float] = field(default_factory=list)
    """The CPU seconds that the sampler took for each."""


class Values(tcup.Settings):
    x: dict[str, float]


class Function(tcup.Trainable):
    """Gives a problem its space. Nothing runs it."""

    name = "function"
    stages = (tcup.Stage("at", Values, lambda *_: None, select="f1"),)
    objectives = {"f1": "max"}  # noqa: RUF012
    prepare = evaluate = None


FUNCTION = Function()


def function_spec(ranges: Mapping[str, Any], objectives: int, **options: Any) -> Spec:
    directions = {f"f{index + 1}": "max" for index in range(objectives)}
    document = {"trainable": "simulation:FUNCTION", "objectives": directions, "at": {"x": ranges}}
    return Spec.from_document(document | options, "function", [str(Path(__file__).parent)])


def simulate(spec: Spec, look_up: Callable[[Trial], Outcome], at_once: int = 2) -> History:
    """`at_once` trials are unfinished at any time, and they end in the order of their numbers."""
    state = SweepState(describe(spec, tcup.Data(Path(), "", spec.name), None), {}, {})
    index, searcher, history = StageIndex(spec.method, state), Searcher(spec, state), History()
    rungs: list[list[Point]] = [[] for _ in range(spec.early_stopping.rungs if spec.early_stopping else 0)]
    total, budget, spent = spec.trials or math.inf, spec.time_budget or math.inf, 0.0
    unfinished: deque[Trial] = deque()

    def is_new(configuration: Configuration) -> bool:
        return index.trial(0, configuration).stages[-1] not in state.stages

    def next_trial(number: int) -> Trial | None:
        ending = repeats.is_due(spec, number, len(history.points), spent)
        if ending and (leader := repeats.Repeats(state).next()):
            return index.repeat(number, *leader)
        proposal = searcher.ask(number, is_new, budget - spent)
        return proposal and index.trial(number, *proposal)

    while spent < budget:
        began = time.process_time()
        while len(unfinished) < at_once and len(state.trials) < total:
            if not (trial := next_trial(len(state.trials))):
                break
            state.trials[trial.id] = trial
            unfinished.append(trial)
            for name, key in zip(trial.settings, trial.stages, strict=True):
                state.stages.setdefault(key, StageRun(key=key, name=name))
        proposing = time.process_time() - began
        if not unfinished:
            break
        trial = unfinished.popleft()
        outcome = look_up(trial)
        *parents, last = state.chain(trial)
        for run in parents:
            spent += outcome.parent_seconds * (run.state == "pending")
            state.stages[run.key] = run.changed(state="complete", seconds=outcome.parent_seconds)
        last = state.stages[last.key] = _ended(
            last, outcome, state, rungs if trial.repeats is None else [], spec
        )
        spent += last.seconds
        began = time.process_time()
        searcher.tell(trial)
        history.proposing.append(proposing + time.process_time() - began)
        history.points.append(outcome.points[: len(last.reports)])
        history.seconds.append(spent)
    return history


def _ended(
    run: StageRun, outcome: Outcome, state: SweepState, rungs: list[list[Point]], spec: Spec
) -> StageRun:
    reports = [Report(step=i, metrics=each, time=0, seconds=0) for i, each in enumerate(outcome.observed, 1)]
    steps = last_step = len(reports)
    reached = rung_points(spec.early_stopping, reports, last_step, state.config) if rungs else []
    for peers, (step, point) in zip(rungs, reached, strict=False):
        goes_on = passes(spec.early_stopping, point, peers)
        peers.append(point)
        if not goes_on:
            steps = step
            break
    return run.changed(
        state="complete" if steps == last_step else "pruned",
        reports=reports[:steps],
        kept=list(range(1, steps + 1)),
        last_step=last_step,
        seconds=outcome.seconds * steps / last_step,
    )
