"""Decides whether a spec may go on with a stored sweep: as it is, as a revision, or not at all."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from tcup.errors import InputError
from tcup.protocol.trainable import Trainable
from tcup.record.entries import Header, Revision
from tcup.record.record import Record
from tcup.spec.messages import suggestion
from tcup.spec.options import Options
from tcup.spec.plugins import find_trainable
from tcup.spec.space import flatten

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


def continued(record: Record, wanted: Header, revise: bool = False) -> Header:
    """The header with which the record goes on under the `wanted` spec. Nothing is written."""
    header, trainable = record.header, find_trainable(wanted.spec["trainable"])
    before, after = _identity(header, trainable), _identity(wanted, trainable)
    changes = {
        key: f"{key}: {_shown(before, key)} -> {_shown(after, key)}"
        for key in before | after
        if (key in before, before.get(key)) != (key in after, after.get(key))
    }
    if not changes:
        return header.model_copy(update={"spec": wanted.spec, "data": wanted.data})
    fixed = [key for key in changes if key.startswith(_NOT_REVISABLE)]
    if fixed or not revise:
        advice = (
            f"--revise cannot change {fixed[0]}." if fixed else "Pass --revise to go on with the new spec."
        )
        lines = [
            f"{record.store.location}: holds a sweep with a different spec or corpus (there -> now):",
            *(f"  {change}" for change in changes.values()),
            advice,
            "For a new sweep, choose another --out. With --reuse, it takes this one's finished stages.",
        ]
        raise InputError("\n".join(lines))
    snapshot = record.snapshot()
    last = [run for run in snapshot.stages.values() if run.name == header.stages[-1].name]
    reported = dict.fromkeys(name for run in last for report in run.reports for name in report.metrics)
    for name in wanted.objectives.keys() - reported.keys() if reported else ():
        raise InputError(f"objectives.{name}: no trial has reported it{suggestion(name, reported)}")
    revision = Revision(spec=header.spec, trials=len(snapshot.trials), changes=list(changes.values()))
    kept = {"id": header.id, "name": header.name, "created": header.created}
    return wanted.model_copy(update=kept | {"revisions": [*header.revisions, revision]})


def _identity(header: Header, trainable: Trainable) -> dict[str, Any]:
    """What must stay the same. Whatever a stored spec does not mention has today's default."""
    spec = _with_defaults(header.spec, Options)
    for name, settings in (
        ("data", trainable.data_settings),
        *((s.name, s.settings) for s in trainable.stages),
    ):
        spec[name] = _with_defaults(spec.get(name, {}), settings)
    identity = flatten({key: value for key, value in spec.items() if key not in MAY_CHANGE})
    identity |= {f"code of {name}": source for name, source in header.functions.items()}
    if header.origin:
        identity["checkpoint to start from"] = header.origin.keys[-1]
    identity["corpus fingerprint"] = header.data.fingerprint
    for stage in header.stages:
        identity[f"resources.{stage.name}.workers"] = stage.workers
        identity[f"version of the code of {stage.name}"] = stage.version
    return identity


def _with_defaults(given: dict[str, Any], settings: type[BaseModel]) -> dict[str, Any]:
    filled = dict(given)
    for name, field in settings.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        if name not in given:
            filled[name] = to_jsonable_python(default)
        elif (
            isinstance(default, BaseModel)
            and field.annotation is type(default)
            and isinstance(given[name], dict)
        ):
            filled[name] = _with_defaults(given[name], type(default))
    return filled


def _shown(identity: dict[str, Any], key: str) -> str:
    return json.dumps(identity[key], ensure_ascii=False) if key in identity else "(not set)"
