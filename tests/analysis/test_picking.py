import json
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tcup
from tcup.storage.lease import hold_lease
from tcup.storage.sweep import SweepStorage

QUIZ = {"trainable": "quiz:QUIZ"}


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
    other = trained({"seeds": 1}, "other")
    with pytest.raises(tcup.InputError, match=r"another sweep.*--force"):
        tcup.pick(other, target, **QUIZ)
    assert (target / "frozen.bin").exists()
    tcup.pick(other, target, force=True, **QUIZ)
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
    for command in (tcup.pareto, partial(tcup.pick, to=tmp_path / "best")):
        with pytest.raises(tcup.InputError, match="not the corpus that the sweep used"):
            command(folder, data=corpus, **QUIZ)
    assert len(quiz.QUIZ.evaluated) == 2
    assert tcup.evaluate(tmp_path / "best", data=corpus, **QUIZ)["trained_on"] == "quiz <corpus>"


def test_an_export_has_no_absolute_path_yet_finds_its_corpus(front, tmp_path, monkeypatch):
    (tmp_path / "corpus").write_text("questions of the export")
    picked = tcup.pick(front(resamples=False, data=tmp_path / "corpus"), tmp_path / "best", **QUIZ)
    assert not any(str(tmp_path) in file.read_text() for file in (tmp_path / "best").iterdir())
    result = tcup.evaluate(tmp_path / "best", **QUIZ)
    assert result["success"] == picked["test"]["success"] and "trained_on" not in result
    monkeypatch.setenv("TCUP_CACHE", str(tmp_path / "another machine"))
    with pytest.raises(tcup.InputError, match="pass --data"):
        tcup.evaluate(tmp_path / "best", **QUIZ)


def test_an_export_that_names_no_sweep_is_known_by_its_scores(front, trained, tmp_path):
    folder, file = front([(90, 16)], resamples=False), tmp_path / "best" / "provenance.json"
    tcup.pick(folder, file.parent, **QUIZ)
    old = {
        key: value for key, value in json.loads(file.read_text()).items() if key not in ("sweep", "checksum")
    }
    file.write_text(json.dumps(old))
    with pytest.raises(tcup.InputError, match="--force"):
        tcup.pick(trained({"seeds": 1, "rl": {"script": [(70, 19)]}}, "other"), file.parent, **QUIZ)
    assert tcup.pick(folder, file.parent, best="bleu", **QUIZ)["metrics"]["bleu"] == 20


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
    assert fresh["test"]["success"]["std"] == pytest.approx(np.std(on_test, ddof=1))

    shutil.rmtree(next(folder.glob("confirmations/*/stages/*/checkpoints/3")))
    with pytest.raises(tcup.InputError, match=r"checkpoints/3/provenance\.json is missing"):
        tcup.pick(folder, tmp_path / "best", confirm=3, **options, **QUIZ)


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
    result = tcup.pareto(folder, evaluate=True, **QUIZ)
    assert [[each["metrics"]["success"] for each in result[key]] for key in ("front", "flagged")] == [
        [90],
        [99],
    ]
    shutil.rmtree(folder / "evaluations")
    result = tcup.pick(folder, tmp_path / "best", **QUIZ)
    assert (result["metrics"]["success"], len(result["passed_over"])) == (90, 2)


def test_pick_names_the_unflagged_steps_that_have_lost_their_weights(front, tmp_path):
    folder = front([(80, 10), (99, 2)], objectives={"success": "max"})
    result = tcup.pick(folder, tmp_path / "best", **QUIZ)
    assert (result["metrics"]["success"], result["dropped"][0]["metrics"]["success"]) == (50, 80)


def test_pick_stops_if_a_running_sweep_deletes_its_choice(front, quiz, tmp_path, monkeypatch):
    storage = SweepStorage.open(front([(90, 16), (95, 10)], resamples=False))
    [run] = [run for run in storage.read().stages.values() if run.name == "rl"]
    plain = quiz.QUIZ.evaluate

    def pruning(*arguments):
        storage.write_stage(run.changed(kept=[2]))
        storage.tidy_stage(run.changed(kept=[2]))
        return plain(*arguments)

    monkeypatch.setattr(quiz.QUIZ, "evaluate", pruning)
    with hold_lease(storage.store):
        with pytest.raises(tcup.InputError, match="A running sweep deletes"):
            tcup.pick(storage.store.location, tmp_path / "best", **QUIZ)
        assert not (tmp_path / "best").exists()
        assert tcup.pick(storage.store.location, tmp_path / "best", **QUIZ)["metrics"]["success"] == 95


def test_without_a_checkpoint_that_meets_the_floors_pick_stops_and_the_front_says_so(front, invoke, tmp_path):
    folder = front([(90, 16)], resamples=False, floors={"bleu": 30})
    assert not tcup.pareto(folder)["feasible"] and not tcup.status(folder)["feasible"]
    assert "No feasible checkpoint" in invoke("pareto", folder).stdout
    for bounds in ({}, {"success": 60}):
        with pytest.raises(tcup.InputError, match=r"floors \(bleu at least 30\).*from 16.00 to 20.00"):
            tcup.pick(folder, tmp_path / "best", at_least=bounds, **QUIZ)
    assert not (tmp_path / "best").exists()


def test_best_needs_a_direction_for_a_metric_that_has_none(front, tmp_path):
    folder = front([(90, 16), (60, 19)], resamples=False)
    with pytest.raises(tcup.InputError, match="errors=max or errors=min"):
        tcup.pick(folder, tmp_path / "best", best="errors", **QUIZ)
    for best, success in (("errors=min", 90), (" errors = MAX", 50), ("combined", 90), ("success=min", 50)):
        assert tcup.pick(folder, tmp_path / "best", best=best, **QUIZ)["metrics"]["success"] == success


LOCAL = {"seeds": 1, "resources": {"launcher": "local"}, "tracking": False, "sl": {"resamples": False}}


def test_confirming_starts_from_the_sweeps_own_copy_of_a_warm_start(trained, tmp_path):
    spec = LOCAL | {"rl": {"script": [(5, 16)], "adds": True, "resamples": False}}
    tcup.pick(trained(LOCAL), tmp_path / "start", **QUIZ)
    more = trained(spec | {"start_from": str(tmp_path / "start")}, "more")
    tcup.pick(more, tmp_path / "start", force=True, **QUIZ)
    result = tcup.pick(more, tmp_path / "best", confirm=1, **QUIZ)
    assert result["metrics"]["success"] == result["confirmation"]["metrics"]["success"]["mean"] == 55


@pytest.mark.parametrize("unlucky", [{1}, {1, 2}])
def test_a_failed_fresh_seed_is_named_and_sets_the_exit_code(
    trained, quiz, invoke, tmp_path, monkeypatch, unlucky
):
    folder = trained(LOCAL | {"rl": {"script": [(80, 19)], "resamples": False}})
    monkeypatch.setattr(quiz, "FAULTS", [each in unlucky for each in (1, 2)])
    options = ("--confirm", 2, "--best", "success", "--trainable", "quiz:QUIZ")
    done = invoke("pick", folder, "--to", tmp_path / "best", *options, "--json")
    fresh = json.loads(done.stdout)["confirmation"]
    assert (done.exit_code, len(fresh["missing"]), len(fresh["seeds"])) == (1, len(unlucky), 2 - len(unlucky))
    monkeypatch.setattr(quiz, "FAULTS", [True] * 2)
    done = invoke("pick", folder, "--to", tmp_path / "best", *options)
    assert done.exit_code == 1 and "is left out: rl: RuntimeError" in done.stdout
