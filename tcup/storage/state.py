"""What a sweep's folder held at one moment, and what follows from it."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Protocol

from tcup.storage.pareto import ParetoArchive
from tcup.storage.schema import Report, StageRun, StageStatus, SweepConfig, Trial


def trial_name(number: int) -> str:
    return f"{'blends' if number < 0 else 'trials'}/{abs(number):05}.json"


def stage_name(key: str) -> str:
    return f"stages/{key}/stage.json"


def checkpoint_name(key: str, step: int) -> str:
    return f"stages/{key}/checkpoints/{step}"


def flag_name(key: str, step: int, time: float) -> str:
    """The time tells a step that was trained again from the first try."""
    return f"{key}-{step}-{round(1000 * time)}"


@dataclass(frozen=True)
class Damage:
    """A file or folder that is not as it was written."""

    name: str
    """Its name in the store."""
    fault: str
    stage: str | None = None
    """The key of the stage that it belongs to."""

    def __str__(self) -> str:
        return f"{self.name} {self.fault}"


@dataclass(frozen=True)
class Checkpoint:
    """A step of a stage whose weights were stored, with its validation metrics."""

    trial: int
    """For a shared stage, the first trial that uses it."""
    stage: str
    """The stage's key."""
    name: str
    """The stage's name."""
    step: int
    metrics: Mapping[str, float]
    time: float
    flagged: bool = field(default=False, kw_only=True)
    """By its stage's `audit_flags`, or by a full audit since."""

    @property
    def path(self) -> str:
        """Its name in the store."""
        return checkpoint_name(self.stage, self.step)


@dataclass(frozen=True)
class SweepState:
    config: SweepConfig
    trials: Mapping[int, Trial]
    stages: Mapping[str, StageRun]
    """Has every stage of every entry."""
    blends: Mapping[int, Trial] = field(default_factory=dict)
    """Apart from the trials, so that nothing that plans or learns from trials sees them."""
    damage: Sequence[Damage] = ()
    """Empty from `SweepStorage.read`. `examined` lists the damaged checkpoints here."""
    flags: Set[str] = frozenset()
    """The `flag_name` of each checkpoint that a full audit has flagged."""
    seconds: float = 0.0
    """How long drivers have run it. Only the state that a listener gets has this."""

    @property
    def entries(self) -> Mapping[int, Trial]:
        """The trials, then the blends."""
        return ChainMap(self.blends, self.trials)  # type: ignore[arg-type]

    def chain(self, trial: Trial) -> list[StageRun]:
        return [self.stages[key] for key in trial.stages]

    def current(self, trial: Trial) -> StageRun:
        """The first stage of the trial that is not complete, or else its last."""
        chain = self.chain(trial)
        return next((run for run in chain if run.state != "complete"), chain[-1])

    def status(self, trial: Trial) -> StageStatus:
        return self.current(trial).state

    def error(self, trial: Trial) -> str | None:
        run = self.current(trial)
        return f"{run.name}: {run.error}" if run.state == "failed" else None

    def changed_code(self, trial: Trial) -> bool:
        """Whether other code than the sweep began with has trained any of its stages."""
        return any(each.changed_code for run in self.chain(trial) for each in run.made_by)

    def checkpoint(self, trial: Trial, run: StageRun, report: Report) -> Checkpoint:
        flagged = report.flagged or bool(
            self.flags and flag_name(run.key, report.step, report.time) in self.flags
        )
        return Checkpoint(
            trial.id, run.key, run.name, report.step, report.metrics, report.time, flagged=flagged
        )

    def checkpoints_of(self, trial: Trial, run: StageRun) -> list[Checkpoint]:
        """The stage's kept checkpoints. One that failed has none."""
        reports = [] if run.state == "failed" else run.kept_reports()
        return [self.checkpoint(trial, run, report) for report in reports]

    def archive(self, checkpoints: Iterable[Checkpoint] = ()) -> ParetoArchive[Checkpoint]:
        """An archive with the sweep's objectives and floors."""
        return ParetoArchive(self.config.objectives, self.config.floors, checkpoints)

    def chosen(self, trial: Trial) -> Checkpoint | None:
        """The checkpoint that stands for a trial: its last stage's best, among those that violate least."""
        violation = self.archive().violation
        return max(
            self.checkpoints_of(trial, self.stages[trial.stages[-1]]),
            key=lambda each: (-violation(each), self.config.merit(each.name, each.metrics)),
            default=None,
        )

    def params(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Those of its trial's parameters that had a part in making it."""
        trial = self.entries[checkpoint.trial]
        later = list(trial.settings)[trial.stages.index(checkpoint.stage) + 1 :]
        return {name: value for name, value in trial.params.items() if name.partition(".")[0] not in later}

    def checkpoints(self) -> list[Checkpoint]:
        """Every kept checkpoint that has all the objectives, but none of a stage that failed."""
        first_user: dict[str, Trial] = {}
        for trial in self.entries.values():
            for key in trial.stages:
                first_user.setdefault(key, trial)
        return [
            each
            for key, trial in first_user.items()
            for each in self.checkpoints_of(trial, self.stages[key])
            if self.config.objectives.keys() <= each.metrics.keys()
        ]

    def has_weights(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.step not in self.stages[checkpoint.stage].dropped

    def front(self) -> list[Checkpoint]:
        """Over the checkpoints that have their weights, best first objective first."""
        return self.archive(filter(self.has_weights, self.checkpoints())).front()

    def reference(self) -> dict[str, float]:
        """The hypervolume's origin: the spec's `reference`, or else the floor.

        For an objective with neither it is zero, or a tenth past the worst value where that is worse.
        """
        checkpoints = self.checkpoints()
        stated = self.config.floors | (self.config.spec.get("reference") or {})
        reference = {}
        for name, direction in self.config.objectives.items():
            values = [0.0, *(1.1 * checkpoint.metrics[name] for checkpoint in checkpoints)]
            reference[name] = stated.get(name, min(values) if direction == "max" else max(values))
        return reference

    def hypervolume(self) -> float:
        return self.archive(self.front()).hypervolume(self.reference())


class Listener(Protocol):
    """Follows a running sweep, as the progress display and the MLflow mirror do."""

    def update(self, state: SweepState, changed: Set[int]) -> None:
        """Called on the driver's loop, so it must return at once. The first call names every trial."""

    def close(self, state: SweepState) -> None:
        """Called once, however the sweep ends. No stage is running by then."""
