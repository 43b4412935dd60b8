"""One stage of one trial or of a pack, in a form that can be sent to a worker."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tcup.spec.options import Halving, Resources


@dataclass(frozen=True)
class Job:
    store: str
    """The record's location."""
    stage: str
    members: dict[str, dict[str, dict[str, Any]]]
    """For each stage's key, the settings of that stage and those before it. Several make a pack."""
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
    thins: bool = True
    """Whether a stage keeps only its best checkpoints."""
    drops_dominated: bool = False
    """Whether to do without the weights of a checkpoint that the sweep's front dominates."""

    @property
    def key(self) -> str:
        """Its first member's, which names the job."""
        return next(iter(self.members))


@dataclass(frozen=True)
class Worker:
    """The process that runs a job, or one rank of it."""

    rank: int = 0
    world_size: int = 1
    device: str = "cpu"
    threads: int = 1
    gather: Callable[[Any], list[Any]] | None = None
    """Every rank's value, once all have called it. One worker needs none."""
    disposable: bool = True
    """Whether a time limit may end the process. Otherwise it takes effect at a report."""

    def all_gather(self, value: Any) -> list[Any]:
        return self.gather(value) if self.gather else [value]


FailureKind = Literal["error", "memory", "lost", "storage", "parent", "corpus"]


class StageFailure(Exception):
    """`error` and `memory` fail a stage, or halve a pack. `lost` has it run again.

    `storage` ends the sweep for now, and so does a damaged copy of the `corpus`. `parent` says that the
    checkpoint to start from is damaged, which has its stage run again.
    """

    def __init__(self, kind: FailureKind, message: str, trace: str | None = None) -> None:
        super().__init__(kind, message, trace)
        self.kind = kind
        self.message = message
        self.trace = trace

    def __str__(self) -> str:
        return self.message


def timed_out(limit: float) -> str:
    return f"timed out: it ran past the time_limit of {limit:g} s"
