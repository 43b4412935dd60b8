import csv
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import tcup

QUIZ = {"trainable": "quiz:QUIZ"}


def test_pareto_marks_ties_and_the_knee_without_the_trainable(front, quiz):
    points = tcup.pareto(front([(99, 2), (90, 16), (80, 18)]))["front"]
    assert [point["metrics"]["success"] for point in points] == [99, 90, 80, 50]
    assert [point["knee"] for point in points] == [False, True, False, False]
    assert [point["tied_with"] for point in points] == [[], [], [], []]
    for point in points:
        for name, interval in point["intervals"].items():
            assert interval["low"] < point["metrics"][name] < interval["high"]
    assert quiz.QUIZ.evaluated == []


def test_evaluate_adds_intervals_and_flags_once(front, quiz):
    folder = front(resamples=False)
    assert {(point["intervals"], point["flags"]) for point in tcup.pareto(folder)["front"]} == {(None, None)}
    evaluated = tcup.pareto(folder, evaluate=True, **QUIZ)
    assert [point["flags"] for point in evaluated["front"]] == [[], [], []]
    assert [(each["metrics"]["success"], each["flags"]) for each in evaluated["flagged"]] == [
        (99, ["It babbles."])
    ]
    assert [each["checkpoint"] for each in tcup.status(folder)["front"]] == [
        each["checkpoint"] for each in evaluated["front"]
    ]
    assert all(point["intervals"] for point in evaluated["front"])
    assert tcup.pareto(folder) == tcup.pareto(folder, evaluate=True, **QUIZ) == evaluated
    assert len(quiz.QUIZ.evaluated) == 4

    next((folder / "evaluations").iterdir()).write_text('{"format": 1, "metr')
    assert tcup.pareto(folder, evaluate=True, **QUIZ) == evaluated
    assert len(quiz.QUIZ.evaluated) == 5


def test_exports_keep_text_as_text(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = trained(
        {"variants": {"a": {"rl.note": "=1+1", "rl.kl_weight": -1.0, "rl.replay_fraction": 0.5}}}
    )
    files = [tmp_path / "new" / f"front.{kind}" for kind in ("csv", "json", "svg")]
    result = tcup.pareto(folder, to=files, **QUIZ)
    with files[0].open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["success"], row["rl.note"], row["rl.kl_weight"]) for row in rows] == [
        ("60.0", "'=1+1", "-1.0"),
        ("50.0", "", ""),
    ]
    assert float(rows[0]["success_low"]) == result["front"][0]["intervals"]["success"]["low"]
    assert json.loads(files[1].read_text()) == json.loads(json.dumps(result).replace(f"{tmp_path}/", ""))
    assert rows[0]["folder"] == "sweep" and os.path.isdir(rows[0]["checkpoint"])
    assert "Earlier <system>" in ElementTree.parse(files[2]).getroot().itertext()


@pytest.mark.parametrize("name", ["front.xlsx", "sweep", "sweep/sweep.json", "sweep/sweep.json/front.csv"])
def test_a_wrong_export_name_is_refused(front, tmp_path, name):
    folder = front()
    with pytest.raises(tcup.InputError, match="--to"):
        tcup.pareto(folder, to=tmp_path / name)
    assert tcup.pareto(folder)["front"]


def test_the_command_shows_whole_figures_and_imports_nothing_heavy(front):
    folder = front([(90, 16), (89.5, 16.001)], resamples=True)
    command = [sys.executable, "-X", "importtime", "-m", "tcup", "pareto", folder]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    interval = tcup.pareto(folder)["front"][0]["intervals"]["success"]
    assert f"90.00 [{interval['low']:.2f}, {interval['high']:.2f}]" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {
        "torch",
        "ray",
        "mlflow",
        "optuna",
        "scipy",
        "sklearn",
        "altair",
        "vl_convert",
        "quiz",
    }
