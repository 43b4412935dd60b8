"""The keys of a spec that are the same for every trainable."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tcup.protocol.settings import FiniteSettings
from tcup.protocol.trainable import Direction, Reference

LARGEST_GPU_PACK = 256
LARGEST_CPU_PACK = 4
"""On a CPU, a larger pack saves little more, and the sampler would see results less often."""


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() == "auto"


class Resources(FiniteSettings):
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
        return self.pack or (LARGEST_GPU_PACK if self.gpus else LARGEST_CPU_PACK)


_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = re.compile(r"\s*(\d*\.?\d+)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)(?![a-z])")


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not value or _SPAN.sub("", value.lower()).strip():
        raise ValueError(f"should be seconds, or a span like 90s, 45m, 1h30m or 2d, not {value!r}")
    return sum(float(amount) * _UNITS[unit[0]] for amount, unit in _SPAN.findall(value.lower()))


def _direction(value: Any) -> Any:
    return re.sub("imi[sz]e$", "", value.lower()) if isinstance(value, str) else value


Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
Seed = Annotated[int, Field(ge=0)]


class Halving(FiniteSettings):
    """Early stopping by successive halving."""

    factor: float = Field(default=2, gt=1)
    """One stage in this many passes a rung, and each rung is this many times as far as the one before."""
    rungs: int = Field(default=2, ge=1, le=8)
    min_peers: int = Field(default=3, ge=1)
    """Every stage passes a rung until this many others have reached it."""


class Tracking(FiniteSettings):
    enabled: bool = True
    uri: str | None = None
    """Unset, it is MLFLOW_TRACKING_URI, or else SQLite in the sweep's folder."""
    experiment: str | None = None


class Options(FiniteSettings):
    trainable: Reference
    objectives: dict[str, Annotated[Direction, BeforeValidator(_direction)]] = Field(default={}, min_length=1)
    """Unset, they are the trainable's."""
    floors: dict[str, float] = Field(default_factory=dict)
    """The worst acceptable value of an objective."""
    reference: dict[str, float] = Field(default_factory=dict)
    """Where the hypervolume is measured from. An objective without a value here has its floor."""
    trials: int | None = Field(default=None, ge=1)
    stop_after: int | None = Field(default=None, ge=1)
    """A search ends once this many trials in a row have not grown the front."""
    concurrency: int | None = Field(default=None, ge=1)
    sampler: Literal["auto", "tpe", "gp", "nsga2", "random", "grid"] = "auto"
    constraints: list[str] = Field(default_factory=list, max_length=64)
    """Between settings, such as `sl.head <= sl.hidden`."""
    seed: Seed = 0
    start: list[dict[str, Any]] = Field(default_factory=list)
    """Points to try right after the defaults, as overrides."""
    start_from: str | None = None
    """A checkpoint for the last stage to start from. The stages before it are then not trained."""
    variants: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    """Named overrides to run in place of a search."""
    baseline: str | None = None
    seeds: Annotated[int, Field(ge=1, le=10_000)] | Annotated[list[Seed], Field(min_length=1)] | None = None
    """Each variant runs once for each: a list, or how many to count up from `seed`."""
    early_stopping: Halving | None = None
    time_budget: Seconds | None = None
    """For the sweep, over all the runs of its driver."""
    time_limit: Seconds | None = None
    """For each stage."""
    retries: int = Field(default=2, ge=0)
    """How often a stage that has made no step since may lose its worker and run again."""
    keep: Literal["stage", "front", "all"] = "stage"
    """Whose weights stay: each stage's best checkpoints, only a search's front and parents, or all."""
    tracking: Tracking = Tracking()
    resources: dict[str, Any] = Field(default_factory=dict)
    data: dict[str, Any] = Field(default_factory=dict)

    @field_validator("early_stopping", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        if isinstance(value, bool | str):
            return Halving() if TypeAdapter(bool).validate_python(value) else None
        return value

    @field_validator("sampler", mode="before")
    @classmethod
    def _sampler_name(cls, value: Any) -> Any:
        return (
            re.sub("[-_ ]", "", value.lower()).replace("nsgaii", "nsga2") if isinstance(value, str) else value
        )

    @field_validator("constraints", mode="before")
    @classmethod
    def _one_constraint(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("tracking", mode="before")
    @classmethod
    def _tracking_in_short(cls, value: Any) -> Any:
        if isinstance(value, str) and ":" in value:
            return {"uri": value}
        return {"enabled": value} if isinstance(value, bool | str) else value
