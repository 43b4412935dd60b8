import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from act_corpora import write_frames

import tcup
from tcup.analysis.evaluate import start_conversation
from tcup.data.acts.corpus import state_of
from tcup.data.acts.prepared import prepare_corpus
from tcup.errors import InputError
from tcup.gdp.agent import load_agent
from tcup.gdp.conversation import Results
from tcup.spec.loading import load_spec
from tcup_trainables.generative_policy import TRAINABLE


def test_gdp_learns_the_generated_corpus(trained_gdp, tmp_path):
    scores = tcup.evaluate(trained_gdp["checkpoint"], predictions=tmp_path / "said.json", failures=True)
    assert [scores[name] for name in ("bpra", "bpra_own_state", "apra", "bleu")] == pytest.approx([100] * 4)
    assert scores["failures"] == []
    assert len(json.loads((tmp_path / "said.json").read_text())) == 20
    cost = scores["cost"]
    assert 0 < cost["policy_parameters"] < cost["parameters"]
    assert 0 < cost["sl_policy_seconds"] < cost["sl_seconds"]


def test_a_wrong_gold_state_misleads_the_next_turn_but_not_the_trackers_own(trained_gdp, restaurant_corpus):
    dialogue = next(
        d for d in restaurant_corpus.splits["test"] if d.turns[0].state.constraints == (("food", "thai"),)
    )
    first, second = dialogue.turns[:2]
    spoilt = replace(dialogue, turns=(replace(first, state=state_of({"food": "greek"}, ())), second))
    results = Results.of(load_agent(Path(trained_gdp["checkpoint"])), [spoilt])
    assert (results.metrics()["bpra"], results.own_state_bpra()) == (0, 50)


def test_e2ecm_on_frames_copies_unseen_values_and_has_no_apra(small_overrides, restaurants, tmp_path):
    frames = write_frames(tmp_path / "frames.json", dialogues=200)
    overrides = [*small_overrides, "sl.policy=e2ecm", "sl.epochs=8", "sl.optimiser=adamw", "sl.cues=count"]
    trained = tcup.train("gdp-frames", data=frames, out=tmp_path / "run", overrides=overrides)
    # Each dialogue has a budget of its own, and only k tells an offer from an apology.
    assert [trained["validation"][name] for name in ("bpra", "act_accuracy", "apra")] == [100, 100, None]

    checkpoint = Path(trained["checkpoint"])
    policy = tcup.load(checkpoint)
    said = [
        policy.respond("I can spend 12 at most.", history=["I'd like to go to Lima."], results=n)
        for n in (0, 3)
    ]
    assert said == ["I found nothing, I am afraid.", "I have a trip to [dst_city] for [price]USD."]
    evaluation = TRAINABLE.evaluate(checkpoint, prepare_corpus(frames), "test")
    breakdown = evaluation.breakdown()
    assert len(breakdown.statistics) == len(evaluation.transcripts()) == 10
    assert breakdown.metrics(breakdown.statistics.sum(0)).items() <= evaluation.metrics.items()
    with pytest.raises(InputError, match="this is DSTC2, not Frames"):
        tcup.evaluate(checkpoint, data=restaurants)
    with pytest.raises(InputError, match="chat needs a gdp-dstc2 checkpoint"):
        start_conversation(checkpoint)


@pytest.mark.parametrize("space", ["gdp-dstc2", "gdp-frames"])
def test_a_space_can_be_searched_and_holds_table_2(space):
    spec = load_spec(space)
    assert spec.searches
    rows = {(trial.settings["sl"].policy, "rl" in trial.settings) for trial in spec.variant_trials()}
    assert rows == {(policy, rl) for policy in ("gdp", "e2ecm", "cdm") for rl in (False, True)}


def test_without_data_the_download_command_is_named(tcup_cli, tmp_path):
    done = tcup_cli("train", "gdp-dstc2", "--out", tmp_path / "run")
    assert done.returncode == 2
    assert "tcup data download dstc2" in done.stderr


def test_a_spec_is_checked_without_torch():
    code = "import sys, tcup.spec.loading as s; s.load_spec('gdp-dstc2'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=900) == "False\n"


@pytest.mark.ray
def test_the_sweep_commands_need_no_special_case(
    restaurants, small_overrides, trained_gdp, tcup_cli, tmp_path
):
    # With its dropout fixed, every trial shares the supervised stage that is already trained.
    options = [f"--set={override}" for override in [*small_overrides, "tracking=false"]]
    options += ["--data", restaurants, "--reuse", trained_gdp["folder"]]
    done = tcup_cli("sweep", "gdp-dstc2", "--trials=2", "--out", tmp_path / "sweep", "--json", *options)
    assert done.returncode == 0, done.stderr
    assert [trial["state"] for trial in json.loads(done.stdout)["trials"]] == ["complete"] * 2

    front = tcup.pareto(tmp_path / "sweep")
    assert front["reports_on"] == "held-out part of train"
    assert front["front"][0]["metrics"]["apra"] == 100
    picked = tcup.pick(tmp_path / "sweep", to=tmp_path / "best")
    assert (picked["validation"]["apra"], picked["test"]["bpra"]) == (100, 100)
    assert tcup.load(tmp_path / "best").respond("thai food") == "What part of town?"
    tcup.report(tmp_path / "sweep", to=tmp_path / "report.html")
    assert "held-out part of train" in (tmp_path / "report.html").read_text("utf-8")


def test_shares_that_hold_out_other_dialogues_are_never_mixed(restaurants, tmp_path):
    def train(name, share, **options):
        overrides = {"data.train_fraction": share, "sl.epochs": 1, "rl.epochs": 1}
        overrides |= {f"sl.{size}": 8 for size in ("embedding", "hidden", "policy_hidden")}
        return tcup.train("gdp-dstc2", data=restaurants, out=tmp_path / name, overrides=overrides, **options)

    small = train("small", 0.2, until="sl")
    train("larger", 0.3, until="sl")
    with pytest.raises(InputError, match="do not compare"):
        tcup.pareto([tmp_path / "small", tmp_path / "larger"])
    with pytest.raises(InputError, match="another share"):
        tcup.train("gdp-dstc2", data=restaurants, out=tmp_path / "more", start_from=small["checkpoint"])
