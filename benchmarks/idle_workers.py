"""How much of the time the workers of a sweep on Ray stand idle, when its stages only sleep.

    python benchmarks/idle_workers.py --stages 100 --seconds 0.4 --cpus 2

`--cpus` may be more than the machine has. The time runs from the start of the first stage to the end of the
last.
"""

import argparse
import tempfile
from pathlib import Path
from unittest.mock import patch

import tcup
from tcup.storage.sweep import SweepStorage

TOY = Path(__file__).parents[1] / "tests" / "plugins" / "toy.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stages", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=0.4)
    parser.add_argument("--cpus", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    trials = 3 if options.quick else options.stages - 1
    settings = {"sl.latent": {"kind": "gaussian"}, "tracking": not options.quick}
    for stage in ("sl", "rl"):
        settings |= {f"{stage}.epochs": 1, f"{stage}.pause": options.seconds}
    with tempfile.TemporaryDirectory() as folder, patch("joblib.cpu_count", return_value=options.cpus):
        tcup.run_sweep(TOY, out=folder, trials=trials, overrides=settings)
        runs = SweepStorage.open(folder).read().stages.values()
    span = max(run.updated for run in runs) - min(run.started for run in runs)
    idle = 1 - sum(run.seconds for run in runs) / (options.cpus * span)
    print(f"{len(runs)} stages in {span:.1f} s: {options.cpus} workers were idle for {idle:.0%} of the time")


if __name__ == "__main__":
    main()
