"""Optuna's samplers, each fitted to a digest of the history."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import optuna
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from tcup.search.distributions import distribution, label
from tcup.search.history import History
from tcup.spec import space
from tcup.spec.space import Choice, Range

POPULATION = 16
_GOOD = 16
"""Variations take their steps from at most this many of the best observations."""


class _Breeder(NSGAIISampler):
    """Selects its parents from all that it is shown, since a digest has no generations."""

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
    """The most observations that it is shown."""
    variations: float
    """How many a suggestion gets for each trial that came before it in its batch. Slow samplers need more."""
    repeats: bool = True
    """Whether it can be shown one configuration with several results. A GP would take them for noise."""


SAMPLERS = {
    "tpe": Sampler(
        partial(TPESampler, n_startup_trials=0, multivariate=True, group=True, constant_liar=True),
        startup=8,
        history=160,
        variations=1 / 8,
    ),
    "gp": Sampler(
        partial(GPSampler, n_startup_trials=0, warn_independent_sampling=False),
        startup=8,
        history=96,
        variations=3,
        repeats=False,
    ),
    "nsga2": Sampler(
        partial(_Breeder, population_size=POPULATION), startup=POPULATION, history=160, variations=0
    ),
}


class Model:
    """A sampler and what it knows at one moment. It makes suggestions that avoid one another."""

    def __init__(
        self, sampler: Sampler, tree: space.Tree, history: History, running: Iterable[space.Params], seed: int
    ) -> None:
        self._tree = tree
        observations = history.digest(sampler.history, sampler.repeats)
        self.good = [params for params, _ in observations[: min(max(len(observations) // 4, 3), _GOOD)]]
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            directions = [optuna.study.StudyDirection.MAXIMIZE] * len(observations[0].point)
            self.study = optuna.create_study(directions=directions, sampler=sampler.make(seed=seed))
        known = {name: distribution(options) for name, options, _ in space.ranges(tree)}
        # TPE gives its last trials the most weight, so the best go last.
        for params, point in reversed(observations):
            self._add(params, known, values=list(point), constraints=history.shortfalls(point))
        for params in running:
            self._add(params, known, state=TrialState.RUNNING)

    def _add(self, params: space.Params, known: Mapping[str, Any], **outcome: Any) -> None:
        labels = {name: label(value) for name, value in params.items()}
        distributions = {name: known[name] for name in params}
        self.study.add_trial(optuna.trial.create_trial(params=labels, distributions=distributions, **outcome))

    def suggest(self) -> space.Params:
        return space.resolve(self._tree, partial(suggest, self.study.ask()))[1]


def suggest(trial: optuna.Trial, name: str, options: Range) -> Any:
    if isinstance(options, Choice):
        labels = [label(option) for option in options.options]
        return options.options[labels.index(trial.suggest_categorical(name, labels))]
    if options.whole:
        return trial.suggest_int(name, int(options.low), int(options.high), log=options.log)
    return trial.suggest_float(name, options.low, options.high, log=options.log)
