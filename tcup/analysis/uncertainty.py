"""Percentile intervals from a bootstrap over dialogues, and which checkpoints it cannot tell apart."""

from collections.abc import Iterable, Sequence

import numpy as np

from tcup.protocol.resamples import Resamples

_TAIL = 0.025


def intervals(resamples: Resamples) -> dict[str, dict[str, float]]:
    return {
        name: dict(zip(("low", "high"), np.quantile(values, [_TAIL, 1 - _TAIL]).tolist(), strict=True))
        for name, values in resamples.metrics.items()
    }


def ties(resamples: Sequence[Resamples | None], objectives: Iterable[str]) -> list[list[int] | None]:
    """For each checkpoint, the others whose paired difference from it may be zero on every objective.

    An objective that does not add up over dialogues has no resamples, and is left out.
    """
    known = {index: each for index, each in enumerate(resamples) if each}
    names = [name for name in objectives if all(name in each.metrics for each in known.values())]
    if not names:
        return [None] * len(resamples)
    indices = np.array(list(known))
    draws = np.array([[each.metrics[name] for name in names] for each in known.values()])
    found: list[list[int] | None] = [None] * len(resamples)
    for index, own in zip(known, draws, strict=True):
        rarer_side = np.minimum((draws >= own).mean(axis=-1), (draws <= own).mean(axis=-1))
        found[index] = indices[(rarer_side > _TAIL).all(axis=-1) & (indices != index)].tolist()
    return found
