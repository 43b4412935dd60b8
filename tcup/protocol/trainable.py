"""What a method provides so that it can be trained, swept and analysed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from tcup.errors import InputError
from tcup.protocol.secrets import from_environment, unmasked
from tcup.protocol.settings import Settings
from tcup.protocol.stage import AnyStage
from tcup.protocol.stage import Direction as Direction

if TYPE_CHECKING:
    import numpy as np

Split = Literal["train", "validation", "test"]
Reference = str | dict[str, Any]
"""How a spec gives its trainable: as an entry point, as `module:name`, or as the commands of a script."""


def named(reference: Reference) -> str:
    return reference if isinstance(reference, str) else "the script"


@dataclass(frozen=True)
class Data:
    """A corpus, prepared for training."""

    folder: Path
    """Stands alone, so a copy of it serves a worker on another machine."""
    fingerprint: str
    """Depends on the content alone."""
    name: str
    demo: bool = False
    """Generated data, whose scores must be marked as such."""
    share: float = 1.0
    """How much of the corpus's train split it holds."""
    unmeasured: Mapping[str, str] = field(default_factory=dict)
    """The metrics that this corpus cannot give, and why. A sweep leaves them out of its objectives."""


@dataclass(frozen=True)
class Breakdown:
    """An evaluation by dialogue, for resampling."""

    statistics: "np.ndarray"
    """[dialogues, k] counts, in the split's order, that add up over dialogues."""
    metrics: Callable[["np.ndarray"], Mapping[str, float]]
    """The metrics of any set of dialogues, from the [k] sum of their rows."""
    metrics_of_many: Callable[["np.ndarray"], Mapping[str, "np.ndarray"]] | None = None
    """The same for [sets, k] sums at once, which is quicker."""


@dataclass(frozen=True)
class Audit:
    """Whether a policy earns its scores."""

    measures: Mapping[str, float]
    flags: Sequence[str] = ()
    """One sentence for each sign that it games the metric."""
    references: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The scores and measures of fixed systems on the same data, by name."""


@dataclass(frozen=True)
class Transcript:
    """One dialogue as a policy answered it."""

    id: str
    turns: Sequence[Mapping[str, str]]
    """Each has `user`, `response` and `reference`."""
    failures: Sequence[str] = ()
    """Why it failed; empty if it did not."""


@dataclass(frozen=True)
class Evaluation:
    """A checkpoint's results on a split. The callables compute their part on demand."""

    metrics: Mapping[str, float | None]
    details: Mapping[str, Any] = field(default_factory=dict)
    """More JSON for `tcup evaluate` to print, such as scores by domain."""
    predictions: Callable[[], Any] | None = None
    """The responses as JSON, in the form that the field's evaluator reads."""
    transcripts: Callable[[], Sequence[Transcript]] | None = None
    breakdown: Callable[[], Breakdown] | None = None
    audit: Callable[[], Audit] | None = None


@dataclass(frozen=True)
class Latents:
    """The latent action of each turn of a split."""

    points: "np.ndarray"
    """[turns, dimensions]"""
    labels: Mapping[str, Sequence[str]]
    """One label per turn, for each way of grouping them."""


class Policy(Protocol):
    """A loaded checkpoint."""

    def respond(self, user: str, **context: Any) -> str:
        """Answer one turn. `context` holds JSON values, which each method documents."""


class Chat(Protocol):
    """A live dialogue, which remembers its earlier turns.

    `tcup chat` skips blank lines, unless the chat sets `answers_blank_lines`.
    """

    greeting: str

    def reply(self, user: str) -> Mapping[str, Any]:
        """The system's turn as JSON values, with its words under `response`."""

    def explain(self) -> Mapping[str, str]:
        """What lies behind the last reply, such as the tracked state."""

    def restart(self) -> None: ...


class Blender(Protocol):
    def __call__(
        self, checkpoints: Sequence[Path], weights: Sequence[float], into: Path, /
    ) -> Mapping[str, float]:
        """Write the weighted mean of `checkpoints` to the empty folder `into`. The weights add up to 1.

        It returns the metrics that the last stage would report for that checkpoint.
        """


class Trainable(ABC):
    """A staged method. A spec names one by entry point or as `module:name`."""

    name: str
    stages: Sequence[AnyStage]
    objectives: Mapping[str, Direction]
    """What a sweep optimises unless its spec says otherwise."""
    bounds: Mapping[str, tuple[float, float]] = {}
    """The least and the most that a metric can be, such as 0 and 100. Its intervals stay within them."""
    data_settings: type[Settings] = Settings
    """The type of the spec's `data` section."""
    reports_on: str = "validation"
    """The data that its stages' metrics come from, as titles name it."""
    throughput: str = "turns_per_second"
    """The metric in which its stages report their speed, if they do."""
    inputs: Sequence[str] = ()
    """What a checkpoint can be given when it is scored, such as `gold`. The first is the default."""

    @abstractmethod
    def prepare(self, source: Path | None, settings: Any) -> Data:
        """Read and cache the corpus at `source`, or raise an InputError that says how to get one."""

    @abstractmethod
    def evaluate(
        self, checkpoint: Path, data: Path, split: Split, references: Path | None = None
    ) -> Evaluation:
        """Score a checkpoint on a split of the prepared folder `data`.

        A trainable with several `inputs` also takes one of them, as the keyword `inputs`.
        """

    def extend(self, data: Data, settings: Sequence[Any]) -> Data:
        """Add what the stages need beside the corpus, such as pretrained weights, for every worker.

        Between them, the stages' `settings` have every choice of the spec.
        """
        return data

    def load_data_settings(self, stored: Mapping[str, Any]) -> Settings:
        """A stored `data` section, for `prepare`. Its secrets are this process's, or the environment's."""
        given = unmasked(stored, self.data_settings, "data")
        return self.data_settings.model_validate(from_environment(given, self.data_settings, "data"))

    def load(self, checkpoint: Path) -> Policy:
        """Open a checkpoint to get responses from it."""
        raise InputError(f"{checkpoint}: the trainable {self.name!r} cannot give responses")

    def converse(self, checkpoint: Path, data: Path | None) -> Chat:
        """Start a live dialogue. `data` is a prepared corpus whose database replaces the checkpoint's."""
        raise InputError(f"{checkpoint}: the trainable {self.name!r} cannot hold a conversation")

    def latents(self, checkpoint: Path, data: Path, split: Split) -> Latents | None:
        """None for a method without latent actions."""
        return None

    def blender(self, parent: Path | None, data: Path) -> Blender | None:
        """What blends the last stage's checkpoints that started from `parent`. None if they cannot be."""
        return None

    def published(self, data: Data) -> Mapping[str, Mapping[str, float]]:
        """Published systems' test scores on this corpus, by name."""
        return {}
