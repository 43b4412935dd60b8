"""The driver's cost with instant trials, beside the stock recipe's, and how fast a large sweep is read.

    python benchmarks/sweep_scale.py [--trials 1000 10000] [--stock-trials 100]
    python benchmarks/sweep_scale.py --trials 3000 --stock-trials 0 --front    # how fresh MLflow's front is

tcup runs the toy trainable on Ray, in packs of 256, with `keep: front` and MLflow in SQLite.
A driver's CPU time covers all its threads, MLflow's included, from its first result to its end.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Set
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from stock_recipe import run_stock

import tcup
from tcup.search.searcher import Searcher
from tcup.spec.loading import load_spec
from tcup.storage.state import SweepState

TOY = Path(__file__).parents[1] / "tests" / "plugins" / "toy.yaml"
PACKED = {"resources.rl.pack": 256, "keep": "front"}


class Meter:
    """Leaves out the start of Ray and MLflow, but not the asking for the first trials."""

    def __init__(self) -> None:
        self.began = 0.0
        self.parts: Counter[str] = Counter()

    def start(self) -> None:
        if not self.began:
            self.began = time.process_time() - self.parts["asking and telling"]

    def charge(self, part: str, owner: type, name: str) -> None:
        method = getattr(owner, name)

        def timed(*arguments: Any, **options: Any) -> Any:
            before = time.thread_time()
            try:
                return method(*arguments, **options)
            finally:
                self.parts[part] += time.thread_time() - before

        setattr(owner, name, timed)

    def update(self, state: SweepState, changed: Set[int]) -> None:
        if not self.began and any(run.state == "complete" for run in state.stages.values()):
            self.start()

    def close(self, state: SweepState) -> None:
        pass


class FrontCheck:
    """Halfway, it looks in MLflow for the points that have been on the front for 10 seconds."""

    def __init__(self, trials: int, folder: Path) -> None:
        self.half, self.uri = trials // 2, f"sqlite:///{folder}/mlflow.db"
        self.since: dict[str, float] = {}
        self.done = False

    def update(self, state: SweepState, changed: Set[int]) -> None:
        if self.done:
            return
        now = time.monotonic()
        self.since = {each.path: self.since.get(each.path, now) for each in state.front()}
        if sum(state.status(trial) == "complete" for trial in state.trials.values()) >= self.half:
            from mlflow import MlflowClient

            client, self.done = MlflowClient(self.uri), True
            experiments = [each.experiment_id for each in client.search_experiments()]
            shown = {
                run.data.tags["checkpoint"] for run in client.search_runs(experiments, "tags.pareto = 'true'")
            }
            old = {path for path, since in self.since.items() if now - since >= 10}
            print(
                f"MLflow has {len(old & shown)} of the {len(old)} old points; the front has {len(self.since)}"
            )

    def close(self, state: SweepState) -> None:
        pass


def drive(recipe: str, trials: int, folder: Path, front: bool) -> None:
    spec, meter = load_spec(TOY, {"trials": trials, "sl.epochs": 1, "rl.epochs": 1}), Meter()
    if recipe == "tcup":
        meter.charge("asking and telling", Searcher, "ask")
        meter.charge("asking and telling", Searcher, "tell")
        status = tcup.run_sweep(
            spec.changed(PACKED),
            out=folder,
            listeners=[meter, *[FrontCheck(trials, folder)] * front],
            say=print,
        )
        assert [trial["state"] for trial in status["trials"]] == ["complete"] * trials
    else:
        from ray import tune

        class Starting(tune.Callback):
            def on_trial_result(self, *arguments: Any, **info: Any) -> None:
                meter.start()

        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
            run_stock(spec, folder, callbacks=[Starting()])
    spent = time.process_time() - meter.began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{recipe}, {trials} trials: {1000 * spent / trials:.1f} ms of CPU a trial, {peak:.0f} MB at most")
    if recipe == "tcup":
        parts = {**meter.parts, "the rest": spent - meter.parts.total()}
        print(
            "  ms a trial:", ", ".join(f"{name} {1000 * each / trials:.1f}" for name, each in parts.items())
        )
        print(f"  disk: {megabytes(folder):.0f} MB, of which MLflow {megabytes(folder / 'mlflow.db'):.0f}")
        print(f"  checkpoints: {len(list(folder.glob('stages/*/checkpoints/*')))}")


def megabytes(path: Path) -> float:
    return sum(each.stat().st_blocks for each in (path, *path.rglob("*"))) * 512 / 1e6


def time_reading(command: str, *arguments: Any) -> None:
    began, before = time.monotonic(), os.times()
    subprocess.run([sys.executable, "-m", "tcup", command, *arguments], check=True, stdout=subprocess.DEVNULL)
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    print(
        f"{command} {' '.join(arguments[1:])}: {cpu:.2f} CPU s, {time.monotonic() - began:.2f} s on the clock"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--stock-trials", type=int, default=100, help="0 leaves the stock recipe out")
    parser.add_argument("--keep", type=Path, help="a folder to leave the sweeps in")
    parser.add_argument("--front", action="store_true", help="also check the front in MLflow, halfway")
    parser.add_argument("--drive", choices=["tcup", "stock"], help=argparse.SUPPRESS)
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    if options.quick:
        options.trials, options.stock_trials = [12], 2
    if options.drive:
        return drive(options.drive, options.trials[0], options.keep, options.front)
    with tempfile.TemporaryDirectory() as scratch:
        runs = [("stock", options.stock_trials)] * bool(options.stock_trials)
        for recipe, trials in runs + [("tcup", trials) for trials in options.trials]:
            folder = (options.keep or Path(scratch)).absolute() / f"{recipe}-{trials}"
            command = [
                sys.executable,
                __file__,
                f"--drive={recipe}",
                f"--trials={trials}",
                f"--keep={folder}",
                *["--front"] * options.front,
            ]
            subprocess.run(command, check=True)
        for name in ("status", "pareto"):
            time_reading(name, folder)
            time_reading(name, folder, "--json")
        time_reading("sync", folder)
    return None


if __name__ == "__main__":
    main()
