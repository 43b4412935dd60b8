"""What the driver sends to a worker, and the failures that come back."""

import os
import pickle
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tcup.credentials import without_credentials
from tcup.protocol.source import received, trainable_digest
from tcup.protocol.trainable import Reference, Trainable, named
from tcup.spec.options import Halving, Resources
from tcup.spec.plugins import find_trainable
from tcup.storage.locations import open_store


@dataclass(frozen=True)
class Job:
    """One stage of one trial, or of a pack of trials."""

    stage: str
    members: dict[str, dict[str, dict[str, Any]]]
    """For each stage's key, the settings of that stage and those before it. Several make a pack."""
    parent: str | None
    """The name in the store of the checkpoint to start from."""
    resources: Resources
    seed: int = 0
    """The trial's."""
    stage_seed: int = 0
    required: tuple[str, ...] = ()
    """Metrics that every checkpoint must have."""
    halving: Halving | None = None
    time_limit: float | None = None
    keep: Literal["all", "stage", "front"] = "stage"
    usual_steps: int | None = None
    """Where the latest complete stage of this name ended, for a command that does not say."""

    @property
    def key(self) -> str:
        """Its first member's, which names the job."""
        return next(iter(self.members))


FailureKind = Literal["error", "memory", "lost", "fatal", "refused"]


class StageFailure(Exception):
    """Why a job did not end well.

    An `error`, or running out of `memory`, fails a lone stage and halves a pack. A `lost` job runs again.
    The other two are no fault of the trial's and stop the sweep: `fatal` for a broken disk or worker, and
    `refused` for a cluster that cannot serve the sweep as it was asked for.
    """

    def __init__(self, kind: FailureKind, message: str, trace: str | None = None) -> None:
        self.kind = kind
        self.message = without_credentials(message)
        self.trace = trace and without_credentials(trace)
        super().__init__(self.kind, self.message, self.trace)

    def __str__(self) -> str:
        return self.message


def timed_out(limit: float) -> str:
    return f"timed out: it ran past the time_limit of {limit:g} s"


@dataclass(frozen=True)
class Worker:
    """The process that runs a job, or one rank of it."""

    rank: int = 0
    world_size: int = 1
    device: str = "cpu"
    threads: int = 1
    gather: Callable[[Any], list[Any]] | None = None
    disposable: bool = True
    """Whether a time limit may end the process. Otherwise it takes effect at a report or at progress."""
    interrupted: Callable[[], bool] = lambda: False
    """Whether a signal has asked this process to stop."""

    def all_gather(self, value: Any) -> list[Any]:
        """Every rank's value, once all have called it."""
        return self.gather(value) if self.gather else [value]


_entered: set[str] = set()


@dataclass(frozen=True)
class WorkerEnv:
    """What is the same for all of a sweep's jobs, and lets a user's code run as it does in the driver."""

    store: str
    """The sweep's location."""
    trainable: Reference
    import_paths: tuple[str, ...] = ()
    data: Path | None = None
    """The prepared corpus, or None to fetch it from the sweep's folder."""
    secrets: Mapping[str, Any] = field(default_factory=dict, repr=False)
    code: str | None = None
    """The hash of the trainable's code in the driver."""
    folder: str = field(default_factory=os.getcwd)
    """The driver's working folder."""
    definitions: bytes | None = field(default=None, repr=False)
    """What the spec names in a notebook or script, which no other process can import."""
    token: str | None = None
    """A file that the driver has just put in the sweep's folder.

    Seeing it proves that the folder is shared.
    """
    log: Path | None = None

    def find_trainable(self) -> Trainable:
        return find_trainable(self.trainable, self.import_paths)

    def enter(self) -> None:
        """Set up a worker's process for the sweep. Raises a StageFailure if it cannot serve."""
        if self.store in _entered:
            return
        self.divert_output()
        with suppress(OSError):  # On another machine, a Ray job's own copy of the folder serves.
            os.chdir(self.folder)
        sys.path.extend(path for path in self.import_paths if path not in sys.path)
        self._check_folder()
        try:
            received.update(pickle.loads(self.definitions) if self.definitions else {})
            trainable = self.find_trainable()
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise StageFailure(
                "fatal", f"a worker on {socket.gethostname()} cannot start: {cause}"
            ) from error
        self.check_code(trainable)
        _entered.add(self.store)

    def check_code(self, trainable: Trainable) -> None:
        if self.code and not self.definitions and trainable_digest(trainable) != self.code:
            raise StageFailure(
                "fatal",
                f"the code of {named(self.trainable)} on {socket.gethostname()} is not the driver's: it has "
                "changed since the sweep started, or another version is installed there",
            )

    def divert_output(self) -> None:
        """On a node that does not share the log's folder, the output stays in Ray's own logs."""
        if self.log:
            with suppress(OSError), self.log.open("ab") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)

    def _check_folder(self) -> None:
        try:
            if self.token is None or open_store(self.store).read(self.token) is not None:
                return
            cause = "it does not see a file that the driver has just written"
        except (OSError, ValueError) as error:
            cause = str(error)
        raise StageFailure(
            "refused",
            f"--out {self.store}: the node {socket.gethostname()} cannot use this folder ({cause}); "
            "a sweep on several nodes needs a file system that they all mount at the same path, "
            "or an s3:// URI that they can all write to",
        )
