"""Intervals: over seeds by Student's t, and over dialogues by a bootstrap."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tcup.analysis.schema import Interval, Range
from tcup.protocol.resamples import Resamples

_TAIL = 0.025


def mean_interval(values: Sequence[float], least: float = -math.inf, most: float = math.inf) -> Interval:
    """The mean and its 95% interval by Student's t. One value has no interval.

    The true mean lies within the bounds, so an interval that is cut at them holds it just as often.
    """
    from scipy.special import stdtrit

    if len(values) < 2:
        return {"mean": float(values[0]) if values else None, "low": None, "high": None, "std": None}
    mean, std = float(statistics.mean(values)), statistics.stdev(values)
    half = float(stdtrit(len(values) - 1, 1 - _TAIL)) * std / len(values) ** 0.5
    # Rounding can leave a value, such as a perfect BLEU, just outside its bounds.
    return {
        "mean": mean,
        "low": min(mean, max(float(least), mean - half)),
        "high": max(mean, min(float(most), mean + half)),
        "std": std,
    }


def margin(interval: Mapping[str, Any]) -> float | None:
    """Half the width of an interval, unless it was cut at a bound and so is no mean ± margin."""
    mean, low, high = (interval.get(part) for part in ("mean", "low", "high"))
    if mean is None or low is None or high is None:
        return None
    return high - mean if math.isclose(high - mean, mean - low, rel_tol=1e-6, abs_tol=1e-9) else None


def intervals(resamples: Resamples) -> dict[str, Range]:
    return _percentiles(list(resamples.metrics), np.array(list(resamples.metrics.values())))


def paired_intervals(resamples: Resamples, base: Resamples) -> dict[str, Range]:
    """Of the difference from `base`, resample by resample."""
    names = [name for name in resamples.metrics if name in base.metrics]
    return _percentiles(names, np.array([np.subtract(resamples.metrics[n], base.metrics[n]) for n in names]))


def _percentiles(names: Sequence[str], draws: np.ndarray) -> dict[str, Range]:
    ends = np.quantile(draws, [_TAIL, 1 - _TAIL], axis=1).T.tolist() if names else []
    return {name: {"low": low, "high": high} for name, (low, high) in zip(names, ends, strict=True)}


def ties(resamples: Sequence[Resamples | None], objectives: Iterable[str]) -> list[list[int] | None]:
    """For each checkpoint, the others whose paired difference from it may be zero on every objective.

    An objective that does not add up over dialogues has no resamples, and is left out.
    """
    known = {index: each for index, each in enumerate(resamples) if each}
    names = [name for name in objectives if all(name in each.metrics for each in known.values())]
    if not names:
        return [None] * len(resamples)
    indices = np.array(list(known))
    draws = np.array([[each.metrics[name] for each in known.values()] for name in names])
    tied = np.zeros((len(known), len(known)), bool)
    for row in range(len(known)):
        # Each pair is tried once, and only until an objective tells it apart.
        rest = np.arange(row)
        for objective in draws:
            others, own = objective[rest], objective[row]
            above, below = (side.sum(axis=1, dtype=np.int32) for side in (others >= own, others <= own))
            rest = rest[np.minimum(above, below) > _TAIL * len(own)]
        tied[row, rest] = tied[rest, row] = True
    found = {index: indices[row].tolist() for index, row in zip(known, tied, strict=True)}
    return [found.get(index) for index in range(len(resamples))]
