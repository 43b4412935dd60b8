"""The driver's cost with instant trials, beside the stock recipe's, and how fast a large record is read.

    python benchmarks/sweep_scale.py [--trials 2000] [--stock-trials 200]

A driver's CPU time covers all its threads, MLflow's included, from its tenth result to its end.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Set
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from stock_recipe import run_stock

import tcup
from tcup.record.snapshot import Snapshot
from tcup.spec.spec import load_spec

TOY = Path(__file__).parents[1] / "tests" / "plugins" / "toy.yaml"
WARM_UP = 10


class Meter:
    def __init__(self) -> None:
        self.done = 0
        self.began = 0.0

    def count(self, done: int) -> None:
        if not self.began and done >= WARM_UP:
            self.done, self.began = done, time.process_time()

    def update(self, snapshot: Snapshot, changed: Set[int]) -> None:
        if not self.began:
            self.count(sum(snapshot.state(trial) == "complete" for trial in snapshot.trials.values()))

    def close(self, snapshot: Snapshot) -> None:
        pass


def drive(recipe: str, trials: int, folder: Path) -> None:
    spec, meter = load_spec(TOY, {"trials": trials, "sl.epochs": 1, "rl.epochs": 1}), Meter()
    if recipe == "tcup":
        status = tcup.run_sweep(spec, out=folder, listeners=[meter], say=print)
        assert [trial["state"] for trial in status["trials"]] == ["complete"] * trials
    else:
        from ray import tune

        class Counting(tune.Callback):
            def on_trial_complete(self, iteration: int, trials: list[Any], **info: Any) -> None:
                meter.count(1 + sum(trial.status == "TERMINATED" for trial in trials))

        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
            run_stock(spec, folder, callbacks=[Counting()])
    each = (time.process_time() - meter.began) / (trials - meter.done)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{recipe}, {trials} trials: {1000 * each:.0f} ms of the driver's CPU a trial, {peak:.0f} MB at most"
    )


def time_reading(command: str, *arguments: Any) -> None:
    began, before = time.monotonic(), os.times()
    subprocess.run([sys.executable, "-m", "tcup", command, *arguments], check=True, stdout=subprocess.DEVNULL)
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    print(
        f"{command} {' '.join(arguments[1:])}: {cpu:.2f} CPU s, {time.monotonic() - began:.2f} s on the clock"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--stock-trials", type=int, default=200)
    parser.add_argument("--keep", type=Path, help="a folder to leave the sweeps in")
    parser.add_argument("--drive", choices=["tcup", "stock"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.drive:
        return drive(options.drive, options.trials, options.keep / options.drive)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        for recipe, trials in (("stock", options.stock_trials), ("tcup", options.trials)):
            command = [
                sys.executable,
                __file__,
                f"--drive={recipe}",
                f"--trials={trials}",
                f"--keep={folder}",
            ]
            subprocess.run(command, check=True)
        for name in ("status", "pareto"):
            time_reading(name, folder / "tcup")
            time_reading(name, folder / "tcup", "--json")
    return None


if __name__ == "__main__":
    main()
