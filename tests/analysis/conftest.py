import importlib
import os
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def quiz(monkeypatch):
    """The module of the test's trainables, which commands can import too."""
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setenv("PYTHONPATH", str(HERE), prepend=os.pathsep)
    module = importlib.import_module("quiz")
    module.QUIZ.evaluated.clear()
    return module


@pytest.fixture
def trained(sweep_here, tmp_path):
    """Runs a spec's trials without Ray, and gives the folder."""

    def run(spec, name="sweep", data=None):
        sweep_here(spec={"trainable": "quiz:QUIZ", **spec}, out=name, data=data)
        return tmp_path / name

    return run


@pytest.fixture
def front(trained):
    """One trial, whose front is the supervised (50, 20) and the given checkpoints."""

    def run(script=((99, 2), (90, 16), (89.5, 16), (80, 18), (60, 17)), resamples=True, data=None, **spec):
        stages = {"sl": {"resamples": resamples}, "rl": {"script": script, "resamples": resamples}}
        return trained({"seeds": 1, **stages, **spec}, data=data)

    return run
