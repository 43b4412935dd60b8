"""Ranks checkpoints by what they add to the front. Every coordinate is better when higher."""

import moocore
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_MARGIN = 0.1
"""Where nothing states a reference, it lies this share of the front's extent beyond the front."""


def by_credit(points: Array, floors: Array, reference: Array) -> tuple[list[int], int]:
    """The points' indices, best first, and how many of them form the front within the floors.

    The order is by distance below the floors, then Pareto rank, then the hypervolume that the point alone
    adds. A point that repeats an earlier one adds nothing, and goes after the others.
    `floors` and `reference` hold minus infinity for an objective that has none.
    """
    shortfall = np.maximum(floors - points, 0).sum(axis=1)
    rank = moocore.pareto_rank(points, maximise=True)
    repeat = np.ones(len(points), dtype=bool)
    repeat[np.unique(points, axis=0, return_index=True)[1]] = False
    on_front = (rank == rank.min()) & (shortfall == 0) & ~repeat
    added = np.zeros(len(points))
    if on_front.sum() > 1:
        added[on_front] = _contributions(points[on_front], reference)
    return np.lexsort((-added, rank, repeat, shortfall)).tolist(), int(on_front.sum())


def _contributions(front: Array, reference: Array) -> Array:
    extent = np.ptp(front, axis=0)
    extent[extent == 0] = 1
    if front.shape[1] not in (2, 3):
        # Exact contributions soon take minutes, so the gap to the nearest neighbour stands in for them.
        from scipy.spatial import KDTree

        return KDTree(front / extent).query(front / extent, k=2)[0][:, 1]
    origin = np.where(np.isfinite(reference), reference, front.min(axis=0) - _MARGIN * extent)
    return moocore.hv_contributions(front, origin, maximise=True)
