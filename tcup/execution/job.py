"""One stage to run, in a form that can be sent to a worker."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tcup.spec.options import Halving
from tcup.spec.resources import Resources


@dataclass(frozen=True)
class Job:
    store: str
    """The record's location."""
    key: str
    stage: str
    settings: dict[str, dict[str, Any]]
    """Of this stage and those before it."""
    seed: int
    """The spec's."""
    parent: str | None
    """The name in the store of the checkpoint to start from."""
    resources: Resources
    data: Path | None
    """The prepared corpus, or None to fetch it from the store."""
    import_paths: tuple[str, ...] = ()
    """Where to look for a trainable that is named as `module:name`."""
    required: tuple[str, ...] = ()
    """Metrics that every checkpoint must have."""
    halving: Halving | None = None
    time_limit: float | None = None
    stage_seed: int = 0
    source: str | None = None
    """The hash of the plug-in's code."""


@dataclass(frozen=True)
class Worker:
    """The process that runs a job, or one rank of it."""

    rank: int = 0
    world_size: int = 1
    device: str = "cpu"
    threads: int = 1
    gather: Callable[[Any], list[Any]] | None = None
    """Every rank's value, once all have called it. One worker needs none."""


FailureKind = Literal["error", "lost", "storage"]


class StageFailure(Exception):
    """`error` fails the stage, `lost` has it run again, and `storage` ends the sweep for now."""

    def __init__(self, kind: FailureKind, message: str, trace: str | None = None) -> None:
        super().__init__(kind, message, trace)
        self.kind = kind
        self.message = message
        self.trace = trace

    def __str__(self) -> str:
        return self.message
