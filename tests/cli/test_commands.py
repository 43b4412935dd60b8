"""The commands that need no Ray, on the toy."""

import io
import json
import shutil
import signal
import subprocess
import sys

import pytest
from rich.console import Console
from typer.testing import CliRunner

import tcup
from tcup.cli import build_app, progress
from tcup.execution import in_process
from tcup.execution.capacity import Node
from tcup.spec.resources import Resources

TOY = "toy:TRAINABLE"


def invoke(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


def test_train_needs_no_ray_and_its_folder_reads_like_a_sweep(toy, tmp_path):
    absent = "import sys; sys.modules.update(dict.fromkeys(['ray', 'optuna', 'mlflow', 'pyarrow', 'torch']))"
    command = [
        sys.executable,
        "-c",
        f"{absent}; from tcup.cli import main; main()",
        "train",
        toy,
        "--out",
        tmp_path,
    ]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    trained = json.loads(done.stdout)
    assert trained["demo"]
    assert [stage["name"] for stage in trained["stages"]] == ["sl", "rl"]
    assert trained["stages"][0]["turns_per_second"] == pytest.approx(3 / (1 / 100 + 1 / 200 + 1 / 300))
    status = json.loads(invoke("status", tmp_path, "--json").stdout)
    assert trained["validation"].items() <= status["trials"][0]["metrics"].items()
    assert trained["checkpoint"] in [entry["checkpoint"] for entry in status["front"]]


def test_train_is_interrupted_with_the_signals_code(toy, tmp_path):
    command = [sys.executable, "-m", "tcup", "train", toy, "--out", tmp_path, "--set=rl.fault=hang"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as training:
        next(line for line in training.stderr if "rl 1/4" in line)
        training.terminate()
        assert training.wait(timeout=120) == 128 + signal.SIGTERM
    assert [stage["state"] for stage in tcup.status(tmp_path)["stages"]] == ["complete", "pending"]


def test_train_can_stop_after_a_stage_and_go_on_later(toy, tmp_path):
    [first] = tcup.train(toy, out=tmp_path, until="sl")["stages"]
    assert tcup.train(toy, out=tmp_path)["stages"][0] == first


def test_a_failure_is_shown_with_its_cause_as_plain_text(toy, tmp_path):
    with pytest.raises(tcup.TcupError, match=r"trial 0, rl: RuntimeError: the toy \[bold\]broke") as failure:
        tcup.train(toy, out=tmp_path, overrides=["rl.fault=raise"])
    assert failure.value.exit_code == 1
    shown = invoke("status", tmp_path, "--trace").stdout
    assert "Failed: rl of trial 0: RuntimeError: the toy [bold]broke[/bold]" in shown
    assert "in go_wrong" in shown and "demo scores" in shown


def test_a_checkpoint_stands_alone_and_finds_its_corpus_again(toy, tmp_path):
    corpus = tmp_path / "corpus"
    corpus.write_text("real")
    trained = tcup.train(toy, out=tmp_path / "run", data=corpus)
    copy = shutil.copytree(trained["checkpoint"], tmp_path / "copy")
    shutil.rmtree(tmp_path / "run")
    written = tmp_path / "responses.json"
    shown = invoke(
        "evaluate", copy, "--trainable", TOY, "--split=validation", "--predictions", written, "--json"
    )
    assert json.loads(shown.stdout) == trained["validation"] | {
        "split": "validation",
        "data": "toy corpus",
        "demo": False,
    }
    assert json.loads(written.read_text()) == {"split": "validation"}
    assert tcup.load(copy, trainable=TOY).respond("hello").startswith("hello [")
    corpus.write_text("edited")
    with pytest.raises(tcup.InputError, match="has changed since training"):
        tcup.evaluate(copy, trainable=TOY)
    moved = corpus.rename(tmp_path / "moved")
    with pytest.raises(tcup.InputError, match=r"no longer at .* pass --data"):
        tcup.evaluate(copy, trainable=TOY)
    assert tcup.evaluate(copy, data=moved, trainable=TOY)["success"] == trained["validation"]["success"] - 1


def test_a_checkpoint_cannot_have_a_module_imported(toy, tmp_path, monkeypatch):
    checkpoint = tmp_path / tcup.train(toy, out=tmp_path / "run")["checkpoint"]
    (tmp_path / "marker.py").write_text("open('imported', 'w').close()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    provenance = checkpoint / "provenance.json"
    provenance.write_text(provenance.read_text().replace(TOY, "marker:TRAINABLE"))
    with pytest.raises(tcup.InputError, match="--trainable marker:TRAINABLE"):
        tcup.load(checkpoint)
    assert not (tmp_path / "imported").exists()
    with pytest.raises(tcup.InputError, match="a sweep, not a checkpoint"):
        tcup.load(tmp_path / "run")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set=rl.epoch=1"], "did you mean 'epochs'"),
        (["--set=rl.epochs"], "KEY=VALUE"),
        (["--set=resources.cpus=100000"], "100000 CPUs"),
        (["--reuse=nowhere"], "nowhere: not a sweep"),
    ],
)
def test_bad_input_exits_with_2_before_anything_is_written(tcup_cli, toy, tmp_path, arguments, cause):
    done = tcup_cli("sweep", toy, *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_dry_run_lists_what_is_left_and_writes_nothing(toy, sweep_here, tmp_path):
    settings = ["rl.pause=0.05", "rl.epochs=8", "concurrency=2"]
    sweep_here("trials=1", *settings)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    plan = tcup.plan_sweep(toy, out=tmp_path / "sweep", trials=2, overrides=settings)
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert [stage["state"] for stage in plan["stages"]] == ["complete", "complete", "pending", "pending"]
    assert plan["estimate"]["stage_seconds"] >= 8 * 0.05
    assert plan["estimate"]["disk_bytes"] > 0
    assert [stage["key"] for stage in plan["stages"]] == list(sweep_here("trials=2", *settings).stages)


def test_the_live_table_shows_the_trials_and_the_front(sweep_here, monkeypatch):
    screen = Console(
        file=io.StringIO(), force_terminal=True, width=120, height=40, _environ={"TERM": "xterm"}
    )
    monkeypatch.setattr(progress, "console", lambda stderr: screen)
    snapshot = sweep_here("trials=2", listeners=[progress.progress_listener()])
    shown = screen.file.getvalue()
    assert "toy: 2 complete" in shown and "Front (validation, demo scores)" in shown
    assert f"{snapshot.front()[0].metrics['success']:.2f}" in shown


def test_every_public_name_exists():
    assert all(getattr(tcup, name).__name__ == name for name in tcup.__all__)


def test_train_takes_every_cpu_unless_it_is_told_otherwise(monkeypatch):
    monkeypatch.setattr(in_process, "this_machine", lambda requests: Node(cpus=8))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert in_process.local_worker(Resources()).threads == 8
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert in_process.local_worker(Resources()).threads == 2
    assert in_process.local_worker(Resources(cpus=4)).threads == 4


def test_a_spec_of_python_values_resumes(toy, tmp_path):
    overrides = {"rl.epochs": 1, "rl.script": [(80, 15)]}
    assert tcup.train(toy, out=tmp_path, overrides=overrides) == tcup.train(
        toy, out=tmp_path, overrides=overrides
    )
