"""Starts a sweep's folder, or goes on with a stored sweep: as it is, or as a revision."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from tcup.errors import InputError
from tcup.protocol.secrets import keys_of, masked
from tcup.protocol.settings import as_json
from tcup.protocol.trainable import Data, Trainable
from tcup.spec.messages import suggestion
from tcup.spec.options import Options
from tcup.spec.plugins import find_trainable
from tcup.spec.space import flatten
from tcup.spec.spec import Spec
from tcup.storage.checksums import Damaged
from tcup.storage.damage import repair
from tcup.storage.lease import DRIVER, Lease, hold_lease
from tcup.storage.outputs import check_output
from tcup.storage.schema import DataInfo, Revision, StageInfo, SweepConfig
from tcup.storage.state import SweepState
from tcup.storage.stores import Store, is_clutter
from tcup.storage.sweep import SweepStorage

MAY_CHANGE = (
    "trials",
    "stop_after",
    "reference",
    "seeds",
    "baseline",
    "concurrency",
    "resources",
    "time_budget",
    "time_limit",
    "retries",
    "keep",
    "tracking",
    "start_from",
)
"""What a resumed sweep may do differently, because no stage's result depends on it.

For `start_from`, what counts is the checkpoint's content, not its place.
"""
_NOT_REVISABLE = ("trainable", "data.", "corpus ", "resources.", "version ")
"""With any of these changed, the earlier trials would be of another experiment."""
_LOG = re.compile(
    r"logs?|slurm-.*|(.*[._-])?(log|(std)?(out|err)|ou|er|p?[oe]\d+)([._-]\d+)*(\.txt)?", re.IGNORECASE
)
"""What Slurm, PBS, Grid Engine, LSF or a shell may have put in --out before the command starts."""


def continued(storage: SweepStorage, wanted: SweepConfig, revise: bool = False) -> SweepConfig:
    """The config with which the sweep goes on under the `wanted` spec. Nothing is written."""
    config, trainable = storage.config, find_trainable(wanted.spec["trainable"])
    before, after = _identity(config, trainable), _identity(wanted, trainable)
    changes = {
        key: f"{key}: {_shown(before, key)} -> {_shown(after, key)}"
        for key in before | after
        if (key in before, before.get(key)) != (key in after, after.get(key))
    }
    if not changes:
        return config.model_copy(
            update={"spec": wanted.spec, "data": wanted.data, "code": wanted.code or config.code}
        )
    fixed = [key for key in changes if key.startswith(_NOT_REVISABLE)]
    if fixed or not revise:
        advice = (
            f"--revise cannot change {fixed[0]}." if fixed else "Pass --revise to go on with the new spec."
        )
        lines = [
            f"{storage.store.location}: holds a sweep with a different spec or corpus (there -> now):",
            *(f"  {change}" for change in changes.values()),
            advice,
            "For a new sweep, choose another --out. With --reuse, it takes this one's finished stages.",
        ]
        raise InputError("\n".join(lines))
    state = storage.read()
    last = [run for run in state.stages.values() if run.name == config.stages[-1].name]
    reported = dict.fromkeys(name for run in last for report in run.reports for name in report.metrics)
    unreported = wanted.objectives.keys() - reported.keys()
    if reported and unreported:
        name = min(unreported)
        raise InputError(f"objectives.{name}: no trial has reported it{suggestion(name, reported)}")
    revision = Revision(spec=config.spec, trials=len(state.trials), changes=list(changes.values()))
    kept = {
        "id": config.id,
        "name": config.name,
        "created": config.created,
        "code": wanted.code or config.code,
    }
    return wanted.model_copy(update=kept | {"revisions": [*config.revisions, revision]})


def _identity(config: SweepConfig, trainable: Trainable) -> dict[str, Any]:
    """What must stay the same. Whatever a stored spec does not mention has today's default."""
    spec = _with_defaults(config.spec, Options)
    for name, settings in (
        ("data", trainable.data_settings),
        *((s.name, s.settings) for s in trainable.stages),
    ):
        spec[name] = masked(_with_defaults(spec.get(name, {}), settings), settings)
    identity = flatten({key: value for key, value in spec.items() if key not in MAY_CHANGE})
    identity |= {f"code of {name}": source for name, source in config.functions.items()}
    if config.origin:
        identity["checkpoint to start from"] = config.origin.keys[-1]
    identity["corpus fingerprint"] = config.data.fingerprint
    for stage in config.stages:
        identity[f"resources.{stage.name}.workers"] = stage.workers
        identity[f"version of the code of {stage.name}"] = stage.version
    return identity


def _with_defaults(given: dict[str, Any], settings: type[BaseModel]) -> dict[str, Any]:
    """Every field under its own name, whichever alias the spec used."""
    names = {key: name for name in settings.model_fields for key in keys_of(settings, name)}
    filled = {names.get(key, key): value for key, value in given.items()}
    for name, field in settings.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        if name not in filled:
            filled[name] = as_json(to_jsonable_python(default, inf_nan_mode="constants", by_alias=False))
        elif (
            isinstance(default, BaseModel)
            and field.annotation is type(default)
            and isinstance(filled[name], dict)
        ):
            filled[name] = _with_defaults(filled[name], type(default))
    return filled


def _shown(identity: dict[str, Any], key: str) -> str:
    return json.dumps(identity[key], ensure_ascii=False) if key in identity else "(not set)"


def describe(spec: Spec, data: Data, source: Path | None) -> SweepConfig:
    """The config of a new sweep of this spec, on the corpus that was read from `source`."""
    return SweepConfig(
        name=spec.name,
        spec=spec.document(),
        objectives=spec.objectives,
        floors=spec.floors,
        functions=spec.functions(),
        reports_on=spec.method.reports_on,
        inputs=next(iter(spec.method.inputs), None),
        stages=[
            StageInfo(
                name=stage.name,
                select=stage.select,
                version=stage.version,
                direction=stage.direction or spec.method.objectives.get(stage.select, "max"),
                workers=spec.resources_for(stage.name).workers,
            )
            for stage in spec.method.stages
        ],
        data=DataInfo(
            name=data.name,
            fingerprint=data.fingerprint,
            demo=data.demo,
            share=data.share,
            source=str(source.resolve()) if source else None,
        ),
    )


class _BeforeRepair(SweepStorage):
    """A sweep that a driver is about to open. What the driver will train again shows as pending."""

    def read(self) -> SweepState:
        return self.salvage()


def find_storage(store: Store) -> SweepStorage | None:
    """The sweep that a driver would go on with at --out, or None for a place where a new one can start."""
    if store.folder and store.folder.exists() and not store.folder.is_dir():
        raise InputError(f"{store.location}: is a file; --out takes a folder")
    if store.folder and store.folder.parent.name != "confirmations":  # Those are sweeps inside a sweep.
        check_output(store.folder, "--out")
    storage = _BeforeRepair.find(store)
    if storage is None:
        names = (name for name in store.names() if name != DRIVER and not name.startswith("."))
        others = [name for name in names if not (is_clutter(name) or _LOG.fullmatch(name))]
        if others:
            raise InputError(
                f"{store.location}: not a sweep, and not empty ({others[0]}); choose another --out"
            )
    return storage


@contextmanager
def drive(store: Store, wanted: SweepConfig, revise: bool = False) -> Iterator[tuple[SweepStorage, Lease]]:
    """Be the sweep's one driver. A stored sweep is repaired first."""
    with hold_lease(store) as lease:
        if earlier := find_storage(store):
            wanted = continued(earlier, wanted, revise)
        storage = SweepStorage(store, wanted, lease)
        storage.write_config()
        storage.set_stop_mark(False)
        if earlier:
            repair(storage)
        yield storage, lease
        with suppress(OSError, Damaged):  # The earlier counts then stay, and they still hold.
            storage.write_counts(storage.read())
