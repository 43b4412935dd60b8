"""A checkpoint's metrics on bootstrap resamples of the dialogues that it was scored on.

The draws depend only on the number of dialogues. Two checkpoints scored on the same split therefore
meet the same resamples, and their difference is a paired bootstrap.
"""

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


def resample(breakdown: Breakdown) -> Resamples:
    statistics = np.asarray(breakdown.statistics)
    dialogues = len(statistics)
    # NumPy promises that this generator's stream never changes, so stored resamples stay paired.
    generator = np.random.RandomState(0)
    draws = [
        breakdown.metrics(
            np.bincount(generator.randint(dialogues, size=dialogues), minlength=dialogues) @ statistics
        )
        for _ in range(_DRAWS)
    ]
    columns = {name: np.array([draw.get(name) for draw in draws], float) for name in draws[0]}
    return Resamples(
        metrics={name: values.tolist() for name, values in columns.items() if np.isfinite(values).all()}
    )


def write_resamples(checkpoint: Path, breakdown: Breakdown) -> None:
    """Call this in a checkpoint writer, and `pareto` has intervals without the corpus or the model."""
    (checkpoint / RESAMPLES).write_text(resample(breakdown).model_dump_json(), "utf-8")
