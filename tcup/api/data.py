"""Gets corpora and describes them."""

from difflib import get_close_matches
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from tcup.cache import cache_folder
from tcup.errors import InputError


def data_info(path: Path | str) -> dict[str, Any]:
    """Read a corpus as downloaded, and give its `name` and the `dialogues` and `turns` of its `splits`."""
    from tcup.data.archive import Archive
    from tcup.data.catalogue import CORPORA

    source = Path(path).expanduser()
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


def download(
    name: str, to: Path | str | None = None, *, mirror: str | None = None, progress: bool = False
) -> Path:
    """Fetch a corpus into the folder `to`, by default in the cache, and return the path to give as data."""
    from tcup.data.catalogue import CORPORA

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
