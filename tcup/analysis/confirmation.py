"""Checks a pick by training its configuration again with fresh seeds."""

import dataclasses
from pathlib import Path
from typing import Any

from tcup.analysis.comparison import deviations, summarise
from tcup.analysis.evaluations import Evaluations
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
        "keep": "all",
        **dict.fromkeys(("baseline", "start", "time_budget", "stop_after")),
    }
    return Spec.from_document(document, f"{header.name}-confirmation", [str(Path.cwd())])


def confirmation_scores(folder: str, spec: Spec, chosen: Checkpoint, like: Evaluations) -> dict[str, Any]:
    """What the fresh runs score at the chosen step. Nothing is selected, so nothing is flattered.

    `like` says which corpus, trainable and references to use on test.
    """
    record = Record.open(folder)
    fresh = record.snapshot()
    runs = {
        trial.seed: Checkpoint(trial.id, run.key, run.name, report.step, report.metrics, report.time)
        for trial in fresh.trials.values()
        for run in fresh.chain(trial)[-1:]
        for report in run.reports
        if report.step == chosen.step and trial.seed in spec.seed_list()
    }
    evaluations, on_test = dataclasses.replace(like, record=record), None
    # Runs from before `keep: all` kept only their better steps, and a mean over those would be flattered.
    if all(record.store.names(each.path) for each in runs.values()):
        on_test = [evaluations.score(each, "test").metrics for each in runs.values()]
    else:
        like.say(
            f"No test means: {folder} did not keep step {chosen.step}. Delete it to train those runs again."
        )
    reported = [each.metrics for each in runs.values()]
    return {
        "folder": folder,
        "reports_on": fresh.header.reports_on,
        "seeds": list(runs),
        "metrics": summarise(reported),
        "std": deviations(reported),
        "test": summarise(on_test) if on_test else None,
        "test_std": deviations(on_test) if on_test else None,
    }
