"""What a stage asks of the cluster."""

from typing import Literal, Self

from pydantic import Field, model_validator

from tcup.protocol.settings import Settings


class Resources(Settings):
    workers: int = Field(default=1, ge=1)
    """Data-parallel workers for one stage."""
    cpus: float | None = Field(default=None, gt=0)
    """For each worker. Unset, it is one in a sweep and every CPU in `tcup train`."""
    gpus: float = Field(default=0, ge=0)
    """For each worker. A fraction lets several stages share a card."""
    launcher: Literal["auto", "actor", "train"] = "auto"
    """`auto` takes Ray Train for a GPU or several workers, and otherwise the trial's own actor."""

    @model_validator(mode="after")
    def _possible(self) -> Self:
        for name, amount in (("cpus", self.cpus_each), ("gpus", self.gpus)):
            if amount > 1 and amount % 1:
                raise ValueError(f"{name} above 1 must be a whole number, not {amount}")
        if self.launcher == "actor" and (self.workers > 1 or self.gpus):
            raise ValueError("the launcher 'actor' runs one CPU worker; use 'auto' or 'train'")
        return self

    @property
    def cpus_each(self) -> float:
        return self.cpus or 1

    @property
    def on_train(self) -> bool:
        return self.launcher == "train" or self.workers > 1 or self.gpus > 0
