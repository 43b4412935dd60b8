"""The sampler behind `sampler: auto`. Among many candidates, it proposes the one with the highest

    expected gain in hypervolume * chance of passing the audit and the rungs * a prior that fades / cost.

A Gaussian process for each objective sees a checkpoint's settings, how far its stage had come, and whether it
is from another sweep.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState
from threadpoolctl import ThreadpoolController

from tcup.search.points import Array, Points
from tcup.search.spending import Spending
from tcup.search.study import Sampler
from tcup.search.surrogate import Posterior, compressed, expected_gain, fit_kernel
from tcup.spec.space import Params
from tcup.spec.spec import Configuration, Spec
from tcup.storage.pareto import best_of
from tcup.storage.state import SweepState

STARTUP = 4
_MOST_OBJECTIVES, _MOST_FEATURES = 4, 64
_CANDIDATES = 256
"""From each source: at random, near the best results, and twice more near the best candidates."""
_LEADERS = 12
_CHECKS = 200
"""The most candidates that are checked against the spec's constraints for one trial."""
_PRIOR_TRIALS, _PRIOR_WIDTH = 20, 0.25
"""The prior is a bell of this width around each point that the user gave, to the power of 20 / trials.

In a search of under 100 trials a fifth of them stands for the 20, so that it has faded by the end.
"""
_FADE = 0.5
"""Each setting that beats the user's in every objective multiplies the prior's power by this."""
_ABOUT = ("progress", "foreign", "reached")
_OTHER_SWEEP = 0.3
"""How far from ours another sweep's results lie at first. The fitted length scale corrects it."""


class AutoSampler(optuna.samplers.BaseSampler):
    """Reads `progress` and `foreign` from a result's user attributes. It can serve many studies."""

    def __init__(
        self,
        points: Points,
        spending: Spending,
        priors: Sequence[Params],
        floors: Sequence[float],
        allowed: Callable[[Params], bool],
        rng: np.random.Generator,
    ) -> None:
        """`floors` has one for each objective, or -inf. No gain counts below it."""
        self._points, self._spending, self._allowed, self._rng = points, spending, allowed, rng
        self._priors = [row for row in map(points.row, priors) if not np.isnan(row).all()]
        self._floors = np.array(floors)
        self.trials = 0
        """How many the search has had."""
        self._threads = ThreadpoolController()
        self._kernels: dict[int, Any] = {}
        self._fitted_at = self._built_at = self._results = 0
        self._study: optuna.Study | None = None
        self._tried: set[bytes] = set()
        self._proposal: dict[str, Any] | None = None

    def described(self) -> Sampler:
        return Sampler(lambda seed: self, STARTUP, history=256, renew_after=128, curves=True, running=256)

    def prepare(self, trials: int, seconds_left: float) -> None:
        """Call it before each trial, with how many there have been and what is left of the time budget."""
        self.trials, self._spending.seconds_left = trials, seconds_left
        self._spending.update()

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, Any]:
        return {}

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Any) -> dict[str, Any]:
        return {}

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        self._proposal = None

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """The whole point is chosen at once, since its branch decides which parameters it has."""
        if self._proposal is None:
            with self._threads.limit(limits=1):  # More would only take CPUs from the workers.
                self._proposal = dict(zip(self._points.names, self._propose(study).tolist(), strict=True))
        return param_distribution.to_external_repr(self._proposal[param_name])

    def first_draw(self, workers: int) -> Params:
        """For a trial before there is a model: half of the time near a prior, and on a trained parent.

        While there is none, it begins a parent only if one of the `workers` would otherwise be idle.
        """
        row, parents = self._points.random(1), self._spending.parents()
        if not len(parents) and len(begun := self._spending.parents(("pending", "running"))) >= workers:
            parents = begun
        if self._priors and self._rng.random() < 0.5:
            row = self._points.near(self._prior_rows(1))
        if len(parents) and self._spending.width < row.shape[1]:
            row[0, : self._spending.width] = parents[0]
        return self._points.params(row[0])

    def _propose(self, study: optuna.Study) -> Array:
        results = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        # The more trials there have been, the less one more result changes.
        has_news = study is not self._study or len(results) != self._results
        if (
            self.trials - self._built_at >= (min(self.trials // 48, 64) if has_news else 64)
            or not self._study
        ):
            self._build(study, results)
        scores = self._scores()
        for column, branch in self._spending.neglected():
            if (self._seen[:, column] == branch).any():  # Otherwise its first trial is still running.
                scores[self._rows[:, column] == branch] += 1e4
        for index in np.argsort(-scores)[:_CHECKS]:
            row = self._rows[index]
            if self._weights[index] > -math.inf and self._allowed(self._points.params(row)):
                self._weights[(np.nan_to_num(self._rows) == np.nan_to_num(row)).all(axis=1)] = -math.inf
                self._tried.add(row.tobytes())
                for model in self._models:
                    model.start(index)
                return np.asarray(row)
            self._weights[index] = -math.inf
        return np.asarray(self._points.random(1)[0])

    def _build(self, study: optuna.Study, results: Sequence[FrozenTrial]) -> None:
        """Condition the models on the study, and gather candidates."""
        self._study, self._results, self._built_at = study, len(results), self.trials
        self._seen, waiting = self._as_rows(results), self._running(study)
        self._tried.update(row.tobytes() for row in waiting)
        progress, foreign, reached = np.array([[t.user_attrs[name] for name in _ABOUT] for t in results]).T
        self._tried.update(row.tobytes() for row in self._seen[foreign == 0])
        honest = np.array([each.constraints["audit"] <= 0 for each in results])
        scored = honest if honest.any() else ~honest
        raw = np.array([each.values for each in results])[scored]
        values = np.stack([compressed(column, column) for column in raw.T], axis=1)
        leaders = np.flatnonzero(scored)[best_of(values.tolist(), _LEADERS)]
        self._stages = np.unique(np.quantile(progress[leaders], [0.25, 0.75], method="nearest"))
        """The points of a stage at which the best checkpoints are made."""
        x = self._features(self._seen, progress, foreign)
        running = np.vstack([self._features(waiting, each) for each in self._stages])

        self._refits = self.trials >= 1.15 * self._fitted_at
        self._fitted_at = self.trials if self._refits else self._fitted_at
        self._models = [self._model(index, x[scored], y, running) for index, y in enumerate(values.T)]
        self._audit = None if honest.all() else self._model(-1, x, np.where(honest, 1.0, -1.0), x[:0])
        self._survival = self._survival_model(reached.clip(1e-3))
        self._own = np.flatnonzero(foreign[scored] == 0) if honest.any() else np.empty(0, int)
        self._scored = len(values)

        fitted = np.stack([model.fitted[: len(values)] for model in self._models], axis=1)
        best = best_of(fitted.tolist(), _LEADERS)
        spread = np.array([each.std() or 1.0 for each in fitted.T])
        floors = np.array([compressed(*each) for each in zip(self._floors, raw.T, strict=True)])
        self._reference = np.where(np.isfinite(floors), floors, fitted[best].min(axis=0) - 0.5 * spread)
        self._trust = [_FADE ** self._beaten(centre, self._seen[scored], fitted) for centre in self._priors]
        self._gather(self._seen[scored][best])

    def _survival_model(self, reached: Array) -> Posterior | None:
        """Above zero where trials pass most rungs. It sees each setting once."""
        if reached.min() == 1:
            return None
        rows = list({row.tobytes(): index for index, row in enumerate(self._seen)}.values())
        x = self._features(self._seen[rows], 1.0)
        return self._model(-2, x, 1 - 2 * np.log(reached[rows]) / np.log(reached.min()), x[:0])

    def _beaten(self, centre: Array, rows: Array, scores: Array) -> int:
        """How many settings are better in every objective than the best result at the one nearest to it."""
        distances = self._points.distances(rows, centre)
        ahead = ((scores > each).all(axis=1) for each in scores[distances == distances.min()])
        return min(len({row.tobytes() for row in rows[each]}) for each in ahead)

    def _model(self, index: int, x: Array, y: Array, running: Array) -> Posterior:
        if self._refits or index not in self._kernels:
            self._kernels[index] = fit_kernel(x, y, self._kernels.get(index))
        return Posterior(self._kernels[index], x, y, running)

    def _gather(self, leaders: Array) -> None:
        self._rows, self._weights = leaders[:0], np.empty(0)
        near = self._points.near(self._rng.choice(leaders, _CANDIDATES))
        around = self._points.near(self._prior_rows(_CANDIDATES // 4)) if self._priors else leaders[:0]
        rows = np.vstack([leaders, near, around, self._points.random(_CANDIDATES)])
        self._add(rows)
        for _ in range(2):
            best = np.argsort(-self._scores())[:_LEADERS]
            self._add(self._points.near(self._rows[self._rng.choice(best, _CANDIDATES)]))

    def _add(self, rows: Array) -> None:
        parents, width = self._spending.parents(), self._spending.width
        if len(parents) and width < rows.shape[1]:
            moved = (self._spending.costs(rows) > 1) & (self._rng.random(len(rows)) < 0.5)
            rows[moved, :width] = self._rng.choice(parents, moved.sum())
        fresh = {row.tobytes(): index for index, row in enumerate(rows)}
        rows = rows[[index for key, index in fresh.items() if key not in self._tried] or [0]]
        weights = -np.log(self._spending.costs(rows))
        if self._priors:
            nearest = np.min([self._points.distances(rows, centre) for centre in self._priors], axis=0)
            strength = min(_PRIOR_TRIALS, self._spending.affordable() / 5) * max(self._trust)
            weights -= strength / max(self.trials, 1) * nearest / (2 * _PRIOR_WIDTH**2)
        self._rows, self._weights = np.vstack([self._rows, rows]), np.append(self._weights, weights)
        x = self._features(rows, self._rng.choice(self._stages, len(rows)))
        for model in [*self._models, *filter(None, [self._audit])]:
            model.add_candidates(x)
        if self._survival:
            self._survival.add_candidates(self._features(rows, 1.0))

    def _scores(self) -> Array:
        """The logarithm of each candidate's worth."""
        fitted = np.stack([model.fitted for model in self._models], axis=1)
        known = np.vstack([fitted[self._own], fitted[self._scored :]])
        means, deviations = [each.mean for each in self._models], [each.deviation for each in self._models]
        gain = expected_gain(means, deviations, known, self._reference)
        # No late score is seen where trials are flagged or pruned, so a gain there would never wear off.
        for model in filter(None, [self._audit, self._survival]):
            chance = model.chance_above_zero()
            gain *= chance * np.minimum(2 * chance, 1) ** 8
        return np.asarray(np.log(gain + 1e-300) + self._weights)

    def _prior_rows(self, count: int) -> Array:
        """What a prior leaves open is drawn at random."""
        rows = self._rng.choice(np.array(self._priors), count)
        return np.where(np.isnan(rows), self._points.random(count), rows)

    def _running(self, study: optuna.Study) -> Array:
        trials = study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        return self._as_rows([each for each in trials if each.params][-_CANDIDATES:])

    def _as_rows(self, trials: Sequence[FrozenTrial]) -> Array:
        rows = [[each.params.get(name, math.nan) for name in self._points.names] for each in trials]
        return np.array(rows, dtype=float).reshape(len(trials), len(self._points.names))

    def _features(self, rows: Array, progress: Array | float, foreign: Array | float = 0) -> Array:
        more = [np.broadcast_to(each, len(rows)) for each in (progress, _OTHER_SWEEP * foreign)]
        return 2 * np.column_stack([self._points.features(rows), *more]) - 1


def for_spec(
    spec: Spec,
    state: SweepState,
    others: Sequence[SweepState],
    configure: Callable[[Params], Configuration | None],
    seed: int,
) -> AutoSampler | None:
    """None where a Gaussian process would be too slow, or has nothing to choose."""
    rng = np.random.default_rng(seed)
    points = Points(spec.space, rng)
    if len(spec.objectives) > _MOST_OBJECTIVES or not points.names:
        return None
    if points.features(points.random(1)).size > _MOST_FEATURES:
        return None
    ranges = dict(zip(points.names, points.ranges, strict=True))
    defaults = {name: each.default for name, each in ranges.items() if each.has_default}
    priors = [defaults, *(spec.point(overrides).params for overrides in spec.start)]
    bounds = spec.reference | spec.floors
    signs = {name: 1 if way == "max" else -1 for name, way in spec.objectives.items()}
    floors = [sign * bounds[name] if name in bounds else -math.inf for name, sign in signs.items()]
    spending = Spending(spec, points, state, others, configure)
    return AutoSampler(points, spending, priors, floors, lambda params: bool(configure(params)), rng)
