"""Finds DSTC2 or Frames at a path, and keeps it in the cache."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tcup.data.acts.corpus import NAMES, ActCorpus, Kind, naming_the_key
from tcup.data.acts.dstc2 import dstc2_members, is_dstc2, read_dstc2
from tcup.data.acts.frames import frames_members, parse_frames, read_frames
from tcup.data.archive import Archive
from tcup.data.limits import MAX_FILE_BYTES
from tcup.data.multiwoz.layout import is_multiwoz
from tcup.data.store import (
    ShareSettings,
    Summary,
    build_once,
    digest,
    prepared_folder,
    read_lines,
    write_lines,
)
from tcup.errors import InputError
from tcup.files import cache_folder, read_text, short_hash

HOW_TO_GET: dict[Kind, str] = {
    "dstc2": "`tcup data download dstc2` fetches DSTC2",
    "frames": "Frames (frames.zip or frames.json) is a download from Microsoft Research",
}
# Raise this with any change to what the readers produce.
_READER = "acts-1"
_CONTENT, _SUMMARY = "content.jsonl.gz", "summary.json"
_STORED = TypeAdapter(ActCorpus)


def prepare_corpus(source: Path, kind: Kind | None = None) -> Path:
    """The cache folder of the corpus at `source`, which must be of this `kind` if one is given."""
    source = Path(source).expanduser()
    if source.suffix.lower() == ".json" and not source.is_dir():
        if kind == "dstc2":
            raise _wrong_kind(source, kind, "a JSON file")
        text = read_text(source, MAX_FILE_BYTES)
        folder = cache_folder() / "corpora" / f"{_READER}-{short_hash(text)}"
        return build_once(folder, lambda draft: _save(parse_frames(text, str(source)), draft))

    def select(archive: Archive) -> list[str]:
        return (dstc2_members if _kind_in(archive, kind) == "dstc2" else frames_members)(archive)

    def build(archive: Archive, draft: Path, _: str) -> None:
        _save((read_dstc2 if _kind_in(archive, kind) == "dstc2" else read_frames)(archive), draft)

    return prepared_folder(source, f"{_READER}-{kind or 'any'}", select, build)


def training_share(folder: Path, share: ShareSettings) -> Path:
    """The corpus in `folder` with only a share of its training dialogues. The held-out tenth is of those."""
    if share.train_fraction == 1:
        return folder

    def build(draft: Path) -> None:
        corpus = load_corpus(folder)
        chosen = share.chosen([dialogue.id for dialogue in corpus.split("train") if dialogue.turns])
        train = tuple(dialogue for dialogue in corpus.split("train") if dialogue.id in chosen)
        _save(replace(corpus, splits=corpus.splits | {"train": train}), draft)

    name = digest(summary_of(folder)["fingerprint"], share.train_fraction, share.train_seed)
    return build_once(cache_folder() / "corpora" / f"share-{name}", build)


def load_corpus(folder: Path) -> ActCorpus:
    [document] = read_lines(folder / _CONTENT)
    with naming_the_key(str(folder / _CONTENT)):
        return _STORED.validate_python(document)


def summary_of(folder: Path) -> Summary:
    """For DSTC2, it also has the number of `venues` and whether they come from a `database`."""
    return json.loads((folder / _SUMMARY).read_text())


def _save(corpus: ActCorpus, folder: Path) -> None:
    document = _STORED.dump_python(corpus, mode="json")
    write_lines(folder / _CONTENT, [document])
    splits = {
        split: {"dialogues": len(dialogues), "turns": sum(len(dialogue.turns) for dialogue in dialogues)}
        for split, dialogues in corpus.splits.items()
    }
    # The fingerprint is of the content, so that the archives and their unpacked folder share their stages.
    summary: dict[str, Any] = {"name": corpus.kind, "fingerprint": digest(document), "splits": splits}
    if corpus.kind == "dstc2":
        summary |= {"venues": len(corpus.venues), "database": corpus.database}
    (folder / _SUMMARY).write_text(json.dumps(summary, indent=2))


def _kind_in(archive: Archive, wanted: Kind | None) -> Kind:
    present: dict[Kind, bool] = {"dstc2": is_dstc2(archive), "frames": bool(frames_members(archive))}
    found = [kind for kind, there in present.items() if there]
    if wanted in found:
        return wanted
    if wanted is None and len(found) == 1:
        return found[0]
    if len(found) > 1:
        raise InputError(f"{archive.source}: holds both DSTC2 and Frames; give one, or set data.corpus")
    other = NAMES[found[0]] if found else "MultiWOZ" if is_multiwoz(archive) else None
    raise _wrong_kind(archive.source, wanted, other)


def _wrong_kind(source: Path, wanted: Kind | None, found: str | None) -> InputError:
    kinds = [wanted] if wanted else list(NAMES)
    seen = f"this is {found}," if found else "this is"
    names = " or ".join(NAMES[kind] for kind in kinds)
    return InputError(f"{source}: {seen} not {names}; " + "; ".join(HOW_TO_GET[kind] for kind in kinds))
