"""What a record held at one moment, and what follows from it."""

from collections import ChainMap
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Protocol

from tcup.storage import pareto
from tcup.storage.schema import Report, StageRun, StageStatus, SweepConfig, Trial


def trial_name(number: int) -> str:
    return f"{'blends' if number < 0 else 'trials'}/{abs(number):05}.json"


def stage_name(key: str) -> str:
    return f"stages/{key}/stage.json"


def checkpoint_name(key: str, step: int) -> str:
    return f"stages/{key}/checkpoints/{step}"


@dataclass(frozen=True)
class Damage:
    name: str
    """The file's or folder's, in the store."""
    fault: str
    stage: str | None = None
    """The key of the stage that it belongs to."""
    step: int | None = None
    """The step whose checkpoint or resume state it belongs to."""
    needed: bool = True
    """Whether it is worth training the stage again for."""

    def __str__(self) -> str:
        return f"{self.name} {self.fault}"


@dataclass(frozen=True)
class Checkpoint:
    trial: int
    """For a shared stage, the first trial that uses it."""
    stage: str
    """The stage's key."""
    name: str
    """The stage's name."""
    step: int
    metrics: Mapping[str, float]
    time: float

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
    """A damaged stage shows as pending. A damaged trial is left out, unless it has a spare copy."""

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

    def chosen(self, trial: Trial) -> Checkpoint | None:
        """The checkpoint that stands for a trial: its last stage's best, within the floors if any is."""
        run = self.stages[trial.stages[-1]]
        if run.state == "failed" or not run.kept:
            return None
        select = self.config.select(run.name)
        best = max(run.kept_reports(), key=lambda r: (self.meets_floors(r.metrics), r.metrics[select]))
        return _checkpoint(trial, run, best)

    def params(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Those of its trial's parameters that had a part in making it."""
        trial = self.entries[checkpoint.trial]
        later = list(trial.settings)[trial.stages.index(checkpoint.stage) + 1 :]
        return {name: value for name, value in trial.params.items() if name.partition(".")[0] not in later}

    def meets_floors(self, metrics: Mapping[str, float]) -> bool:
        floors = self.config.floors
        return floors.keys() <= metrics.keys() and all(
            gap <= 0 for gap in pareto.shortfalls(metrics, floors, self.config.objectives).values()
        )

    def checkpoints(self) -> list[Checkpoint]:
        """Every kept checkpoint that has all the objectives, but none of a stage that failed."""
        first_user: dict[str, Trial] = {}
        for trial in self.entries.values():
            for key in trial.stages:
                first_user.setdefault(key, trial)
        return [
            _checkpoint(trial, self.stages[key], report)
            for key, trial in first_user.items()
            if self.stages[key].state != "failed"
            for report in self.stages[key].kept_reports()
            if self.config.objectives.keys() <= report.metrics.keys()
        ]

    def has_weights(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.step not in self.stages[checkpoint.stage].dropped

    def front(self) -> list[Checkpoint]:
        """The non-dominated checkpoints, best first objective first. Each has its weights."""
        checkpoints = [each for each in self.checkpoints() if self.has_weights(each)]
        return [checkpoints[index] for index in pareto.non_dominated(self._points(checkpoints))]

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
        reference = pareto.to_point(self.reference(), self.config.objectives)
        return pareto.hypervolume(self._points(self.checkpoints()), reference)

    def _points(self, checkpoints: list[Checkpoint]) -> list[pareto.Point]:
        return [pareto.to_point(checkpoint.metrics, self.config.objectives) for checkpoint in checkpoints]


def _checkpoint(trial: Trial, run: StageRun, report: Report) -> Checkpoint:
    return Checkpoint(trial.id, run.key, run.name, report.step, report.metrics, report.time)


class Listener(Protocol):
    def update(self, state: SweepState, changed: Set[int]) -> None:
        """Called on the driver's loop, so it must return at once. The first call names every trial."""

    def close(self, state: SweepState) -> None:
        """Called once, however the sweep ends. No stage is running by then."""
