import re
from collections import Counter
from pathlib import Path

import pytest

import tcup

PAGE = Path(__file__).parents[2] / "docs" / "plugins.md"


@pytest.fixture
def toy(tmp_path):
    """The page's own files, in place of the toy."""
    for language, name in (("python", "line.py"), ("yaml", "line.yaml")):
        (tmp_path / name).write_text(
            re.search(
                f"```{language}\n(.*?)```", PAGE.read_text().partition("## A `Trainable`")[2], re.DOTALL
            )[1]
        )
    return tmp_path / "line.yaml"


def test_the_example_sweeps_as_the_page_says(sweep_here, tmp_path):
    snapshot = sweep_here()
    assert Counter((run.name, run.state) for run in snapshot.stages.values()) == {
        ("fit", "complete"): 2,
        ("shrink", "complete"): 8,
    }
    front = tcup.status(tmp_path / "sweep")["front"]
    errors, sizes = ([point["metrics"][name] for point in front] for name in ("error", "size"))
    assert len(front) > 5 and errors == sorted(errors) and sizes == sorted(sizes, reverse=True)
    assert tcup.evaluate(front[0]["checkpoint"], trainable="line:Line")["error"] == errors[0]
