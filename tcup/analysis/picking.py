"""Chooses one checkpoint of a front, scores it on test, and exports it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tcup.analysis.choice import choose
from tcup.analysis.evaluations import Evaluations
from tcup.analysis.files import checked_folder
from tcup.analysis.summary import checkpoint_entry
from tcup.analysis.uncertainty import intervals
from tcup.errors import InputError, TcupError
from tcup.protocol.resamples import RESAMPLES
from tcup.record.checkpoint import PROVENANCE
from tcup.record.folder_store import FolderStore
from tcup.record.locations import Location
from tcup.record.record import Record
from tcup.record.snapshot import Checkpoint, Snapshot
from tcup.record.store import copy_of


def export_pick(
    snapshot: Snapshot,
    candidates: Sequence[Checkpoint],
    target: Path,
    evaluations: Evaluations,
    best: str | None,
    allow_flagged: bool,
    references: Location | None,
) -> tuple[Checkpoint, dict[str, Any]]:
    record = evaluations.record

    def flags(checkpoint: Checkpoint) -> Sequence[str]:
        return () if allow_flagged else evaluations.score(checkpoint, "validation").flags

    chosen, passed_over = choose(candidates, record.header, best, flags)
    if chosen is None:
        lines = [
            f"  trial {each.trial}, {each.name} step {each.step}: {' '.join(why)}"
            for each, why in passed_over
        ]
        advice = "To take one anyway, pass --allow-flagged."
        raise TcupError("\n".join(["the audit flags every checkpoint that qualifies:", *lines[:5], advice]))
    validation = evaluations.score(chosen, "validation")
    on_test = (
        dataclasses.replace(evaluations, references=Path(references).expanduser())
        if references
        else evaluations
    )
    test = on_test.score(chosen, "test")
    with evaluations.opened(chosen) as (opened, corpus):
        try:
            FolderStore(target.parent).put_folder(target.name, copy_of(opened.folder))
        except OSError as error:
            raise InputError(f"--to {target}: cannot be written: {error}") from None
    return chosen, {
        **checkpoint_entry(record, snapshot, chosen),
        "checkpoint": str(target),
        "demo": corpus.demo,
        "validation": validation.metrics,
        "test": test.metrics,
        "intervals": intervals(validation.resamples) if validation.resamples else None,
        "audit": dataclasses.asdict(validation.audit) if validation.audit else None,
        "passed_over": [
            checkpoint_entry(record, snapshot, each) | {"flags": why} for each, why in passed_over
        ],
    }


def checked_target(to: Location, record: Record, candidates: Sequence[Checkpoint]) -> Path:
    """The export replaces the folder, so it may hold nothing but an earlier export."""
    target = checked_folder(to).resolve()
    if target.parent.name == "checkpoints" and (target.parents[1] / "stage.json").exists():
        raise InputError(f"--to {to}: is one of a sweep's own checkpoints")
    held = set(FolderStore(target).names())
    usual = {RESAMPLES, *(name for each in candidates for name in record.store.names(each.path))}
    if foreign := sorted(held - usual if PROVENANCE in held else held):
        raise InputError(f"--to {to}: exists, and holds more than a checkpoint ({foreign[0]})")
    return target
