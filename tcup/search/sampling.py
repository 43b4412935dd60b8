"""Chooses trials with Optuna. The study lives in memory, and is rebuilt from the record on resuming."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import optuna
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from tcup.errors import InputError
from tcup.record.entries import Trial
from tcup.record.snapshot import Snapshot
from tcup.search.proposals import FixedTrials, IsNew
from tcup.search.study import as_optuna_trial, create_study, label, searched_ranges
from tcup.spec import space
from tcup.spec.configuration import Configuration
from tcup.spec.ranges import Choice, Range
from tcup.spec.spec import Spec

RANDOM_TRIALS = 8
"""Results that a sampler waits for before it trusts its model."""
POPULATION = 16
_DRAWS = 3
_RANDOM_DRAWS = 100


def make_sampler(name: str, seed: int) -> BaseSampler:
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        if name == "tpe":
            return TPESampler(
                seed=seed, n_startup_trials=RANDOM_TRIALS, multivariate=True, group=True, constant_liar=True
            )
        if name == "gp":
            return GPSampler(seed=seed, n_startup_trials=RANDOM_TRIALS, warn_independent_sampling=False)
    return NSGAIISampler(seed=seed, population_size=POPULATION) if name == "nsga2" else RandomSampler(seed)


def suggest(trial: optuna.Trial, name: str, options: Range) -> Any:
    if isinstance(options, Choice):
        labels = [label(option) for option in options.options]
        return options.options[labels.index(trial.suggest_categorical(name, labels))]
    if options.whole:
        return trial.suggest_int(name, int(options.low), int(options.high), log=options.log)
    return trial.suggest_float(name, options.low, options.high, log=options.log)


class Search:
    """The defaults, the starting points and one trial for each branch; then the sampler's choices."""

    def __init__(self, spec: Spec, snapshot: Snapshot) -> None:
        self._spec = spec
        self._ranges = searched_ranges(snapshot.header)
        # With the count in the seed, a resumed sampler does not retrace its first draws.
        seed = int.from_bytes(hashlib.sha256(f"{spec.seed}/{len(snapshot.trials)}".encode()).digest()[:4])
        self.study = create_study(snapshot.header, sampler=make_sampler(spec.sampler, seed))
        self._random = create_study(snapshot.header, sampler=RandomSampler(seed ^ 1))
        self._asked: dict[int, optuna.Trial] = {}
        self._told = 0
        self._grid = FixedTrials(() if space.continuous(spec.space) else self._valid(space.grid(spec.space)))
        self._first = FixedTrials(self._first_points())

    def _first_points(self) -> Iterator[Configuration]:
        spec = self._spec
        starts = [spec.point(overrides) for overrides in ({}, *spec.start)]
        yield from starts
        for corner in space.corners(spec.space, branches_only=True):
            if not any(corner.items() <= start.params.items() for start in starts):
                yield from self._valid(iter([corner]))

    def _valid(self, points: Iterator[space.Params]) -> Iterator[Configuration]:
        for params in points:
            # Each range has been checked alone, but the settings may rule out a combination.
            with suppress(InputError):
                yield self._spec.configure(*space.at(self._spec.space, params))

    def propose(self, number: int, is_new: IsNew) -> Configuration | None:
        if first := self._first.propose(number, is_new):
            return first
        # A sampler that is sure of itself repeats a point of a discrete space, and a random draw may too.
        studies = (
            [] if self._spec.sampler == "grid" else [self.study] * _DRAWS + [self._random] * _RANDOM_DRAWS
        )
        for study in studies:
            asked = study.ask()
            _, params = space.resolve(self._spec.space, partial(suggest, asked))
            if found := next(filter(is_new, self._valid(iter([params]))), None):
                if study is self.study:
                    self._asked[number] = asked
                return found
            study.tell(asked, state=TrialState.FAIL)
        return self._grid.propose(number, is_new)

    def tell(self, trial: Trial, snapshot: Snapshot) -> None:
        result = as_optuna_trial(trial, snapshot, self._ranges)
        if asked := self._asked.pop(trial.id, None):
            asked.set_user_attr("trial", trial.id)
            for name, shortfall in result.constraints.items():
                asked.set_constraint(name, shortfall)
            self.study.tell(asked, result.values, result.state)
        else:
            # NSGA-II breeds only from trials that belong to a generation.
            result.system_attrs["NSGAIISampler:generation"] = self._told // POPULATION
            self.study.add_trial(result)
        self._told += result.state == TrialState.COMPLETE
