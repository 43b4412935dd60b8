import json

import pytest
from scipy import stats

import tcup

QUIZ = {"trainable": "quiz:QUIZ"}


@pytest.fixture
def checkpoints(trained, tmp_path):
    """Exports with 80 and 85 Success on validation, and the supervised checkpoint inside the sweep."""
    variants = {"a": {"rl.kl_weight": 0.2}, "b": {"rl.replay_fraction": 0.25}}
    folder = trained({"seeds": 1, "rl": {"script": [(80, 15)]}, "variants": variants})
    for name, success in (("a", 80), ("b", 85)):
        tcup.pick(folder, tmp_path / name, best="success", at_most={"success": success}, **QUIZ)
    return tmp_path / "a", tmp_path / "b", tcup.pareto(folder)["front"][-1]["checkpoint"]


def test_differences_are_paired_by_dialogue(checkpoints):
    a, b, _ = checkpoints
    first, second = tcup.compare([a, b], split="validation", examples=1, **QUIZ)["systems"]
    assert [(each["name"], each["metrics"]["success"]) for each in (first, second)] == [("a", 80), ("b", 85)]
    assert first["difference"]["success"] == {"mean": 0, "low": 0, "high": 0}
    # They differ on 10 of 200 dialogues, so the difference is binomial, and surer than either score.
    found = second["difference"]["success"]
    assert found["mean"] == 5
    assert [found["low"], found["high"]] == pytest.approx(
        stats.binom.ppf([0.025, 0.975], 200, 0.05) / 2, abs=0.5
    )
    assert second["intervals"]["success"]["low"] < first["intervals"]["success"]["high"]
    assert second["difference"]["style"] == {"mean": 0, "low": None, "high": None}
    assert [each["id"] for each in second["solves"]] == [f"q{n}" for n in range(160, 170)]
    assert ["solved" in each for each in second["solves"][:2]] == [True, False]
    assert (second["solves"][0]["failures"], second["fails"]) == (["no phone"], [])
    assert second["settings"] == {"rl.replay_fraction": 0.25, "rl.kl_weight": 0}


def test_the_command_prints_and_exports(checkpoints, invoke, tmp_path):
    files = [part for kind in ("md", "json") for part in ("--to", tmp_path / f"table.{kind}")]
    done = invoke("compare", *checkpoints, *files, "--examples", 1, "--trainable", "quiz:QUIZ")
    assert "Solved by b and failed by a:\n  q158: no phone\n    user: </script>" in done.stdout
    supervised = json.loads((tmp_path / "table.json").read_text())["systems"][2]
    assert (len(supervised["fails"]), supervised["solves"]) == (60, [])
    assert supervised["settings"] == {"stage": "sl", "rl.replay_fraction": None, "rl.kl_weight": None}
    text = (tmp_path / "table.md").read_text()
    assert "| system | success (test) |" in text and "| b | +5.00 " in text


def test_a_trainable_without_the_optional_parts(checkpoints):
    _, second = tcup.compare(checkpoints[:2], trainable="quiz:Bare")["systems"]
    assert second["difference"]["success"] == {"mean": 5, "low": None, "high": None}
    assert (second["solves"], second["intervals"]) == (None, None)


def test_checkpoints_must_be_given_the_same_inputs(checkpoints, quiz, monkeypatch):
    from tcup.analysis import compare

    methods = iter([quiz.QUIZ, quiz.Whole()])
    with monkeypatch.context() as patch:  # One call can import only one trainable that is not installed.
        patch.setattr(compare, "stored_trainable", lambda *_: next(methods))
        with pytest.raises(tcup.InputError, match=r"a is given 'gold' and b is given 'own'.*--inputs"):
            tcup.compare(checkpoints[:2])
    result = tcup.compare(checkpoints[:2], trainable="quiz:Whole", inputs="gold")
    assert (result["inputs"], result["systems"][0]["metrics"]["success"]) == ("gold", 89)


def test_bad_input_is_refused_before_scoring(checkpoints, trained, quiz, tmp_path):
    a, b, _ = checkpoints
    (tmp_path / "corpus").write_text("other")
    other = tcup.pareto(trained({"seeds": 1}, "other", tmp_path / "corpus"))["front"][0]["checkpoint"]
    quiz.QUIZ.evaluated.clear()
    for given, options, message in [
        ([a], {}, "at least two"),
        ([a, tmp_path / "sweep"], {}, "a sweep, not a checkpoint"),
        ([a, other], {}, "different corpora.*--data"),
        ([a, b], {"to": tmp_path / "table.xlsx"}, "--to"),
    ]:
        with pytest.raises(tcup.InputError, match=message):
            tcup.compare(given, **options, **QUIZ)
    assert quiz.QUIZ.evaluated == []
    assert len(tcup.compare([a, other], data=tmp_path / "corpus", **QUIZ)["systems"]) == 2
