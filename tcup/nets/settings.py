"""The settings that the training loop reads. Importing them does not import torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import PositiveInt

from tcup.protocol.settings import FiniteSettings
from tcup.protocol.stage import Context, Stage

Precision = Literal["auto", "fp32", "bf16"]


class TrainingSettings(FiniteSettings):
    epochs: PositiveInt = 10
    validate_every: PositiveInt = 1
    """Epochs between checkpoints. The last epoch always makes one."""
    precision: Precision = "auto"
    """Of the matrix products in training. `auto` is the fastest that the hardware has."""

    def precision_on(self, device: str) -> str:
        from tcup.nets.runtime import settled  # Here, because it imports torch.

        return settled(self.precision, device)


S = TypeVar("S", bound=TrainingSettings)


def training_stage(
    name: str,
    settings: type[S],
    run: Callable[[S, Path | None, Context], None] | None = None,
    *,
    select: str,
    **more: Any,
) -> Stage[S]:
    """A stage that uses the training loop. Its steps are epochs, and it can have several workers."""
    return Stage(
        name,
        settings,
        run,
        select,
        steps=lambda s: s.epochs,
        distributed=True,
        precision=settings.precision_on,
        **more,
    )
