"""Every use of Ray's private names, each with its reason. tests/cluster/test_ray_internals.py checks them."""

import copy
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.resources import files
from typing import Any

from tcup.patching import patched

PATIENCE = {"agent_register_timeout_ms": 300_000, "worker_register_timeout_seconds": 300}
"""Ray's own timeouts are too short for a machine that is busy with other work."""


@contextmanager
def calling_nobody() -> Iterator[None]:
    """For `ray.init`: the Ray that it starts listens on loopback only, and contacts nothing.

    Even without a dashboard Ray starts its API server, whose one remaining job is to ask the cloud metadata
    addresses where it runs. Ray has no switch for that.
    """
    from ray._private import node, ray_constants, utils

    with (
        patched(node.Node, start_api_server=_do_nothing, start_monitor=_do_nothing),
        patched(utils, get_dashboard_dependency_error=ImportError),  # for the agent that serves no metrics
        patched(ray_constants, ENABLE_RAY_CLUSTER=False),  # Its variable counts only before Ray is imported.
    ):
        yield


class WithoutGroupCleaner:
    """For a Ray Train trainer.

    Its cleaner would poll the dashboard of whichever Ray it finds on the machine.
    """

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [each for each in callbacks if type(each).__name__ != "PlacementGroupCleanerCallback"]


def starting_actors_kept() -> AbstractContextManager[None]:
    """Has Tune give a freed actor to a new trial, rather than to one whose own actor is still starting.

    Tune kills the starting actor in that case. With stages that are shorter than an actor's start, no new
    worker would ever come up. A freed actor that no new trial wants may still replace one, which may never
    find room.
    """
    from ray.tune.execution.tune_controller import TuneController

    reuse = TuneController._maybe_reuse_cached_actor

    def reuse_for_new_trials_first(controller: Any, trial: Any) -> bool:
        served = controller._trial_to_actor
        is_starting = trial in served and trial not in controller._resetting_trials
        if is_starting and any(other not in served for other in controller._pending_trials):
            return False
        return reuse(controller, trial)

    return patched(TuneController, _maybe_reuse_cached_actor=reuse_for_new_trials_first)


def launcher_schema() -> dict[str, Any]:
    """Ray's own validation stops at the first fault. With its schema, all can be listed."""
    return json.loads((files("ray.autoscaler") / "ray-schema.json").read_text())


def validated_launcher_config(written: dict[str, Any]) -> dict[str, Any]:
    """With Ray's defaults filled in. The public way is `ray up`, which calls the cloud."""
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(copy.deepcopy(written))
    validate_config(config)
    return config


def _do_nothing(*_: Any, **__: Any) -> None:
    pass
