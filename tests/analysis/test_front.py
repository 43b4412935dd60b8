import csv
import json
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import tcup
from tcup.analysis.statistics import intervals, ties
from tcup.protocol.resamples import Resamples, resample
from tcup.protocol.trainable import Breakdown
from tcup.storage.lease import hold_lease
from tcup.storage.sweep import SweepStorage

QUIZ = {"trainable": "quiz:QUIZ"}


def successes(right):
    counts = np.column_stack([np.ones(len(right)), right])
    return resample(Breakdown(counts, lambda totals: {"success": totals[1] / totals[0]}))


def test_an_interval_agrees_with_the_binomial():
    found = intervals(successes(np.arange(1000) < 800))["success"]
    assert [found["low"], found["high"]] == pytest.approx(
        stats.binom.ppf([0.025, 0.975], 1000, 0.8) / 1000, abs=0.004
    )


def test_ties_are_paired_by_dialogue():
    dialogues = np.arange(1000)
    # The last two score alike and their intervals overlap the first's, but only one fails the same dialogues.
    first, nested, shifted = dialogues < 800, dialogues < 785, dialogues >= 215
    found = ties(
        [successes(first), successes(nested), None, successes(shifted), successes(first)], ["success"]
    )
    assert found == [[3, 4], [3], None, [0, 1, 4], [0, 3]]
    assert ties([successes(first)] * 2, ["success", "trigrams"]) == [[1], [0]]
    assert ties([successes(first)] * 2, ["trigrams"]) == [None, None]


def test_ties_agree_with_trying_every_pair():
    generator = np.random.default_rng(0)
    draws = generator.normal(size=(30, 2, 1000)).round(1) + generator.uniform(0, 8, size=(30, 2, 1)).round(1)
    differences = draws[:, None] - draws[None]
    tied = (np.minimum((differences >= 0).sum(-1), (differences <= 0).sum(-1)) > 25).all(-1)
    found = ties([Resamples(metrics={"a": a.tolist(), "b": b.tolist()}) for a, b in draws], "ab")
    assert found == [[j for j in range(30) if tied[i, j] and i != j] for i in range(30)]
    assert 0 < sum(map(len, found)) < 30 * 29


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
    assert [point["flags"] for point in evaluated["front"]] == [["It babbles."], [], [], []]
    assert all(point["intervals"] for point in evaluated["front"])
    assert tcup.pareto(folder) == tcup.pareto(folder, evaluate=True, **QUIZ) == evaluated
    assert len(quiz.QUIZ.evaluated) == 4

    next((folder / "evaluations").iterdir()).write_text('{"format": 1, "metr')
    assert tcup.pareto(folder, evaluate=True, **QUIZ) == evaluated
    assert len(quiz.QUIZ.evaluated) == 5


def test_exports_keep_text_as_text(trained, tmp_path):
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
    assert json.loads(files[1].read_text()) == result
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
    assert f"90.00 [{interval['low']:.3g}, {interval['high']:.3g}]" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"torch", "ray", "mlflow", "optuna", "scipy", "sklearn", "matplotlib", "quiz"}


@pytest.mark.parametrize(
    ("options", "success"),
    [
        ({}, 90),
        ({"best": "bleu"}, 50),
        ({"best": "success", "at_least": {"bleu": 17}}, 80),
        ({"best": "success", "at_most": {"success": 79}}, 50),
        ({"best": "success", "allow_flagged": True}, 99),
    ],
)
def test_pick_scores_only_its_choice(front, quiz, tmp_path, options, success):
    result = tcup.pick(front(), tmp_path / "best", **options, **QUIZ)
    assert (result["validation"]["success"], result["test"]["success"]) == (success, success - 1)
    assert quiz.QUIZ.evaluated == [(success, "validation"), (success, "test")]
    assert tcup.load(result["checkpoint"], **QUIZ).respond("hi") == f"hi: {success}"


def test_pick_passes_over_what_is_flagged(front, quiz, tmp_path):
    folder = front()
    result = tcup.pick(folder, tmp_path / "best", best="success", **QUIZ)
    assert [(each["metrics"]["success"], each["flags"]) for each in result["passed_over"]] == [
        (99, ["It babbles."])
    ]
    assert quiz.QUIZ.evaluated == [(99, "validation"), (90, "validation"), (90, "test")]
    with pytest.raises(tcup.TcupError, match=r"(?s)It babbles.*--allow-flagged"):
        tcup.pick(folder, tmp_path / "other", at_least={"success": 95}, **QUIZ)
    assert not (tmp_path / "other").exists()


def test_pick_keeps_to_the_specs_floors_unless_given_its_own(front, tmp_path):
    folder = front(floors={"bleu": 17})
    assert tcup.pick(folder, tmp_path / "best", best="success", **QUIZ)["metrics"]["success"] == 80
    own = tcup.pick(folder, tmp_path / "best", best="success", at_least={"bleu": 10}, **QUIZ)
    assert own["metrics"]["success"] == 90


def test_best_is_lowest_for_a_minimised_objective(front, tmp_path):
    folder = front([(90, 16), (60, 8)], objectives={"success": "max", "bleu": "min"})
    assert tcup.pick(folder, tmp_path / "best", best="bleu", **QUIZ)["metrics"]["bleu"] == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"best": "BLEU"}, "did you mean 'bleu'"),
        ({"at_least": {"bleu": 21}}, "bleu runs from 2.00 to 20.00"),
        ({"register": "a/b"}, "--register"),
    ],
)
def test_pick_refuses_before_it_works(front, quiz, tmp_path, options, message):
    with pytest.raises(tcup.InputError, match=message):
        tcup.pick(front(), tmp_path / "best", **options, **QUIZ)
    assert quiz.QUIZ.evaluated == []


def test_pick_replaces_nothing_but_an_export(front, tmp_path):
    folder = front()
    tcup.pick(folder, tmp_path / "best", **QUIZ)
    (tmp_path / "best" / "notes.txt").write_text("mine")
    for target in (
        tmp_path / "best",
        tmp_path / "best" / "notes.txt",
        folder,
        tcup.pareto(folder)["front"][0]["checkpoint"],
    ):
        with pytest.raises(tcup.InputError, match="--to"):
            tcup.pick(folder, target, **QUIZ)
    assert (tmp_path / "best" / "notes.txt").read_text() == "mine"


def test_an_export_is_a_real_copy_and_is_replaced_whichever_files_it_has(front, trained, tmp_path):
    folder, target = front([(90, 16)]), tmp_path / "best"
    (tmp_path / "parent").write_text("weights")
    os.link(tmp_path / "parent", Path(tcup.pareto(folder)["front"][0]["checkpoint"], "frozen.bin"))
    tcup.pick(folder, target, best="success", **QUIZ)
    assert ((target / "frozen.bin").read_text(), (target / "frozen.bin").stat().st_nlink) == ("weights", 1)
    tcup.pick(trained({"seeds": 1}, "other"), target, **QUIZ)
    assert sorted(os.listdir(target)) == ["pair.json", "provenance.json", "resamples.json"]


def test_pick_names_the_split_of_each_column(front, invoke, tmp_path):
    done = invoke("pick", front(), "--to", tmp_path / "best", "--trainable", "quiz:QUIZ")
    assert ["metric", "validation", "test", "human", "(validation)"] in [
        line.split() for line in done.stdout.splitlines()
    ]


def test_a_moved_sweep_and_corpus(front, quiz, tmp_path):
    (tmp_path / "corpus").write_text("questions")
    folder = shutil.move(front(data=tmp_path / "corpus"), tmp_path / "moved")
    corpus = (tmp_path / "corpus").rename(tmp_path / "elsewhere")
    with pytest.raises(tcup.InputError, match="--data"):
        tcup.pick(folder, tmp_path / "best", **QUIZ)
    assert tcup.pick(folder, tmp_path / "best", data=corpus, **QUIZ)["test"]["success"] == 89
    corpus.write_text("other questions")
    tcup.pick(folder, tmp_path / "best", data=corpus, **QUIZ)
    assert len(quiz.QUIZ.evaluated) == 4


def test_a_trainable_without_the_optional_parts(front, tmp_path):
    folder = front(resamples=False, trainable="quiz:Bare")
    assert all(
        point["intervals"] is None
        for point in tcup.pareto(folder, evaluate=True, trainable="quiz:Bare")["front"]
    )
    result = tcup.pick(folder, tmp_path / "best", best="success", trainable="quiz:Bare")
    assert (result["test"]["success"], result["audit"], result["intervals"]) == (98, None, None)


def test_confirming_gives_test_means_at_the_same_step(trained, tmp_path):
    spec = {"seeds": 1, "resources": {"launcher": "local"}, "sl": {"resamples": False}}
    rl = {"script": [(70, 19), (80, 19), (60, 10)], "luck": 10, "resamples": False}
    folder = trained(spec | {"rl": rl, "keep": "all"})
    options = {"objectives": {"success": "min", "bleu": "min"}, "best": "success", "at_most": {"bleu": 15}}
    fresh = tcup.pick(folder, tmp_path / "best", confirm=3, **options, **QUIZ)["confirmation"]
    runs = [json.loads(path.read_text()) for path in folder.glob("confirmations/*/stages/*/stage.json")]
    assert [run["kept"] for run in runs if run["name"] == "rl"] == [[1, 2, 3]] * 3
    on_test = [run["reports"][2]["metrics"]["success"] - 1 for run in runs if run["name"] == "rl"]
    assert fresh["test"]["success"]["mean"] == pytest.approx(np.mean(on_test))
    assert fresh["test_std"]["success"] == pytest.approx(np.std(on_test, ddof=1))

    shutil.rmtree(next(folder.glob("confirmations/*/stages/*/checkpoints/3")))
    with pytest.warns(match="checkpoints/3 is missing"):
        assert tcup.pick(folder, tmp_path / "best", confirm=3, **options, **QUIZ)["confirmation"] == fresh


@pytest.mark.ray
def test_the_command_confirms_and_registers(trained, tcup_cli, tmp_path):
    import mlflow

    folder = trained({"seeds": 2, "rl": {"script": [(70, 19), (80, 10)], "luck": 10}})
    options = ["--at-least", "bleu=15", "--best", "success", "--confirm", 3, "--register", "quiz@live"]
    done = tcup_cli("pick", folder, "--to", tmp_path / "best", *options, "--trainable", "quiz:QUIZ", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    confirmation = result["confirmation"]
    assert confirmation["seeds"] == [2, 3, 4]
    fresh = [json.loads(path.read_text()) for path in folder.glob("confirmations/*/stages/*/stage.json")]
    same_step = [stage["reports"][0]["metrics"]["success"] for stage in fresh if stage["name"] == "rl"]
    assert len(set(same_step)) > 1
    assert confirmation["metrics"]["success"]["mean"] == pytest.approx(np.mean(same_step))

    version = mlflow.MlflowClient(result["registered"]["tracking_uri"]).get_model_version_by_alias(
        "quiz", "live"
    )
    expected = tcup.load(tmp_path / "best", **QUIZ).respond("hi")
    assert mlflow.pyfunc.load_model(version.source).predict("hi") == [expected]


def test_a_flagged_checkpoint_hides_none_that_it_dominates(trained, tmp_path):
    variants = {
        str(success): {"rl.script": [(success, bleu)]} for success, bleu in ((99, 2), (95, 3), (90, 16))
    }
    folder = trained({"seeds": 1, "objectives": {"success": "max"}, "variants": variants})
    assert [point["metrics"]["success"] for point in tcup.pareto(folder)["front"]] == [99]
    points = tcup.pareto(folder, evaluate=True, **QUIZ)["front"]
    assert [(point["metrics"]["success"], bool(point["flags"])) for point in points] == [
        (99, True),
        (90, False),
    ]
    shutil.rmtree(folder / "evaluations")
    result = tcup.pick(folder, tmp_path / "best", **QUIZ)
    assert (result["metrics"]["success"], len(result["passed_over"])) == (90, 2)


def test_pick_names_the_unflagged_steps_that_have_lost_their_weights(front, tmp_path):
    folder = front([(80, 10), (99, 2)], objectives={"success": "max"})
    result = tcup.pick(folder, tmp_path / "best", **QUIZ)
    assert (result["metrics"]["success"], result["dropped"][0]["metrics"]["success"]) == (50, 80)


@pytest.mark.parametrize(("command", "driver"), [("pick", True), ("pick", False), ("report", False)])
def test_a_command_survives_a_sweep_that_prunes_its_choice(
    front, quiz, tmp_path, monkeypatch, command, driver
):
    storage = SweepStorage.open(front([(90, 16), (95, 10)], resamples=False))
    [run] = [run for run in storage.read().stages.values() if run.name == "rl"]
    plain = quiz.QUIZ.evaluate

    def pruning(*arguments):
        storage.write_stage(run.changed(kept=[2]))
        storage.tidy_stage(run.changed(kept=[2]))
        return plain(*arguments)

    monkeypatch.setattr(quiz.QUIZ, "evaluate", pruning)
    with hold_lease(storage.store) if driver else nullcontext():
        if command == "report":
            assert tcup.report(storage.store.location, tmp_path / "report.html", **QUIZ)["notes"] == []
        else:
            result = tcup.pick(storage.store.location, tmp_path / "best", **QUIZ)
            # While a driver is alive, what has been opened is safe from it.
            assert tcup.load(tmp_path / "best", **QUIZ).success == result["metrics"]["success"]
            assert result["metrics"]["success"] == (90 if driver else 95)
