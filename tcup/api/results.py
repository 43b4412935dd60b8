"""Reads a sweep's folder. This needs neither Ray nor MLflow, and works while the sweep runs."""

import os
from collections.abc import Mapping
from typing import Any

from tcup.record.lease import driver_is_alive
from tcup.record.record import Record
from tcup.record.snapshot import Checkpoint, Snapshot
from tcup.tracking.location import tracking_uri


def status(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """What ran, what is running, and what failed and why."""
    record = Record.open(folder)
    snapshot = record.snapshot()
    return {
        **heading(record),
        "running": driver_is_alive(record.store),
        "trials": [
            {
                "id": trial.id,
                "state": snapshot.state(trial),
                "params": trial.params,
                "variant": trial.variant,
                "seed": trial.seed,
                "stages": trial.stages,
                "metrics": chosen.metrics if (chosen := snapshot.chosen(trial)) else None,
                "error": snapshot.error(trial),
            }
            for trial in snapshot.trials.values()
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
                "reused": run.reused,
                "error": run.error,
                "trace": run.trace,
            }
            for run in snapshot.stages.values()
        ],
        "front": front_entries(record, snapshot),
        "tracking_uri": tracking_uri(record),
    }


def heading(record: Record) -> Mapping[str, Any]:
    header = record.header
    return {
        "folder": record.store.location,
        "name": header.name,
        "data": header.data.name,
        "demo": header.data.demo,
        "objectives": header.objectives,
        "reports_on": header.reports_on,
    }


def front_entries(record: Record, snapshot: Snapshot) -> list[dict[str, Any]]:
    return [checkpoint_entry(record, snapshot, checkpoint) for checkpoint in snapshot.front()]


def checkpoint_entry(record: Record, snapshot: Snapshot, checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        "trial": checkpoint.trial,
        "stage": checkpoint.name,
        "step": checkpoint.step,
        "checkpoint": record.store.uri(checkpoint.path),
        "params": snapshot.params(checkpoint),
        "metrics": dict(checkpoint.metrics),
    }
