import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tcup.execution.driver import Setup
from tcup.execution.in_process import run_in_process
from tcup.execution.planner import Planner
from tcup.record.opening import drive
from tcup.spec.spec import load_spec

# Ray and MLflow read these when they are imported, and would otherwise call out.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    MLFLOW_DISABLE_TELEMETRY="true",
    AWS_EC2_METADATA_DISABLED="true",
)
os.environ.setdefault("OMP_NUM_THREADS", "1")
for inherited in ("MLFLOW_TRACKING_URI", "MLFLOW_RUN_ID", "RAY_ADDRESS"):
    os.environ.pop(inherited, None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """With `--dist loadgroup`, one Ray runs at a time, and the other tests run beside it."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            if item.get_closest_marker("ray"):
                item.add_marker(pytest.mark.xdist_group("ray"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TCUP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("TCUP_TEST_DATA")
    if not folder:
        pytest.skip("set TCUP_TEST_DATA to a folder with the real corpora")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def tcup_cli():
    """Runs the command in a process of its own. Keywords go to `subprocess.run`."""

    def run(*arguments, timeout=900, **options):
        command = [sys.executable, "-m", "tcup", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)

    return run


@pytest.fixture(scope="session")
def toy():
    return Path(__file__).parent / "plugins/toy.yaml"


@pytest.fixture
def planning(toy, tmp_path):
    """Opens a planner on the toy, as a sweep does before it starts Ray."""

    @contextmanager
    def open_planner(
        *overrides, spec=toy, out="sweep", data=None, reuse=(), retry_failed=False, listeners=()
    ):
        setup = Setup.check(load_spec(spec, overrides), data, tmp_path / out, reuse)
        with drive(setup.store, setup.header) as (record, _):
            planner = Planner(record, setup.work(record.snapshot(), retry_failed), listeners)
            planner.data = setup.data.folder
            yield planner
            planner.close()

    return open_planner


@pytest.fixture
def sweep_here(planning):
    """Runs a whole sweep without Ray, and gives what its folder then holds."""

    def run(*overrides, **options):
        with planning(*overrides, **options) as planner:
            run_in_process(planner)
        return planner.record.snapshot()

    return run
