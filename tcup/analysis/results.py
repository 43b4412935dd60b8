"""What sweeps have found: their trials and checkpoints, judged by one set of objectives."""

import dataclasses
import os
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import PurePath
from typing import Any

from pydantic import ValidationError

from tcup.analysis.evaluate import Evaluations, Scored
from tcup.errors import InputError
from tcup.protocol.trainable import Direction
from tcup.spec.messages import explain, suggestion
from tcup.spec.options import Options
from tcup.storage import pareto
from tcup.storage.damage import examined
from tcup.storage.lease import driver_is_alive, stopped_by
from tcup.storage.locations import Location
from tcup.storage.schema import BLEND, DataInfo, StageRun, SweepConfig
from tcup.storage.state import Checkpoint, SweepState
from tcup.storage.sweep import SweepStorage


def describe_sweep(storage: SweepStorage) -> dict[str, Any]:
    state = examined(storage)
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
                "changed_code": state.changed_code(trial),
                "stages": trial.stages,
                "metrics": chosen.metrics if (chosen := state.chosen(trial)) else None,
                "error": state.error(trial),
            }
            for trial in state.trials.values()
        ],
        "stages": [
            {
                "key": run.key,
                "name": run.name,
                "state": run.state,
                "seconds": run.seconds,
                "cpu_seconds": run.cpu_seconds,
                "step": run.reports[-1].step if run.reports else None,
                "last_step": run.last_step,
                "pack": run.pack,
                "dropped": run.dropped,
                "reused": run.reused,
                "error": run.error,
                "trace": run.trace,
                "made_by": [each.model_dump() for each in run.made_by],
            }
            for run in state.stages.values()
        ],
        "blends": blend_entries(storage, state),
        "front": [checkpoint_entry(storage, state, checkpoint) for checkpoint in state.front()],
    }


def heading(storage: SweepStorage) -> Mapping[str, Any]:
    config = storage.config
    return {
        "folder": storage.store.location,
        "name": config.name,
        "data": config.data.name,
        "demo": config.data.demo,
        "objectives": config.objectives,
        "reports_on": config.reports_on,
    }


def checkpoint_entry(storage: SweepStorage, state: SweepState, checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        "trial": checkpoint.trial,
        "stage": checkpoint.name,
        "step": checkpoint.step,
        "checkpoint": storage.store.uri(checkpoint.path),
        "params": state.params(checkpoint),
        "metrics": dict(checkpoint.metrics),
    }


def blend_entries(storage: SweepStorage, state: SweepState) -> list[dict[str, Any]]:
    return [
        checkpoint_entry(storage, state, checkpoint)
        | {"of": list(map(storage.store.uri, recipe["of"])), "weights": recipe["weights"]}
        for blend in state.blends.values()
        if (checkpoint := state.chosen(blend)) and (recipe := blend.settings[BLEND])
    ]


def stage_cost(run: StageRun, throughput: str) -> dict[str, Any]:
    """`throughput` is the metric in which the stage reports its speed."""
    speeds = [report.metrics[throughput] for report in run.reports if report.metrics.get(throughput)]
    return {
        "name": run.name,
        "key": run.key,
        "seconds": run.seconds,
        "cpu_seconds": run.cpu_seconds,
        # Steps hold equal work, so the rate of the whole is the harmonic mean of theirs.
        throughput: statistics.harmonic_mean(speeds) if speeds else None,
        "reused": run.reused,
    }


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    label: str
    """Tells it from the others of its pool."""
    storage: SweepStorage
    state: SweepState
    evaluations: Evaluations


Place = tuple[Sweep, str, int]


@dataclasses.dataclass(frozen=True)
class CheckpointRef(Checkpoint):
    """A checkpoint that knows its sweep."""

    sweep: Sweep

    @property
    def place(self) -> Place:
        return self.sweep, self.stage, self.step

    def entry(self) -> dict[str, Any]:
        storage = self.sweep.storage
        return checkpoint_entry(storage, self.sweep.state, self) | {"folder": storage.store.location}


class SweepResults:
    def __init__(self, sweeps: Sequence[Sweep], objectives: Mapping[str, str] | None = None) -> None:
        """Without `objectives`, the sweeps must agree on their own."""
        _check_comparable(sweeps)
        self.sweeps = sweeps
        self.objectives = _own_objectives(sweeps) if objectives is None else _checked(objectives, sweeps)
        self._views = {sweep: _judged_by(self.objectives, sweep.state) for sweep in sweeps}
        self.config: SweepConfig = self._views[sweeps[0]].config

    @classmethod
    def open(
        cls,
        folders: Location | Sequence[Location],
        objectives: Mapping[str, str] | None = None,
        data: Location | None = None,
        trainable: str | None = None,
        say: Callable[[str], None] = lambda message: None,
    ) -> "SweepResults":
        pool = cls(open_sweeps(folders, data, trainable, say), objectives)
        note_mixture([sweep.storage.config.spec["trainable"] for sweep in pool.sweeps], say)
        return pool

    @cached_property
    def checkpoints(self) -> list[CheckpointRef]:
        return self._members(SweepState.checkpoints)

    @cached_property
    def undominated(self) -> list[CheckpointRef]:
        """The front by the objectives alone, whatever the audit has found."""
        return self._best(self._members(SweepState.front))

    def front_without(self, flagged: Collection[Place]) -> list[CheckpointRef]:
        if not flagged:
            return self.undominated
        stored = (each for each in self.checkpoints if each.sweep.state.has_weights(each))
        return self._best([each for each in stored if each.place not in flagged])

    def audit(self) -> None:
        """Score each point of the front, and those that its flagged points hide. Call it before `front`."""
        self._flagged = self._peeled(lambda each: each.sweep.evaluations.score(each, "validation"))

    @cached_property
    def _flagged(self) -> set[Place]:
        return self._peeled(lambda each: each.sweep.evaluations.known(each, "validation"))

    def _peeled(self, scored: Callable[[CheckpointRef], Scored | None]) -> set[Place]:
        """The flagged checkpoints that stand between the user and a front without flags."""
        flagged: set[Place] = set()
        seen: set[Place] = set()
        while new := [each for each in self.front_without(flagged) if each.place not in seen]:
            seen.update(each.place for each in new)
            flagged.update(each.place for each in new if (found := scored(each)) and found.flags)
        return flagged

    @cached_property
    def front(self) -> list[CheckpointRef]:
        """The undominated checkpoints, and those that only flagged ones dominate."""
        found = {each.place: each for each in (*self.front_without(self._flagged), *self.undominated)}
        return sorted(found.values(), key=lambda each: tuple(self.point(each)), reverse=True)

    @cached_property
    def dropped(self) -> list[CheckpointRef]:
        return self.dropped_without(self._flagged)

    def dropped_without(self, flagged: Collection[Place]) -> list[CheckpointRef]:
        """The reported steps that would be on the front, had their weights been kept."""
        front = self.front_without(flagged)
        reported = [
            CheckpointRef(**vars(each), sweep=sweep)
            for sweep, view in self._views.items()
            for each in _with_every_step(view, {place[1:] for place in flagged if place[0] is sweep}).front()
        ]
        # Of equal points the first stands for all, so one that has weights hides its copies.
        on_front = set(map(id, front))
        return [each for each in self._best([*front, *reported]) if id(each) not in on_front]

    @cached_property
    def reference(self) -> dict[str, float]:
        """The hypervolume's origin: on each objective, the worst of the sweeps' own."""
        found = [view.reference() for view in self._views.values()]
        return {
            name: (min if direction == "max" else max)(each[name] for each in found)
            for name, direction in self.objectives.items()
        }

    def damage(self) -> list[str]:
        return [
            f"{sweep.storage.store.shown()}/{each}" for sweep in self.sweeps for each in sweep.state.damage
        ]

    def hypervolume(self) -> float:
        origin = pareto.to_point(self.reference, self.objectives)
        return pareto.hypervolume([self.point(each) for each in self.front], origin)

    def point(self, checkpoint: Checkpoint) -> pareto.Point:
        return pareto.to_point(checkpoint.metrics, self.objectives)

    def _members(self, of: Callable[[SweepState], Sequence[Checkpoint]]) -> list[CheckpointRef]:
        return [
            CheckpointRef(**vars(each), sweep=sweep)
            for sweep, view in self._views.items()
            for each in of(view)
        ]

    def _best(self, members: Sequence[CheckpointRef]) -> list[CheckpointRef]:
        return [members[index] for index in pareto.non_dominated([self.point(each) for each in members])]


def listed(locations: Location | Sequence[Location]) -> list[Location]:
    return [locations] if isinstance(locations, str | os.PathLike) else list(locations)


def open_sweeps(
    folders: Location | Sequence[Location],
    data: Location | None,
    trainable: str | None,
    say: Callable[[str], None],
) -> list[Sweep]:
    records = {storage.store.location: storage for storage in map(SweepStorage.open, listed(folders))}
    if not records:
        raise InputError("name at least one sweep")
    references = meant_for(trainable, [storage.config.spec["trainable"] for storage in records.values()])
    return [
        Sweep(label, storage, examined(storage), Evaluations(storage, data, reference, say=say))
        for label, storage, reference in zip(labels(list(records)), records.values(), references, strict=True)
    ]


def labels(locations: Sequence[str]) -> list[str]:
    """The last part of each, numbered if any two are equal."""
    names = [PurePath(location.partition("?")[0]).name for location in locations]
    return names if len(set(names)) == len(names) else [f"{name}-{n}" for n, name in enumerate(names, 1)]


def meant_for(given: str | None, stored: Sequence[str]) -> list[str | None]:
    """`--trainable` for each stored name. If it is one of them, the others keep their own."""
    return [given if name == given or given not in stored else None for name in stored]


def check_same_corpus(corpora: Mapping[str, DataInfo], advice: str = "") -> None:
    """`corpora` are by the place that used each."""
    (first, own), *others = corpora.items()
    for place, other in others:
        if other.fingerprint != own.fingerprint:
            raise InputError(
                f"{first} and {place} used different corpora, so their scores do not compare: "
                + " and ".join(f"{each.name} (fingerprint {each.fingerprint[:8]})" for each in (own, other))
                + advice
            )


def note_mixture(trainables: Sequence[str], say: Callable[[str], None]) -> None:
    if len(names := dict.fromkeys(trainables)) > 1:
        say(f"These come from different trainables ({', '.join(names)}), whose inputs may differ.")


def _check_comparable(sweeps: Sequence[Sweep]) -> None:
    headers = {sweep.storage.store.location: sweep.storage.config for sweep in sweeps}
    check_same_corpus({place: config.data for place, config in headers.items()})
    if len({config.reports_on for config in headers.values()}) > 1:
        found = "; ".join(f"{place} on {config.reports_on}" for place, config in headers.items())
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


def _checked(given: Mapping[str, str], sweeps: Sequence[Sweep]) -> dict[str, Direction]:
    document = {"trainable": "", "objectives": given}
    try:
        objectives = Options.model_validate(document).objectives
    except ValidationError as error:
        raise InputError(f"--{explain(error, Options, document)}") from None
    for sweep in sweeps:
        runs = sweep.state.stages.values()
        together = dict.fromkeys(tuple(report.metrics) for run in runs for report in run.reports)
        known = dict.fromkeys(name for names in together for name in names)
        place = sweep.storage.store.location
        for name in objectives if known else ():
            if name not in known and name not in sweep.storage.config.objectives:
                raise InputError(
                    f"--objectives: no stage of {place} reported {name!r}{suggestion(name, known)}"
                )
        if objectives.keys() <= known.keys() and not any(objectives.keys() <= set(each) for each in together):
            raise InputError(f"--objectives: no step of {place} reported {' and '.join(objectives)} together")
    return objectives


def _judged_by(objectives: dict[str, Direction], state: SweepState) -> SweepState:
    config = state.config
    # A floor or a reference point has a meaning only with its objective's direction.
    floors, reference = (
        {name: value for name, value in stated.items() if objectives.get(name) == config.objectives.get(name)}
        for stated in (config.floors, config.spec.get("reference") or {})
    )
    changes = {"objectives": objectives, "floors": floors, "spec": config.spec | {"reference": reference}}
    return dataclasses.replace(state, config=config.model_copy(update=changes))


def _with_every_step(state: SweepState, but: Collection[tuple[str, int]]) -> SweepState:
    stages = {
        key: run.changed(
            kept=[report.step for report in run.reports if (key, report.step) not in but], dropped=[]
        )
        for key, run in state.stages.items()
    }
    return dataclasses.replace(state, stages=stages)
