"""The commands that need no Ray, on the toy."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

import tcup

TOY = "toy:TRAINABLE"


def test_train_needs_no_ray_and_its_folder_reads_like_a_sweep(invoke, toy, tmp_path):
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


def test_a_failure_is_shown_with_its_cause_as_plain_text(invoke, toy, tmp_path):
    with pytest.raises(tcup.TcupError, match=r"trial 0, rl: RuntimeError: the toy \[bold\]broke") as failure:
        tcup.train(toy, out=tmp_path, overrides=["rl.fault=raise"])
    assert failure.value.exit_code == 1
    shown = invoke("status", tmp_path, "--trace").stdout
    assert "Failed: rl of trial 0: RuntimeError: the toy [bold]broke[/bold]" in shown
    assert "in go_wrong" in shown and "demo scores" in shown


def test_a_checkpoint_stands_alone_and_finds_its_corpus_again(invoke, toy, tmp_path):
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
        "data_share": 1,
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


NOISY = """
import atexit, ctypes, subprocess
from toy import TRAINABLE

subprocess.run(["echo", "from a child"])
ctypes.CDLL(None).printf(b"from C, at exit")
atexit.register(print, "from Python, at exit")
"""


def test_stdout_holds_only_the_result_and_its_failures_give_no_traceback(toy, tmp_path):
    checkpoint = tcup.train(toy, out=tmp_path / "run")["checkpoint"]
    (tmp_path / "noisy.py").write_text(NOISY)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(toy.parent)}, "text": True}

    def run(stdout, *arguments):
        command = [sys.executable, "-m", "tcup", *arguments]
        return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, **options)

    done = run(subprocess.PIPE, "evaluate", checkpoint, "--trainable=noisy:TRAINABLE", "--json")
    assert json.loads(done.stdout)["split"] == "test"
    assert all(noise in done.stderr for noise in ("from a child", "from C", "from Python"))

    reader, writer = os.pipe()
    os.close(reader)
    done = run(writer, "status", "run")
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, "")
    if os.path.exists("/dev/full"):
        with open("/dev/full", "w") as full:
            done = run(full, "status", "run", "--json")
        assert (done.returncode, done.stderr) == (1, "error: [Errno 28] No space left on device\n")


def test_every_public_name_exists():
    assert all(getattr(tcup, name).__name__ == name for name in tcup.__all__)
