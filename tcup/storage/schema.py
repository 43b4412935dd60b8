"""The JSON files of a sweep's folder."""

import math
import time
import uuid
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tcup.protocol.trainable import Direction, Reference

SWEEP_FORMAT = 2
"""The version of a sweep's folder, in sweep.json."""
FORMAT = 1
"""The version of every other file that has one, such as a checkpoint's provenance."""
PROVENANCE = "provenance.json"
BLEND = "blend"
"""The name of a blend's last stage, which stands in the place of the trainable's."""

AUDIT_FLAGS = "audit_flags"
"""A metric that a stage may report. Above zero, the audit would refuse that step's checkpoint."""

StageStatus = Literal["pending", "running", "complete", "pruned", "failed"]
FINISHED: tuple[StageStatus, ...] = ("complete", "pruned", "failed")
Key = Annotated[str, Field(pattern="^[0-9a-f]+$")]
"""It becomes part of a path."""


class Entry(BaseModel):
    """Unknown keys are passed over, so a later release can add some within one format."""

    model_config = ConfigDict(frozen=True, extra="ignore", ser_json_inf_nan="constants")


class DataInfo(Entry):
    name: str
    fingerprint: str
    demo: bool = False
    source: str | None = None
    """Where the corpus was when it was read."""
    share: float = 1.0
    """How much of its train split was used."""


class StageInfo(Entry):
    name: str
    select: str
    version: int
    workers: int = 1
    direction: Direction = "max"
    """Which way `select` is better, unless it is one of the sweep's objectives."""


class WarmStart(Entry):
    """The checkpoint that the last stage starts from, in place of the stages before it."""

    keys: list[Key]
    """The keys of the stages that it stands in for. They come from its content."""
    settings: dict[str, dict[str, Any]]
    """Of those stages, as it was trained."""
    data: list[DataInfo] = []
    """What those stages were trained on."""


class Revision(Entry):
    """What a sweep's spec was until `--revise` changed it."""

    spec: dict[str, Any]
    trials: int
    """How many trials there were by then."""
    changes: list[str]
    time: float = Field(default_factory=time.time)


class SweepConfig(Entry):
    """sweep.json"""

    format: int = SWEEP_FORMAT
    id: Key = Field(default_factory=lambda: uuid.uuid4().hex)
    name: str
    created: float = Field(default_factory=time.time)
    spec: dict[str, Any]
    """With its overrides applied. `Spec.from_document` reads it."""
    objectives: dict[str, Direction]
    floors: dict[str, float] = {}
    stages: list[StageInfo]
    functions: dict[str, str] = {}
    """The hash of the code of each function of the user's that the spec names."""
    reports_on: str = "validation"
    data: DataInfo
    origin: WarmStart | None = None
    revisions: list[Revision] = []
    inputs: str | None = None
    """What its checkpoints are given when they are scored, such as `gold` labels."""
    code: list[str] = []
    """The hashes of the trainable's code that it has run with. Each later one had --allow-changed-code."""

    @property
    def earlier_data(self) -> list[DataInfo]:
        """What the checkpoint that it starts from was trained on."""
        return self.origin.data if self.origin else []

    @property
    def data_share(self) -> float:
        """The largest share of a train split that any of its stages has seen."""
        return max(each.share for each in (self.data, *self.earlier_data))

    def stage(self, name: str) -> StageInfo:
        return next((each for each in self.stages if each.name == name), self.stages[-1])

    def select(self, stage: str) -> str:
        return self.stage(stage).select

    def merit(self, stage: str, metrics: Mapping[str, float]) -> float:
        """The stage's `select` metric, with the sign that makes higher better."""
        info = self.stage(stage)
        if info.select not in metrics:
            return -math.inf
        return metrics[info.select] * (1 if self.objectives.get(info.select, info.direction) == "max" else -1)

    def provenance(
        self, run: "StageRun", report: "Report", seed: int, settings: Mapping[str, dict[str, Any]]
    ) -> "Provenance":
        """For the checkpoint of `report`. `seed` is the trial's, and `settings` are of its stages so far."""
        return Provenance(
            sweep=self.id,
            trainable=self.spec["trainable"],
            stage=run.name,
            key=run.key,
            step=report.step,
            seed=seed,
            settings=dict(settings),
            data_settings=self.spec["data"],
            data=self.data,
            earlier_data=self.earlier_data,
            validation=report.metrics,
            made_by=run.made_by,
        )


class Trial(Entry):
    """trials/ID.json, written once. A trial's state is that of its stages.

    A blend is stored in the same form, as blends/ID.json. Its ids count down from -1.
    """

    id: int
    params: dict[str, Any]
    """The searched values and any overrides, by dotted name."""
    settings: dict[str, dict[str, Any]]
    """Each stage's full settings, in the chain's order."""
    stages: list[Key]
    """Each stage's key."""
    stage_seeds: list[int] | None = None
    seed: int
    variant: str | None = None
    created: float = Field(default_factory=time.time)
    chosen_by: str | None = None
    """`default`, `start`, `random`, `repeat`, or the name of the sampler that proposed it."""
    repeats: int | None = None
    """The trial whose last stage this one runs again. `seed` is then of that stage alone."""

    def stage_seed(self, position: int) -> int:
        assert self.stage_seeds is not None, "`migrate_trial` fills them in"
        return self.stage_seeds[position]


class Environment(Entry):
    """What ran a stage. Only the same device and precision repeat a result exactly."""

    tcup: str
    commit: str | None = None
    torch: str | None = None
    device: str
    precision: str | None = None
    source: str | None = None
    """A hash of the code of a plug-in."""
    changed_code: bool = False
    """Whether that is other code than the sweep began with."""


class Report(Entry):
    step: int
    metrics: dict[str, float]
    time: float
    seconds: float
    """How long the stage had run."""

    @property
    def flagged(self) -> bool:
        return self.metrics.get(AUDIT_FLAGS, 0) > 0


class Page(Entry):
    """stages/KEY/reports/HASH.json: some of a long stage's reports."""

    reports: list[Report]


class StageRun(Entry):
    """stages/KEY/stage.json. Rank 0 writes it while the stage runs, and the driver at other times."""

    key: Key
    name: str
    state: StageStatus = "pending"
    error: str | None = None
    trace: str | None = None
    started: float | None = None
    updated: float | None = None
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    last_step: int | None = None
    """The step that it will end at, where the stage says so."""
    pages: list[Key] = []
    """In the file only: the pages that hold the reports before those in `reports`."""
    reports: list[Report] = []
    kept: list[int] = []
    """The steps that have a checkpoint."""
    dropped: list[int] = []
    """Those of `kept` whose weights are gone, to `keep: front` or to damage. Their metrics still count."""
    best_step: int | None = None
    """The checkpoint that the next stage starts from: the best by `select`, without flags if there is one."""
    resume_step: int | None = None
    attempt: str | None = None
    """Names the one run of the stage that may write here."""
    pack: str | None = None
    """Shared by the stages that last ran as one batch."""
    reused: bool = False
    """Copied from another sweep."""
    origin: str | None = None
    """Where its one checkpoint came from, if `start_from` named it. It has no metrics, and is on no front."""
    position: float | None = None
    """How far it is, in steps: 2.5 is halfway through step 3."""
    seconds_left: float | None = None
    made_by: list[Environment] = []
    """More than one if it was resumed somewhere else."""

    @property
    def stored(self) -> list[int]:
        """The steps whose weights are there."""
        dropped = set(self.dropped)
        return [step for step in self.kept if step not in dropped]

    def interrupted(self) -> "StageRun":
        """What it is once its worker is gone: complete, if the checkpoint of its last step is recorded."""
        at_end = self.last_step in self.kept and self.reports[-1].step == self.last_step
        return self.changed(state="complete" if at_end else "pending")

    def without(self, step: int) -> "StageRun":
        """What it is once that step's checkpoint is lost: it starts over, and keeps the others till then."""
        dropped = sorted({*self.dropped, step})
        return self.changed(state="pending", dropped=dropped, attempt=None, resume_step=None, last_step=None)

    def kept_reports(self) -> list[Report]:
        kept = set(self.kept)
        return [report for report in self.reports if report.step in kept]

    def best(self) -> Report | None:
        return next((report for report in self.kept_reports() if report.step == self.best_step), None)

    def serves(self, as_parent: bool) -> bool:
        """Whether it has the weights that another sweep would need of it."""
        best = self.best()
        return not self.dropped or (as_parent and best is not None and best.step in self.stored)

    def changed(self, **changes: Any) -> "StageRun":
        return self.model_copy(update=changes)


class Counts(Entry):
    """counts.json: how far the sweep had come when a driver last started or ended."""

    trials: int = 0
    unfinished: list[Key] = []
    """The stages of those trials that had not finished. Each of the others must have a stage.json."""


class Picked(Entry):
    """picks/KEY-STEP.json: a checkpoint that `pick` has exported."""

    stage: Key
    step: int
    time: float
    """Of its report, which tells a step that was trained again from the first try."""
    test: dict[str, float | None]


class FileSum(Entry):
    size: int
    sha256: str


class Manifest(Entry):
    files: dict[str, FileSum] | None = None
    """The folder's other files. None if it was stored without checksums."""


class Provenance(Manifest):
    """provenance.json in a checkpoint: all that is needed to score it again."""

    format: int = FORMAT
    sweep: str | None = None
    """The id of the sweep that made it."""
    trainable: Reference
    stage: str
    key: str
    step: int
    seed: int
    settings: dict[str, dict[str, Any]]
    """Of this stage and those before it."""
    data_settings: dict[str, Any]
    data: DataInfo
    earlier_data: list[DataInfo] = []
    """What the checkpoint that its sweep started from was trained on."""
    validation: Mapping[str, float]
    made_by: list[Environment] = []

    @property
    def data_share(self) -> float:
        """The largest share of a train split that any of its stages has seen."""
        return max(each.share for each in (self.data, *self.earlier_data))

    def all_data(self) -> list[DataInfo]:
        """Every corpus that its stages have seen, without the places where they were."""
        return [each.model_copy(update={"source": None}) for each in (*self.earlier_data, self.data)]
