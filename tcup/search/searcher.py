"""Chooses a search's trials. It keeps nothing of its own: on resuming, it learns from the record again."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from tcup.errors import InputError
from tcup.search.draws import random_point, variation
from tcup.search.history import History
from tcup.search.proposals import FixedTrials, IsNew
from tcup.search.samplers import SAMPLERS, Model, Sampler
from tcup.search.stored import as_result
from tcup.spec import space
from tcup.spec.spec import Configuration, Spec
from tcup.storage.schema import SweepConfig, Trial
from tcup.storage.state import SweepState

_DRAWS = 3
_RANDOM_DRAWS = 100
_REFIT = 32
"""The model is fitted again once the results have grown by one part in this many, or by this many."""
_LONG, _LONG_VARIATIONS = 512, 6
"""For every `_LONG` results, each suggestion gets one more variation, up to this many."""
_RUNNING = 16
"""A new model is told of the latest this many running trials, so that it looks elsewhere."""


class Search:
    """The defaults, the starting points and one trial for each branch; then the sampler's choices."""

    def __init__(self, spec: Spec, state: SweepState, others: Sequence[SweepState] = ()) -> None:
        """It starts by learning from those of the `others` that ran the same trainable on the same corpus."""
        self._spec = spec
        self._sampler = SAMPLERS.get(spec.sampler)
        # With the count in the seed, a resumed search does not retrace its first draws.
        self._rng = random.Random(f"{spec.seed}/{len(state.trials)}")
        self.history = History(spec.objectives, spec.floors, spec.reference, self._rng)
        self._learned: set[str] = set()
        """The last stages of the complete trials, since two sweeps may hold the same one."""
        self._running: dict[int, space.Params] = {}
        self._model: Model | None = None
        self._refit_at = 0
        self._batch = 0
        """Trials proposed since the model was fitted."""
        self._variations: list[space.Params] = []
        self._grid = FixedTrials(() if space.continuous(spec.space) else self._valid(space.grid(spec.space)))
        self._first = FixedTrials(self._first_points())
        for other in others:
            for trial in other.trials.values() if _comparable(other.config, state.config) else ():
                if other.status(trial) in ("complete", "pruned"):
                    self._learn(trial, other)

    def propose(self, number: int, is_new: IsNew) -> Configuration | None:
        if first := self._first.propose(number, is_new):
            return first
        if found := next(filter(is_new, self._valid(self._candidates())), None):
            self._running[number] = found.params
            self._batch += 1
            return found
        return self._grid.propose(number, is_new)

    def tell(self, trial: Trial, state: SweepState) -> None:
        self._running.pop(trial.id, None)
        self._learn(trial, state)

    def _learn(self, trial: Trial, state: SweepState) -> None:
        if not self._sampler or trial.stages[-1] in self._learned:
            return
        if result := as_result(trial, state, self._spec, self._rng):
            self.history.add(result)
            if result.points:
                self._learned.add(trial.stages[-1])

    def _first_points(self) -> Iterator[Configuration]:
        spec = self._spec
        starts = [spec.point(overrides) for overrides in ({}, *spec.start)]
        yield from starts
        for corner in space.corners(spec.space, branches_only=True):
            if not any(corner.items() <= start.params.items() for start in starts):
                yield from self._valid([corner])

    def _valid(self, points: Iterable[space.Params]) -> Iterator[Configuration]:
        for params in points:
            # Each range has been checked alone, but the settings may rule out a combination.
            with suppress(InputError):
                yield self._spec.configure(*space.at(self._spec.space, params))

    def _candidates(self) -> Iterator[space.Params]:
        """Points for one trial, the most promising first. Any of them may have been tried already."""
        tree = self._spec.space
        if self._sampler and (model := self._fitted(self._sampler)):
            for _ in range(_DRAWS):
                while self._variations:
                    yield self._variations.pop()
                suggestion = model.suggest()
                count = int(self._sampler.variations * self._batch)
                count += min(self.history.told // _LONG, _LONG_VARIATIONS)
                self._variations = [variation(tree, suggestion, model.good, self._rng) for _ in range(count)]
                yield suggestion
        for _ in range(0 if self._spec.sampler == "grid" else _RANDOM_DRAWS):
            yield random_point(tree, self._rng)

    def _fitted(self, sampler: Sampler) -> Model | None:
        history = self.history
        due = history.told >= max(self._refit_at, sampler.startup)
        if due and any(result.points for result in history.results):
            running = list(self._running.values())[-_RUNNING:]
            self._model = Model(sampler, self._spec.space, history, running, self._rng.getrandbits(32))
            self._refit_at = history.told + min(1 + history.told // _REFIT, _REFIT)
            self._batch, self._variations = 0, []
        return self._model


def _comparable(one: SweepConfig, other: SweepConfig) -> bool:
    return (one.spec["trainable"], one.data.fingerprint) == (other.spec["trainable"], other.data.fingerprint)
