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
    folder = sweep("sweep", [(90, 16), (85, 8), (88, 17), (70, 12)])
    said = []
    other = {"success": "max", "bleu": "min"}
    result = tcup.pareto(folder, objectives=other, say=said.append)
    assert (result["objectives"], scores(result["front"])) == (other, [(90, 16), (70, 12)])
    assert (scores(result["dropped"]), result["dropped"][0]["checkpoint"]) == ([(85, 8)], None)
    assert "dropped the weights of 1 step" in said[0]

    picked = tcup.pick(folder, tmp_path / "best", objectives=other, best="bleu", **QUIZ)
    assert (scores([picked]), scores(picked["dropped"])) == ([(70, 12)], [(85, 8)])
    done = invoke("pareto", folder, "--objectives", " success = MAX, bleu=minimise,")
    assert "85.00" in done.stdout and "weights were dropped" in done.stdout


def test_every_sweeps_floors_hold_under_any_objectives(sweep, tmp_path):
    strict, loose = sweep("strict", [(90, 16), (70, 12)], floors={"bleu": 14}), sweep("loose", [(95, 13)])
    assert scores(tcup.pareto([loose, strict])["front"]) == [(90, 16), (50, 20)]
    for objectives in ({"success": "max", "bleu": "min"}, {"success": "max"}):
        assert scores(tcup.pareto([loose, strict], objectives=objectives)["front"]) == [(90, 16)]


def test_systems_with_different_inputs_are_never_mixed(sweep, tmp_path):
    folders = [sweep("gold", [(90, 16)]), sweep("own", [(80, 16)], trainable="quiz:Whole")]
    with pytest.raises(tcup.InputError, match=r"gold is given 'gold' and .*own is given 'own'"):
        tcup.pareto(folders)
    checkpoints = [tcup.pareto(each)["front"][0]["checkpoint"] for each in folders]
    whole = tcup.evaluate(checkpoints[1], trainable="quiz:Whole")
    helped = tcup.evaluate(checkpoints[1], trainable="quiz:Whole", inputs="gold")
    assert [(each["inputs"], each["success"]) for each in (whole, helped)] == [("own", 79), ("gold", 89)]


def test_the_share_of_the_data_is_in_every_result_and_table(sweep, invoke, tmp_path):
    tenth, whole = sweep("tenth", [(90, 10)], trainable="quiz:Tenth"), sweep("whole", [(80, 16)])
    own = ("--trainable", "quiz:Tenth")
    point = tcup.pareto(tenth)["front"][0]["checkpoint"]
    for command in (
        ("status", tenth),
        ("pareto", tenth),
        ("pick", tenth, "--to", tmp_path / "best", *own),
        ("evaluate", tmp_path / "best", *own),
        ("compare", tmp_path / "best", point, *own),
    ):
        assert "trained on 10% of the data" in " ".join(invoke(*command).stdout.split()), command
        result = json.loads(invoke(*command, "--json").stdout)
        assert result.get("systems", [result])[0]["data_share"] == 0.1
    tcup.pareto([tenth, whole], to=tmp_path / "front.md")
    text = (tmp_path / "front.md").read_text()
    assert "| tenth | 0 | rl 1 | 10% | 90.00" in text and "| whole | 0 | rl 1 | 100% | 80.00" in text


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
