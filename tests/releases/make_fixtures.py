"""Stores what the installed release makes, for the tests of every later one.

    PYTHONPATH=tests/support python tests/releases/make_fixtures.py NAME

It writes NAME.tar.xz (sweeps, checkpoints and a registered model, all from generated corpora) and
NAME.json (the public surface, seeded loss curves, and what the stored folders held).
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import probes
import psutil
from act_corpora import write_dstc2

import tcup

KILLED = {
    "killed": ("sweep", probes.TCUP | {"trials": 2, "rl": probes.TCUP["rl"] | {"epochs": 4}}, "rl", 1),
    "killed-gdp": ("train", probes.GDP, "sl", 0),
    "killed-pack": ("sweep", probes.PACKED | {"trials": 2, "rl": probes.TCUP["rl"] | {"epochs": 4}}, "rl", 0),
}
"""By folder: the command, its spec, the stage to kill, and how many of that name complete first."""


def arguments(name):
    command, spec, _, _ = KILLED[name]
    return [command, f"{name}.yaml", "--out", name, *(["--data", "dstc2"] * (spec["trainable"] == "gdp"))]


def kill_mid_stage(name):
    _, spec, stage, complete = KILLED[name]
    Path(f"{name}.yaml").write_text(json.dumps(spec))
    driver = subprocess.Popen([sys.executable, "-m", "tcup", *arguments(name)], start_new_session=True)
    while driver.poll() is None:
        runs = [json.loads(path.read_text()) for path in Path(name).glob("stages/*/stage.json")]
        runs = [run for run in runs if run["name"] == stage]
        if sum(run["state"] == "complete" for run in runs) == complete and any(
            r["resume_step"] for r in runs
        ):
            break
        time.sleep(0.005)
    for process in [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)][::-1]:
        process.send_signal(signal.SIGKILL)
    driver.wait()


def reports(folder):
    runs = [json.loads(path.read_text()) for path in Path(folder).glob("stages/*/stage.json")]
    return {run["key"]: [report["metrics"] for report in run["reports"]] for run in runs}


def store(archive):
    write_dstc2(Path("dstc2"), dialogues=20)
    tcup.run_sweep(probes.TCUP, out="finished", trials=2)
    tcup.pick("finished", "tcup-checkpoint", allow_flagged=True, register="released")
    tcup.ablate(probes.ABLATION, out="ablation")
    tcup.run_sweep(probes.PACKED, out="packed")
    tcup.run_sweep(probes.SYSTEM, out="system", trials=1)
    tcup.pick("system", "system-checkpoint", allow_flagged=True)
    with tempfile.TemporaryDirectory() as run:
        shutil.copytree(tcup.train(probes.GDP, data="dstc2", out=run)["checkpoint"], "gdp-checkpoint")
    for name in KILLED:
        kill_mid_stage(name)
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(Path().iterdir()):
            tar.add(path, filter=lambda member: None if member.name.endswith("/logs") else member)


def measure():
    facts = {
        "signatures": probes.signatures(),
        "commands": probes.commands(),
        "default_settings": probes.default_settings(),
        "curves": {name: probes.loss_curve(name, Path.cwd()) for name in probes.CURVES},
        "front": [point["metrics"] for point in tcup.status("finished")["front"]],
        "fronts": {
            name: [point["metrics"] for point in tcup.status(name)["front"]] for name in ("packed", "system")
        },
        "ablation": json.loads(Path("ablation/ablation.json").read_text())["variants"],
        "checkpoints": {
            name: {"scores": tcup.evaluate(name), "response": tcup.load(name).respond(probes.TURN)}
            for name in ("tcup-checkpoint", "gdp-checkpoint", "system-checkpoint")
        },
        "resumed": {},
    }
    for name in KILLED:
        subprocess.run([sys.executable, "-m", "tcup", *arguments(name)], check=True)
        facts["resumed"][name] = {"arguments": arguments(name), "reports": reports(name)}
    with tempfile.TemporaryDirectory() as scratch:
        return facts | {"json_keys": probes.json_keys(Path.cwd(), Path(scratch))}


if __name__ == "__main__":
    target = Path(__file__).absolute().with_name(sys.argv[1])
    with tempfile.TemporaryDirectory(prefix="tcup-release-") as folder:
        os.chdir(folder)
        store(target.with_suffix(".tar.xz"))
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in measure().items()]
        target.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
