"""The Optuna study that learns from a search's results and proposes its next trials."""

import random
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import optuna
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from tcup.search.distributions import OptunaSpace
from tcup.spec.space import Params
from tcup.spec.spec import Spec
from tcup.storage.pareto import ParetoArchive, best_of

_POPULATION = 16
_BEST_SHARE = 0.25
"""Of a subsample, this share is the best results. The rest is drawn at random, for contrast."""


class _SteadyNSGAII(NSGAIISampler):
    """Selects its parents from all of a study's results, since a subsample has no generations."""

    def get_trial_generation(self, study: optuna.Study, trial: FrozenTrial) -> int:
        return 1

    def get_population(self, study: optuna.Study, generation: int) -> list[FrozenTrial]:
        return study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])


@dataclass(frozen=True)
class Sampler:
    make: Callable[..., BaseSampler]
    """Takes a `seed`."""
    startup: int
    """Trials are random until there are this many results."""
    history: int
    """The most results that a renewed study starts with."""
    renew_after: int = 32
    repeats: bool = True
    """Whether it can be shown several checkpoints of one trial. A GP would take them for noise."""
    curves: bool = False
    """Whether it knows how far a checkpoint's stage had come, and so learns from early and pruned ones."""
    running: int = 16
    """A renewed study is told of the latest this many running trials, so that it looks elsewhere."""


_TPE = partial(TPESampler, n_startup_trials=0, multivariate=True, group=True, constant_liar=True)
_GP = partial(GPSampler, n_startup_trials=0, warn_independent_sampling=False)
SAMPLERS = {
    "tpe": Sampler(_TPE, startup=8, history=128),
    "gp": Sampler(_GP, startup=8, history=96, repeats=False),
    "nsga2": Sampler(partial(_SteadyNSGAII, population_size=_POPULATION), _POPULATION, 128, _POPULATION),
}


@dataclass(frozen=True, eq=False)
class Result:
    """A checkpoint, with the point of the space that made it."""

    params: Params
    metrics: Mapping[str, float]
    """Empty for a trial that failed or was pruned."""
    flagged: bool = False
    progress: float = 1.0
    """The share of its stage's steps that came before it."""
    foreign: bool = False
    """Whether it is of another sweep."""
    reached: float = 1.0
    """The share of its stage's steps that its trial ran before it was pruned."""


def _attributes(result: Result) -> dict[str, float]:
    return {"progress": result.progress, "foreign": result.foreign, "reached": result.reached}


def create_study(make_sampler: Callable[..., BaseSampler], seed: int, objectives: int = 1) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        directions = [optuna.study.StudyDirection.MAXIMIZE] * objectives
        return optuna.create_study(directions=directions, sampler=make_sampler(seed=seed))


class Study:
    """An Optuna study that stays small, so that the ten thousandth `ask` costs what the two hundredth did.

    Each time that it has grown by `renew_after` trials, another takes its place. That starts from a subsample
    of the results, drawn from the front and from those that the last one had.
    """

    def __init__(self, spec: Spec, sampler: Sampler, rng: random.Random) -> None:
        self._sampler, self._rng = sampler, rng
        self._space = OptunaSpace(spec.space)
        self._archive = ParetoArchive[Result](spec.objectives, spec.floors)
        self._results: list[Result] = []
        self._unarchived: list[Result] = []
        self._told = 0
        self._running: dict[int, Params] = {}
        self._asked: dict[int, optuna.Trial] = {}
        """Those of the running trials that the present study knows."""
        self._study: optuna.Study | None = None
        self._growth = 0

    @property
    def ready(self) -> bool:
        """Whether its start-up is over."""
        return self._told >= self._sampler.startup and any(each.metrics for each in self._results)

    def ask(self, number: int) -> Params:
        trial = self._asked[number] = self._current().ask()
        self._running[number] = self._space.suggest(trial)
        self._growth += 1
        return self._running[number]

    def withdraw(self, number: int) -> None:
        """Take back a proposal that will not run."""
        del self._running[number]
        self._current_as_is().tell(self._asked.pop(number), state=TrialState.FAIL)

    def expect(self, number: int, params: Params) -> None:
        """Note a running trial that it did not propose."""
        self._running[number] = params
        if self._study:
            self._enqueue(number)

    def tell(self, number: int | None, checkpoints: Sequence[Result]) -> None:
        """Learn from a finished trial. `number` is None for one of another sweep."""
        self._told += 1
        asked = None
        if number is not None:
            self._running.pop(number, None)
            asked = self._asked.pop(number, None)
        results = self._credited(checkpoints)
        if self._sampler.curves:
            results = list(dict.fromkeys([checkpoints[0], results[len(results) // 2], checkpoints[-1]]))
        self._results += results
        self._unarchived += results
        if self._study and asked:
            first = results.pop(0)
            values, constraints = self._outcome(first)
            for name, value in _attributes(first).items():
                asked.set_user_attr(name, value)
            for name, value in constraints.items():
                asked.set_constraint(name, value)
            self._study.tell(asked, values)
        for result in results:
            self._add(result)

    def _credited(self, checkpoints: Sequence[Result]) -> list[Result]:
        """Those of a trial's checkpoints that extend the front, or else the nearest to it."""
        if len(checkpoints) == 1:
            return list(checkpoints)
        archive = self._updated_archive()
        own = ParetoArchive(archive.objectives, archive.floors, checkpoints).front()
        if extending := [each for each in own if archive.would_keep(each)]:
            return extending if self._sampler.repeats else [extending[len(extending) // 2]]
        # One that only repeats a point of the front says nothing about where to look.
        known = set(map(archive.point, archive.members))
        return [min(own, key=lambda each: (archive.point(each) in known, archive.count_ahead(each)))]

    def _updated_archive(self) -> ParetoArchive[Result]:
        self._archive.add(self._unarchived)
        self._unarchived = []
        return self._archive

    def _outcome(self, result: Result) -> tuple[list[float], dict[str, float]]:
        """Its values and constraints. A trial that did not finish is worse than any that did, in both."""
        archive, finished = self._archive, bool(result.metrics)
        if not finished:
            scored = [each.metrics for each in self._results if each.metrics]
            extremes = {name: min if way == "max" else max for name, way in archive.objectives.items()}
            result = Result(
                result.params,
                {name: worst(each[name] for each in scored) for name, worst in extremes.items()},
            )
        # A GP wants a margin on both sides of zero.
        audit = 2.0 if not finished else 1.0 if result.flagged else -1.0
        return list(archive.point(result)), archive.constraints(result) | {"audit": audit}

    def _add(self, result: Result) -> None:
        self._growth += 1
        if self._study and self._growth < self._sampler.renew_after:
            self._study.add_trial(self._frozen(result))

    def _frozen(self, result: Result) -> FrozenTrial:
        values, constraints = self._outcome(result)
        return self._space.frozen_trial(
            result.params, values=values, constraints=constraints, user_attrs=_attributes(result)
        )

    def _enqueue(self, number: int) -> None:
        study = self._current_as_is()
        study.enqueue_trial(self._space.encode(self._running[number]))
        self._asked[number] = study.ask()
        self._space.suggest(self._asked[number])

    def _current_as_is(self) -> optuna.Study:
        assert self._study
        return self._study

    def _current(self) -> optuna.Study:
        if self._study is None or self._growth >= self._sampler.renew_after:
            objectives = len(self._archive.objectives)
            self._study = create_study(self._sampler.make, self._rng.getrandbits(32), objectives)
            self._results = self._subsample()
            self._study.add_trials(map(self._frozen, self._results))
            self._asked, self._growth = {}, 0
            for number in list(self._running)[-self._sampler.running :]:
                self._enqueue(number)
        return self._study

    def _subsample(self) -> list[Result]:
        size, archive = self._sampler.history, self._updated_archive()
        if len(self._results) <= size:
            return self._results
        scored = [each for each in dict.fromkeys([*archive.front(), *self._results]) if each.metrics]
        least = min(map(archive.violation, scored))
        leading = [each for each in scored if archive.violation(each) == least]
        indices = best_of([archive.point(each) for each in leading], int(_BEST_SHARE * size))
        best = dict.fromkeys(leading[index] for index in indices)
        others = [each for each in self._results if each not in best]
        # TPE gives its last trials the most weight, so the best go last.
        return [*self._rng.sample(others, size - len(best)), *reversed(best)]
