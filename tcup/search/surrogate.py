"""A Gaussian process for one score, and the hypervolume that a point can be expected to add."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg, optimize, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern, Sum, WhiteKernel

from tcup.search.points import Array
from tcup.storage.pareto import non_dominated

_FIT_ROWS = 160
_CELLS = 8_000
"""The hypervolume is cut into at most this many boxes. Up to that, the expected gain is exact."""
_LEVELS = 48


def fit_kernel(x: Array, y: Array, last: Sum | None = None) -> Sum:
    """The likeliest trend, length scales and noise. Log-normal priors keep them sane on few results."""
    width = x.shape[1]
    smooth = ConstantKernel(1, (1e-2, 1e2)) * Matern(
        np.full(width, 0.6 * math.sqrt(width)), (0.05, 200), nu=2.5
    )
    trend = ConstantKernel(1 / width, (1e-3, 1e2)) * DotProduct(1, "fixed")
    prior = smooth + trend + WhiteKernel(0.05, (1e-5, 2))
    centre, spread = prior.theta, np.array([*np.ones(width + 2), 2])

    def most_likely(
        loss: Callable[..., tuple[float, Array]], start: Array, bounds: Array
    ) -> tuple[Array, float]:
        def with_prior(theta: Array) -> tuple[float, Array]:
            value, gradient = loss(theta)
            gaps = (theta - centre) / spread
            return value + gaps @ gaps / 2, gradient + gaps / spread

        found = optimize.minimize(
            with_prior, start, jac=True, bounds=bounds, tol=1e-3, options={"maxfun": 20}
        )
        return found.x, found.fun

    rows = np.unique(np.linspace(0, len(x) - 1, _FIT_ROWS).round().astype(int))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = GaussianProcessRegressor(last or prior, optimizer=most_likely)
        return model.fit(x[rows], _standardised(y)[0][rows]).kernel_


def _standardised(y: Array) -> tuple[Array, float, float]:
    """Far from all results, the model expects a poor one. Their mean is too high, as they were chosen."""
    centre, scale = float(np.quantile(y, 0.25)), float(y.std()) or 1e-3
    return (y - centre) / scale, centre, scale


def compressed(y: Array, of: Array) -> Array:
    """Draws in what is worse than three quarters of `of`, so that a few failures do not hide all else."""
    low = np.quantile(of, 0.25)
    spread = of.max() - low or of.std() or 1.0
    return np.where(y < low, low - spread * np.log1p(np.abs(low - y) / spread), y)


class Posterior:
    """Running trials count as known, at the model's own guess, so that it looks elsewhere."""

    def __init__(self, kernel: Sum, x: Array, y: Array, running: Array) -> None:
        self._kernel, self._noise = kernel.k1, kernel.k2.noise_level
        y, self._centre, self._scale = _standardised(y)
        self._x = np.vstack([x, running])
        covariance = self._kernel(self._x)
        self._factor = linalg.cholesky(covariance + self._noise * np.eye(len(self._x)), lower=True)
        self._weights = linalg.cho_solve((self._factor[: len(x), : len(x)], True), y)
        self.fitted = self._centre + self._scale * (covariance[:, : len(x)] @ self._weights)
        """The scores without their noise: of the results, and then of the running trials."""
        self.mean, self._variance = np.empty(0), np.empty(0)
        """At the candidates."""
        self._candidates, self._explained = self._x[:0], np.empty((len(self._x), 0))

    def add_candidates(self, x: Array) -> None:
        covariance = self._kernel(self._x, x)
        explained = linalg.solve_triangular(self._factor, covariance, lower=True, check_finite=False)
        mean = self._centre + self._scale * (self._weights @ covariance[: len(self._weights)])
        self.mean = np.append(self.mean, mean)
        self._variance = np.append(self._variance, self._kernel.diag(x) - (explained**2).sum(axis=0))
        self._candidates = np.vstack([self._candidates, x])
        self._explained = np.hstack([self._explained, explained])

    def start(self, candidate: int) -> None:
        """Count a candidate as running. No candidate can be added after this."""
        prior = self._kernel(self._candidates[[candidate]], self._candidates)[0]
        covariance = prior - self._explained[:, candidate] @ self._explained
        explained = covariance / math.sqrt(max(self._variance[candidate], 0) + self._noise)
        self._explained = np.vstack([self._explained, explained])
        self._variance -= explained**2
        self.fitted = np.append(self.fitted, self.mean[candidate])

    @property
    def deviation(self) -> Array:
        return self._scale * np.sqrt(self._variance.clip(1e-12))

    def chance_above_zero(self) -> Array:
        """Of one noisy result at each candidate."""
        return np.asarray(special.ndtr(self.mean / np.sqrt(self.deviation**2 + self._scale**2 * self._noise)))


def expected_gain(
    means: Sequence[Array], deviations: Sequence[Array], known: Array, reference: Array
) -> Array:
    """The hypervolume that each candidate is expected to add to that of the `known` points.

    The front's coordinates cut the space above `reference` into boxes. A box that the front does not cover
    counts with the part of it that the candidate is expected to cover: a product over the objectives.
    """
    known = known[(known > reference).all(axis=1)]
    front = known[non_dominated(known.tolist())]
    levels = min(_LEVELS, int(_CELLS ** (1 / len(reference))))
    edges, sides = [], []
    for mean, deviation, least, values in zip(means, deviations, reference, front.T, strict=True):
        cuts = np.unique([least, *values])
        cuts = cuts[np.unique(np.linspace(0, len(cuts) - 1, levels).round().astype(int))]
        z = (mean[:, None] - cuts) / deviation[:, None]
        beyond = deviation[:, None] * (z * special.ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))
        sides.append((-np.diff(beyond, append=0)).clip(0))
        edges.append(cuts)
    uncovered = np.ones([len(cuts) for cuts in edges])
    middles = [(cuts[:-1] + cuts[1:]) / 2 for cuts in edges]
    for point in front:
        uncovered[tuple(slice(np.searchsorted(*pair)) for pair in zip(middles, point, strict=True))] = 0
    gain = np.tensordot(sides[0], uncovered, 1)
    return functools.reduce(lambda rest, side: np.einsum("ck...,ck->c...", rest, side), sides[1:], gain)
