"""Chooses a sweep's trials. It stores nothing: after a resume, it learns from the sweep's folder again."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence

from optuna.samplers import BruteForceSampler, RandomSampler
from optuna.trial import TrialState

from tcup.errors import InputError
from tcup.search import auto
from tcup.search.distributions import OptunaSpace, nearest_point
from tcup.search.study import SAMPLERS, Result, Study, create_study
from tcup.spec import space
from tcup.spec.spec import Configuration, Spec
from tcup.storage.schema import SweepConfig, Trial
from tcup.storage.state import SweepState

Proposal = tuple[Configuration, str]
"""A configuration, and what chose it."""

_MODEL_TRIES = 3
_RANDOM_TRIES = 100
"""So many useless draws in a row show that a space is nearly used up."""
_CONSTRAINED_TRIES = 3000
"""The same where constraints may rule out nearly all of it."""
_SMALL_GRID = 1000
"""Brute force looks at every earlier point for each new one, so a larger grid starts with random draws."""


class Searcher:
    """Proposes the defaults, the start points and one trial for each branch. After those, Optuna chooses."""

    def __init__(self, spec: Spec, state: SweepState, others: Sequence[SweepState] = ()) -> None:
        """It starts by learning from those of the `others` that ran the same trainable on the same data."""
        self._spec, self._state = spec, state
        # With the count in the seed, a resumed search does not retrace its first draws.
        self._rng = random.Random(f"{spec.seed}/{len(state.trials)}")
        self._space, self._size = OptunaSpace(spec.space), space.grid_size(spec.space)
        self._constraints = spec.parsed_constraints()
        others = [each for each in others if _comparable(each.config, state.config)]
        self._name, self._auto = str(spec.sampler), None
        if spec.sampler == "auto":
            self._auto = auto.for_spec(spec, state, others, self._valid, self._rng.getrandbits(32))
            self._name = "auto" if self._auto else "tpe"
        self._sampler = self._auto.described() if self._auto else SAMPLERS.get(self._name)
        self._study = Study(spec, self._sampler, self._rng) if self._sampler else None
        self._learned: set[str] = set()
        """The last stages of the complete trials, since two sweeps may hold the same one."""
        self._drawn: dict[str, space.Params] = {}
        """In a finite space, the points that have come up so far."""
        tries = _CONSTRAINED_TRIES if spec.constraints else _RANDOM_TRIES
        self._useless_draws, self._patience = 0, tries + len(state.trials)
        self._first, self._draws = self._first_points(), itertools.chain(self._random(), self._brute_force())
        for other in others:
            for trial in other.trials.values():
                if other.status(trial) in ("complete", "pruned"):
                    self._learn(None, trial, other)

    @property
    def learns(self) -> bool:
        return self._study is not None

    @property
    def startup(self) -> int:
        """How many results its model needs before it can propose. Zero once it has them."""
        return self._sampler.startup if self._sampler and self._study and not self._study.ready else 0

    def ask(
        self,
        number: int,
        is_new: Callable[[Configuration], bool],
        seconds_left: float = math.inf,
        workers: int = 1,
    ) -> Proposal | None:
        """What trial `number` should run, or None if the space has nothing new left.

        `workers` is how many of the first stage can run at once.
        """
        if self._auto:
            self._auto.prepare(number, seconds_left)
        for configuration, chosen_by in self._first:
            if configuration.meets(self._constraints) and is_new(configuration):
                return configuration, chosen_by
        if self._study and self._study.ready:
            for _ in range(_MODEL_TRIES):
                found = self._valid(self._study.ask(number))
                if found and is_new(found):
                    return found, self._name
                self._study.withdraw(number)
        cheap = [self._auto.first_draw(workers) for _ in range(_MODEL_TRIES)] if self._auto else []
        for params in itertools.chain(cheap, self._draws):
            found = self._valid(params)
            if found and is_new(found):
                self._useless_draws = 0
                if self._study:
                    self._study.expect(number, params)
                return found, "grid" if self._spec.sampler == "grid" else "random"
        return None

    def tell(self, trial: Trial) -> None:
        """Learn from a finished trial, which an earlier driver may have proposed."""
        self._learn(trial.id, trial, self._state)

    def _learn(self, number: int | None, trial: Trial, state: SweepState) -> None:
        run, objectives = state.stages[trial.stages[-1]], self._spec.objectives.keys()
        if not self._study or run.key in self._learned or list(trial.settings) != list(self._spec.space):
            return
        params = nearest_point(trial, self._spec, self._rng)
        curves = self._sampler is not None and self._sampler.curves
        if state.status(trial) not in ("complete", "pruned" if curves else "complete"):
            self._study.tell(number, [Result(params, {})])
            return
        reports = run.reports if curves else run.kept_reports()
        scored = [state.checkpoint(trial, run, each) for each in reports if objectives <= each.metrics.keys()]
        if scored:
            self._learned.add(run.key)
            steps = max(scored[-1].step, (run.state == "pruned" and run.last_step) or 1)
            about = number is None, scored[-1].step / steps
            results = [Result(params, c.metrics, c.flagged, c.step / steps, *about) for c in scored]
            self._study.tell(number, results)

    def _valid(self, params: space.Params) -> Configuration | None:
        """Each range has been checked alone, but the settings or a constraint may rule out a combination."""
        try:
            found = self._spec.configure(*space.at(self._spec.space, params))
        except InputError:
            return None
        return found if found.meets(self._constraints) else None

    def _first_points(self) -> Iterator[Proposal]:
        default, *starts = given = [self._spec.point(overrides) for overrides in ({}, *self._spec.start)]
        yield default, "default"
        for start in starts:
            yield start, "start"
        for corner in space.corners(self._spec.space, branches_only=True):
            tried = any(corner.items() <= each.params.items() for each in given)
            if not tried and (found := self._valid(corner)):
                yield found, "start"

    def _random(self) -> Iterator[space.Params]:
        if self._spec.sampler == "grid" and self._size <= _SMALL_GRID:
            return
        # A random sampler needs no results, and a study that is told none is never asked for its trials.
        study = create_study(RandomSampler, self._rng.getrandbits(32))
        while self._useless_draws < self._patience:
            self._useless_draws += 1
            params = self._space.suggest(study.ask())
            if self._size:
                self._drawn[repr(params)] = params
            yield params

    def _brute_force(self) -> Iterator[space.Params]:
        """The points of a finite space that have not been drawn."""
        left = self._size - len(self._drawn)
        if left > max(_SMALL_GRID, len(self._drawn)):  # Then the draws failed for being invalid or alike.
            return
        study = create_study(BruteForceSampler, self._rng.getrandbits(32))
        # It passes over running trials too. Told of the last one's end, it would try to stop `optimize`.
        study.add_trials(
            self._space.frozen_trial(each, state=TrialState.RUNNING) for each in self._drawn.values()
        )
        for _ in range(left):
            yield self._space.suggest(study.ask())


def _comparable(one: SweepConfig, other: SweepConfig) -> bool:
    def experiment(config: SweepConfig) -> tuple[str, str, float]:
        return config.spec["trainable"], config.data.fingerprint, config.data_share

    return experiment(one) == experiment(other)
