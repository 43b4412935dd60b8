"""What a sweep would run, and what that would cost."""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

from tcup.errors import InputError
from tcup.execution.capacity import check_machine, machine_slots
from tcup.execution.driver import DEFAULT_TRIALS, Setup
from tcup.execution.probe import probe
from tcup.record.entries import FINISHED, Trial
from tcup.record.identity import StageIndex
from tcup.record.snapshot import Snapshot

_CHECKPOINTS_KEPT = 3
"""A guess at the size of a stage's own front."""


def forecast(setup: Setup, say: Callable[[str], None]) -> dict[str, Any]:
    spec = setup.spec
    snapshot = setup.earlier.snapshot() if setup.earlier else Snapshot(setup.header, {}, {})
    trials = _expected_trials(setup, snapshot)
    stages = _stages(setup, snapshot, trials)
    to_run = [stage for stage in stages if stage["state"] == "pending"]
    try:
        check_machine(spec.stage_resources())
    except InputError as misfit:
        say(f"This sweep cannot run here, and the probe uses one local worker: {misfit}")
    costs = probe(setup, say) if to_run else {}
    for stage in to_run:
        cost = costs.get(stage["name"])
        stage["seconds"] = cost and cost.seconds(stage["step"], stage["last_step"])
        stage["bytes"] = cost and cost.checkpoint_bytes * min(_CHECKPOINTS_KEPT, stage["last_step"] or 1)
    concurrency = spec.concurrency or machine_slots(spec.stage_resources())
    seconds, size = (_total([stage[what] for stage in to_run]) for what in ("seconds", "bytes"))
    by_key = {stage["key"]: stage["seconds"] or 0 for stage in stages}
    longest_chain = max(sum(by_key[key] for key in trial.stages) for trial in trials)
    return {
        "folder": setup.store.location,
        "demo": setup.data.demo,
        "trials": [
            {"id": trial.id, "state": _state(trial, snapshot), "params": trial.params, "stages": trial.stages}
            for trial in trials
        ],
        "stages": stages,
        "tracking_uri": None,
        "estimate": {
            "stage_seconds": seconds,
            "concurrency": concurrency,
            "wall_seconds": seconds and max(seconds / concurrency, longest_chain),
            "disk_bytes": size,
        },
    }


def _total(amounts: list[float | None]) -> float | None:
    return None if None in amounts else sum(filter(None, amounts))


def _state(trial: Trial, snapshot: Snapshot) -> str:
    return snapshot.state(trial) if trial.id in snapshot.trials else "pending"


def _expected_trials(setup: Setup, snapshot: Snapshot) -> list[Trial]:
    """The record's trials and the next ones. A sampler that learns will choose others in the event."""
    work = setup.work(snapshot)
    trials = list(snapshot.trials.values())
    taken = {(trial.stages[-1], trial.variant) for trial in trials}

    index = StageIndex(setup.spec.method, snapshot, [other.snapshot() for other in setup.reuse])
    endless = work.searching and setup.spec.sampler != "grid"
    total = work.trials or (len(trials) + DEFAULT_TRIALS if endless else None)
    for number in itertools.islice(itertools.count(), len(trials), total):
        found = work.proposer.propose(
            number, lambda each: (index.trial(0, each).stages[-1], each.variant) not in taken
        )
        if found is None:
            break
        trials.append(index.trial(number, found))
        taken.add((trials[-1].stages[-1], found.variant))
    return trials


def _stages(setup: Setup, snapshot: Snapshot, trials: list[Trial]) -> list[dict[str, Any]]:
    users = Counter(key for trial in trials for key in trial.stages)
    stages: dict[str, dict[str, Any]] = {}
    for trial in trials:
        for stage, key in zip(setup.spec.method.stages, trial.stages, strict=False):
            if key in stages:
                continue
            run = snapshot.stages.get(key)
            elsewhere = (source.read_stage(key) for source in setup.reuse)
            reusable = any(other and other.state == "complete" for other in elsewhere)
            settings = stage.settings.model_validate(trial.settings[stage.name])
            stages[key] = {
                "key": key,
                "name": stage.name,
                "state": run.state
                if run and run.state in FINISHED
                else "complete"
                if reusable
                else "pending",
                "trials": users[key],
                "step": run.resume_step if run else None,
                "last_step": stage.steps(settings) if stage.steps else None,
                "seconds": 0.0,
                "bytes": 0,
            }
    return list(stages.values())
