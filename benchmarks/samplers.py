"""Compares the samplers by the hypervolume that they reach, through tcup's own search.

    python benchmarks/samplers.py [--samplers tpe random] [--seeds 10] [--trials 512]

The problems are ZDT1 and DTLZ2.
Trials are asked for in batches, as a sweep with packs does: 4 at a time up to 16, 16 up to 64, then 64.
"""

import argparse
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import tcup
from tcup.search.searcher import Searcher
from tcup.spec import space
from tcup.spec.spec import Spec
from tcup.storage import pareto
from tcup.storage.opening import describe
from tcup.storage.schema import Report, StageRun, Trial
from tcup.storage.state import SweepState

BUDGETS = (16, 64, 512)
VARIABLES = 6
Scores = list[dict[str, float]]
"""One for each checkpoint of a trial."""


class Variables(tcup.Settings):
    x: dict[str, float]


class Function(tcup.Trainable):
    """Gives the test problems a space. Nothing runs it."""

    name = "function"
    stages = (tcup.Stage("at", Variables, lambda *_: None, select="f1"),)
    objectives = {"f1": "min", "f2": "min"}  # noqa: RUF012
    prepare = evaluate = None


FUNCTION = Function()


@dataclass
class Problem:
    name: str
    spec: Callable[[int], Spec]
    """For a seed."""
    score: Callable[[Sequence[space.Params]], list[Scores]]
    reference: dict[str, float]
    whole: float
    """The hypervolume that counts as 100%."""


def zdt1(x: Sequence[float]) -> list[float]:
    g = 1 + 9 * np.mean(x[1:])
    return [x[0], g * (1 - math.sqrt(x[0] / g))]


def dtlz2(x: Sequence[float]) -> list[float]:
    radius = 1 + sum((value - 0.5) ** 2 for value in x[2:])
    up, around = x[0] * math.pi / 2, x[1] * math.pi / 2
    flat = radius * math.cos(up)
    return [flat * math.cos(around), flat * math.sin(around), radius * math.sin(up)]


def standard(name: str, function: Callable[..., list[float]], corner: list[float], below: float) -> Problem:
    """`below` is the volume between the origin and the true front."""
    reference = {f"f{index}": value for index, value in enumerate(corner, 1)}

    def spec(seed: int) -> Spec:
        # The first trial is the defaults, and the middle of DTLZ2's space is on its front.
        rng = random.Random(seed)
        x = {f"x{index}": {"uniform": [0, 1], "default": rng.random()} for index in range(VARIABLES)}
        document = {"trainable": "samplers:FUNCTION", "objectives": dict.fromkeys(reference, "min")}
        return Spec.from_document(
            document | {"seed": seed, "at": {"x": x}}, name, [str(Path(__file__).parent)]
        )

    def score(batch: Sequence[space.Params]) -> list[Scores]:
        return [[dict(zip(reference, function(list(params.values())), strict=True))] for params in batch]

    return Problem(name, spec, score, reference, math.prod(corner) - below)


def batches(trials: int) -> Iterator[range]:
    done = 0
    while done < trials:
        size = 4 if done < 16 else 16 if done < 64 else 64
        yield range(done, min(done + size, trials))
        done += size


def run(problem: Problem, sampler: str, seed: int, trials: int) -> tuple[list[float], float]:
    """The share of the hypervolume after each trial, and the CPU seconds spent asking and telling."""
    spec = problem.spec(seed).changed({"sampler": sampler, "reference": problem.reference})
    stages: dict[str, StageRun] = {}
    state = SweepState(describe(spec, tcup.Data(Path(), "", problem.name), None), {}, stages)
    search, taken, spent = Searcher(spec, state), set(), 0.0
    origin = pareto.to_point(problem.reference, spec.objectives)
    front: list[pareto.Point] = []
    curve = []
    for numbers in batches(trials):
        began, batch = time.process_time(), []
        for number in numbers:
            batch.append(search.ask(number, lambda each: repr(each.params) not in taken)[0].params)
            taken.add(repr(batch[-1]))
        spent += time.process_time() - began
        for number, params, scores in zip(numbers, batch, problem.score(batch), strict=True):
            key = f"{number:x}"
            reports = [Report(step=step, metrics=each, time=0, seconds=0) for step, each in enumerate(scores)]
            last, kept = list(spec.space)[-1], list(range(len(scores)))
            stages[key] = StageRun(key=key, name=last, state="complete", reports=reports, kept=kept)
            settings: dict[str, Any] = {stage: {} for stage in spec.space}
            trial = Trial(
                id=number, params=params, settings=settings, stages=[key] * len(settings), seed=seed
            )
            began = time.process_time()
            search.tell(trial)
            spent += time.process_time() - began
            front += [pareto.to_point(each, spec.objectives) for each in scores]
            front = [front[index] for index in pareto.non_dominated(front)]
            curve.append(pareto.hypervolume(front, origin) / problem.whole)
    return curve, spent


def compare(problem: Problem, options: argparse.Namespace) -> None:
    print(f"\n{problem.name}, from {problem.reference}. Hypervolume in %, mean ± standard error.")
    print("In brackets, the trials that it takes to reach what random search has at that budget.")
    budgets = [budget for budget in BUDGETS if budget <= options.trials]
    target = None
    for sampler in ["random", *(name for name in options.samplers if name != "random")]:
        trials = min(options.trials, options.gp_trials) if sampler == "gp" else options.trials
        curves, spent = zip(
            *(run(problem, sampler, seed, trials) for seed in range(options.seeds)), strict=True
        )
        mean, error = np.mean(curves, axis=0), np.std(curves, axis=0, ddof=1) / math.sqrt(options.seeds)
        target = mean if target is None else target
        cells = []
        for budget in budgets:
            reached = np.flatnonzero(mean >= target[budget - 1])
            score = (
                f"{100 * mean[budget - 1]:.1f} ± {100 * error[budget - 1]:.1f}" if budget <= trials else ""
            )
            cells.append(f"{budget}: {score:12} ({reached[0] + 1 if len(reached) else 'never'})".ljust(26))
        print(f"  {sampler:7}", *cells, f"{1000 * np.mean(spent) / trials:.1f} ms a trial", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samplers", nargs="+", default=["tpe", "nsga2", "gp"])
    parser.add_argument("--problems", nargs="+", default=["ZDT1", "DTLZ2"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--trials", type=int, default=BUDGETS[-1])
    parser.add_argument("--gp-trials", type=int, default=64, help="a suggestion takes about a second")
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    if options.quick:
        options.samplers, options.seeds, options.trials = ["tpe"], 2, BUDGETS[0]
    problems = [standard("ZDT1", zdt1, [1.1, 5], 1 / 3), standard("DTLZ2", dtlz2, [1.5] * 3, math.pi / 6)]
    for problem in problems:
        if problem.name in options.problems:
            compare(problem, options)
    print(f"\n{time.process_time():.0f} CPU seconds in all")


if __name__ == "__main__":
    main()
