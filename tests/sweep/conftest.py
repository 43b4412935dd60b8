from contextlib import contextmanager
from pathlib import Path

import pytest

from tcup.core.opening import drive
from tcup.core.spec import load_spec
from tcup.sweep.driver import Setup
from tcup.sweep.in_process import run_in_process
from tcup.sweep.planner import Planner


@pytest.fixture(scope="session")
def toy():
    return Path(__file__).with_name("toy.yaml")


@pytest.fixture
def planning(toy, tmp_path):
    """Opens a planner on the toy, as a sweep does before it starts Ray."""

    @contextmanager
    def open_planner(*overrides, out="sweep", data=None, reuse=(), retry_failed=False, listeners=()):
        setup = Setup.check(load_spec(toy, overrides), data, tmp_path / out, reuse)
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
