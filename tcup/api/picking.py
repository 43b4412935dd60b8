"""Chooses one checkpoint of a front, exports it, and checks that its scores hold up."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tcup.analysis.choice import choose, eligible
from tcup.analysis.comparison import summarise
from tcup.analysis.evaluations import Evaluations
from tcup.analysis.files import checked_folder
from tcup.analysis.uncertainty import intervals
from tcup.api.results import checkpoint_entry
from tcup.api.sweeps import Location, run_sweep
from tcup.errors import InputError, TcupError
from tcup.protocol.resamples import RESAMPLES
from tcup.record.checkpoint import PROVENANCE
from tcup.record.folder_store import FolderStore
from tcup.record.listener import Listener
from tcup.record.record import Record
from tcup.record.snapshot import Checkpoint, Snapshot
from tcup.record.store import copy_of
from tcup.spec.spec import Spec
from tcup.tracking import registry


def pick(
    folder: Location,
    to: Location,
    *,
    at_least: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
    best: str | None = None,
    allow_flagged: bool = False,
    confirm: int = 0,
    register: str | None = None,
    data: Location | None = None,
    references: Location | None = None,
    trainable: str | None = None,
    address: str | None = None,
    listeners: Sequence[Listener] = (),
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """Choose a checkpoint of the front on validation data, and only then score it on test and export it.

    Within the bounds it takes the highest `best`, or else the knee, and passes over those that the audit
    flags. `confirm` trains its configuration again with that many fresh seeds. `register` is NAME or
    NAME@ALIAS in MLflow. `references` are for the test scores.
    """
    record = Record.open(folder)
    snapshot = record.snapshot()
    candidates = eligible(snapshot, at_least or {}, at_most or {}, best)
    target = _checked_target(to, record, candidates)
    if register is not None:
        registry.parse_model_name(register)
    if confirm < 0:
        raise InputError(f"--confirm: should be a number of seeds, not {confirm}")
    evaluations = Evaluations(record, data, trainable, say=say)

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
            raise InputError(f"--to {to}: cannot be written: {error}") from None
    return {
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
        "confirmation": _confirmed(snapshot, chosen, confirm, evaluations, address, listeners)
        if confirm
        else None,
        "registered": register and registry.register(record, target, register, chosen.trial, trainable),
    }


def _checked_target(to: Location, record: Record, candidates: Sequence[Checkpoint]) -> Path:
    """The export replaces the folder, so it may hold nothing but an earlier export."""
    target = checked_folder(to).resolve()
    if target.parent.name == "checkpoints" and (target.parents[1] / "stage.json").exists():
        raise InputError(f"--to {to}: is one of a sweep's own checkpoints")
    held = set(FolderStore(target).names())
    usual = {RESAMPLES, *(name for each in candidates for name in record.store.names(each.path))}
    if foreign := sorted(held - usual if PROVENANCE in held else held):
        raise InputError(f"--to {to}: exists, and holds more than a checkpoint ({foreign[0]})")
    return target


def _confirmed(
    snapshot: Snapshot,
    chosen: Checkpoint,
    count: int,
    evaluations: Evaluations,
    address: str | None,
    listeners: Sequence[Listener],
) -> dict[str, Any]:
    """The metrics that fresh runs report at the chosen step. Nothing is selected, so nothing is flattered."""
    header = snapshot.header
    first = max(trial.seed for trial in snapshot.trials.values()) + 1
    document = header.spec | snapshot.trials[chosen.trial].settings
    document |= {
        "trainable": evaluations.trainable or header.spec["trainable"],
        "variants": {"confirmation": {"until": chosen.name}},
        "seeds": list(range(first, first + count)),
        "tracking": False,
        **dict.fromkeys(("baseline", "start", "time_budget")),
    }
    folder = evaluations.record.store.uri(f"confirmations/{chosen.stage}")
    run_sweep(
        Spec.from_document(document, f"{header.name}-confirmation", [str(Path.cwd())]),
        data=evaluations.source or header.data.source,
        out=folder,
        address=address,
        retry_failed=True,
        listeners=listeners,
        say=evaluations.say,
    )
    fresh = Record.open(folder).snapshot()
    runs = {
        trial.seed: report.metrics
        for trial in fresh.trials.values()
        for report in fresh.chain(trial)[-1].reports
        if report.step == chosen.step and trial.seed in document["seeds"]
    }
    return {
        "folder": folder,
        "reports_on": header.reports_on,
        "seeds": list(runs),
        "metrics": summarise(runs.values()),
    }
