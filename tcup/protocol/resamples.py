"""A checkpoint's metrics on bootstrap resamples of the dialogues that it was scored on.

The draws depend only on the number of dialogues. Two checkpoints scored on the same split therefore
meet the same resamples, and their difference is a paired bootstrap.
"""

from functools import lru_cache
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from tcup.protocol.trainable import Breakdown

RESAMPLES = "resamples.json"
_DRAWS = 1000


class Resamples(BaseModel):
    """Each metric's value in every resample."""

    format: int = 1
    metrics: dict[str, list[float]]


@lru_cache(maxsize=2)
def _draws(dialogues: int) -> np.ndarray:
    """[draws, dialogues] how often each resample holds each dialogue."""
    # NumPy promises that this generator's stream never changes, so stored resamples stay paired.
    generator = np.random.RandomState(0)
    drawn = (generator.randint(dialogues, size=dialogues) for _ in range(_DRAWS))
    return np.array([np.bincount(each, minlength=dialogues) for each in drawn], float)


def resample(breakdown: Breakdown) -> Resamples:
    statistics = np.asarray(breakdown.statistics)
    totals = (_draws(len(statistics)) @ statistics).astype(np.result_type(statistics, np.int64))
    if breakdown.metrics_of_many:
        columns = breakdown.metrics_of_many(totals)
    else:
        draws = [breakdown.metrics(total) for total in totals]
        columns = {name: np.array([draw.get(name) for draw in draws], float) for name in draws[0]}
    return Resamples(
        metrics={name: values.tolist() for name, values in columns.items() if np.isfinite(values).all()}
    )


def write_resamples(checkpoint: Path, breakdown: Breakdown) -> None:
    """Call this in a checkpoint writer, and `pareto` has intervals without the corpus or the model."""
    (checkpoint / RESAMPLES).write_text(resample(breakdown).model_dump_json(), "utf-8")
