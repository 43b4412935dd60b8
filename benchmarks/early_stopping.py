"""Whether early stopping pays: replays the recorded last stages of finished sweeps, with it and without.

    python benchmarks/early_stopping.py DIR [DIR ...]

Each DIR is a sweep that ran without early stopping, or a stock run that `sweep_savings.py --keep` left.
Each shuffle of a sweep's trials is run in order with halving, and then without it for the same CPU time.
"""

import argparse
import json
import random
import statistics
from dataclasses import dataclass
from pathlib import Path

from tcup.protocol.trainable import Direction
from tcup.spec.options import Halving
from tcup.storage import pareto
from tcup.storage.schema import Report
from tcup.storage.sweep import SweepStorage

Curve = tuple[str, list[Report]]
"""A stage's key and its reports, whose `seconds` are CPU seconds."""


def read_chains(folder: Path) -> list[list[Curve]]:
    if (folder / "curves.jsonl").exists():
        return [
            [
                (run["key"], [Report(seconds=r["cpu"], **r) for r in run["reports"]])
                for run in json.loads(line)
            ]
            for line in (folder / "curves.jsonl").read_text().splitlines()
        ]
    state = SweepStorage.open(folder).read()
    return [
        [
            (
                run.key,
                [
                    r.model_copy(update={"seconds": r.seconds * run.cpu_seconds / run.seconds})
                    for r in run.reports
                ],
            )
            for run in state.chain(trial)
        ]
        for trial in state.trials.values()
        if state.status(trial) == "complete"
    ]


@dataclass
class Replay:
    objectives: dict[str, Direction]

    def steps(self, chains: list[list[Curve]], halving: Halving | None) -> list[tuple[float, Report]]:
        """Each report that is made, with the CPU time spent up to it."""
        made, spent, done = [], 0.0, set()
        rungs: list[list[pareto.Point]] = [[] for _ in range(halving.rungs if halving else 0)]
        for chain in chains:
            for key, reports in chain:
                if key in done:
                    continue
                done.add(key)
                if halving and key == chain[-1][0]:
                    reports = self._until_pruned(reports, halving, rungs)
                made += [(spent + report.seconds, report) for report in reports]
                spent += reports[-1].seconds
        return made

    def _until_pruned(
        self, reports: list[Report], halving: Halving, rungs: list[list[pareto.Point]]
    ) -> list[Report]:
        for peers, (step, point) in zip(
            rungs, halving.points(reports, reports[-1].step, self.objectives), strict=True
        ):
            passes = halving.passes(point, peers)
            peers.append(point)
            if not passes:
                return [report for report in reports if report.step <= step]
        return reports

    def volume(self, made: list[tuple[float, Report]], budget: float) -> float:
        points = [
            pareto.to_point(report.metrics, self.objectives) for spent, report in made if spent <= budget
        ]
        return pareto.hypervolume(points, [0] * len(self.objectives))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--maximise", nargs="+", default=["success", "bleu"])
    parser.add_argument("--shuffles", type=int, default=200)
    options = parser.parse_args()
    replay = Replay(dict.fromkeys(options.maximise, "max"))
    for folder in options.folders:
        chains, shares, ratios = read_chains(folder), [], []
        for seed in range(options.shuffles):
            random.Random(seed).shuffle(chains)
            halved, whole = replay.steps(chains, Halving()), replay.steps(chains, None)
            budget = halved[-1][0]
            shares.append(budget / whole[-1][0])
            ratios.append(replay.volume(halved, budget) / replay.volume(whole, budget))
        higher, lower = sum(ratio > 1 for ratio in ratios), sum(ratio < 1 for ratio in ratios)
        print(f"{folder}: with halving, {len(chains)} trials take {statistics.mean(shares):.0%} of the time.")
        print(f"  At equal time, its hypervolume is {statistics.mean(ratios):.2%} of that without halving:")
        print(f"  higher in {higher} of {len(ratios)} shuffles, and lower in {lower}.")


if __name__ == "__main__":
    main()
