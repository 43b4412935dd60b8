"""Runs a spec: as a sweep, or as one configuration in this process."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tcup.analysis.results import describe_sweep, heading, stage_cost
from tcup.cluster.driver import RayLaunch, checked_for_ray
from tcup.dry_run import forecast
from tcup.errors import InputError
from tcup.execution.capacity import has_gpu
from tcup.scheduler.local import local_worker
from tcup.scheduler.plan import Setup, drive_here, drive_sweep, launch_here, store_faults
from tcup.spec.loading import load_spec
from tcup.spec.spec import Overrides, Spec, override_pairs
from tcup.storage.checkpoint import open_checkpoint
from tcup.storage.locations import Location
from tcup.storage.state import Listener
from tcup.storage.sweep import SweepStorage
from tcup.tracking.location import tracking_uri
from tcup.tracking.mirror import Mirror


def status(folder: Location) -> dict[str, Any]:
    """What ran, what is running, and what failed and why."""
    storage = SweepStorage.open(folder)
    return describe_sweep(storage) | {"tracking_uri": tracking_uri(storage)}


SpecSource = Location | Mapping[str, Any] | Spec


def silent(message: str) -> None:
    pass


def loaded_spec(spec: SpecSource, overrides: Overrides, trials: int | None = None) -> Spec:
    if isinstance(spec, Mapping) and isinstance(given := spec.get("trainable"), type):
        spec = {**spec, "trainable": f"{given.__module__}:{given.__name__}"}
    loaded = spec.changed(overrides) if isinstance(spec, Spec) else load_spec(spec, overrides)
    return loaded if trials is None else loaded.changed({"trials": trials})


@store_faults()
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
    say: Callable[[str], None] = silent,
) -> dict[str, Any]:
    """Run, resume or extend the sweep in `out`, and give its `status`.

    `spec` is a file, a built-in space or a dict, and `trials` is the total. `reuse` names other sweeps
    to take finished stages from, and to learn from. With `revise`, the spec may differ from the stored one.
    `say` gets the messages that the command prints.
    """
    loaded = loaded_spec(spec, overrides, trials)
    if loaded.runs_locally:
        if address not in (None, "local"):
            raise InputError("--address: names a cluster, but resources.launcher is 'local'")
        loaded = _for_this_process(loaded)
    else:
        loaded = checked_for_ray(loaded, address)
    setup = Setup.check(loaded, data, out or Path("sweeps", loaded.name), reuse, revise)

    def followers(storage: SweepStorage) -> list[Listener]:
        tracking = loaded.tracking
        mirror = [Mirror(storage, tracking.uri, tracking.experiment)] if tracking.enabled else []
        return [*listeners, *mirror]

    # A wait for nodes must not pass for a hang, even if the caller has asked for no messages.
    alert = logging.getLogger("tcup").warning if say is silent else say
    launch = partial(launch_here, setup) if loaded.runs_locally else RayLaunch(setup, address, alert)
    drive_sweep(setup, launch, retry_failed, followers, say)
    return status(setup.store.location)


def _for_this_process(spec: Spec) -> Spec:
    placed = spec.placed(has_gpu)
    for resources in placed.stage_resources().values():
        local_worker(resources)
    return placed


@store_faults()
def plan_sweep(
    spec: SpecSource = "demo",
    *,
    data: Location | None = None,
    out: Location | None = None,
    trials: int | None = None,
    overrides: Overrides = (),
    reuse: Sequence[Location] = (),
    revise: bool = False,
    say: Callable[[str], None] = silent,
) -> dict[str, Any]:
    """The stages that `run_sweep` would run, with time and disk estimated from a short probe."""
    loaded = loaded_spec(spec, overrides, trials).placed(has_gpu)
    return forecast(Setup.check(loaded, data, out or Path("sweeps", loaded.name), reuse, revise), say)


@store_faults()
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
) -> dict[str, Any]:
    """Train the space's defaults in this process, up to the stage `until`. It resumes as a sweep does.

    With `start_from`, only the last stage is trained, from that checkpoint.
    """
    if start_from is not None:
        overrides = dict(override_pairs(overrides)) | {"start_from": os.fspath(start_from)}
    loaded = _for_this_process(loaded_spec(spec, overrides).on_one_worker())
    loaded.refuse_untrained({"until": until})
    configuration = loaded.point({"until": until})
    setup = Setup.check(loaded, data, out, reuse, revise)
    storage, state, trial = drive_here(setup, configuration, listeners)
    chosen = state.chosen(trial)
    assert chosen is not None, "a complete stage has a checkpoint"
    location = storage.store.uri(chosen.path)
    with open_checkpoint(location, loaded.trainable) as checkpoint:
        validation = checkpoint.trainable.evaluate(checkpoint.folder, setup.data.folder, "validation")
    return {
        **heading(storage),
        "checkpoint": location,
        "validation": dict(validation.metrics),
        "stages": [stage_cost(run, loaded.method.throughput) for run in state.chain(trial)],
    }
