"""Time and peak memory of reading MultiWOZ, cold and from the cache, and how both grow with the corpus.

    python benchmarks/data_loading.py [--data ARCHIVE] [--quick]

With --data it also reads a copy whose data.json is indented, as the official one is. Every reading runs in a
process of its own, with a cache of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tcup.data.archive import Archive
from tcup.data.demo import write_demo_archive
from tcup.data.multiwoz.layout import Layout

# Linux's VmHWM is used because a child's ru_maxrss starts from its parent's.
READ = """
import re, sys, time
from tcup.data.multiwoz import prepare_corpus
corpus = prepare_corpus(sys.argv[1])
turns = sum(len(corpus.split(split)) for split in corpus.sizes)
print(turns, time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def measure(what: str, source: Path, scratch: Path) -> None:
    environment = os.environ | {"TCUP_CACHE": tempfile.mkdtemp(dir=scratch)}
    for state in ("cold", "cached"):
        printed = subprocess.check_output([sys.executable, "-c", READ, source], env=environment)
        turns, seconds, kilobytes = map(float, printed.split())
        print(
            f"{what:32}{state:8}{turns:9,.0f} turns{seconds:7.2f} CPU s{kilobytes / 1024:7.0f} MB", flush=True
        )


def write_indented(source: Path, folder: Path) -> None:
    folder.mkdir()
    with Archive(source) as archive:
        for member in Layout.of(archive).members():
            (folder / Path(member).name).write_bytes(archive.read(member))
    dialogues = json.loads((folder / "data.json").read_bytes())
    with (folder / "data.json").open("w") as file:
        json.dump(dialogues, file, indent=4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--quick", action="store_true", help="read only one small generated corpus")
    options = parser.parse_args()
    data = options.data
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for dialogues in [100] if options.quick else [2_000, 20_000]:
            write_demo_archive(scratch / "demo.zip", dialogues)
            measure(f"demo, {dialogues:,} dialogues", scratch / "demo.zip", scratch)
        if data:
            measure(data.name, data, scratch)
            write_indented(data, scratch / "indented")
            megabytes = (scratch / "indented" / "data.json").stat().st_size / 1e6
            measure(f"indented, {megabytes:.0f} MB", scratch / "indented", scratch)


if __name__ == "__main__":
    main()
