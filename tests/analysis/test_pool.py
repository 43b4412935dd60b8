import json
import re

import pytest

import tcup

QUIZ = {"trainable": "quiz:QUIZ"}


@pytest.fixture
def sweep(trained):
    def run(name, script, data=None, **spec):
        stages = {"sl": {"resamples": False}, "rl": {"script": script, "resamples": False}}
        return trained({"seeds": 1, **stages, **spec}, name, data)

    return run


def scores(entries):
    return [(each["metrics"]["success"], each["metrics"]["bleu"]) for each in entries]


def test_several_folders_give_one_front(sweep, invoke, tmp_path):
    first, second = sweep("first", [(90, 10), (70, 15)]), sweep("second", [(80, 16), (60, 17)])
    result = tcup.pareto([first, second, first])
    assert scores(result["front"]) == [(90, 10), (80, 16), (60, 17), (50, 20)]
    assert [each["folder"] for each in result["front"]] == list(map(str, [first, second, second, first]))
    origin = result["reference"]
    heights = [origin["bleu"], 10, 16, 17, 20]
    assert result["hypervolume"] == pytest.approx(
        sum((s - origin["success"]) * (heights[n + 1] - heights[n]) for n, s in enumerate([90, 80, 60, 50]))
    )
    assert result["dropped"] == []

    done = invoke("pick", first, second, "--to", tmp_path / "best", "--trainable", "quiz:QUIZ", "--json")
    picked = json.loads(done.stdout)
    assert (picked["folder"], picked["test"]["success"]) == (str(second), 79)
    assert not (first / "evaluations").exists()


def test_other_objectives_give_another_front_and_name_what_was_dropped(sweep, invoke, tmp_path):
    folder = sweep("sweep", [(90, 16), (85, 8), (88, 17), (70, 12)], floors={"bleu": 14})
    said = []
    other = {"success": "max", "bleu": "min"}
    result = tcup.pareto(folder, objectives=other, say=said.append)
    assert (result["objectives"], scores(result["front"])) == (other, [(90, 16), (70, 12)])
    assert (scores(result["dropped"]), result["dropped"][0]["checkpoint"]) == ([(85, 8)], None)
    assert "dropped the weights of 1 step" in said[0]

    picked = tcup.pick(folder, tmp_path / "best", objectives=other, best="bleu", **QUIZ)
    assert (scores([picked]), scores(picked["dropped"])) == ([(90, 16)], [(85, 8)])  # The floor still holds.
    done = invoke("pareto", folder, "--objectives", " success = MAX, bleu=minimise,")
    assert "85.00" in done.stdout and "dropped the weights" in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("success=max,blue=max", "reported 'blue' (did you mean 'bleu'?)"),
        ("success=most", "--objectives.success: should be 'max' or 'min'"),
        ("success,bleu", "METRIC=max"),
        ("bleu=max,bleu=min", "twice"),
        ("", "at least 1"),
    ],
)
def test_wrong_objectives_are_refused(sweep, invoke, text, message):
    with pytest.raises(tcup.InputError, match=re.escape(message)):
        invoke("pareto", sweep("sweep", [(90, 16)]), "--objectives", text)


def test_folders_must_agree_on_the_corpus_and_the_objectives(sweep, tmp_path):
    (tmp_path / "corpus").write_text("other")
    first, elsewhere = sweep("first", [(90, 16)]), sweep("elsewhere", [(90, 16)], tmp_path / "corpus")
    with pytest.raises(tcup.InputError, match=r"first and .*elsewhere used different corpora"):
        tcup.pick([first, elsewhere], tmp_path / "best", **QUIZ)
    narrow = sweep("narrow", [(95, 16)], objectives={"success": "max"})
    with pytest.raises(tcup.InputError, match=r"narrow has success=max\).*--objectives"):
        tcup.pareto([first, narrow])
    assert scores(tcup.pareto([first, narrow], objectives={"combined": "max"})["front"]) == [(95, 16)]
