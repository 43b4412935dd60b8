"""What a release stored opens whole, resumes and extends, also once a stage has gained a setting."""

import dataclasses
import json
import os
from pathlib import Path

import probes
import pytest
from pydantic import create_model

import tcup
from tcup.dialogue.conversation import UserTurn


def stage_files(folder):
    """The content of each complete stage's files."""
    runs = {path.parent: json.loads(path.read_text()) for path in Path(folder).glob("stages/*/stage.json")}
    complete = [stage for stage, run in runs.items() if run["state"] == "complete"]
    return {file: file.read_bytes() for stage in complete for file in stage.rglob("*") if file.is_file()}


@pytest.fixture
def new_settings(monkeypatch):
    """Every built-in stage gains a setting with a default, as it might in a later release."""
    for method in map(probes.trainable, ("tcup", "gdp")):
        stages = [
            dataclasses.replace(
                stage, settings=create_model("Later", __base__=stage.settings, added=(bool, False))
            )
            for stage in method.stages
        ]
        monkeypatch.setattr(method, "stages", stages)


def test_a_finished_sweep_has_its_front_and_needs_no_more_work(release, new_settings):
    before = stage_files("finished")
    result = tcup.run_sweep(probes.TCUP, out="finished", trials=2)
    assert [point["metrics"] for point in result["front"]] == release.front
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 2
    assert stage_files("finished") == before
    picked = tcup.pick("finished", "picked", allow_flagged=True)
    assert Path("picked/weights.safetensors").read_bytes() == (
        Path("tcup-checkpoint/weights.safetensors").read_bytes()
    )
    assert picked["test"]["bleu"] == pytest.approx(release.checkpoints["tcup-checkpoint"]["scores"]["bleu"])


def test_a_finished_sweep_extends_from_its_stored_supervised_stage(release, new_settings, sweep_here):
    before = stage_files("finished")
    state = sweep_here("trials=3", spec=probes.TCUP, out=release.folder / "finished")
    assert [state.status(trial) for trial in state.trials.values()] == ["complete"] * 3
    assert sorted(run.name for run in state.stages.values()) == ["rl", "rl", "rl", "sl"]
    assert before.items() < stage_files("finished").items()


def test_another_sweep_reuses_its_stages(release, new_settings):
    result = tcup.train(probes.TCUP, out="other", reuse=["finished"])
    assert [stage["reused"] for stage in result["stages"]] == [True, True]


@pytest.mark.parametrize(("name", "spec"), [("packed", probes.PACKED), ("system", probes.SYSTEM)])
@pytest.mark.parametrize("release", ["b703bf7"], indirect=True)
def test_a_packed_sweep_and_a_whole_system_open_and_extend(name, spec, release, new_settings):
    before, stored = stage_files(name), tcup.status(name)
    assert [point["metrics"] for point in stored["front"]] == release.fronts[name]
    # A whole system's rules are today's, so of its stages only the tracker must score as it did.
    metric = "joint_goal_accuracy" if name == "system" else "combined"
    made = {
        file.parent: json.loads(file.read_text())
        for file in Path(name).glob("stages/*/checkpoints/*/provenance.json")
    }
    trackers = [folder for folder, each in made.items() if each["stage"] == "tracker"]
    for folder in trackers or [Path(os.path.relpath(point["checkpoint"])) for point in stored["front"]]:
        scores = tcup.evaluate(folder, split="validation")
        assert scores[metric] == pytest.approx(made[folder]["validation"][metric])

    trials = len(stored["trials"]) + 1
    extended = tcup.run_sweep(spec, out=name, trials=trials)
    assert [trial["state"] for trial in extended["trials"]] == ["complete"] * trials
    assert len(extended["stages"]) == len(stored["stages"]) + 1
    after = stage_files(name)
    # `keep: front` deletes the weights that the new trial beats, and notes that in stage.json.
    assert all(
        after.get(file, content) == content for file, content in before.items() if file.name != "stage.json"
    )


def of_each_release(names, later):
    """Only the releases from b703bf7 on stored `later`."""
    cases = [(release, name) for release in ("2e0acb3", "b703bf7") for name in names] + [("b703bf7", later)]
    return pytest.mark.parametrize(("release", "name"), cases, indirect=["release"])


@of_each_release(["killed", "killed-gdp"], "killed-pack")
def test_a_killed_run_resumes_to_the_results_that_the_release_reached(
    name, release, new_settings, sweep_here
):
    before = stage_files(name)
    killed, *_ = [run for run in tcup.status(name)["stages"] if run["state"] == "pending" and run["step"]]
    first_report = json.loads(Path(name, "stages", killed["key"], "stage.json").read_text())["reports"][0]
    if name != "killed-gdp":
        sweep_here(spec=f"{name}.yaml", out=release.folder / name)
    else:
        tcup.train(f"{name}.yaml", data="dstc2", out=name)

    assert {trial["state"] for trial in tcup.status(name)["trials"]} == {"complete"}
    assert before.items() < stage_files(name).items()
    for key, released in release.resumed[name]["reports"].items():
        reports = json.loads(Path(name, "stages", key, "stage.json").read_text())["reports"]
        assert key != killed["key"] or reports[0] == first_report
        for report, metrics in zip(reports, released, strict=True):
            losses = {metric: value for metric, value in metrics.items() if metric.endswith("loss")}
            assert {metric: report["metrics"][metric] for metric in losses} == pytest.approx(
                losses, rel=0.02, abs=1e-3
            )


def test_an_ablation_is_compared_again_without_training(release, new_settings):
    before = stage_files("ablation")
    result = tcup.ablate(probes.ABLATION, out="ablation", split="test")
    assert stage_files("ablation") == before
    for variant, released in zip(result["variants"], release.ablation, strict=True):
        assert (variant["name"], variant["seeds"]) == (released["name"], released["seeds"])
        assert variant["metrics"]["bleu"]["mean"] == released["metrics"]["bleu"]["mean"]


@pytest.mark.parametrize("release", ["b703bf7"], indirect=True)
def test_a_whole_system_answers_as_it_did_but_asks_before_it_books(release):
    system = tcup.load("system-checkpoint")
    assert system.respond(probes.TURN) == release.checkpoints["system-checkpoint"]["response"]
    chat, state = system.converse(), {"restaurant": {"area": "north", "people": "2"}}
    asked = chat.answer(UserTurn("there are two of us", state))
    assert asked["response"].endswith("for 2?") and not asked["bookings"]
    assert chat.reply("Yes, please.")["bookings"].keys() == {"restaurant"}


@pytest.mark.parametrize("name", ["tcup-checkpoint", "gdp-checkpoint"])
def test_a_checkpoint_scores_and_answers_as_it_did(name, release, new_settings):
    released = release.checkpoints[name]
    scores = tcup.evaluate(name, data="dstc2" if name == "gdp-checkpoint" else None)
    numbers = {key: value for key, value in released["scores"].items() if isinstance(value, float)}
    assert {key: scores[key] for key in numbers} == pytest.approx(numbers)
    assert tcup.load(name).respond(probes.TURN) == released["response"]


def test_a_registered_model_loads_and_answers(release, monkeypatch):
    import mlflow

    synced = tcup.sync("finished")
    assert synced["runs"] == 2
    monkeypatch.setenv("MLFLOW_TRACKING_URI", synced["tracking_uri"])
    model = mlflow.pyfunc.load_model("models:/released@champion")
    assert model.predict(probes.TURN) == [release.checkpoints["tcup-checkpoint"]["response"]]


@pytest.mark.parametrize("cut", [True, False])
def test_stored_weights_are_refused_once_cut_or_lost(release, cut):
    tcup.pick("finished", "picked", allow_flagged=True)
    good = Path("picked/weights.safetensors").read_bytes()
    for file in Path("finished/stages").rglob("weights.safetensors"):
        file.write_bytes(file.read_bytes()[:-1]) if cut else file.unlink()
    with pytest.raises(tcup.InputError, match=r"weights\.safetensors.* (damaged|missing)"):
        tcup.pick("finished", "picked", allow_flagged=True)
    assert Path("picked/weights.safetensors").read_bytes() == good
