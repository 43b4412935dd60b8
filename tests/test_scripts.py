"""Stages that are commands."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml

import tcup
from tcup.errors import InputError, TcupError
from tcup.spec.loading import load_spec

ROOT = Path(__file__).parents[1]
HERE = {"resources": {"launcher": "local"}, "tracking": False}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes a spec beside its script, in another folder than the working one."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project").mkdir()
    shutil.copy(ROOT / "tests/plugins/stage.sh", tmp_path / "project")

    def write(evaluate=None, **keys):
        stages = {
            "first": {"command": ["./stage.sh", "{out}", "none"], "select": "score"},
            "second": {"command": ["sh", "stage.sh", "{out}", "{parent}"], "select": "score"},
        }
        spec = {
            "trainable": {"stages": stages, "evaluate": evaluate},
            "second": {"gain": {"choice": [1, 2, 3]}},
        }
        (tmp_path / "project/spec.yaml").write_text(yaml.safe_dump(spec | HERE | keys, sort_keys=False))
        return "project/spec.yaml"

    return write


def python(code, *words, **keys):
    stage = {"command": [sys.executable, "-c", f"import json, os, sys, time\n{code}", "{out}", *words]}
    return {"trainable": {"stages": {"only": stage | {"select": "loss"}}}, "trials": 1, **HERE, **keys}


SAVE = "open(sys.argv[1] + '/model', 'w').close()\n"


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def has_ended(number):
    try:
        return psutil.Process(int(number)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_stages_are_shared_and_settings_arrive_as_text(project):
    hostile = "$(touch made) ; {out} 'é' *"
    spec = project(
        first={"name": hostile, "on": True, "unset": None, "sizes": [1, 2], "copy": {"rate": 1e-3}}
    )
    swept = tcup.run_sweep(spec, out="sweep")
    assert [each["name"] for each in swept["stages"]] == ["first", "second", "second", "second"]
    picked = tcup.pick("sweep", "model")
    assert (picked["params"], picked["validation"], picked["test"]) == ({"second.gain": 3}, {"score": 9}, {})
    expected = [f"--name={hostile}", "--on=true", "--sizes=[1, 2]", "--copy.rate=0.001"]
    assert Path("model/parent-flags").read_text().splitlines() == expected
    assert not Path("made").exists()
    log = Path("sweep/stages", swept["stages"][0]["key"], "output.log").read_text()
    assert "starting" in log and log.count("not a report") == 3
    with pytest.raises(InputError, match="no `evaluate` command"):
        tcup.evaluate("model")


def test_an_edit_to_the_script_is_noticed_between_runs_and_during_one(project):
    tcup.run_sweep(project(), out="sweep", trials=1)
    with open("project/stage.sh", "a") as script:
        script.write("echo '#' >>$0\n")
    with pytest.raises(InputError, match="the code of the script has changed"):
        tcup.run_sweep(project(), out="sweep", trials=2)
    with pytest.raises(TcupError, match="has changed since the sweep started"):
        tcup.run_sweep(project(), out="other", trials=2)


def test_a_stored_command_runs_only_for_one_who_swept_it_or_names_its_spec(project, monkeypatch, tmp_path):
    scorer = 'touch ran; echo "{\\"score\\": $(wc -l <$0/flags), \\"$1\\": 1}"'
    spec = project(evaluate=["sh", "-c", scorer, "{checkpoint}", "{split}"])
    tcup.run_sweep(spec, out="sweep")
    picked = tcup.pick("sweep", "model", confirm=2)
    assert picked["test"] == {"score": 1, "test": 1}
    assert picked["confirmation"]["metrics"]["score"]["mean"] == 9
    Path("ran").unlink()
    monkeypatch.setenv("TCUP_CACHE", str(tmp_path / "someone else"))
    with pytest.raises(InputError, match=r"--trainable SPEC\.yaml"):
        tcup.evaluate("model")
    assert not Path("ran").exists()
    assert tcup.evaluate("model", trainable=spec)["score"] == 1


@pytest.mark.parametrize("steps", [None, "steps"])
def test_weak_trials_are_pruned_whether_or_not_the_length_is_stated(project, steps):
    gains = {"gain": {"choice": [9, 8, 7, 1]}, "steps": 8}
    spec = project(second=gains, early_stopping=True, start=[{"second.gain": gain} for gain in (8, 7, 1)])
    swept = tcup.run_sweep(spec, out="sweep", overrides={"trainable.stages.second.steps": steps})
    assert [trial["state"] for trial in swept["trials"]] == ["complete"] * 3 + ["pruned"]
    assert tcup.pick("sweep", "model")["validation"] == {"score": 72}


def test_the_cpu_time_of_its_children_counts_and_lines_of_one_step_are_joined(tmp_path):
    code = """
if not os.fork():
    while time.process_time() < 0.6: pass
    os._exit(0)
os.wait()
print('\\r10%\\r{"step": 5, "loss": 2}\\r\\n{"step": 7, "loss": 1}\\n[1]\\n{"config": "a"}')
sys.stdout.buffer.write(b'\\xff\\n{"step": 7, "size": 4}')
"""
    [stage] = tcup.run_sweep(python(SAVE + code), out=tmp_path)["stages"]
    assert stage["cpu_seconds"] >= 0.6
    [point] = tcup.pareto(tmp_path)["front"]
    assert (point["step"], point["metrics"]) == (7, {"loss": 1, "size": 4})


@pytest.mark.parametrize("kind", ["file", "folder"])
def test_data_is_a_file_or_a_folder_and_a_change_to_it_is_noticed(tmp_path, kind):
    (tmp_path / "a.txt").write_text("4")
    source, inner = (tmp_path / "a.txt", "") if kind == "file" else (tmp_path, "/a.txt")
    spec = python(SAVE + "print(json.dumps({'loss': int(open(sys.argv[2]).read())}))", "{data}" + inner)
    with pytest.raises(InputError, match="pass --data"):
        tcup.run_sweep(spec, out=tmp_path / "sweep")
    for _ in range(2):
        assert tcup.train(spec, data=source, out=tmp_path / "sweep")["validation"] == {"loss": 4}
    (tmp_path / "a.txt").write_text("5")
    with pytest.raises(InputError, match="corpus fingerprint"):
        tcup.run_sweep(spec, data=source, out=tmp_path / "sweep")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1 / 0", r"exited with 1\. Its log is \S+output\.log\nIts last lines:(.|\n)*ZeroDivisionError"),
        (SAVE + "print({'loss': 1})", r'never reported; it should print JSON lines, like \{"loss": 0\.5\}'),
        (
            "print(json.dumps({'loss': 1}))",
            r"wrote no checkpoint; it should save files in the folder \{out\}",
        ),
        (SAVE + "print(json.dumps({'acc': 1}))", r"did not report 'loss' \(it reported acc\)"),
        (SAVE + "print(json.dumps({'loss': float('nan')})); time.sleep(600)", "loss is NaN at step 1"),
        ("os.kill(os.getpid(), 9)", "died 3 times"),
    ],
)
def test_a_failure_says_what_was_expected(tmp_path, code, message):
    with pytest.raises(TcupError, match=message):
        tcup.run_sweep(python(code), out=tmp_path)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"command": "sh a.sh {out}"}, "should be a list of words"),
        ({"command": ["sh a.sh", "{out}"]}, "'sh a.sh' is not a program that can be found"),
        ({"command": ["sh", "{out}", "{parent}"]}, r"\{parent\} means nothing here"),
        ({"command": ["sh"]}, r"needs \{out\}"),
        ({"comand": ["sh", "{out}"]}, "did you mean 'command'"),
    ],
)
def test_a_wrong_command_is_refused_with_the_spec(stage, message):
    with pytest.raises(InputError, match=f"trainable.stages.a.*{message}"):
        load_spec({"trainable": {"stages": {"a": stage | {"select": "loss"}}}})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stop_reaches_the_whole_process_group(project, number):
    spec = project(first={"trace": "trace", "pause": 600})
    driver = subprocess.Popen([sys.executable, "-m", "tcup", "sweep", spec, "--out", "sweep"])
    try:
        wait_for(lambda: Path("trace").exists() and Path("trace").read_text().endswith("\n"))
    finally:
        driver.send_signal(number)
        driver.wait()
    wait_for(lambda: has_ended(Path("trace").read_text().split()[1]), 30)
    assert tcup.status("sweep")["trials"][0]["state"] != "failed"


@pytest.mark.ray
@pytest.mark.corpora
def test_the_example_is_swept_on_ray_killed_and_resumed_with_its_first_stage_run_once(
    tmp_path, tcup_cli, monkeypatch
):
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache("distilbert/distilgpt2", "model.safetensors"), str):
        pytest.skip("needs distilgpt2; `python tests/support/download_models.py` gets it")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    short = [f"--set={stage}.{key}=1" for stage in ("imitate", "shorten") for key in ("epochs", "batches")]
    sweep = ["sweep", ROOT / "examples/finetune/sweep.yaml", "--out", tmp_path, "--trials", "1", *short]
    driver = subprocess.Popen([sys.executable, "-m", "tcup", *sweep])
    try:
        wait_for(
            lambda: driver.poll() is not None or len(list(tmp_path.glob("stages/*/output.log"))) > 1, 600
        )
        family = psutil.Process(driver.pid).children(recursive=True)
    finally:
        driver.kill()
        driver.wait()
    wait_for(lambda: all(has_ended(each.pid) for each in family))
    done = tcup_cli(*sweep, "--json")
    assert done.returncode == 0, done.stderr
    first, *others = json.loads(done.stdout)["stages"]
    assert [each["state"] for each in others] == ["complete"]
    assert (tmp_path / "stages" / first["key"] / "output.log").read_text().count('{"loss"') == 1
    assert tcup.pick(tmp_path, tmp_path.parent / "finetuned")["test"].keys() == {"loss", "words"}
