"""What planning and recording cost for a packed sweep of instant trials, without Ray or MLflow.

python benchmarks/packs_scale.py --trials 1000 10000
"""

import argparse
import tempfile
import time
from pathlib import Path

from tcup.execution.job import Worker
from tcup.execution.runner import run_job
from tcup.scheduler.plan import Setup, driving
from tcup.scheduler.scheduler import Planner
from tcup.spec.loading import load_spec

TOY = Path(__file__).parents[1] / "tests" / "plugins" / "toy.yaml"


def measure(trials: int, sampler: str, folder: Path) -> None:
    overrides = [f"trials={trials}", f"sampler={sampler}", "rl.epochs=3", "keep=front", "resources.pack=256"]
    setup = Setup.check(load_spec(TOY, overrides), None, folder, ())
    working, start = 0.0, time.process_time()
    with driving(setup) as (storage, _):
        planner = Planner(storage, setup.work(storage.read()))
        planner.data = setup.data.folder
        while job := planner.next_job(slots=1):
            before = time.process_time()
            run_job(job, Worker())
            working += time.process_time() - before
            planner.finished(job.key)
        state = planner.close()
    planning = time.process_time() - start - working
    megabytes = sum(path.stat().st_blocks for path in folder.rglob("*")) * 512 / 1e6
    print(
        f"{trials:6,} trials: driver {1e3 * planning / trials:.1f} ms a trial, "
        f"worker {1e3 * working / trials / 3:.1f} ms a report, front of {len(state.front())}, "
        f"{len(list(folder.glob('stages/*/checkpoints/*')))} checkpoints left, {megabytes:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--sampler", default="random")
    options = parser.parse_args()
    for trials in options.trials:
        with tempfile.TemporaryDirectory() as scratch:
            measure(trials, options.sampler, Path(scratch))


if __name__ == "__main__":
    main()
