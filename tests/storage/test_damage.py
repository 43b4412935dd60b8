"""Damage to a sweep is named, and the command that made the sweep trains the stage again."""

import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tcup
from tcup.files import remove
from tcup.storage import manifest
from tcup.storage.checkpoint import open_checkpoint
from tcup.storage.checksums import Damaged
from tcup.storage.lease import hold_lease
from tcup.storage.schema import StageRun
from tcup.storage.sweep import SweepStorage

TOY = {"trainable": "toy:TRAINABLE"}
SMALL = (
    *("trials=3", "sampler=random", "sl.latent={kind: gaussian}", "sl.epochs=2", "rl.epochs=2"),
    *("resources.launcher=local", "tracking=false"),
)
HARMS = {
    "cut short": lambda content, at: content[: at % len(content)],
    "emptied": lambda content, at: b"",
    "deleted": lambda content, at: None,
    "a byte changed": lambda content, at: flipped(content, at % len(content)),
    "a digit changed": lambda content, at: flipped(content, nth_digit(content, at)),
}


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def nth_digit(content, n):
    places = [at for at, byte in enumerate(content) if byte in b"0123456789"] or [0]
    return places[n % len(places)]


def harm(file, how, at=25):
    if (content := HARMS[how](file.read_bytes(), at)) is None:
        file.unlink()
    else:
        file.write_bytes(content)


def curves(state):
    return {
        key: (run.state, run.kept, run.dropped, [(r.step, r.metrics) for r in run.reports])
        for key, run in state.stages.items()
    }


def outcome(command):
    """Its result, or the message with which it stopped."""
    try:
        return command()
    except tcup.TcupError as error:
        return str(error)


def test_after_damage_to_any_one_file_each_command_is_right_or_names_it(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)
    folder, whole, policy = tmp_path / "sweep", tmp_path / "whole", tmp_path / "policy"

    def essence(status):
        trials = [[each[key] for key in ("id", "state", "params", "metrics")] for each in status["trials"]]
        return trials, status["front"], status["stopped_by"]

    def pick():
        return tcup.pick(folder, policy, **TOY)["test"], (policy / "weights.json").read_text()

    def sweep():
        return essence(tcup.run_sweep(toy, out=folder, overrides=SMALL))

    def reuse():
        shutil.rmtree(tmp_path / "other", ignore_errors=True)
        return tcup.train(toy, out=tmp_path / "other", overrides=SMALL, reuse=[folder])["validation"]

    swept = sweep()
    points = [point["checkpoint"] for point in swept[1]]
    commands = {
        "status": lambda: essence(tcup.status(folder)),
        "pareto": lambda: tcup.pareto(folder, evaluate=True, **TOY)["front"],
        "pick": pick,
        "evaluate": lambda: [tcup.evaluate(each, **TOY) for each in points],
        "compare": lambda: tcup.compare(points[:2], **TOY),
        "reuse": reuse,
    }
    right = {name: command() for name, command in commands.items()}
    shutil.copytree(folder, whole)
    names = sorted(path.relative_to(whole) for path in whole.rglob("*.json") if path.name != "driver.json")

    @settings(max_examples=40, phases=[Phase.generate])
    @given(st.sampled_from(names), st.sampled_from(list(HARMS)), st.integers(0, 10_000))
    def check(name, how, at):
        shutil.rmtree(folder)
        shutil.copytree(whole, folder)
        harm(folder / name, how, at)
        for command in commands:
            result = outcome(commands[command])
            assert result == right[command] or (isinstance(result, str) and name.as_posix() in result), (
                command
            )
        result = outcome(sweep)
        if isinstance(result, str):
            assert name.parts[0] in ("sweep.json", "trials") and name.as_posix() in result
            assert "Restore it from a copy" in result
        elif (name.as_posix(), how) == ("trials/00002.json", "deleted"):  # A new trial takes its place.
            assert result[0][:2] == swept[0][:2] and result[0][2][:2] == [2, "complete"]
        else:
            assert result == swept
            assert all(commands[each]() == right[each] for each in ("status", "pick", "evaluate"))

    check()


@pytest.mark.parametrize("lost", ["stages/{key}", "stages/{key}/stage.json", "counts.json"])
def test_a_lost_entry_stops_a_reader_and_the_same_command_makes_up_for_it(sweep_here, tmp_path, lost):
    first, folder = sweep_here(*SMALL), tmp_path / "sweep"
    key = first.trials[2].stages[1]
    remove(folder / lost.format(key=key))
    if lost == "counts.json":  # As after a driver that was killed. The checkpoints then tell of the loss.
        lost = "stages/{key}/stage.json"
        remove(folder / lost.format(key=key))
    with pytest.raises(Damaged, match=f"{lost.format(key=key)}.* is missing.*give the command"):
        tcup.pareto(folder)
    assert curves(sweep_here(*SMALL)) == curves(first)


def test_the_advice_for_a_damaged_trial_works(sweep_here, tmp_path):
    first, folder = sweep_here(*SMALL), tmp_path / "sweep"
    harm(folder / "trials/00001.json", "a digit changed")
    for number in (1, 2):
        with pytest.raises(Damaged, match=r"trials/00001\.json.*delete it and the later files"):
            sweep_here(*SMALL)
        (folder / f"trials/0000{number}.json").unlink()
    with pytest.raises(Damaged, match=r"trials/00001\.json is missing .the first of 2"):
        tcup.status(folder)
    again = sweep_here(*SMALL)
    assert [again.status(trial) for trial in again.trials.values()] == ["complete"] * 3
    assert again.trials[0] == first.trials[0]


@pytest.mark.parametrize("lost", ["blends/00001.json", "stages/b/stage.json", "trials/00002.json"])
def test_a_driver_deletes_a_blend_that_is_damaged_or_has_lost_its_trial(sweep_here, tmp_path, lost):
    first, storage = sweep_here(*SMALL), SweepStorage.open(tmp_path / "sweep")
    trial = first.trials[2]
    recipe = {"sl": trial.settings["sl"], "blend": {"trials": [0, 2]}}
    storage.write_stage(StageRun(key="b", name="blend", state="complete"))
    storage.write_trial(
        trial.model_copy(update={"id": -1, "settings": recipe, "stages": [trial.stages[0], "b"]})
    )
    assert list(sweep_here(*SMALL).blends) == [-1]
    harm(tmp_path / "sweep" / lost, "cut short" if lost.startswith("blends") else "deleted")
    with pytest.raises(Damaged, match=lost):
        storage.read()
    assert sweep_here(*SMALL).blends == {}


def test_status_lists_a_damaged_checkpoint_of_the_front(sweep_here, tmp_path, caplog):
    name = f"{sweep_here(*SMALL).front()[0].path}/weights.json"
    harm(tmp_path / "sweep" / name, "a digit changed")
    [listed] = tcup.status(tmp_path / "sweep")["damage"]
    assert listed == f"{tmp_path}/sweep/{name} is damaged: it does not match its checksum"
    assert name in caplog.text


def test_other_spacing_a_byte_order_mark_and_clutter_are_no_damage(sweep_here, tmp_path):
    first, folder = sweep_here(*SMALL), tmp_path / "sweep"
    for file in folder.rglob("*.json"):
        if file.name != "weights.json":
            text = json.dumps(json.loads(file.read_text()), indent=4)
            file.write_text(text, "utf-8-sig" if file.name == "stage.json" else "utf-8", newline="\r\n")
    for place in [folder, *(path for path in folder.rglob("*") if path.is_dir())]:
        for name in (".DS_Store", "._00000.json", "Thumbs.db"):
            (place / name).write_bytes(b"\0\1")
    assert sweep_here(*SMALL) == first
    assert tcup.pick(folder, tmp_path / "policy", **TOY)["damage"] == []
    assert sorted(os.listdir(tmp_path / "policy")) == ["provenance.json", "weights.json"]


@pytest.mark.parametrize("name", ["state/1/0/state.json", "checkpoints/1/weights.json"])
@pytest.mark.parametrize("how", ["deleted", "a digit changed"])
def test_a_stage_that_cannot_resume_starts_over(sweep_here, tmp_path, caplog, name, how):
    first = sweep_here("trials=1", "keep=all")
    storage, run = SweepStorage.open(tmp_path / "sweep"), first.stages[first.trials[0].stages[1]]
    state = manifest.with_checksums(lambda folder: (folder / "state.json").write_text("[1]"))
    storage.store.put_folder(f"stages/{run.key}/state/1/0", state)
    storage.write_stage(
        run.changed(state="pending", reports=run.reports[:1], kept=[1], best_step=1, resume_step=1)
    )
    harm(tmp_path / "sweep/stages" / run.key / name, how)
    assert curves(sweep_here("trials=1", "keep=all")) == curves(first)
    assert name in caplog.text


def test_a_checkpoint_that_nothing_needs_is_trained_again_only_on_request(sweep_here, tmp_path):
    scripts = (*SMALL, "start=[{rl.script: [[1, 1], [2, 2]]}]")
    first = sweep_here(*scripts)
    lost = first.chosen(first.trials[1])
    shutil.rmtree(tmp_path / "sweep" / lost.path)
    assert sweep_here(*scripts) == first
    with pytest.raises(Damaged, match=rf"is missing\. To repair it.*delete .*{lost.stage}/stage\.json"):
        tcup.evaluate(tmp_path / "sweep" / lost.path, **TOY)
    (tmp_path / "sweep/stages" / lost.stage / "stage.json").unlink()
    sweep_here(*scripts)
    assert tcup.evaluate(tmp_path / "sweep" / lost.path, **TOY)["bleu"] == 2


def test_a_running_sweep_cannot_take_an_open_checkpoint_away_and_a_deleted_one_is_no_damage(
    sweep_here, tmp_path
):
    state = sweep_here(*SMALL)
    storage, checkpoint = SweepStorage.open(tmp_path / "sweep"), state.front()[0]
    place, run = tmp_path / "sweep" / checkpoint.path, state.stages[checkpoint.stage].changed(kept=[])
    with hold_lease(storage.store), open_checkpoint(place, TOY["trainable"]) as opened:
        storage.write_stage(run)
        storage.tidy_stage(run)
        assert json.loads((opened.folder / "weights.json").read_text())[1] == checkpoint.metrics["bleu"]
    with pytest.raises(tcup.InputError, match="does not keep this checkpoint"):
        tcup.evaluate(place, **TOY)


def test_linked_weights_are_hashed_once_and_later_damage_is_not_signed_off(tmp_path, monkeypatch):
    hashed, plain = [], manifest._sum
    parent, child = tmp_path / "parent", tmp_path / "child"
    parent.mkdir(), child.mkdir()
    manifest.with_checksums(lambda folder: (folder / "big").write_bytes(bytes(2**20)))(parent)
    monkeypatch.setattr(manifest, "_sum", lambda path: hashed.append(path) or plain(path))
    for _ in range(2):
        manifest.verify(parent, "parent", checkpoint=False)
    harm(parent / "big", "cut short")
    manifest.with_checksums(lambda folder: os.link(parent / "big", folder / "frozen"))(child)
    assert hashed == [parent / "big"]
    with pytest.raises(Damaged, match="child/frozen is damaged: it has 25 bytes, not 1,048,576"):
        manifest.verify(child, "child", checkpoint=False)


def test_the_copy_of_the_corpus_leaves_out_sweeps_and_is_made_again_when_damaged(sweep_here, tmp_path):
    sweep_here("trials=1", out="project/sweeps/first")
    (tmp_path / "project/corpus.txt").write_text("1 2 3")
    storage = SweepStorage.open(tmp_path / "project/sweeps/first")
    storage.put_data(tmp_path / "project")
    assert len(list(tmp_path.rglob("trials"))) == 1
    harm(Path(storage.store.uri("data/corpus.txt")), "a digit changed")
    with pytest.raises(Damaged, match=r"data/corpus\.txt"):
        storage.fetch_data()
    storage.put_data(tmp_path / "project")
    assert (storage.fetch_data() / "corpus.txt").read_text() == "1 2 3"
