"""What a stage is, and what it is given to run with."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, TypeVar

from tcup.credentials import MASK
from tcup.errors import InputError
from tcup.protocol.secrets import secrets_in, unmasked
from tcup.protocol.settings import Settings as Settings
from tcup.protocol.settings import as_json

S = TypeVar("S", bound=Settings)

Direction = Literal["max", "min"]
Metrics = Mapping[str, float]
Writer = Callable[[Path], None]
"""Fills an empty local folder."""


@dataclass(frozen=True)
class Resume:
    """Where an interrupted stage goes on from: the folders that it wrote at its last report."""

    step: int
    checkpoint: Path
    state: Path
    """What this rank's `state` writer wrote."""


class Context(Protocol):
    """What a launcher gives a stage. Every path is absolute and on the worker's own disk."""

    @property
    def data(self) -> Path:
        """The folder that the trainable's `prepare` made."""

    @property
    def seed(self) -> int:
        """Below 2**31 and the same on every rank. It depends on the spec's seed and the stage's name."""

    @property
    def rank(self) -> int: ...

    @property
    def world_size(self) -> int:
        """Above 1, torch.distributed's default process group is ready."""

    @property
    def device(self) -> str:
        """A torch device name that exists on this worker."""

    @property
    def threads(self) -> int:
        """The CPUs that this worker was given."""

    @property
    def resume(self) -> Resume | None: ...

    def progress(self, position: float) -> None:
        """Say how far the stage is, for the display: 2.5 is halfway through step 3.

        It is cheap to call often. In a pack, a call on any one context stands for all.
        """

    def report(
        self, step: int, metrics: Metrics, checkpoint: Writer | None = None, state: Writer | None = None
    ) -> bool:
        """Record a step's validation metrics, and answer whether to go on.

        Every rank calls this at the same steps, which rise, and gets the same answer. Rank 0's metrics
        and checkpoint count. `state` is written by each rank, and holds what resuming needs beside the
        checkpoint. A stage that is told to stop returns at once.
        """


@dataclass(frozen=True)
class Stage(Generic[S]):
    """One link of a trial's chain."""

    name: str
    """The spec's section for its settings, and the prefix of its curves."""
    settings: type[S]
    run: Callable[[S, Path | None, Context], None] | None = None
    """Trains one trial, from its settings, the checkpoint chosen by the stage before, and its context.

    A stage that has `run_many` may leave it out.
    """
    select: str = ""
    """The metric whose best value chooses the stage's checkpoint. It is required."""
    version: int = 1
    """Raise it when the same settings would give another result."""
    steps: Callable[[S], int] | None = None
    """The last step that it will report, for progress, early stopping and estimates."""
    distributed: bool = False
    """Whether it can run on several workers."""
    precision: Callable[[S, str], str] | None = None
    """The precision that it trains in with these settings on this device, for the record."""
    run_many: Callable[[Sequence[S], Path | None, Sequence[Context]], None] | None = None
    """Runs a pack: several trials as one batch, each with its own settings and context.

    The contexts have the same parent, seed, data, device, workers and resume step. `report` answers
    False for a trial that has failed, is pruned or must stop; that trial reports no more, and the others
    go on. With one worker, different contexts may report from different threads at once.
    """
    pack_key: Callable[[S], Hashable | None] | None = None
    """Trials whose keys are equal may share a pack. One whose key is None runs alone."""
    pack_bytes: Callable[[S, Path | None, Path], int] | None = None
    """The device memory that each trial adds to a pack, from its settings, parent and prepared data."""
    gpu_share: float = 1.0
    """How much of a card it takes under `resources.gpus: auto`. With 0.25, four stages share one."""
    direction: Direction | None = None
    """Which way `select` is better. Unset, it is that of the objective with this name, or else `max`."""

    def __post_init__(self) -> None:
        if self.run is None and self.run_many is None:
            raise TypeError(f"the stage {self.name!r} needs `run` or `run_many`")
        if not self.select:
            raise TypeError(f"the stage {self.name!r} needs `select`, the metric that chooses its checkpoint")
        if self.direction not in (None, "max", "min"):
            raise TypeError(
                f"the direction of the stage {self.name!r} is 'max' or 'min', not {self.direction!r}"
            )

    def run_pack(self, settings: Sequence[S], parent: Path | None, contexts: Sequence[Context]) -> None:
        """Train one trial or several. A lone trial goes through `run`, if the stage has one."""
        for each in settings:
            for name, secret in secrets_in(as_json(each), self.settings, self.name).items():
                if MASK in str(secret):
                    raise InputError(f"{name}: is a secret, and this worker was not given its value")
        if self.run_many and (self.run is None or len(settings) > 1):
            self.run_many(settings, parent, contexts)
        elif self.run:
            for each, context in zip(settings, contexts, strict=True):
                self.run(each, parent, context)

    def load_settings(
        self,
        stored: Mapping[str, Any],
        secrets: Mapping[str, Any] | None = None,
        import_paths: Sequence[str] = (),
    ) -> S:
        """The settings whose `stored()` form this is. `secrets` is the spec's, which a worker needs."""
        given = unmasked(stored, self.settings, self.name, secrets)
        secrets_in(given, self.settings, self.name)
        return self.settings.model_validate(given, context={"import_paths": import_paths})

    def packs_by(self, settings: Mapping[str, Any]) -> Hashable | None:
        """What a trial with these stored settings has in common with its pack. None if it runs alone."""
        if self.run_many is None:
            return None
        key = self.pack_key(self.load_settings(settings)) if self.pack_key else ()
        hash(key)  # A list should fail here, where the cause is plain.
        return key


AnyStage = Stage[Any]
