"""What a sweep would run, and what that would cost."""

import heapq
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tcup.errors import InputError
from tcup.execution import capacity
from tcup.execution.job import Job
from tcup.execution.probe import Cost, probe
from tcup.execution.rehearsal import rehearse
from tcup.scheduler.plan import Setup
from tcup.spec.spec import Spec
from tcup.storage.schema import Trial
from tcup.storage.state import SweepState

_CHECKPOINTS_KEPT = 3
"""A guess at the size of a stage's own front."""
_FRONT = 100
"""A guess at the size of a large sweep's front."""
_RECORD_BYTES = 20_000
"""A stage's folders and JSON files, in blocks of 4 KB."""
# Rough seconds beside the stages' own. benchmarks/dry_run_accuracy.py checks the total.
_RAY_START = 6.0
_ACTOR_LAUNCH = 0.15
_TRAIN_LAUNCH = 10.0
_DRIVER_A_TRIAL = 0.01

Stages = dict[str, dict[str, Any]]


def forecast(setup: Setup, say: Callable[[str], None]) -> dict[str, Any]:
    spec, requests = setup.spec, setup.spec.stage_resources()
    try:
        capacity.check_machine(requests)
    except InputError as misfit:
        say(f"This sweep cannot run here, and the probe uses one local worker: {misfit}")
    room = capacity.room(requests, Counter([capacity.this_machine(requests)]))
    slots = 1 if spec.runs_locally else spec.concurrency or max(room.values())
    if spec.concurrency:  # It may be meant for a cluster.
        room = dict.fromkeys(room, slots)
    state = setup.earlier.read() if setup.earlier else SweepState(setup.config, {}, {})
    trials, jobs = rehearse(setup, state, slots, room)
    stages = _stages(spec, state, trials, jobs)
    costs = probe(setup, jobs, _usual_packs(jobs), say) if jobs else {}
    durations = [_price(job, stages, costs.get(job.stage), setup) for job in jobs]
    seconds = _total(durations)
    return {
        "folder": setup.store.location,
        "demo": setup.data.demo,
        "trials": [
            {"id": trial.id, "state": _state(trial, state), "params": trial.params, "stages": trial.stages}
            for trial in trials
        ],
        "stages": list(stages.values()),
        "tracking_uri": None,
        "estimate": {
            "stage_seconds": seconds,
            "concurrency": slots,
            "packs": [len(job.members) for job in jobs if len(job.members) > 1],
            "wall_seconds": seconds and _wall_seconds(spec, jobs, durations, slots, room),
            "disk_bytes": _disk_bytes(jobs, stages, costs),
        },
    }


def _total(amounts: Sequence[float | None]) -> float | None:
    return None if None in amounts else sum(filter(None, amounts))


def _state(trial: Trial, state: SweepState) -> str:
    return state.status(trial) if trial.id in state.trials else "pending"


def _usual_packs(jobs: list[Job]) -> dict[str, int]:
    """For each stage, the median size of the pack that a trial finds itself in."""
    return {
        stage: statistics.median_low(
            len(job.members) for job in jobs if job.stage == stage for _ in job.members
        )
        for stage in {job.stage for job in jobs}
    }


def _stages(spec: Spec, state: SweepState, trials: list[Trial], jobs: list[Job]) -> Stages:
    users = Counter(key for trial in trials for key in trial.stages)
    packs = {key: job.key for job in jobs for key in job.members}
    stages: Stages = {}
    for trial in trials:
        ruled_out = False
        for stage, key in zip(spec.method.stages, trial.stages, strict=False):
            run = state.stages.get(key)
            failed = run is not None and run.state == "failed" and key not in packs
            if key not in stages:
                ended = run.state if run and run.state in ("failed", "pruned") else "complete"
                settings = stage.settings.model_validate(trial.settings[stage.name])
                stages[key] = {
                    "key": key,
                    "name": stage.name,
                    "state": "pending" if key in packs or ruled_out else ended,
                    "pack": packs.get(key),
                    "trials": users[key],
                    "step": run.resume_step if run else None,
                    "last_step": stage.steps(settings) if stage.steps else None,
                    "seconds": 0.0,
                    "bytes": 0,
                }
            ruled_out |= failed
    return stages


def _price(job: Job, stages: Stages, cost: Cost | None, setup: Setup) -> float | None:
    """Note each member's share of the time and its bytes, and give the job's seconds."""
    members = [stages[key] for key in job.members]
    steps = [each["last_step"] and each["last_step"] - (each["step"] or 0) for each in members]
    seconds = cost.seconds(len(members), max(steps)) if cost and None not in steps else None
    keeps_one = setup.spec.searches and setup.spec.keep == "front"
    for each in members:
        kept = int(not job.drops_dominated) if keeps_one else min(_CHECKPOINTS_KEPT, each["last_step"] or 1)
        each["seconds"] = seconds and seconds / len(members)
        each["bytes"] = cost and _RECORD_BYTES + cost.checkpoint_bytes * kept
    return seconds


def _disk_bytes(jobs: list[Job], stages: Stages, costs: Mapping[str, Cost]) -> float | None:
    total = _total([stage["bytes"] for stage in stages.values()])
    dropping = [job for job in jobs if job.drops_dominated]
    if total is None or not dropping:
        return total
    # The front, and what the largest pack holds while it runs.
    sizes = [len(job.members) for job in dropping]
    held = min(_FRONT + _CHECKPOINTS_KEPT * max(sizes), _CHECKPOINTS_KEPT * sum(sizes))
    return total + held * costs[dropping[0].stage].checkpoint_bytes


def _wall_seconds(
    spec: Spec, jobs: list[Job], durations: Sequence[float | None], slots: int, room: Mapping[str, int]
) -> float:
    """Each job starts once its parent has ended, a slot is free, and there is room for its stage."""
    start = 0.0 if spec.runs_locally else _RAY_START
    free = [start] * slots
    free_for = {stage: [start] * count for stage, count in room.items()}
    ends: dict[str | None, float] = {}
    for job, seconds in zip(jobs, durations, strict=True):
        parent_ends = ends.get(job.parent and job.parent.split("/")[1], 0.0)
        launch = 0.0 if spec.runs_locally else _TRAIN_LAUNCH if job.resources.on_train else _ACTOR_LAUNCH
        end = max(free[0], free_for[job.stage][0], parent_ends)
        end += launch + _DRIVER_A_TRIAL * len(job.members) + (seconds or 0)
        heapq.heapreplace(free, end)
        heapq.heapreplace(free_for[job.stage], end)
        ends.update(dict.fromkeys(job.members, end))
    return max(free)
