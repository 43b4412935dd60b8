"""Generates the demo corpus as an archive in the layout of MultiWOZ 2.1."""

import json
import zipfile
from pathlib import Path
from random import Random

from tcup.cache import cache_folder
from tcup.data.demo.dialogue import play_dialogue
from tcup.data.demo.town import build_town
from tcup.data.multiwoz import Corpus, prepare_corpus
from tcup.data.multiwoz.layout import DEMO_MARK
from tcup.data.store import build_once
from tcup.errors import InputError

DIALOGUES = 1000

_VERSION = 1  # raise it with any change to what is generated, or caches keep the old corpus
_HELD_OUT_SHARE = 0.15
_LIMITS = range(10, 200_001)


def demo_corpus(dialogues: int = DIALOGUES, seed: int = 0) -> Corpus:
    """A generated corpus, 70% of it for training, read as a downloaded one is."""
    return prepare_corpus(demo_archive(dialogues, seed))


def demo_archive(dialogues: int = DIALOGUES, seed: int = 0) -> Path:
    folder = cache_folder() / "demo" / f"{_VERSION}-{dialogues}-{seed}"
    build_once(folder, lambda draft: write_demo_archive(draft / "demo.zip", dialogues, seed))
    return folder / "demo.zip"


def write_demo_archive(path: Path, dialogues: int = DIALOGUES, seed: int = 0) -> None:
    files = demo_files(dialogues, seed)
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            # A ZipInfo has a fixed date, so the same seed gives the same bytes.
            archive.writestr(zipfile.ZipInfo(f"demo/{name}"), text, zipfile.ZIP_DEFLATED)


def demo_files(dialogues: int = DIALOGUES, seed: int = 0) -> dict[str, str]:
    """The text of each of the corpus's files, by name."""
    if dialogues not in _LIMITS:
        raise InputError(f"a demo corpus has {_LIMITS[0]} to {_LIMITS[-1]:,} dialogues, not {dialogues}")
    random = Random(seed)
    town = build_town(random)
    played = {f"DEMO{number:04}.json": play_dialogue(town, random) for number in range(dialogues)}
    names, held_out = list(played), round(dialogues * _HELD_OUT_SHARE)
    return {
        "data.json": json.dumps(played),
        "valListFile.txt": "\n".join(names[-2 * held_out : -held_out]),
        "testListFile.txt": "\n".join(names[-held_out:]),
        **{f"{domain}_db.json": json.dumps(rows) for domain, rows in town.items()},
        DEMO_MARK: json.dumps({"generated_by": "tcup", "dialogues": dialogues, "seed": seed}),
    }
