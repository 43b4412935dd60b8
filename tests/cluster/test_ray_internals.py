"""Starts no Ray. After a failure here, read Ray's change and adapt tcup/cluster/ray_internals.py."""

import inspect
import mmap
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest
import ray

from tcup.cluster import ray_internals

SOURCE = Path(ray_internals.__file__)

# A private module, attribute or argument of Ray's, or a name that it marks as internal.
PRIVATE = re.compile(
    r"\bray(\.\w+)*\._[a-z]|from ray[\w.]* import (\([^)]*|.*)\b_\w|ray\.experimental|internal_kv|__internal_"
    r"|\b_(temp_dir|system_config|ray_params|create_default_callbacks)\b|ray-schema"
)


@pytest.mark.parametrize(
    ("user", "uses"),
    [
        ("ray._private.node:Node.start_head_processes", "self.start_api_server("),
        ("ray._private.node:Node.start_head_processes", "self.start_monitor("),
        ("ray._private.services:start_raylet", "utils.get_dashboard_dependency_error("),
        ("ray.dashboard.modules.job.job_supervisor", '"RAY_JOB_STOP_WAIT_TIME_S"'),
        ("ray.dashboard.modules.job.job_supervisor", "DEFAULT_RAY_JOB_STOP_WAIT_TIME_S = 3"),
        ("ray.dashboard.modules.job.job_supervisor", "RAY_JOB_CONFIG_JSON_ENV_VAR"),
        ("ray._private.services", "ray_constants.ENABLE_RAY_CLUSTER"),
        ("ray.tune.execution.tune_controller:TuneController._maybe_reuse_cached_actor", "._resetting_trials"),
        ("ray.tune.execution.tune_controller:TuneController._maybe_reuse_cached_actor", "._trial_to_actor"),
        ("ray.tune.execution.tune_controller:TuneController._maybe_add_actors", "._pending_trials"),
        ("ray.tune.utils.resource_updater:_ResourceUpdater", '"TUNE_STATE_REFRESH_PERIOD"'),
        ("ray.train.torch:TorchTrainer.fit", "self._create_default_callbacks("),
        ("ray.train.torch:TorchTrainer._create_default_callbacks", "PlacementGroupCleanerCallback("),
    ],
)
def test_ray_still_goes_through_what_is_replaced_or_set(user, uses):
    assert uses in inspect.getsource(resolve_name(user))


def test_the_raylet_knows_the_system_settings():
    with (Path(ray.__file__).parent / "core/src/ray/raylet/raylet").open("rb") as file:
        raylet = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with raylet:
        names = [*ray_internals.PATIENCE, "enable_metrics_collection"]
        assert [name for name in names if raylet.find(name.encode()) < 0] == []


def test_no_other_source_file_uses_a_private_name_of_rays():
    root = SOURCE.parents[2]
    files = [file for folder in ("tcup", "trainables") for file in (root / folder).rglob("*.py")]
    assert [file for file in files if PRIVATE.search(file.read_text("utf-8"))] == [SOURCE]
