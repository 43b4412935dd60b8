"""Later versions of MultiWOZ that lack something which version 2.1 has.

Version 2.2 has a layout of its own, without goals, bookings or databases. A copy of version 2.4 may lack the
databases. Each is completed from 2.1 and kept in the cache in 2.1's layout, so one reader serves them all.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tcup.data.archive import Archive
from tcup.data.multiwoz.layout import (
    ACTS_2_2,
    DIALOGUES_2_2,
    Layout,
    NeedsVersion21,
    data_file,
    dialogue_id,
    expecting_multiwoz,
)
from tcup.data.multiwoz.state import split_words
from tcup.data.store import digest, prepared_folder, stamp
from tcup.errors import InputError

_KIND = "multiwoz-completed-2"
_VERSION_2_1 = re.compile(r"multi.?woz.?2\.?1", re.I)
_LISTS = {"dev": "valListFile.txt", "test": "testListFile.txt"}
_OFFICIAL_FILES = (
    *("data.json", "data.json.zip", "dialogue_acts.json"),
    *(f"{split}ListFile.{ending}" for split in ("val", "test") for ending in ("txt", "json")),
)
_OTHER_DATABASES = ("hospital_db.json", "police_db.json")


def completed(source: Path, lack: NeedsVersion21) -> Path:
    """A folder in 2.1's layout, made from `source` and the version 2.1 that lies in it or beside it."""
    parent = Path(os.path.abspath(source)).parent
    for folder in (source, parent):
        found = [p for p in folder.iterdir() if _VERSION_2_1.match(p.name)] if folder.is_dir() else []
        usable = (p for p in sorted(found) if p.is_dir() or p.name.lower().endswith((".zip", ".tar", "gz")))
        if base := next((path for path in usable if not path.samefile(source)), None):
            return prepared_folder(source, f"{_KIND}-{digest(stamp(base))}", _members, partial(_build, base))
    raise InputError(
        f"{lack}. Put MultiWOZ_2.1.zip beside it, in {parent}; "
        "`tcup data download multiwoz --to FOLDER` fetches that"
    )


def _members(archive: Archive) -> list[str]:
    named = {archive.find(name) for name in (ACTS_2_2, *_OFFICIAL_FILES)}
    return [name for name in archive.names if name in named or DIALOGUES_2_2.search(name)]


def _build(base: Path, archive: Archive, folder: Path, fingerprint: str) -> None:
    with Archive(base) as older:
        layout = Layout.of(older)
        _copy(older, [*layout.databases.values(), *map(older.find, _OTHER_DATABASES)], folder)
        if not data_file(archive):
            _convert(archive, layout, folder)
            return
    _copy(archive, list(map(archive.find, _OFFICIAL_FILES)), folder)


def _copy(archive: Archive, members: list[str | None], folder: Path) -> None:
    for member in filter(None, members):
        (folder / member.rpartition("/")[2]).write_bytes(archive.read(member))


def _convert(archive: Archive, older: Layout, folder: Path) -> None:
    """Version 2.2's text, states, acts, spans and splits, with 2.1's goals and bookings."""
    kept = {}
    for origin, _, name, content in older.dialogues():
        with expecting_multiwoz(f"{origin}: dialogue {name}"):
            kept[name] = content["goal"], [_bookings(turn) for turn in content["log"][1::2]]
    member = archive.find(ACTS_2_2) or ACTS_2_2
    document = archive.json(member)
    with expecting_multiwoz(archive.origin(member)):
        acts = {dialogue_id(key): turns for key, turns in document.items()}

    entries: list[str] = []
    names: dict[str, list[str]] = {"train": [], "dev": [], "test": []}
    for origin, split, name, dialogue in _dialogues(archive):
        if name not in kept:
            raise InputError(f"{origin}: dialogue {name} has no goal, as {older.archive.source} lacks it")
        goal, bookings = kept[name]
        with expecting_multiwoz(f"{origin}: dialogue {name}"):
            log = list(_log(dialogue["turns"], acts.get(name, {}), bookings))
        entries.append(f"{json.dumps(name)}:{json.dumps({'goal': goal, 'log': log})}")
        names[split].append(name)
    _check_whole(archive, names, acts.keys() & older.listed_splits().keys())
    (folder / "data.json").write_text("{" + ",".join(entries) + "}", "utf-8")
    for split, file in _LISTS.items():
        (folder / file).write_text("\n".join(names[split]), "utf-8")


def _check_whole(archive: Archive, names: Mapping[str, list[str]], held_out: set[str]) -> None:
    """Refuse a copy that lacks a file of `dev` or `test`, whose scores would pass for the whole split's."""
    lost = held_out.difference(*names.values())
    if len(lost) > len(held_out) / 100:
        raise InputError(
            f"{archive.source}: the folders dev and test lack {len(lost):,} of the dialogues in {ACTS_2_2}, "
            f"such as {min(lost)}; is a file such as dialogues_002.json missing?"
        )


def _dialogues(archive: Archive) -> Iterator[tuple[str, str, str, Any]]:
    """The file, split, id and content of each dialogue."""
    files = [
        (name, found[1].lower()) for name in sorted(archive.names) if (found := DIALOGUES_2_2.search(name))
    ]
    if not files:
        raise InputError(f"{archive.source}: lacks dialogues_001.json in the folders train, dev and test")
    for member, split in files:
        origin, document = archive.origin(member), archive.json(member)
        with expecting_multiwoz(origin):
            dialogues = [(dialogue_id(each["dialogue_id"]), each) for each in document]
        yield from ((origin, split, name, dialogue) for name, dialogue in dialogues)


def _bookings(system_turn: Mapping[str, Any]) -> dict[str, Any]:
    return {
        domain: booked
        for domain, parts in system_turn["metadata"].items()
        if (booked := parts["book"].get("booked"))
    }


def _log(
    turns: list[Any], acts: Mapping[str, Any], bookings: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    for number, turn in enumerate(turns):
        text, labels = turn["utterance"], acts.get(str(number), {})
        entry = {
            "text": text,
            "metadata": _metadata(turns[number - 1], bookings[number // 2]) if number % 2 else {},
        }
        if labels:
            entry["dialog_act"] = labels["dialog_act"]
            entry["span_info"] = [
                [
                    act,
                    slot,
                    text[start:stop],
                    len(split_words(text[:start])),
                    len(split_words(text[:stop])) - 1,
                ]
                for act, slot, value, start, stop in labels["span_info"]
                if value != "dontcare"
            ]
        yield entry


def _metadata(user_turn: Mapping[str, Any], bookings: Mapping[str, Any]) -> dict[str, Any]:
    """A 2.2 state in 2.1's form. Domains keep the frames' order, which settles ties for the active one."""
    metadata: dict[str, Any] = {}
    for frame in user_turn["frames"]:
        for name, spellings in frame["state"]["slot_values"].items():
            domain, _, slot = name.partition("-")
            parts = metadata.setdefault(domain, {"semi": {}, "book": {}})
            parts["book" if slot.startswith("book") else "semi"][slot.removeprefix("book")] = spellings
    for domain, booked in bookings.items():
        metadata.setdefault(domain, {"semi": {}, "book": {}})["book"]["booked"] = booked
    return metadata
