"""What sweeps have found: the status of one, and the checkpoints of several under one set of objectives."""

import dataclasses
import os
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import PurePath
from typing import Any

from pydantic import ValidationError

from tcup.analysis.evaluate import Evaluations, check_same_inputs
from tcup.analysis.schema import Blend, FlaggedPoint, Heading, Point, Status
from tcup.errors import InputError
from tcup.protocol.trainable import Direction, Reference
from tcup.spec.messages import explain, suggestion
from tcup.spec.options import Options
from tcup.storage.damage import examined
from tcup.storage.lease import driver_is_alive, stopped_by
from tcup.storage.locations import Location
from tcup.storage.pareto import ParetoArchive
from tcup.storage.schema import AUDIT_FLAGS, BLEND, DataInfo, StageRun, SweepConfig
from tcup.storage.state import Checkpoint, SweepState, flag_name
from tcup.storage.sweep import SweepStorage

_STAGE_FIELDS = {
    *("key", "name", "state", "seconds", "cpu_seconds", "last_step"),
    *("pack", "dropped", "reused", "error", "trace", "made_by"),
}


def describe_sweep(storage: SweepStorage) -> Status:
    state = examined(storage)
    front = state.front()
    return {
        **heading(storage),
        "running": driver_is_alive(storage.store),
        "revisions": [each.model_dump(exclude={"spec"}) for each in storage.config.revisions],
        "stopped_by": stopped_by(storage.store),
        "damage": [f"{storage.store.shown()}/{each}" for each in state.damage],
        "trials": [
            {
                "id": trial.id,
                "state": state.status(trial),
                "params": trial.params,
                "variant": trial.variant,
                "seed": trial.seed,
                "chosen_by": trial.chosen_by,
                "stages": trial.stages,
                "metrics": chosen.metrics if (chosen := state.chosen(trial)) else None,
                "error": state.error(trial),
                **({"changed_code": True} if state.changed_code(trial) else {}),  # type: ignore[typeddict-item]
            }
            for trial in state.trials.values()
        ],
        "stages": [
            run.model_dump(include=_STAGE_FIELDS, exclude={"made_by": {"__all__": {"changed_code"}}})
            | {"step": run.reports[-1].step if run.reports else None}
            for run in state.stages.values()
        ],
        "blends": blend_entries(storage, state),
        "front": [checkpoint_entry(storage, state, checkpoint) for checkpoint in front],
        "feasible": bool(front) and not state.archive().violation(front[0]),
    }


def heading(storage: SweepStorage) -> Heading:
    config = storage.config
    return {
        "folder": storage.store.location,
        "name": config.name,
        "data": config.data.name,
        "demo": config.data.demo,
        "data_share": config.data_share,
        "inputs": config.inputs,
        "objectives": config.objectives,
        "reports_on": config.reports_on,
    }


def checkpoint_entry(storage: SweepStorage, state: SweepState, checkpoint: Checkpoint) -> Point:
    stored = checkpoint.step in state.stages[checkpoint.stage].stored
    return {
        "folder": storage.store.location,
        "trial": checkpoint.trial,
        "stage": checkpoint.name,
        "step": checkpoint.step,
        "checkpoint": storage.store.uri(checkpoint.path) if stored else None,
        "params": state.params(checkpoint),
        "metrics": dict(checkpoint.metrics),
        "data_share": storage.config.data_share,
    }


def blend_entries(storage: SweepStorage, state: SweepState) -> list[Blend]:
    return [
        {
            **checkpoint_entry(storage, state, checkpoint),
            "of": list(map(storage.store.uri, blend.settings[BLEND]["of"])),
            "weights": blend.settings[BLEND]["weights"],
        }
        for blend in state.blends.values()
        if (checkpoint := state.chosen(blend))
    ]


def stage_cost(run: StageRun, throughput: str) -> dict[str, Any]:
    """`throughput` is the metric in which the stage reports its speed."""
    speeds = [report.metrics[throughput] for report in run.reports if report.metrics.get(throughput)]
    # Steps hold equal work, so the rate of the whole is the harmonic mean of theirs.
    speed = statistics.harmonic_mean(speeds) if speeds else None
    return run.model_dump(include={"name", "key", "seconds", "cpu_seconds", "reused"}) | {throughput: speed}


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    label: str
    """A short name that no other sweep of the same results has."""
    storage: SweepStorage
    state: SweepState
    evaluations: Evaluations

    def refreshed(self, whole: bool) -> "Sweep":
        """As its folder is now. Unless it is read `whole`, stages that have ended well are not read again."""
        if not whole and driver_is_alive(self.storage.store):
            return dataclasses.replace(self, state=self.storage.read_again(self.state))
        storage = SweepStorage.open(self.storage.store.location)
        return dataclasses.replace(self, storage=storage, state=storage.read())


Place = tuple[Sweep, str, int]


@dataclasses.dataclass(frozen=True)
class CheckpointRef(Checkpoint):
    """A checkpoint that knows its sweep."""

    sweep: Sweep

    @property
    def place(self) -> Place:
        return self.sweep, self.stage, self.step

    @property
    def label(self) -> str:
        """For `pick --point`. Unlike a row's number, it stays the same while the front moves."""
        return f"{self.stage[:8]}:{self.step}"

    def entry(self) -> Point:
        return checkpoint_entry(self.sweep.storage, self.sweep.state, self)

    def flagged_entry(self) -> FlaggedPoint:
        """With what the audit found, which is None if it has not looked."""
        scored = self.sweep.evaluations.known(self, "validation")
        flags = scored.flags if scored and scored.audit else None
        if self.flagged and not flags:
            flags = ["The audit flagged it during training or since."]
        return {**self.entry(), "flags": flags}


@dataclasses.dataclass(frozen=True)
class Bounds:
    at_least: Mapping[str, float]
    at_most: Mapping[str, float]

    def allow(self, checkpoint: Checkpoint) -> bool:
        """One that lacks a bounded metric is not allowed."""
        metrics = checkpoint.metrics
        above = all(name in metrics and metrics[name] >= least for name, least in self.at_least.items())
        return above and all(name in metrics and metrics[name] <= most for name, most in self.at_most.items())


class SweepResults:
    """The checkpoints of one or more sweeps, and their one front."""

    def __init__(
        self,
        sweeps: Sequence[Sweep],
        objectives: Mapping[str, str] | None = None,
        waived: Collection[str] = (),
        allow_flagged: bool = False,
    ) -> None:
        """Without `objectives`, the sweeps must agree on their own.

        Every sweep's floors hold, but for those on the `waived` metrics.
        """
        _check_comparable(sweeps)
        self.sweeps, self.allow_flagged = sweeps, allow_flagged
        self.objectives = _own_objectives(sweeps) if objectives is None else _checked(objectives, sweeps)
        self.floors = _floors(sweeps, waived)
        self._views = {sweep: _judged_by(self.objectives, sweep.state) for sweep in sweeps}
        self.config: SweepConfig = self._views[sweeps[0]].config
        self.checkpoints = self._refs(self._views)
        self.audited: set[Place] = set()
        self.audit_changed = False
        """Whether an audit has changed which checkpoints are flagged."""
        self._rank()

    def _refs(self, views: Mapping[Sweep, SweepState]) -> list[CheckpointRef]:
        waiver: dict[str, Any] = {"flagged": False} if self.allow_flagged else {}
        return [
            CheckpointRef(**{**vars(each), **waiver}, sweep=sweep)
            for sweep, view in views.items()
            for each in view.checkpoints()
        ]

    def _rank(self) -> None:
        self.archive = self._archive(each for each in self.checkpoints if each.sweep.state.has_weights(each))
        self.front = self.archive.front()
        self.feasible = any(self.floors.allow(each) and not each.flagged for each in self.front)

    def _archive(self, checkpoints: Iterable[CheckpointRef]) -> ParetoArchive[CheckpointRef]:
        """With other objectives, a floor may bound something else. The archive cannot know those floors."""
        sides = {"max": dict(self.floors.at_least), "min": dict(self.floors.at_most)}
        own = {name: sides[way].pop(name) for name, way in self.objectives.items() if name in sides[way]}
        everyone = list(checkpoints)
        allowed = list(filter(Bounds(sides["max"], sides["min"]).allow, everyone))
        return ParetoArchive(self.objectives, own, allowed or everyone)

    def audit(self, checkpoint: CheckpointRef) -> bool:
        """Score it on validation data, and return whether that changed its flag, and so perhaps the front."""
        found = checkpoint.sweep.evaluations.score(checkpoint, "validation").flags
        flagged = bool(found) or checkpoint.metrics.get(AUDIT_FLAGS, 0) > 0
        self.audited.add(checkpoint.place)
        self.audit_changed |= flagged != checkpoint.flagged
        if self.allow_flagged or flagged == checkpoint.flagged:
            return False
        judged = dataclasses.replace(checkpoint, flagged=flagged)
        self.checkpoints = [judged if each.place == judged.place else each for each in self.checkpoints]
        self._rank()
        return True

    def review_flags(self) -> None:
        """Audit again what an earlier audit flagged, since the code that did may have been mended."""
        for each in self.checkpoints:
            state = each.sweep.state
            if (
                each.flagged
                and flag_name(each.stage, each.step, each.time) in state.flags
                and state.has_weights(each)
            ):
                self.audit(each)

    def audit_front(self) -> None:
        """Audit each point of the front, and each that takes the place of a flagged one."""
        self.review_flags()
        while unseen := [each for each in self.front if each.place not in self.audited]:
            for each in unseen:
                self.audit(each)

    @property
    def flagged(self) -> list[CheckpointRef]:
        """The checkpoints that are off the front only because they are flagged."""
        on_front = {each.place for each in self.front}
        return [each for each in self.archive.members if each.flagged and each.place not in on_front]

    @property
    def dropped(self) -> list[CheckpointRef]:
        """The reported steps that would be on the front, had their weights been kept."""
        lost = self._refs({sweep: _without_weights(view) for sweep, view in self._views.items()})
        on_front = {each.place for each in self.front}
        # Of equal points the first stands for all, so one that has weights hides its copies.
        return [each for each in self._archive([*self.front, *lost]).front() if each.place not in on_front]

    @cached_property
    def reference(self) -> dict[str, float]:
        """The hypervolume's reference point: on each objective, the worst of the sweeps' own."""
        found = [view.reference() for view in self._views.values()]
        return {
            name: (min if direction == "max" else max)(each[name] for each in found)
            for name, direction in self.objectives.items()
        }

    def hypervolume(self) -> float:
        return self.archive.hypervolume(self.reference) if self.feasible else 0.0

    def damage(self) -> list[str]:
        return [
            f"{sweep.storage.store.shown()}/{each}" for sweep in self.sweeps for each in sweep.state.damage
        ]


def listed(locations: Location | Sequence[Location]) -> list[Location]:
    return [locations] if isinstance(locations, str | os.PathLike) else list(locations)


def open_sweeps(
    folders: Location | Sequence[Location],
    data: Location | None = None,
    trainable: str | None = None,
) -> list[Sweep]:
    """`data` is where their corpus is now. It is refused if it is another corpus."""
    storages = {storage.store.location: storage for storage in map(SweepStorage.open, listed(folders))}
    if not storages:
        raise InputError("name at least one sweep")
    trainables = meant_for(trainable, [storage.config.spec["trainable"] for storage in storages.values()])
    sweeps = [
        Sweep(label, storage, examined(storage), Evaluations(storage, data, own))
        for label, storage, own in zip(labels(list(storages)), storages.values(), trainables, strict=True)
    ]
    for sweep in sweeps:
        if data is not None and (front := sweep.state.front()):
            sweep.evaluations.data(front[0])
    return sweeps


def labels(locations: Sequence[str]) -> list[str]:
    """The last part of each, numbered if any two are equal."""
    names = [PurePath(location.partition("?")[0]).name for location in locations]
    return names if len(set(names)) == len(names) else [f"{name}-{n}" for n, name in enumerate(names, 1)]


def meant_for(given: str | None, stored: Sequence[Reference]) -> list[str | None]:
    """`--trainable` for each stored name. If it is one of them, the others keep their own."""
    return [given if name == given or given not in stored else None for name in stored]


def check_same_corpus(corpora: Iterable[tuple[str, DataInfo]], advice: str = "") -> None:
    """Each corpus comes with the name of what used it."""
    found = {data.fingerprint: (name, data) for name, data in corpora}
    if len(found) > 1:
        names = " and ".join(name for name, _ in found.values())
        used = " and ".join(f"{data.name} (fingerprint {key[:8]})" for key, (_, data) in found.items())
        raise InputError(f"{names} used different corpora, so their scores do not compare: {used}{advice}")


def _check_comparable(sweeps: Sequence[Sweep]) -> None:
    configs = {sweep.storage.store.location: sweep.storage.config for sweep in sweeps}
    check_same_corpus((place, config.data) for place, config in configs.items())
    check_same_inputs((place, config.inputs) for place, config in configs.items())
    if len({config.reports_on for config in configs.values()}) > 1:
        found = "; ".join(f"{place} on {config.reports_on}" for place, config in configs.items())
        raise InputError(f"the sweeps were scored on different data: {found}")


def _own_objectives(sweeps: Sequence[Sweep]) -> dict[str, Direction]:
    own = {sweep.label: sweep.storage.config.objectives for sweep in sweeps}
    first, *others = own.values()
    if any(each != first for each in others):
        found = "; ".join(
            f"{label} has {','.join(map('='.join, each.items()))}" for label, each in own.items()
        )
        raise InputError(f"the sweeps have different objectives ({found}): choose some with --objectives")
    return first


def directions(given: Mapping[str, str]) -> dict[str, Direction]:
    """Each as `max` or `min`, from any spelling that a spec takes."""
    document = {"trainable": "", "objectives": given}
    try:
        return Options.model_validate(document).objectives
    except ValidationError as error:
        raise InputError(f"--{explain(error, Options, document)}") from None


def _checked(given: Mapping[str, str], sweeps: Sequence[Sweep]) -> dict[str, Direction]:
    objectives = directions(given)
    for sweep in sweeps:
        runs = sweep.state.stages.values()
        together = dict.fromkeys(tuple(report.metrics) for run in runs for report in run.reports)
        known = dict.fromkeys(name for names in together for name in names)
        place = sweep.storage.store.location
        for name in objectives:
            if known and name not in known and name not in sweep.storage.config.objectives:
                raise InputError(
                    f"--objectives: no stage of {place} reported {name!r}{suggestion(name, known)}"
                )
        if objectives.keys() <= known.keys() and not any(objectives.keys() <= set(each) for each in together):
            raise InputError(f"--objectives: no step of {place} reported {' and '.join(objectives)} together")
    return objectives


def _floors(sweeps: Sequence[Sweep], waived: Collection[str]) -> Bounds:
    """The strictest of the sweeps' floors. That of a minimised objective is a ceiling."""
    at_least: dict[str, float] = {}
    at_most: dict[str, float] = {}
    for config in (sweep.storage.config for sweep in sweeps):
        for name, floor in config.floors.items():
            side, stricter = (at_least, max) if config.objectives[name] == "max" else (at_most, min)
            if name not in waived:
                side[name] = stricter(floor, side.get(name, floor))
    return Bounds(at_least, at_most)


def _judged_by(objectives: dict[str, Direction], state: SweepState) -> SweepState:
    config = state.config
    # A floor or a reference point has a meaning only with its objective's direction.
    floors, reference = (
        {name: value for name, value in stated.items() if objectives.get(name) == config.objectives.get(name)}
        for stated in (config.floors, config.spec.get("reference") or {})
    )
    changes = {"objectives": objectives, "floors": floors, "spec": config.spec | {"reference": reference}}
    return dataclasses.replace(state, config=config.model_copy(update=changes))


def _without_weights(state: SweepState) -> SweepState:
    """A view whose checkpoints are the reported steps that have no weights."""
    stages = {
        key: run.changed(kept={report.step for report in run.reports}.difference(run.stored))
        for key, run in state.stages.items()
    }
    return dataclasses.replace(state, stages=stages)
