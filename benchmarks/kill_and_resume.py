"""Kills a sweep's driver at seeded random moments, resumes it, and checks that nothing was lost.

python benchmarks/kill_and_resume.py --kills 20
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tcup
from tcup.record.lease import driver_is_alive
from tcup.record.locations import open_store
from tcup.record.record import Record

TOY = Path(__file__).parents[1] / "tests" / "plugins" / "toy.yaml"
TRIALS = 3
EPOCHS = {"sl": 3, "rl": 4}
PAUSE = 0.1
FEWEST_STEPS = 2 * EPOCHS["sl"] + TRIALS * EPOCHS["rl"]


def steps_done(folder: Path) -> int:
    return sum(len(run.reports) for run in Record.open(folder).snapshot().stages.values())


def has_reached(folder: Path, steps: int) -> bool:
    return (
        (folder / "sweep.json").exists()
        and driver_is_alive(open_store(folder))
        and steps_done(folder) >= steps
    )


def kill_then_resume(folder: Path, seed: int, kills: int) -> list[int]:
    """Gives the number of steps that had been recorded at each kill."""
    chance = random.Random(seed)
    settings = [f"--set={setting}" for setting in (f"seed={seed}", f"sl.pause={PAUSE}", f"rl.pause={PAUSE}")]
    command = [sys.executable, "-m", "tcup", "sweep", TOY, "--out", folder, f"--trials={TRIALS}", *settings]
    done = []
    # From before Ray starts to the last write to MLflow.
    for drawn in sorted(chance.sample(range(-1, FEWEST_STEPS + 2), kills)):
        moment = min(max(drawn, 0), FEWEST_STEPS)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
            while driver.poll() is None and not has_reached(folder, moment):
                time.sleep(0.1)
            time.sleep(chance.uniform(0, PAUSE if 0 < moment < FEWEST_STEPS else 1.5))
            driver.kill()
        assert driver.returncode in (0, -signal.SIGKILL), f"a driver ended with {driver.returncode}"
        done.append(steps_done(folder))
    resumed = subprocess.run(command, capture_output=True, text=True)
    assert resumed.returncode == 0, resumed.stderr
    return done


def check(folder: Path, seed: int) -> None:
    from mlflow import MlflowClient

    status, snapshot = tcup.status(folder), Record.open(folder).snapshot()
    assert [(trial["id"], trial["state"]) for trial in status["trials"]] == [
        (number, "complete") for number in range(TRIALS)
    ]
    client = MlflowClient(status["tracking_uri"])
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    assert [run.info.status for run in runs] == ["FINISHED"] * (TRIALS + 1), "a run each, and their parent"
    run_ids = {int(run.data.tags["trial"]): run.info.run_id for run in runs if "trial" in run.data.tags}
    for trial in snapshot.trials.values():
        alone = folder.with_name(f"{folder.name}-alone-{trial.id}")
        tcup.train(TOY, out=alone, overrides={"seed": seed, **trial.params})
        undisturbed = Record.open(alone).snapshot().stages
        for run in snapshot.chain(trial):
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--per-sweep", type=int, default=1, help="kills before a sweep is left to finish")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for seed, first in enumerate(range(0, options.kills, options.per_sweep)):
            folder = Path(scratch, f"sweep-{seed}")
            done = kill_then_resume(folder, seed, min(options.per_sweep, options.kills - first))
            check(folder, seed)
            print(f"seed {seed}: killed after {done} steps, and finished whole", flush=True)
    print(f"{options.kills} kills, nothing lost")


if __name__ == "__main__":
    main()
