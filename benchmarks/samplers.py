"""How many random trials are 64 trials of each sampler worth?

    python benchmarks/samplers.py --tables hpo_nmt [--samplers auto tpe] [--defaults good none bad]
    python benchmarks/samplers.py --trials 10000 --at-once 256 --seeds 1 --problems DTLZ2

The tables are Zhang and Duh's (2020) translation models, with BLEU against decoding time. Without them, the
problems are ZDT1 and DTLZ2. A sampler sees scores with noise of a quarter of their standard deviation, and is
judged by the hypervolume of the true scores of what it tried. A good default is one of the best tenth of
settings, and a bad one is of the worst tenth. With --no-prior, the default is only `auto`'s first trial.
"""

import argparse
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import moocore
import numpy as np
from simulation import NO_PRIOR, Outcome, function_spec, simulate

from tcup.storage.schema import Trial

NOISE = 0.25
RANDOM_RUNS = 200


@dataclass
class Problem:
    name: str
    ranges: list[dict[str, Any]]
    score: Callable[[np.ndarray], np.ndarray]
    """Higher is better."""
    settings: np.ndarray
    """Random search draws from these, without repeats."""

    def __post_init__(self) -> None:
        self.scores = np.array([self.score(each) for each in self.settings])
        self.worst, self.spread = self.scores.min(axis=0), self.scores.std(axis=0)

    def hypervolume(self, scores: Any) -> float:
        return moocore.hypervolume(np.maximum(scores, self.worst), self.worst, maximise=True)


def table(path: Path) -> Problem:
    """A setting that the table lacks takes the nearest row."""
    rows, results = np.loadtxt(path), np.loadtxt(path.with_suffix(".evals"))
    options = [np.unique(column) for column in rows.T]

    def position(settings: np.ndarray) -> np.ndarray:
        ranks = [np.searchsorted(each, settings[..., i]) / len(each) for i, each in enumerate(options)]
        return np.stack(ranks, axis=-1)

    positions = position(rows)

    def score(settings: np.ndarray) -> np.ndarray:
        return results[((positions - position(settings)) ** 2).sum(axis=1).argmin(), :2] * [1, -1]

    grid = np.array(list(itertools.product(*options)))
    return Problem(path.stem, [{"choice": each.tolist()} for each in options], score, grid)


def zdt1(x: np.ndarray) -> np.ndarray:
    g = 1 + 9 * x[1:].mean()
    return -np.array([x[0], g * (1 - math.sqrt(x[0] / g))])


def dtlz2(x: np.ndarray) -> np.ndarray:
    radius, (up, around) = 1 + ((x[2:] - 0.3) ** 2).sum(), x[:2] * math.pi / 2
    return -radius * np.array(
        [math.cos(up) * math.cos(around), math.cos(up) * math.sin(around), math.sin(up)]
    )


def function(score: Callable[[np.ndarray], np.ndarray]) -> Problem:
    settings = np.random.default_rng(0).random((8192, 6))
    return Problem(score.__name__.upper(), [{"uniform": [0, 1]}] * 6, score, settings)


def random_search(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Numbers of trials, and its mean hypervolume after each."""
    rng, size = np.random.default_rng(0), len(problem.settings)
    counts = np.unique(np.geomspace(1, size, 40).round().astype(int))
    orders = (problem.scores[rng.permutation(size)] for _ in range(RANDOM_RUNS))
    return counts, np.mean([[problem.hypervolume(each[:n]) for n in counts] for each in orders], axis=0)


def search(problem: Problem, default: str, at_once: int, **options: Any) -> tuple[float, list[float]]:
    """The hypervolume that it reaches, and the CPU seconds that it took to propose each trial."""
    rng, ranges = np.random.default_rng(options["seed"]), problem.ranges
    if default != "none":
        order = np.argsort((problem.scores / problem.spread).sum(axis=1) * (-1 if default == "good" else 1))
        values = problem.settings[rng.choice(order[: len(order) // 10])]
        ranges = [each | {"default": value} for each, value in zip(ranges, values.tolist(), strict=True)]

    def look_up(trial: Trial) -> Outcome:
        true = problem.score(np.array(list(trial.params.values())))
        seen = true + NOISE * problem.spread * rng.normal(size=len(true))
        return Outcome([{f"f{index}": value for index, value in enumerate(seen, 1)}], [true])

    spec = function_spec({f"x{i}": each for i, each in enumerate(ranges)}, len(problem.worst), **options)
    history = simulate(spec, look_up, at_once)
    return problem.hypervolume(np.vstack(history.points)), history.proposing


def compare(problem: Problem, options: argparse.Namespace) -> None:
    counts, curve = random_search(problem)
    for sampler, default in itertools.product(options.samplers, options.defaults):
        given = {"sampler": sampler, "trials": options.trials}
        runs = [search(problem, default, options.at_once, seed=n, **given) for n in range(options.seeds)]
        volumes = np.array([volume for volume, _ in runs])
        error = volumes.std(ddof=len(runs) > 1) / math.sqrt(len(runs))
        low, worth, high = np.interp(volumes.mean() + error * np.array([-1, 0, 1]), curve, counts)
        print(
            f"{problem.name:6} {sampler:6} {default:5}",
            f"{100 * volumes.mean() / curve[-1]:6.2f} ± {100 * error / curve[-1]:.2f}% of all {counts[-1]};",
            f"worth {worth:.0f} ({low:.0f} to {high:.0f});",
            f"{1000 * np.mean([seconds for _, seconds in runs]):.1f} ms a trial",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", type=Path, help="the folder with *.hyps and *.evals")
    parser.add_argument("--problems", nargs="+", help="some of them, by name")
    parser.add_argument("--samplers", nargs="+", default=["auto", "tpe", "nsga2", "gp"])
    parser.add_argument("--defaults", nargs="+", default=["good"], choices=["good", "none", "bad"])
    parser.add_argument("--no-prior", action="store_true")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--at-once", type=int, default=2, help="how many trials are unfinished at any time")
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    if options.quick:
        options.samplers, options.problems, options.seeds, options.trials = ["auto"], ["ZDT1"], 2, 8
    if options.no_prior:
        setattr(*NO_PRIOR)
    tables = sorted(options.tables.glob("*.hyps")) if options.tables else []
    for problem in map(table, tables) if tables else map(function, (zdt1, dtlz2)):
        if not options.problems or problem.name in options.problems:
            compare(problem, options)


if __name__ == "__main__":
    main()
