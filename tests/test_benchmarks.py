"""Runs every benchmark at its smallest size, so that none breaks unseen. Nothing is timed."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
SCRIPTS = sorted(file for file in BENCHMARKS.glob("*.py") if '__name__ == "__main__"' in file.read_text())


@pytest.mark.ray
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_quick_run_prints_its_result(script, tmp_path):
    done = subprocess.run([sys.executable, script, "--quick"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip()
