"""`sweep --dry-run`: the stages that a sweep would run, and a rough time for them."""

import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from tcup.errors import Say, TcupError, saying
from tcup.execution import capacity
from tcup.execution.job import Job, StageFailure, Worker, WorkerEnv, timed_out
from tcup.execution.runner import run_job
from tcup.scheduler.plan import DEFAULT_TRIALS, Plan
from tcup.search.searcher import Searcher
from tcup.spec.spec import Configuration, Overrides
from tcup.storage.identity import StageIndex
from tcup.storage.locations import Location, open_store
from tcup.storage.schema import StageRun, StageStatus, Trial
from tcup.storage.state import SweepState, checkpoint_name
from tcup.storage.sweep import SweepStorage
from tcup.sweeps import SpecSource, loaded_spec

logger = logging.getLogger(__name__)

_TIMING_SECONDS = 60
"""A stage that has no checkpoint by then is judged by its progress, and those after it are not timed."""
_CHECKPOINTS_KEPT = 3
"""A guess at the size of a stage's own front."""
_FRONT = 100
"""A guess at the size of a large sweep's front."""


class PlannedTrial(TypedDict):
    id: int
    state: StageStatus
    params: dict[str, Any]
    stages: list[str]


class PlannedStage(TypedDict):
    key: str
    name: str
    state: StageStatus
    trials: int
    step: int | None
    last_step: int | None
    seconds: float | None
    bytes: int


class Estimate(TypedDict):
    stage_seconds: float | None
    wall_seconds: float | None
    concurrency: int
    disk_bytes: int


class DryRun(TypedDict):
    folder: str
    demo: bool
    trials: list[PlannedTrial]
    stages: list[PlannedStage]
    estimate: Estimate


class _Cost(NamedTuple):
    seconds_a_step: float
    checkpoint_bytes: int


def plan_sweep(
    spec: SpecSource = "demo",
    *,
    data: Location | None = None,
    out: Location | None = None,
    trials: int | None = None,
    overrides: Overrides = (),
    reuse: Sequence[Location] = (),
    revise: bool = False,
    allow_changed_code: bool = False,
    say: Say | None = None,
) -> DryRun:
    """The stages that `run_sweep` would run. Their cost comes from training each to its first checkpoint."""
    with saying(say):
        loaded = loaded_spec(spec, overrides, trials).placed(capacity.has_gpu)
        plan = Plan.check(loaded, data, out, reuse, revise, allow_changed_code)
        state = plan.earlier.read() if plan.earlier else SweepState(plan.config, {}, {})
        planned = [*state.trials.values(), *_next_trials(plan, state)]
        stages = _stages(plan, state, planned)
        pending = [stage for stage in stages.values() if stage["state"] == "pending"]
        costs = _measure(plan, state, {stage["name"] for stage in pending})
    for stage in pending:
        cost, last_step = costs.get(stage["name"]), stage["last_step"]
        stage["seconds"] = (
            cost.seconds_a_step * (last_step - (stage["step"] or 0)) if cost and last_step else None
        )
        stage["bytes"] = cost.checkpoint_bytes * min(_CHECKPOINTS_KEPT, last_step or 1) if cost else 0
    return {
        "folder": plan.store.location,
        "demo": plan.data.demo,
        "trials": [
            {
                "id": trial.id,
                "state": state.status(trial) if trial.id in state.trials else "pending",
                "params": trial.params,
                "stages": trial.stages,
            }
            for trial in planned
        ],
        "stages": list(stages.values()),
        "estimate": _estimate(plan, pending),
    }


def _next_trials(plan: Plan, state: SweepState) -> list[Trial]:
    """Without results to learn from, a search's trials are random."""
    index = StageIndex(plan.spec.method, state, [source.state for source in plan.reuse])
    taken = {(trial.stages[-1], trial.variant) for trial in state.trials.values()}
    trials: list[Trial] = []

    def add_if_new(configuration: Configuration) -> bool:
        trial = index.trial(len(state.trials) + len(trials), configuration)
        is_new = (trial.stages[-1], trial.variant) not in taken
        if is_new:
            taken.add((trial.stages[-1], trial.variant))
            trials.append(trial)
        return is_new

    if not plan.searches:
        for configuration in plan.spec.variant_trials():
            add_if_new(configuration)
        return trials
    searcher = Searcher(plan.spec, state)
    endless = plan.trials is None and plan.spec.sampler != "grid"
    total = len(state.trials) + DEFAULT_TRIALS if endless else plan.trials
    while total is None or len(state.trials) + len(trials) < total:
        if searcher.ask(len(state.trials) + len(trials), add_if_new) is None:
            break
    return trials


def _stages(plan: Plan, state: SweepState, trials: Sequence[Trial]) -> dict[str, PlannedStage]:
    users = Counter(key for trial in trials for key in trial.stages)
    stages: dict[str, PlannedStage] = {}
    for trial in trials:
        for stage, key in zip(plan.spec.method.stages, trial.stages, strict=False):
            if key in stages:
                continue
            run = state.stages.get(key) or StageRun(key=key, name=stage.name)
            status = "complete" if _holder(plan, state, key) else run.state
            settings = stage.load_settings(trial.settings[stage.name], plan.spec.secrets)
            stages[key] = {
                "key": key,
                "name": stage.name,
                "state": "pending" if status == "running" else status,
                "trials": users[key],
                "step": run.resume_step,
                "last_step": stage.steps(settings) if stage.steps else None,
                "seconds": 0.0,
                "bytes": 0,
            }
    return stages


def _holder(plan: Plan, state: SweepState, key: str) -> tuple[SweepStorage, StageRun] | None:
    """The sweep that has this stage complete: its own, or one to reuse."""
    if plan.earlier and key in state.stages and state.stages[key].state == "complete":
        return plan.earlier, state.stages[key]
    for source in plan.reuse:
        run = source.storage.read_stage(key)
        if run and run.state == "complete" and run.serves(run.name != plan.config.stages[-1].name):
            return source.storage, run
    return None


def _measure(plan: Plan, state: SweepState, names: set[str]) -> dict[str, _Cost]:
    """Train the defaults, in a temporary folder, until each stage reaches its first checkpoint."""
    costs: dict[str, _Cost] = {}
    spec, parent = plan.spec, None
    trial = StageIndex(spec.method, state, [source.state for source in plan.reuse]).trial(0, spec.point({}))
    needed = max((position + 1 for position, name in enumerate(trial.settings) if name in names), default=0)
    with tempfile.TemporaryDirectory(prefix="tcup-dry-run-") as scratch:
        storage = SweepStorage(open_store(scratch), plan.config)
        storage.write_config()
        storage.set_stop_mark(True)
        env = WorkerEnv(scratch, spec.trainable, spec.import_paths, plan.data.folder, spec.secrets)
        for name, key in list(zip(trial.settings, trial.stages, strict=True))[:needed]:
            if name not in names and (held := _holder(plan, state, key)):
                run = storage.copy_stage(held[1], held[0])
            else:
                logger.info("Timing the first steps of %s.", name)
                job = Job(
                    name, {key: trial.settings}, parent, spec.resources_for(name), time_limit=_TIMING_SECONDS
                )
                run = _first_steps(job, env, storage)
                if not run.kept:
                    return costs | ({name: _Cost(run.seconds / run.position, 0)} if run.position else {})
                files = Path(scratch, checkpoint_name(key, run.kept[-1])).rglob("*")
                # A file with several links is its parent's.
                size = sum(
                    file.stat().st_size for file in files if file.is_file() and file.stat().st_nlink == 1
                )
                costs[name] = _Cost(run.reports[-1].seconds / max(run.reports[-1].step, 1), size)
            parent = checkpoint_name(key, run.best_step or run.kept[0])
    return costs


def _first_steps(job: Job, env: WorkerEnv, storage: SweepStorage) -> StageRun:
    on_cards = job.resources.gpus > 0 and capacity.has_gpu()
    threads = max(1, int(job.resources.cpus_each))
    try:
        run_job(job, env, Worker(device="cuda" if on_cards else "cpu", threads=threads, disposable=False))
        error = None
    except StageFailure as failure:
        error = failure.message
    run = storage.read_stage(job.key) or StageRun(key=job.key, name=job.stage)
    if (error := error or run.error) and error != timed_out(_TIMING_SECONDS):
        raise TcupError(f"the first steps of {job.stage} failed: {error}")
    return run


def _estimate(plan: Plan, pending: Sequence[PlannedStage]) -> Estimate:
    spec, requests = plan.spec, plan.spec.stage_resources()
    room = capacity.room(requests, Counter([capacity.this_machine(requests)]))
    slots = 1 if spec.runs_locally else spec.concurrency or max(room.values())
    seconds = [stage["seconds"] for stage in pending if stage["seconds"] is not None]
    known = len(seconds) == len(pending)
    last = [stage["bytes"] for stage in pending if stage["name"] == plan.config.stages[-1].name]
    dropped = sum(last[_FRONT // _CHECKPOINTS_KEPT :]) if plan.searches and spec.keep == "front" else 0
    return {
        "stage_seconds": sum(seconds) if known else None,
        "wall_seconds": max([sum(seconds) / slots, *seconds]) if known else None,
        "concurrency": slots,
        "disk_bytes": sum(stage["bytes"] for stage in pending) - dropped,
    }
