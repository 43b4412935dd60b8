"""A sweep's Pareto front, and the export of one checkpoint from it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tcup.api.results import checkpoint_entry, front_entries, heading
from tcup.core.checkpoint import PROVENANCE, open_checkpoint
from tcup.core.messages import suggestion
from tcup.core.record import Record
from tcup.core.snapshot import Checkpoint, Snapshot
from tcup.core.store import FolderStore, copy_of
from tcup.errors import InputError


def pareto(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The checkpoints that no other beats on every objective, on validation data."""
    record = Record.open(folder)
    snapshot = record.snapshot()
    return {
        **heading(record),
        "front": front_entries(record, snapshot),
        "hypervolume": snapshot.hypervolume(),
        "reference": snapshot.reference(),
    }


def pick(
    folder: str | os.PathLike[str],
    to: str | os.PathLike[str],
    *,
    at_least: Mapping[str, float] | None = None,
    best: str | None = None,
    data: str | os.PathLike[str] | None = None,
    trainable: str | None = None,
) -> dict[str, Any]:
    """Choose a checkpoint of the front on validation data, and only then score it on test and export it."""
    record = Record.open(folder)
    snapshot = record.snapshot()
    chosen = _choose(snapshot, at_least or {}, best)
    target = Path(to).expanduser().resolve()
    if target.exists() and not (target / PROVENANCE).exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"--to {to}: exists, and is neither empty nor a checkpoint")
    with open_checkpoint(record.store.uri(chosen.path), trainable) as checkpoint:
        corpus = checkpoint.data(data)
        scores = {
            split: dict(checkpoint.trainable.evaluate(checkpoint.folder, corpus.folder, split).metrics)
            for split in ("validation", "test")
        }
        FolderStore(target.parent).put_folder(target.name, copy_of(checkpoint.folder))
    return {
        **checkpoint_entry(record, snapshot, chosen),
        "checkpoint": str(target),
        "demo": corpus.demo,
        **scores,
    }


def _choose(snapshot: Snapshot, at_least: Mapping[str, float], best: str | None) -> Checkpoint:
    front = snapshot.front()
    if not front:
        raise InputError("the sweep has no checkpoint yet")
    best = best or snapshot.header.stages[-1].select
    known = {name: None for checkpoint in front for name in checkpoint.metrics}
    for name in {best, *at_least} - known.keys():
        raise InputError(f"no metric is called {name!r}{suggestion(name, known)}")
    candidates = [
        checkpoint
        for checkpoint in front
        if {best, *at_least} <= checkpoint.metrics.keys()
        and all(checkpoint.metrics[name] >= floor for name, floor in at_least.items())
    ]
    if not candidates:
        highest = ", ".join(f"{n} {max(c.metrics[n] for c in front if n in c.metrics):.2f}" for n in at_least)
        raise InputError(f"no checkpoint of the front meets every floor; the highest values are {highest}")
    sign = -1 if snapshot.header.objectives.get(best) == "min" else 1
    return max(candidates, key=lambda checkpoint: sign * checkpoint.metrics[best])
