"""The corpora that tcup knows: how to recognise, describe and get each one."""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from tcup.cache import cache_folder
from tcup.data.acts import prepared
from tcup.data.acts.corpus import Kind
from tcup.data.acts.dstc2 import is_dstc2
from tcup.data.acts.frames import frames_members
from tcup.data.archive import Archive
from tcup.data.demo import write_demo_archive
from tcup.data.download import Generated, Remote
from tcup.data.multiwoz import prepare_corpus
from tcup.data.multiwoz.layout import is_multiwoz
from tcup.errors import InputError


@dataclass(frozen=True)
class Entry:
    recognises: Callable[[Archive], bool]
    describe: Callable[[Path], dict[str, Any]]
    """JSON with at least the `name`, and the `dialogues` and `turns` of each of the `splits`."""
    files: tuple[Remote | Generated, ...] = ()
    by_hand: str = ""
    """Without `files`, how a user gets it."""
    plain_file: str = ""
    """The corpus may also be given as a file that is no archive, with a name that fits this pattern."""


def _describe_multiwoz(source: Path) -> dict[str, Any]:
    corpus = prepare_corpus(source)
    return {
        "name": corpus.name,
        "demo": corpus.demo,
        "fingerprint": corpus.fingerprint,
        "splits": corpus.sizes,
    }


def _describe_acts(kind: Kind, source: Path) -> dict[str, Any]:
    return prepared.summary_of(prepared.prepare_corpus(source, kind))


CORPORA = {
    "multiwoz": Entry(
        is_multiwoz,
        _describe_multiwoz,
        (
            Remote(
                "https://github.com/budzianowski/multiwoz/raw/"
                "fe0c8e65cfcd8462bd33c86e35f21addc84ca82b/data/MultiWOZ_2.1.zip",
                sha256="8db3f6afe591383b8523b271f07727693e73012ecce47f3ac7987191e09b7523",
            ),
        ),
        plain_file="data.json",
    ),
    # No checksum of these two is known.
    "dstc2": Entry(
        is_dstc2,
        partial(_describe_acts, "dstc2"),
        tuple(
            Remote(f"https://github.com/matthen/dstc/releases/download/v1/dstc2_{part}.tar.gz")
            for part in ("traindev", "test")
        ),
    ),
    "frames": Entry(
        lambda archive: bool(frames_members(archive)),
        partial(_describe_acts, "frames"),
        by_hand=f"{prepared.HOW_TO_GET['frames']}; get it there, and give its path to --data",
        plain_file="*.json",
    ),
    "demo": Entry(is_multiwoz, _describe_multiwoz, (Generated("tcup-demo.zip", write_demo_archive),)),
}


def describe(source: Path) -> dict[str, Any]:
    entries = [entry for entry in CORPORA.values() if fnmatch(source.name.lower(), entry.plain_file)]
    if not entries or source.is_dir():
        with Archive(source) as archive:
            entries = [entry for entry in CORPORA.values() if entry.recognises(archive)]
    if not entries:
        raise InputError(
            f"{source}: none of the corpora that tcup reads ({', '.join(CORPORA)}); "
            "give the archive itself, or its unpacked folder"
        )
    return {"path": str(source), **entries[0].describe(source)}


def download(name: str, to: Path | str | None, mirror: str | None, progress: bool) -> Path:
    name = name.strip().lower()
    if name not in CORPORA:
        hint = "".join(f"did you mean {near}? " for near in get_close_matches(name, CORPORA, n=1))
        raise InputError(f"unknown corpus {name!r}; {hint}tcup knows {', '.join(CORPORA)}")
    entry = CORPORA[name]
    if not entry.files:
        raise InputError(entry.by_hand)
    folder = Path(to).expanduser().absolute() if to else cache_folder() / "downloads" / name
    if folder.is_file():
        raise InputError(f"{folder}: this is a file, and --to takes a folder")
    paths = [file.fetch(folder, mirror, progress) for file in entry.files]
    return paths[0] if len(paths) == 1 else folder
