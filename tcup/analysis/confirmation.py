"""Checks a pick by training its configuration again with fresh seeds."""

from pathlib import Path
from typing import Any

from tcup.analysis.comparison import summarise
from tcup.record.record import Record
from tcup.record.snapshot import Checkpoint, Snapshot
from tcup.spec.spec import Spec


def confirmation_spec(snapshot: Snapshot, chosen: Checkpoint, count: int, trainable: str | None) -> Spec:
    header = snapshot.header
    first = max(trial.seed for trial in snapshot.trials.values()) + 1
    document = header.spec | snapshot.trials[chosen.trial].settings
    document |= {
        "trainable": trainable or header.spec["trainable"],
        "variants": {"confirmation": {"until": chosen.name}},
        "seeds": list(range(first, first + count)),
        "tracking": False,
        **dict.fromkeys(("baseline", "start", "time_budget")),
    }
    return Spec.from_document(document, f"{header.name}-confirmation", [str(Path.cwd())])


def confirmation_scores(folder: str, spec: Spec, chosen: Checkpoint) -> dict[str, Any]:
    """What the fresh runs report at the chosen step. Nothing is selected, so nothing is flattered."""
    fresh = Record.open(folder).snapshot()
    runs = {
        trial.seed: report.metrics
        for trial in fresh.trials.values()
        for report in fresh.chain(trial)[-1].reports
        if report.step == chosen.step and trial.seed in spec.seed_list()
    }
    return {
        "folder": folder,
        "reports_on": fresh.header.reports_on,
        "seeds": list(runs),
        "metrics": summarise(runs.values()),
    }
