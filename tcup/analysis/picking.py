"""Chooses one checkpoint of a front, scores it on test, and exports it."""

import dataclasses
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tcup.analysis.choice import choose
from tcup.analysis.files import checked_folder
from tcup.analysis.front import dropped_entries
from tcup.analysis.pool import Member, Pool
from tcup.analysis.uncertainty import intervals
from tcup.errors import InputError, TcupError
from tcup.protocol.resamples import RESAMPLES
from tcup.record.checkpoint import PROVENANCE
from tcup.record.folder_store import FolderStore
from tcup.record.locations import Location
from tcup.record.store import copy_of

_FILES = "exported_files"
"""In an export's provenance: what it was made of, so that a later one can tell a user's files from its."""


def export_pick(
    pool: Pool,
    candidates: Sequence[Member],
    target: Path,
    best: str | None,
    allow_flagged: bool,
    references: Path | None,
) -> tuple[Member, dict[str, Any]]:
    def flags(member: Member) -> Sequence[str]:
        return () if allow_flagged else member.sweep.evaluations.score(member, "validation").flags

    chosen, passed_over = choose(candidates, pool.header, best, flags)
    if chosen is None:
        lines = [
            f"  trial {each.trial}, {each.name} step {each.step}: {' '.join(why)}"
            for each, why in passed_over
        ]
        advice = "To take one anyway, pass --allow-flagged."
        raise TcupError("\n".join(["the audit flags every checkpoint that qualifies:", *lines[:5], advice]))
    evaluations = chosen.sweep.evaluations
    validation = evaluations.score(chosen, "validation")
    test = dataclasses.replace(evaluations, references=references).score(chosen, "test")
    with evaluations.opened(chosen) as (opened, corpus):
        try:
            FolderStore(target.parent).put_folder(target.name, lambda folder: _export(opened.folder, folder))
        except OSError as error:
            raise InputError(f"--to {target}: cannot be written: {error}") from None
    return chosen, {
        **chosen.entry(),
        "reports_on": pool.header.reports_on,
        "checkpoint": str(target),
        "demo": corpus.demo,
        "validation": validation.metrics,
        "test": test.metrics,
        "intervals": intervals(validation.resamples) if validation.resamples else None,
        "audit": dataclasses.asdict(validation.audit) if validation.audit else None,
        "passed_over": [each.entry() | {"flags": why} for each, why in passed_over],
        "dropped": dropped_entries(pool),
    }


def _export(checkpoint: Path, folder: Path) -> None:
    """Every file is copied, so a hard link in the sweep shares nothing with the export."""
    copy_of(checkpoint)(folder)
    provenance = json.loads((checkpoint / PROVENANCE).read_bytes())
    listed = provenance | {_FILES: FolderStore(checkpoint).names()}
    FolderStore(folder).write_json(PROVENANCE, listed)


def checked_target(to: Location, pool: Pool) -> Path:
    """The export replaces the folder, so it may hold nothing but an earlier export."""
    target = checked_folder(to).resolve()
    if target.parent.name == "checkpoints" and (target.parents[1] / "stage.json").exists():
        raise InputError(f"--to {to}: is one of a sweep's own checkpoints")
    store = FolderStore(target)
    foreign = set(store.names())
    if PROVENANCE in foreign:
        with suppress(OSError, ValueError, KeyError, TypeError):
            foreign -= set(store.read_json(PROVENANCE)[_FILES])
        # A copy that lists no files may have those of any kind of checkpoint that these sweeps hold.
        for each in {(each.sweep, each.name): each for each in (*pool.checkpoints, *pool.front)}.values():
            foreign -= {RESAMPLES, *each.sweep.record.store.names(each.path)}
    if foreign:
        raise InputError(f"--to {to}: exists, and holds more than a checkpoint ({min(foreign)})")
    return target
