"""The CPU time that tcup needs to reach the stock recipe's final hypervolume.

    python benchmarks/sweep_savings.py [SPEC] [--data PATH] [--trials 48] [--seeds 3] [--set KEY=VALUE]

CPU time is that of every process, Ray's and start-up included. There are two targets: the front that the
stock recipe reports, which is over each trial's last result, and the front over every step that it ran.
Each is also taken after a quarter and after half of its trials.
"""

import argparse
import bisect
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from stock_recipe import run_stock

import tcup
from tcup.spec.loading import load_spec
from tcup.spec.spec import Spec
from tcup.storage import pareto
from tcup.storage.sweep import SweepStorage

Chain = list[dict[str, Any]]
"""A stock trial's stages."""
Samples = list[tuple[float, float]]
"""(time, CPU seconds of the process tree)"""


def volume(spec: Spec, results: Iterable[Mapping[str, float]]) -> float:
    points = [pareto.to_point(metrics, spec.objectives) for metrics in results]
    return pareto.hypervolume(points, [0] * len(spec.objectives))


def metered(command: list[str], enough: Callable[[float], bool]) -> Samples:
    """Run until the end or until `enough(CPU seconds)`."""
    used: dict[int, float] = {}
    samples = []
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": "1"}
    ) as child:
        root = psutil.Process(child.pid)
        while child.poll() is None:
            with suppress(psutil.Error):
                for process in (root, *root.children(recursive=True)):
                    used[process.pid] = sum(process.cpu_times()[:2])
            samples.append((time.time(), sum(used.values())))
            if enough(samples[-1][1]):
                child.terminate()
                child.wait()
            time.sleep(1)
    assert child.returncode in (0, 143), child.returncode
    return samples


def reached(spec: Spec, folder: Path, target: float) -> float | None:
    """When the sweep's front first had that hypervolume."""
    if not (folder / "sweep.json").exists():
        return None
    checkpoints = sorted(
        SweepStorage.open(folder).read().checkpoints(), key=lambda checkpoint: checkpoint.time
    )
    count = bisect.bisect_left(
        range(len(checkpoints)),
        target,
        key=lambda n: volume(spec, (each.metrics for each in checkpoints[: n + 1])),
    )
    return checkpoints[count].time if count < len(checkpoints) else None


def cpu_at(samples: Samples, when: float) -> float:
    return next((cpu for moment, cpu in samples if moment >= when), samples[-1][1])


def stock_cost(trials: list[Chain], samples: Samples) -> float:
    """The CPU seconds up to the end of those trials, with the stages that were left out."""
    cost = cpu_at(samples, max(chain[-1]["reports"][-1]["time"] for chain in trials))
    for runs in zip(*trials, strict=True):
        # The cheapest run of that stage, which has no imports in it and errs in the stock recipe's favour.
        cost += sum(run["skipped"] for run in runs) * min(run["reports"][-1]["cpu"] for run in runs)
    return cost


def targets(spec: Spec, trials: list[Chain]) -> dict[str, float]:
    reports = [report for chain in trials for run in chain for report in run["reports"]]
    return {
        "last results": volume(spec, (chain[-1]["reports"][-1]["metrics"] for chain in trials)),
        "every step": volume(spec, (report["metrics"] for report in reports)),
    }


def compare(spec: Spec, folder: Path, share: float) -> None:
    command = [sys.executable, *sys.argv, f"--drive={spec.seed}", "--folder"]
    theirs = metered([*command, str(folder / "stock")], lambda _: False)
    trials = [json.loads(line) for line in (folder / "stock" / "curves.jsonl").read_text().splitlines()]
    limit, hardest = share * stock_cost(trials, theirs), targets(spec, trials)["every step"]
    out = folder / "tcup"
    ours = metered([*command, str(out)], lambda cpu: cpu > limit or bool(reached(spec, out, hardest)))
    best = volume(spec, (each.metrics for each in SweepStorage.open(out).read().checkpoints()))
    for count in sorted({max(1, len(trials) // part) for part in (4, 2, 1)}):
        budget = stock_cost(trials[:count], theirs)
        print(f"seed {spec.seed}: the stock recipe took {budget:.0f} CPU s for {count} trials")
        for name, target in targets(spec, trials[:count]).items():
            if when := reached(spec, out, target):
                cpu = cpu_at(ours, when)
                outcome = f"reached in {cpu:.0f} CPU s, {cpu / budget:.2f} of that"
            else:
                outcome = (
                    f"not reached: {best / target:.1%} of it after {ours[-1][1] / budget:.2f} of that time"
                )
            print(f"  {name}: hypervolume {target:.0f}, {outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", nargs="?", default="demo")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--trials", type=int, default=48, help="of the stock recipe")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--give-up", type=float, default=1.0, help="at this share of the stock recipe's time")
    parser.add_argument(
        "--skip-repeats", action="store_true", help="charge repeated stages without running them"
    )
    parser.add_argument("--keep", type=Path, help="a folder to leave the sweeps in")
    parser.add_argument("--drive", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    spec = load_spec(options.spec, options.set).changed({"trials": options.trials})
    if options.skip_repeats:
        spec = spec.changed({"concurrency": 1})
    if options.drive is None:
        spec.method.prepare(options.data, spec.data_settings())
        with tempfile.TemporaryDirectory() as scratch:
            for seed in range(options.seeds):
                folder = (options.keep or Path(scratch)).absolute() / f"seed-{seed}"
                compare(spec.changed({"seed": seed}), folder, options.give_up)
    elif options.folder.name == "stock":
        run_stock(
            spec.changed({"seed": options.drive}),
            options.folder,
            options.data,
            skip_repeats=options.skip_repeats,
        )
    else:
        try:
            overrides = {"seed": options.drive, "trials": 10 * options.trials}
            tcup.run_sweep(spec, data=options.data, out=options.folder, overrides=overrides)
        except tcup.Interrupted as stop:
            sys.exit(stop.exit_code)


if __name__ == "__main__":
    main()
