"""RL trials an hour and supervised turns a second on one GPU, beside release 2e0acb3.

    mkdir ../released && git archive 2e0acb3 | tar -x -C ../released
    python benchmarks/gpu.py --release ../released --data MultiWOZ_2.1.zip

Both run `multiwoz-cpu`'s stages through the plug-in protocol, without Ray, each in a process of its own. A
stage's time includes its set-up, validation and checkpoints, but not the start of Python and CUDA.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

HERE = Path(__file__).parents[1]
SUPERVISED = {"vocabulary": 800, "head": 384, "history": 1, "optimiser": "muon", "learning_rate": 8e-3}
SUPERVISED |= {"kl_weight": 0.05, "prior_kl_weight": 0.01}
RL = {"validate_every": 2, "learning_rate": 1e-3, "decay": True, "credit": "turn", "kl_to": "supervised"}
RL |= {"repetition_cost": 0.01, "length_cost": 0.001}


def rl_settings(trial: int, epochs: int) -> dict[str, Any]:
    """A random point of `multiwoz-cpu`'s ranges."""
    kl, replay, overlap, detail = np.random.default_rng(trial).random(4).tolist()
    drawn = {"kl_weight": 3e-5 * 100**kl, "replay_fraction": 0.6 * replay}
    return RL | drawn | {"overlap_weight": 0.6 * overlap, "detail_weight": 0.1 * detail, "epochs": epochs}


def work(job: dict[str, Any]) -> None:
    """Runs one stage or one pack with whichever tcup is on the path, and prints its times."""
    import torch

    from tcup_trainables.latent_action import TRAINABLE

    stage = next(stage for stage in TRAINABLE.stages if stage.name == job["stage"])
    source = job["data"] and Path(job["data"])
    data = TRAINABLE.prepare(source, TRAINABLE.data_settings(demo_dialogues=500)).folder
    result: dict[str, Any] = {"validation": 0.0, "speeds": []}

    def context(trial: int) -> SimpleNamespace:
        def report(step: int, metrics: dict[str, float], checkpoint: Any, state: Any) -> bool:
            result["speeds"].append(metrics["turns_per_second"])
            for name, write in (("checkpoint", checkpoint), ("state", state)):
                (folder := Path(job["out"], f"{name}-{trial}-{step}")).mkdir(parents=True)
                write(folder)
            return True

        machine = {"rank": 0, "world_size": 1, "device": job["device"], "threads": 1}
        return SimpleNamespace(
            data=data, seed=0, resume=None, report=report, progress=lambda position: None, **machine
        )

    settings, parent = (
        [stage.settings(**each) for each in job["settings"]],
        job["parent"] and Path(job["parent"]),
    )
    torch.ones(8, 8, device=job["device"]).mm(torch.ones(8, 8, device=job["device"])).sum().item()
    print("ready", flush=True)
    sys.stdin.readline()
    started = time.perf_counter()
    if len(settings) == 1:
        stage.run(settings[0], parent, context(0))
    else:
        count_validation_time(result)
        stage.run_many(settings, parent, [context(trial) for trial in range(len(settings))])
    peak = torch.cuda.max_memory_allocated() if job["device"] == "cuda" else 0
    print(json.dumps(result | {"seconds": time.perf_counter() - started, "peak": peak}))


def count_validation_time(result: dict[str, Any]) -> None:
    from tcup.latent.trainer import LatentTrainer

    validate = LatentTrainer.validate

    def timed(trainer: LatentTrainer) -> Any:
        started, scores = time.perf_counter(), validate(trainer)
        result["validation"] += time.perf_counter() - started
        return scores

    LatentTrainer.validate = timed


def start(checkout: Path, scratch: Path, options: argparse.Namespace, **job: Any) -> subprocess.Popen[str]:
    """The process imports what it needs, and then waits for `finish`."""
    site = Path(tempfile.mkdtemp(dir=scratch))
    (site / "tcup").symlink_to(checkout.resolve() / "tcup")
    (site / "tcup_trainables").symlink_to(checkout.resolve() / "trainables")
    job = {"parent": None, "out": str(site / "out"), "data": options.data, "device": options.device} | job
    (site / "job.json").write_text(json.dumps(job))
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, __file__, "--work", str(site / "job.json")]
    return subprocess.Popen(
        command,
        env=os.environ | {"PYTHONPATH": path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def finish(*processes: subprocess.Popen[str]) -> dict[str, Any]:
    """Runs them side by side, and gives the result of the slowest."""
    for process in processes:
        print(file=process.stdin, flush=True)
    return max(
        (json.loads(process.communicate()[0]) for process in processes), key=lambda each: each["seconds"]
    )


def compare(options: argparse.Namespace, scratch: Path) -> None:
    def supervised(checkout: Path, epochs: int, **job: Any) -> subprocess.Popen[str]:
        return start(
            checkout, scratch, options, stage="sl", settings=[SUPERVISED | {"epochs": epochs}], **job
        )

    def rl(checkout: Path, trials: range) -> subprocess.Popen[str]:
        settings = [rl_settings(trial, options.epochs) for trial in trials]
        return start(
            checkout, scratch, options, stage="rl", settings=settings, parent=str(scratch / "checkpoint-0-3")
        )

    ours, theirs = supervised(HERE, 3, out=str(scratch)), supervised(options.release, 1)
    runs = {
        "release, one at a time": (1, [rl(options.release, range(1))]),
        "release, 8 processes": (8, [rl(options.release, range(n, n + 1)) for n in range(8)]),
        **{f"a pack of {size}": (size, [rl(HERE, range(size))]) for size in options.packs},
    }
    for process in (ours, theirs, *(each for _, processes in runs.values() for each in processes)):
        assert process.stdout and process.stdout.readline() == "ready\n"

    fast, slow = finish(ours)["speeds"], finish(theirs)["speeds"][0]
    print(f"Supervised turns/s in epoch 1: release {slow:,.0f}, now {fast[0]:,.0f} ({fast[0] / slow:.1f}x)")
    print(f"In epoch 3, with the graph captured: {fast[-1]:,.0f}")
    print(f"RL trials of {options.epochs} epochs  seconds  trials/h  x one  x eight  validation  peak GB")
    rates = []
    for name, (trials, processes) in runs.items():
        result = finish(*processes)
        rates.append(3600 * trials / result["seconds"])
        row = f"{name:22} {result['seconds']:7.1f} {rates[-1]:9,.0f} {rates[-1] / rates[0]:6.1f}"
        row += f" {rates[-1] / rates[1]:8.1f}" if rates[1:] else " " * 9
        row += f" {result['validation'] / result['seconds']:11.0%}" if result["validation"] else " " * 12
        print(f"{row} {result['peak'] / 1e9:8.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--release", type=Path, help="a checkout of the release")
    parser.add_argument("--data", help="without it, the demo corpus")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--epochs", type=int, default=2, help="of each RL trial")
    parser.add_argument("--packs", type=int, nargs="+", default=[1, 16, 256])
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(json.loads(options.work.read_text()))
    if options.release is None:
        parser.error("--release is needed")
    with tempfile.TemporaryDirectory() as scratch:
        return compare(options, Path(scratch))


if __name__ == "__main__":
    main()
