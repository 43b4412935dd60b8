"""What a stage asks of the cluster."""

from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from tcup.protocol.settings import Settings

LARGEST_AUTO_PACK = 256


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() == "auto"


class Resources(Settings):
    workers: int = Field(default=1, ge=1)
    """Data-parallel workers for one stage."""
    cpus: float | None = Field(default=None, gt=0)
    """For each worker. Unset, it is one in a sweep and every CPU in `tcup train`."""
    gpus: float = Field(default=0, ge=0)
    """For each worker. A fraction lets several stages share a card. A spec may also say `auto`."""
    launcher: Literal["auto", "actor", "train", "local"] = "auto"
    """`auto` takes Ray Train for a GPU or several workers, and otherwise the trial's own actor.

    `local` runs one stage or pack after another in the driver's process, without Ray.
    """
    pack: int | None = Field(default=None, ge=1)
    """Trials in one batch. None stands for `auto`: one on a CPU, and on a GPU as many as fit."""

    @field_validator("gpus", "pack", mode="before")
    @classmethod
    def _number_or_auto(cls, value: Any, info: ValidationInfo) -> Any:
        if is_auto(value) and info.field_name == "pack":
            return None
        if isinstance(value, str) and value.strip().isalpha():
            raise ValueError(f"should be a number or auto, not {value!r}")
        return value

    @model_validator(mode="after")
    def _possible(self) -> Self:
        for name, amount in (("cpus", self.cpus_each), ("gpus", self.gpus)):
            if amount > 1 and amount % 1:
                raise ValueError(f"{name} above 1 must be a whole number, not {amount}")
        if self.launcher == "actor" and (self.workers > 1 or self.gpus):
            raise ValueError("the launcher 'actor' runs one CPU worker; use 'auto' or 'train'")
        if self.launcher == "local" and self.workers > 1:
            raise ValueError("the launcher 'local' runs one worker; use 'auto' or 'train'")
        return self

    @property
    def cpus_each(self) -> float:
        return self.cpus or 1

    @property
    def on_train(self) -> bool:
        return self.launcher == "train" or (self.launcher == "auto" and (self.workers > 1 or self.gpus > 0))

    @property
    def largest_pack(self) -> int:
        return self.pack or (LARGEST_AUTO_PACK if self.gpus else 1)
