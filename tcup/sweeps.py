"""The loop of a sweep. `sweep`, `train`, `ablate` and `pick --confirm` all run it.

    Searcher  --ask-->  Scheduler  --next_job-->  backend  -->  workers
     (Optuna) <-tell--             <-job_finished-  (Ray, or this process)

The workers write their results to the sweep's folder. The scheduler reads them there, and passes them on to
the searcher and to the listeners: the progress display, and MLflow's mirror.
"""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from tcup.analysis.evaluate import Evaluations
from tcup.analysis.results import describe_sweep, heading, stage_cost
from tcup.analysis.schema import Trained
from tcup.credentials import without_credentials
from tcup.errors import InputError, Say, TcupError, saying
from tcup.execution.signals import catch_signals
from tcup.protocol.script import Script
from tcup.scheduler.local import LocalBackend
from tcup.scheduler.plan import Plan
from tcup.scheduler.scheduler import Scheduler
from tcup.spec.loading import load_spec
from tcup.spec.spec import Overrides, Spec, override_pairs
from tcup.storage.locations import Location
from tcup.storage.opening import drive
from tcup.storage.schema import FINISHED, Trial
from tcup.storage.state import Listener
from tcup.storage.stores import StorageError
from tcup.storage.sweep import SweepStorage
from tcup.tracking.location import tracking_uri
from tcup.tracking.mirror import Mirror

logger = logging.getLogger(__name__)

SpecSource = Location | Mapping[str, Any] | Spec

_RESUMES = "What was done is kept, and the same command goes on from there."


class Backend(Protocol):
    spec: Spec
    """With `gpus: auto` settled, as far as that is known before the backend starts."""
    stops_at_once: bool

    def run(self, scheduler: Scheduler) -> None:
        """Run the scheduler's jobs until it has none left."""


def run_loop(plan: Plan, backend: Backend, listeners: Sequence[Listener] = ()) -> Scheduler:
    """Run until the trials or the time run out, or a signal comes."""
    with (
        _os_errors_explained(),
        catch_signals(backend.stops_at_once) as signals,
        drive(plan.store, plan.config, plan.revise) as (storage, lease),
    ):
        if isinstance(method := plan.spec.method, Script):
            method.remember(storage.config.id)
        tracking = plan.spec.tracking
        if tracking.enabled and not plan.only:
            listeners = [*listeners, Mirror(storage, tracking.uri, tracking.experiment, signals.interrupted)]
        scheduler = Scheduler(plan, storage, lease, signals, listeners)
        try:
            scheduler.resume()
            if scheduler.has_work():
                backend.run(scheduler)
        except BaseException as error:
            is_error = isinstance(error, Exception) and not signals.received()
            scheduler.stopped_by = "error" if is_error else "interrupt"
            raise
        finally:
            if not plan.only:
                lease.stopped_by = scheduler.stopped_by or scheduler.limit()
            scheduler.close()
    return scheduler


def run_sweep(
    spec: SpecSource = "demo",
    *,
    data: Location | None = None,
    out: Location | None = None,
    trials: int | None = None,
    overrides: Overrides = (),
    address: str | None = None,
    reuse: Sequence[Location] = (),
    retry_failed: bool = False,
    revise: bool = False,
    allow_changed_code: bool = False,
    listeners: Sequence[Listener] = (),
    say: Say | None = None,
) -> dict[str, Any]:
    """Run, resume or extend the sweep in `out`, and give its `status`.

    `spec` is a file, a built-in spec or a dict, and `trials` is the total. `reuse` names other sweeps
    to take finished stages from, and to learn from. With `revise`, the spec may differ from the stored one.
    `say` gets the messages that the command prints.
    """
    with saying(say), _os_errors_explained():
        backend = _backend(loaded_spec(spec, overrides, trials), address)
        plan = Plan.check(backend.spec, data, out, reuse, revise, allow_changed_code, retry_failed)
        scheduler = run_loop(plan, backend, listeners)
        if plan.spec.constraints and scheduler.limit() and not scheduler.view.trials:
            raise InputError(
                "constraints: none of the points that were tried meets them all; narrow the ranges"
            )
        _raise_if_failed(scheduler, list(scheduler.view.trials.values()))
        _explain_the_end(scheduler)
        return status(plan.store.location)


def train(
    spec: SpecSource = "demo",
    *,
    out: Location,
    data: Location | None = None,
    overrides: Overrides = (),
    until: str | None = None,
    start_from: Location | None = None,
    reuse: Sequence[Location] = (),
    revise: bool = False,
    allow_changed_code: bool = False,
    listeners: Sequence[Listener] = (),
) -> Trained:
    """Train the spec's defaults in this process, up to the stage `until`. It resumes as a sweep does.

    With `start_from`, only the last stage is trained, from that checkpoint.
    """
    if start_from is not None:
        overrides = dict(override_pairs(overrides)) | {"start_from": os.fspath(start_from)}
    with _os_errors_explained():
        backend = LocalBackend(loaded_spec(spec, overrides).on_one_worker())
        backend.spec.refuse_untrained({"until": until})
        only = backend.spec.point({"until": until})
        backend.spec.require_allowed(only)
        plan = Plan.check(backend.spec, data, out, reuse, revise, allow_changed_code, True, only)
        scheduler = run_loop(plan, backend, listeners)
        state, stages = scheduler.view, scheduler.index.trial(0, only).stages
        trial = next(trial for trial in state.trials.values() if trial.stages == stages)
        _raise_if_failed(scheduler, [trial])
        evaluations = Evaluations(scheduler.storage, data, plan.spec.trainable)
        chosen = evaluations.chosen(state, trial)
        assert chosen is not None, "a complete stage has a checkpoint"
        validation = evaluations.score(chosen, "validation")
    return {
        **heading(scheduler.storage),
        "checkpoint": plan.store.uri(chosen.path),
        "validation": validation.metrics,
        "stages": [stage_cost(run, plan.spec.method.throughput) for run in state.chain(trial)],
    }


def status(folder: Location) -> dict[str, Any]:
    """What ran, what is running, and what failed and why. It needs neither Ray nor MLflow."""
    storage = SweepStorage.open(folder)
    return describe_sweep(storage) | {"tracking_uri": tracking_uri(storage)}


def loaded_spec(spec: SpecSource, overrides: Overrides, trials: int | None = None) -> Spec:
    if isinstance(spec, Mapping) and isinstance(given := spec.get("trainable"), type):
        spec = {**spec, "trainable": f"{given.__module__}:{given.__name__}"}
    loaded = spec.changed(overrides) if isinstance(spec, Spec) else load_spec(spec, overrides)
    return loaded if trials is None else loaded.changed({"trials": trials})


def _backend(spec: Spec, address: str | None) -> Backend:
    if not spec.runs_locally:
        from tcup.cluster.backend import RayBackend

        return RayBackend(spec, address)
    if address not in (None, "local"):
        raise InputError("--address: names a cluster, but resources.launcher is 'local'")
    return LocalBackend(spec)


@contextmanager
def _os_errors_explained() -> Iterator[None]:
    """Whatever the system refuses the driver ends the command with a message."""
    try:
        yield
    except StorageError as error:
        raise TcupError(without_credentials(f"cannot use the sweep's folder: {error}\n{_RESUMES}")) from error
    except OSError as error:
        raise TcupError(without_credentials(str(error))) from error


def _raise_if_failed(scheduler: Scheduler, trials: Sequence[Trial]) -> None:
    state, error = scheduler.view, scheduler.error
    failed = [trial for trial in trials if state.status(trial) == "failed"]
    if failed and len(failed) == sum(state.status(trial) in FINISHED for trial in trials):
        causes = {state.error(trial): trial.id for trial in reversed(failed)}
        lines = [f"  trial {number}, {cause}" for cause, number in reversed(causes.items())]
        more = f"`tcup status {scheduler.storage.store.location} --trace` shows where."
        raise TcupError("\n".join([f"{error or 'no trial succeeded'}:", *lines[:5], more]))
    if error:
        raise type(error)(f"{error}\n{_RESUMES}")


def _explain_the_end(scheduler: Scheduler) -> None:
    plan, trials, limit = scheduler.plan, len(scheduler.view.trials), scheduler.limit()
    revisions = scheduler.view.config.revisions
    if limit == "stop_after":
        logger.info(
            "The last %d trials have not grown the front. Raise stop_after to go on.", plan.spec.stop_after
        )
    if limit == "space" and plan.trials:
        if plan.spec.constraints:
            logger.info("After %d trials, no new configuration was found that meets the constraints.", trials)
        else:
            logger.info("The space has only %d different configurations, and all have been tried.", trials)
    if revisions and revisions[-1].trials == trials:
        more = " Raise --trials, which counts the earlier ones too." if plan.searches else ""
        logger.info("No trial has been added since the spec was revised.%s", more)
