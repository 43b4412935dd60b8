import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from tcup.cli import build_app
from tcup.scheduler.local import LocalBackend
from tcup.scheduler.plan import Plan
from tcup.spec.loading import load_spec
from tcup.sweeps import run_loop

# Ray and MLflow read these when they are imported, and would otherwise call out.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    MLFLOW_DISABLE_TELEMETRY="true",
    AWS_EC2_METADATA_DISABLED="true",
)
os.environ.setdefault("OMP_NUM_THREADS", "1")
for inherited in (
    "TRACKING_URI",
    "REGISTRY_URI",
    "RUN_ID",
    "EXPERIMENT_NAME",
    "EXPERIMENT_ID",
    "DEFAULT_ARTIFACT_ROOT",
):
    os.environ.pop(f"MLFLOW_{inherited}", None)
os.environ.pop("RAY_ADDRESS", None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

TESTS = Path(__file__).parent

SLOW_NEEDS = {
    "ray": {"nodes"},
    "server": {"postgres", "s3"},
    "browser": {"browser_page"},
    "corpora": {"real_data"},
}
"""The markers that keep a test out of `-m quick`, each with the fixtures that imply it."""


def pytest_configure(config):
    config.option.loadscopereorder = False  # or xdist starts with the group that has the most tests


def place(item):
    """When a test starts, and the group of tests that share its xdist worker, if any."""
    folder = item.path.relative_to(TESTS).parts[0]
    if not (item.get_closest_marker("ray") or item.get_closest_marker("server")):
        return 1, folder  # so that a folder's fixtures are built once
    if folder == "cluster":
        # The longest group. Its tests share servers, and some have time limits that a second Ray could spoil.
        return 0, "servers"
    return 2, None  # for whichever worker is free


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        for marker, fixtures in SLOW_NEEDS.items():
            if fixtures.intersection(item.fixturenames):
                item.add_marker(marker)
        if not any(map(item.get_closest_marker, SLOW_NEEDS)):
            item.add_marker("quick")
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: place(item)[0])
        for item in items:
            if group := place(item)[1]:
                item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TCUP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("share")))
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
def invoke():
    """Runs the command in this process, which spares its imports. A `TcupError` is raised, not printed."""

    def run(*arguments):
        return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)

    return run


@pytest.fixture(scope="session")
def toy():
    return TESTS / "plugins/toy.yaml"


@pytest.fixture
def browser_page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-quic"], timeout=600_000
        )
        page = browser.new_page()
        page.set_default_timeout(600_000)
        yield page
        browser.close()


@pytest.fixture
def run_here(toy, tmp_path):
    """Runs the loop on the toy, in this process and without MLflow, and gives its scheduler.

    `script` takes the scheduler, and stands in for the backend.
    """

    def run(*overrides, spec=toy, out="sweep", data=None, listeners=(), script=None, **options):
        backend = LocalBackend(load_spec(spec, overrides).changed({"tracking.enabled": False}))
        backend.run = script or backend.run
        return run_loop(Plan.check(backend.spec, data, tmp_path / out, **options), backend, listeners)

    return run


@pytest.fixture
def sweep_here(run_here):
    """The same, but gives what the sweep's folder then holds."""
    return lambda *overrides, **options: run_here(*overrides, **options).storage.read()
