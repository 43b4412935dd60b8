"""The keys of a spec that are the same for every trainable."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator

from tcup.protocol.settings import Settings
from tcup.protocol.trainable import Direction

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


class Halving(Settings):
    """Early stopping by successive halving."""

    factor: float = Field(default=2, gt=1)
    """One stage in this many passes a rung, and each rung is this many times as far as the one before."""
    rungs: int = Field(default=2, ge=1, le=8)
    min_peers: int = Field(default=3, ge=1)
    """Every stage passes a rung until this many others have reached it."""


class Tracking(Settings):
    enabled: bool = True
    uri: str | None = None
    """Unset, it is MLFLOW_TRACKING_URI, or else SQLite in the sweep's folder."""
    experiment: str | None = None


class Options(Settings):
    trainable: str
    """An entry point of the group `tcup.trainables`, or `module:name`."""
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
    sampler: Literal["tpe", "gp", "nsga2", "random", "grid"] = "tpe"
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

    @field_validator("tracking", mode="before")
    @classmethod
    def _tracking_in_short(cls, value: Any) -> Any:
        if isinstance(value, str) and ":" in value:
            return {"uri": value}
        return {"enabled": value} if isinstance(value, bool | str) else value
