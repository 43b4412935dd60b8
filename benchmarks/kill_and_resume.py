"""Kills a sweep's driver at seeded random moments, resumes it, and checks that nothing was lost.

    python benchmarks/kill_and_resume.py --kills 100

The sweeps take turns to be plain or packed, on Ray or without it. Half of them are revised midway.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import tcup
from tcup.storage.lease import driver_is_alive
from tcup.storage.locations import open_store
from tcup.storage.sweep import SweepStorage

TOY = Path(__file__).parents[1] / "tests" / "plugins" / "toy.yaml"
TRIALS = 5
EPOCHS = {"sl": 3, "rl": 4}
PAUSE = 0.1
REVISION = ["--revise", f"--trials={TRIALS + 2}", "--set=rl.kl_weight={log_uniform: [1e-6, 1e-2]}"]


class Kind(NamedTuple):
    launcher: str
    pack: int
    revised: bool

    def __str__(self) -> str:
        return (
            f"{'local' if self.launcher == 'local' else 'Ray'}, pack {self.pack}{', revised' * self.revised}"
        )


KINDS = [
    Kind(launcher, pack, revised)
    for launcher in ("auto", "local")
    for pack, revised in ((4, True), (1, False), (4, False), (1, True))
]


def steps_done(folder: Path) -> int:
    return sum(len(run.reports) for run in SweepStorage.open(folder).read().stages.values())


def has_reached(folder: Path, steps: int) -> bool:
    return (
        (folder / "sweep.json").exists()
        and driver_is_alive(open_store(folder))
        and steps_done(folder) >= steps
    )


def kill_then_resume(
    command: list[Any], folder: Path, steps: range, kills: int, chance: random.Random
) -> list[int]:
    """`steps` runs from the steps done before to the fewest at the end. Gives the steps done at each kill."""
    done = []
    # From before Ray starts to the last write to MLflow.
    for drawn in sorted(chance.sample(range(steps.start - 1, steps.stop + 2), kills)):
        moment = min(max(drawn, steps.start), steps.stop)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
            while driver.poll() is None and not has_reached(folder, moment):
                time.sleep(0.1)
            time.sleep(chance.uniform(0, PAUSE if steps.start < moment < steps.stop else 1.5))
            driver.kill()
        assert driver.returncode in (0, -signal.SIGKILL), f"a driver ended with {driver.returncode}"
        if driver.returncode:
            done.append(steps_done(folder))
    resumed = subprocess.run(command, capture_output=True, text=True)
    assert resumed.returncode == 0, resumed.stderr
    return done


def disturbed_sweep(folder: Path, seed: int, kind: Kind, kills: int) -> list[int]:
    settings = {"seed": seed, "sl.pause": PAUSE, "rl.pause": PAUSE}
    settings |= {"resources.launcher": kind.launcher, "resources.rl.pack": kind.pack}
    command = [sys.executable, "-m", "tcup", "sweep", TOY, "--out", folder, f"--trials={TRIALS}"]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    chance, later = random.Random(seed), kills // 2 * kind.revised
    done = kill_then_resume(
        command, folder, range(2 * EPOCHS["sl"] + TRIALS * EPOCHS["rl"]), kills - later, chance
    )
    if kind.revised:
        before = steps_done(folder)
        done += kill_then_resume(
            command + REVISION, folder, range(before, before + 2 * EPOCHS["rl"]), later, chance
        )
    return done


def check(folder: Path, seed: int, kind: Kind) -> None:
    from mlflow import MlflowClient

    status, state = tcup.status(folder), SweepStorage.open(folder).read()
    trials = TRIALS + 2 * kind.revised
    assert [(trial["id"], trial["state"]) for trial in status["trials"]] == [
        (number, "complete") for number in range(trials)
    ]
    assert len(status["revisions"]) == kind.revised
    client = MlflowClient(status["tracking_uri"])
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    front = sorted(run.data.tags["checkpoint"] for run in runs if run.data.tags.get("pareto") == "true")
    assert front == sorted(each.path for each in state.front())
    runs = [run for run in runs if "tcup.point" not in run.data.tags]
    assert [run.info.status for run in runs] == ["FINISHED"] * (trials + 1), "a run each, and their parent"
    run_ids = {int(run.data.tags["trial"]): run.info.run_id for run in runs if "trial" in run.data.tags}
    for trial in state.trials.values():
        alone = folder.with_name(f"{folder.name}-alone-{trial.id}")
        tcup.train(TOY, out=alone, overrides={"seed": seed, "tracking": False, **trial.params})
        undisturbed = SweepStorage.open(alone).read().stages
        for run in state.chain(trial):
            curve = [(report.step, report.metrics["success"]) for report in run.reports]
            assert [step for step, _ in curve] == list(range(1, EPOCHS[run.name] + 1))
            assert curve == [
                (report.step, report.metrics["success"]) for report in undisturbed[run.key].reports
            ]
            logged = client.get_metric_history(run_ids[trial.id], f"{run.name}/success")
            assert sorted((metric.step, metric.value) for metric in logged) == curve
    for entry in status["front"]:
        weights = tcup.load(entry["checkpoint"], trainable="toy:TRAINABLE").weights
        assert weights == [entry["metrics"]["success"], entry["metrics"]["bleu"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--kills", type=int, default=100, help="a driver that ends by itself first does not count"
    )
    parser.add_argument("--per-sweep", type=int, default=10, help="kills before a sweep is left to finish")
    parser.add_argument("--seed", type=int, default=0, help="of the first sweep")
    parser.add_argument("--quick", action="store_true", help="one kill of a packed sweep on Ray")
    options = parser.parse_args()
    if options.quick:
        options.kills = options.per_sweep = 1
    killed, seed = 0, options.seed
    with tempfile.TemporaryDirectory() as scratch:
        while killed < options.kills:
            folder, kind = Path(scratch, f"sweep-{seed}"), KINDS[seed % len(KINDS)]
            done = disturbed_sweep(folder, seed, kind, min(options.per_sweep, options.kills - killed))
            check(folder, seed, kind)
            print(f"seed {seed} ({kind}): killed after {done} steps, and finished whole", flush=True)
            killed, seed = killed + len(done), seed + 1
    print(f"{killed} kills, nothing lost")


if __name__ == "__main__":
    main()
