"""Sets `--dry-run`'s estimates beside what the same sweep then takes.

python benchmarks/dry_run_accuracy.py demo --trials 12 --set resources.pack=4
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def disk_bytes(folder: Path) -> int:
    """Hard links count once. MLflow's database and the logs are no part of the estimate."""
    entries = (path.stat() for part in ("stages", "trials") for path in (folder / part).rglob("*"))
    return sum({entry.st_ino: entry.st_blocks * 512 for entry in entries}.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, usage="%(prog)s [the arguments of tcup sweep]")
    _, arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "tcup", "sweep", *arguments, "--out", scratch, "--json"]

        def timed(*more: str) -> tuple[dict, float]:
            start = time.monotonic()
            ran = subprocess.run([*command, *more], capture_output=True, text=True)
            if ran.returncode:
                sys.exit(ran.stderr)
            return json.loads(ran.stdout), time.monotonic() - start

        plan, planning = timed("--dry-run")
        status, wall = timed()
        actual = {
            "wall_seconds": wall,
            "stage_seconds": sum(stage["seconds"] for stage in status["stages"]),
            "disk_bytes": disk_bytes(Path(scratch)),
        }
    print(f"{len(status['trials'])} trials. The dry run took {planning:.1f} s.")
    for name, value in actual.items():
        estimate = plan["estimate"][name]
        print(f"{name:14} estimated {estimate:14,.1f}  actual {value:14,.1f}  ratio {estimate / value:.2f}")


if __name__ == "__main__":
    main()
