"""Starts a record, or takes one up again if it holds the same sweep."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from tcup.errors import InputError
from tcup.protocol.trainable import Data, Trainable
from tcup.record.entries import DataInfo, Header, StageInfo
from tcup.record.lease import DRIVER, Lease, hold_lease
from tcup.record.record import Record
from tcup.record.store import Store
from tcup.spec.options import Options
from tcup.spec.plugins import find_trainable
from tcup.spec.space import flatten
from tcup.spec.spec import Spec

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
)
"""What a resumed sweep may do differently, because no stage's result depends on it."""


def describe(spec: Spec, data: Data, source: Path | None) -> Header:
    return Header(
        name=spec.name,
        spec=spec.document(),
        objectives=spec.objectives,
        floors=spec.floors,
        functions=spec.functions(),
        reports_on=spec.method.reports_on,
        stages=[
            StageInfo(
                name=stage.name,
                select=stage.select,
                version=stage.version,
                workers=spec.resources_for(stage.name).workers,
            )
            for stage in spec.method.stages
        ],
        data=DataInfo(
            name=data.name,
            fingerprint=data.fingerprint,
            demo=data.demo,
            source=str(source.resolve()) if source else None,
        ),
    )


def find_record(store: Store) -> Record | None:
    """None for a place where a sweep can start."""
    if store.folder and store.folder.exists() and not store.folder.is_dir():
        raise InputError(f"{store.location}: is a file; --out takes a folder")
    record = Record.find(store)
    if record is None:
        others = [
            n for n in store.names() if n != DRIVER and not n.startswith(".") and not n.endswith(".log")
        ]
        if others:
            raise InputError(
                f"{store.location}: not a sweep, and not empty ({others[0]}); choose another --out"
            )
    return record


def refuse_changes(record: Record, wanted: Header) -> None:
    trainable = find_trainable(wanted.spec["trainable"])
    before, after = _identity(record.header, trainable), _identity(wanted, trainable)
    lines = [
        f"  {key}: {_shown(before, key)} -> {_shown(after, key)}"
        for key in before | after
        if (key in before, before.get(key)) != (key in after, after.get(key))
    ]
    if lines:
        raise InputError(
            "\n".join(
                [
                    f"{record.store.location}: holds a sweep with a different spec or corpus (there -> now):",
                    *lines,
                    "Choose another --out. With --reuse, it takes this one's finished stages.",
                ]
            )
        )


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


@contextmanager
def drive(store: Store, wanted: Header) -> Iterator[tuple[Record, Lease]]:
    """Be the record's one driver."""
    with hold_lease(store) as lease:
        if earlier := find_record(store):
            refuse_changes(earlier, wanted)
            wanted = earlier.header.model_copy(update={"spec": wanted.spec, "data": wanted.data})
        record = Record(store, wanted)
        record.write_header()
        record.set_stop_mark(False)
        yield record, lease
