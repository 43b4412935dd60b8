"""Damage to a record is named, and the command that made the record repairs it."""

import json
import os
import shutil
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tcup
from tcup.execution.job import Worker
from tcup.execution.runner import run_job
from tcup.scheduler.local import run_in_process
from tcup.storage import manifest
from tcup.storage.checksums import Damaged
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

pytestmark = pytest.mark.filterwarnings("ignore:the sweep in")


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


@contextmanager
def without_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


def outcome(command):
    """Its result, or None if it refused, and all that it said."""
    with warnings.catch_warnings(storage=True) as caught:
        warnings.simplefilter("always")
        try:
            result, said = command(), ""
        except tcup.TcupError as error:
            result, said = None, str(error)
    return result, said + "".join(str(each.message) for each in caught)


def test_after_damage_to_any_one_file_each_command_is_right_or_names_it(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)
    folder, whole, policy = tmp_path / "sweep", tmp_path / "whole", tmp_path / "policy"

    def essence(status):
        trials = [[each[key] for key in ("id", "state", "params", "metrics")] for each in status["trials"]]
        return trials, status["front"], status["stopped_by"]

    def pick():
        return tcup.pick(folder, policy, **TOY) | {"weights": (policy / "weights.json").read_text()}

    def sweep():
        return essence(tcup.run_sweep(toy, out=folder, overrides=SMALL))

    def reuse():
        shutil.rmtree(tmp_path / "other", ignore_errors=True)
        return tcup.train(toy, out=tmp_path / "other", overrides=SMALL, reuse=[folder])["validation"]

    swept = sweep()
    points = [point["checkpoint"] for point in swept[1]]
    commands = {
        "status": lambda: essence(tcup.status(folder)),
        "pareto": lambda: tcup.pareto(folder, evaluate=True, **TOY),
        "pick": pick,
        "evaluate": lambda: [tcup.evaluate(each, **TOY) for each in points],
        "compare": lambda: tcup.compare(points[:2], **TOY),
        "reuse": reuse,
    }
    right = {name: command() for name, command in commands.items()}
    shutil.copytree(folder, whole)
    names = sorted(
        path.relative_to(whole) for path in whole.rglob("*") if path.is_file() and path.stat().st_size
    )

    @settings(max_examples=40, phases=[Phase.generate])
    @given(st.sampled_from(names), st.sampled_from(list(HARMS)), st.integers(0, 10_000))
    def check(name, how, at):
        shutil.rmtree(folder)
        shutil.copytree(whole, folder)
        harm(folder / name, how, at)
        for command in commands:
            result, said = outcome(commands[command])
            assert result == right[command] or name.as_posix() in said, command
        assert sweep() == swept
        with without_warnings():
            assert {
                name: commands[name]() for name in ("status", "pick", "evaluate")
            }.items() <= right.items()

    check()


def test_the_report_and_the_mirror_name_damage(sweep_here, tmp_path):
    sweep_here(*SMALL)
    harm(tmp_path / "sweep/trials/00002.json", "a digit changed")
    with pytest.warns(match="trials/00002.json is damaged"):
        result = tcup.report(tmp_path / "sweep", tmp_path / "report.html", **TOY)
    assert "trials/00002.json is damaged" in result["notes"][0]
    assert "trials/00002.json is damaged" in (tmp_path / "report.html").read_text()
    with pytest.warns(match="trials/00002.json is damaged"):
        assert tcup.sync(tmp_path / "sweep")["runs"] == 3


@pytest.mark.parametrize("spares", [True, False])
def test_a_lost_trial_and_a_lost_stage_are_named_and_made_up_for(sweep_here, tmp_path, spares):
    first, folder = sweep_here(*SMALL), tmp_path / "sweep"
    stage = folder / "stages" / first.trials[2].stages[1]
    (folder / "trials/00000.json").unlink()
    if spares:
        shutil.rmtree(stage)
    else:
        shutil.rmtree(folder / "spare")
        (stage / "stage.json").unlink()
    assert list(map(str, SweepStorage.open(folder).read().damage)) == [
        "trials/00000.json is missing",
        f"stages/{stage.name}/stage.json is missing",
    ]
    again = sweep_here(*SMALL)
    assert (curves(again), again.damage) == (curves(first), [])


def test_other_spacing_a_byte_order_mark_and_clutter_are_no_damage(sweep_here, tmp_path):
    first, folder = sweep_here(*SMALL), tmp_path / "sweep"
    for file in folder.rglob("*.json"):
        if file.name != "weights.json":
            text = json.dumps(json.loads(file.read_text()), indent=4)
            file.write_text(text, "utf-8-sig" if file.name == "stage.json" else "utf-8", newline="\r\n")
    for place in [folder, *(path for path in folder.rglob("*") if path.is_dir())]:
        for name in (".DS_Store", "._00000.json", "Thumbs.db"):
            (place / name).write_bytes(b"\0\1")
    with without_warnings():
        assert sweep_here(*SMALL) == first
        assert tcup.pick(folder, tmp_path / "policy", **TOY)["damage"] == []
    assert sorted(os.listdir(tmp_path / "policy")) == ["provenance.json", "weights.json"]


@pytest.mark.parametrize("name", ["state/1/0/state.json", "checkpoints/1/weights.json"])
@pytest.mark.parametrize("how", ["deleted", "a digit changed"])
def test_a_stage_that_cannot_resume_starts_over(planning, sweep_here, tmp_path, name, how):
    with planning("trials=1") as planner:
        job = planner.next_job(slots=1)
        planner.stop()
        run_job(job, Worker())
    harm(tmp_path / "sweep/stages" / job.key / name, how)
    with pytest.warns(match=name):
        assert curves(sweep_here("trials=1")) == curves(sweep_here("trials=1", out="alone"))


def test_a_parent_that_is_damaged_during_a_sweep_is_trained_again_once(planning, sweep_here, tmp_path):
    with planning(*SMALL, "retries=0") as planner:
        run_job(parent := planner.next_job(slots=1), Worker())
        planner.finished(parent.key)
        harm(tmp_path / "sweep/stages" / parent.key / "checkpoints/2/weights.json", "a digit changed")
        run_in_process(planner)
    assert curves(planner.storage.read()) == curves(sweep_here(*SMALL, out="alone"))


def test_a_checkpoint_that_nothing_needs_is_trained_again_only_once_someone_asks_for_it(sweep_here, tmp_path):
    scripts = (*SMALL, "start=[{rl.script: [[1, 1], [2, 2]]}, {rl.script: [[3, 3], [4, 4]]}]")
    first = sweep_here(*scripts)
    deleted, wanted = (first.chosen(first.trials[number]) for number in (1, 2))
    for each in (deleted, wanted):
        shutil.rmtree(tmp_path / "sweep" / each.path)
    with pytest.raises(tcup.InputError, match=r"is missing\. To repair it"):
        tcup.evaluate(tmp_path / "sweep" / wanted.path, **TOY)
    again = sweep_here(*scripts)
    assert again.stages[deleted.stage].reports == first.stages[deleted.stage].reports
    assert not again.has_weights(deleted)
    assert tcup.evaluate(tmp_path / "sweep" / wanted.path, **TOY)["bleu"] == wanted.metrics["bleu"]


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
