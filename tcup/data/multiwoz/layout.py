"""Finds the dialogues and databases in the layouts in which MultiWOZ is published."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from tcup.data.archive import Archive
from tcup.data.corpus import dialogue_id
from tcup.data.limits import MAX_TURNS
from tcup.data.multiwoz.database import DATABASE_DOMAINS
from tcup.errors import InputError
from tcup.files import MAX_DEPTH

DEMO_MARK = "tcup-demo.json"
"""A file by which a generated corpus is known."""

ACTS_2_2 = "dialog_acts.json"
DIALOGUES_2_2 = re.compile(r"(?:^|/)(train|dev|test)/dialogues_\d+\.json$", re.I)
_CONVLAB_3 = "dialogues.json"
_MAX_BRACKETS = 200 * MAX_TURNS  # in one dialogue
_SPLIT_LISTS = {"validation": "valListFile", "test": "testListFile"}
_CONVLAB_FILES = {"train": "train.json", "validation": "val.json", "test": "test.json"}


class NeedsVersion21(InputError):
    """The archive is MultiWOZ, but can be read only together with version 2.1."""


@contextmanager
def expecting_multiwoz(where: str) -> Iterator[None]:
    """Turns an error in reading a misshapen document into a message. Validating it first would be slow."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    except KeyError as error:
        raise InputError(f"{where} lacks the key {error}") from None
    except (TypeError, AttributeError, IndexError, ValueError) as error:
        raise InputError(f"{where} is not in MultiWOZ's format: {error}") from None


def _folder_of_2_2(archive: Archive) -> PurePosixPath | None:
    folders = [PurePosixPath(name).parents[1] for name in archive.names if DIALOGUES_2_2.search(name)]
    return min(folders, key=lambda folder: len(folder.parts), default=None)


def data_file(archive: Archive) -> str | None:
    """The official layout's dialogues, unless they are of a version 2.1 that is kept inside 2.2's folder."""
    data, newer = archive.find("data.json", "data.json.zip"), _folder_of_2_2(archive)
    if data is None or newer is None:
        return data
    older = PurePosixPath(data).parent
    if older != newer and len(older.parts) == len(newer.parts):
        raise InputError(f"{archive.source}: holds two versions, {older} and {newer}; give one of them")
    return data if len(older.parts) <= len(newer.parts) else None


def is_multiwoz(archive: Archive) -> bool:
    """Also true of a copy that cannot be read, for which `Layout.of` gives the reason."""
    names = ("data.json", "hotel_db.json", "val.json.zip", "test.json.zip", "val.json", ACTS_2_2, _CONVLAB_3)
    return bool(archive.find(*names) or _folder_of_2_2(archive))


@dataclass(frozen=True)
class Layout:
    """The members of an archive that make up a corpus."""

    archive: Archive
    dialogue_files: dict[str, str]
    """Member -> its split. The official layout has one file, in which `split_lists` name the exceptions."""
    split_lists: dict[str, str]
    databases: dict[str, str]
    acts: str | None
    """Version 2.0 keeps its system acts apart."""
    demo_mark: str | None

    @classmethod
    def of(cls, archive: Archive) -> "Layout":
        def need(*file_names: str) -> str:
            if found := archive.find(*file_names):
                return found
            raise InputError(f"{archive.source}: lacks {file_names[0]}, which a MultiWOZ corpus must have")

        if data := data_file(archive):
            files = {data: "train"}
            lists = {split: need(f"{stem}.txt", f"{stem}.json") for split, stem in _SPLIT_LISTS.items()}
        else:
            found = {archive.find(name, f"{name}.zip"): split for split, name in _CONVLAB_FILES.items()}
            files, lists = {name: split for name, split in found.items() if name}, {}
        if not files and (archive.find(ACTS_2_2) or _folder_of_2_2(archive)):
            if not archive.find(ACTS_2_2):
                raise InputError(f"{archive.source}: lacks {ACTS_2_2}, which MultiWOZ 2.2 must have")
            raise NeedsVersion21(f"{archive.source}: MultiWOZ 2.2 has no goals, so it needs version 2.1")
        if not files and archive.find(_CONVLAB_3):
            raise InputError(
                f"{archive.source}: this is ConvLab-3's unified format ({_CONVLAB_3}), and this model needs "
                "MultiWOZ in its official layout; `tcup data download multiwoz` gets it"
            )
        if not files:
            raise InputError(
                f"{archive.source}: not a MultiWOZ corpus: it has neither data.json nor ConvLab-2's "
                "train.json.zip, val.json.zip or test.json.zip. Give the archive itself or its unpacked "
                "folder; `tcup data download multiwoz` gets one"
            )
        if data and not any(archive.find(f"{domain}_db.json") for domain in DATABASE_DOMAINS):
            raise NeedsVersion21(f"{archive.source}: lacks attraction_db.json and the other databases")
        databases = {domain: need(f"{domain}_db.json") for domain in DATABASE_DOMAINS}
        return cls(
            archive, files, lists, databases, archive.find("dialogue_acts.json"), archive.find(DEMO_MARK)
        )

    def members(self) -> list[str]:
        optional = filter(None, [self.acts, self.demo_mark])
        return [*self.dialogue_files, *self.split_lists.values(), *self.databases.values(), *optional]

    def dialogues(self) -> Iterator[tuple[str, str, str, Any]]:
        """The file, split, id and content of each dialogue."""
        listed = self.listed_splits()
        seen = set()
        for member, split in self.dialogue_files.items():
            origin = self.archive.origin(member)
            for key, content in _entries(self._text(member).encode(), origin):
                name = dialogue_id(key)
                if name in seen:
                    raise InputError(f"{origin}: duplicate dialogue {key!r}")
                seen.add(name)
                yield origin, listed.get(name, split), name, content
        for split, member in self.split_lists.items():
            # The dialogues that these ids stand for would otherwise be trained on.
            unknown = [name for name in listed if listed[name] == split and name not in seen]
            if unknown and seen:
                raise InputError(
                    f"{self.archive.origin(member)}: {len(unknown):,} of its ids match no dialogue, such as "
                    f"{unknown[0][:40]!r}; it must have one id on each line, and nothing else"
                )

    def listed_splits(self) -> dict[str, str]:
        """The split of each id in the split lists."""
        splits: dict[str, str] = {}
        for split, member in self.split_lists.items():
            # Plain lines, also when the file is called .json. A JSON list or a CSV file reads the same way.
            names = re.findall(r"""[^\s"',;\[\]]+""", self.archive.text(member))
            if not names:
                raise InputError(f"{self.archive.origin(member)}: names no dialogue")
            for name in map(dialogue_id, names):
                if splits.setdefault(name, split) != split:
                    raise InputError(f"{self.archive.origin(member)}: {name} is in two splits")
        return splits

    def _text(self, member: str) -> str:
        if not member.lower().endswith(".zip"):
            return self.archive.text(member)
        wanted = member.rpartition("/")[2][: -len(".zip")]
        with self.archive.nested(member) as inner:
            if found := inner.find(wanted):
                return inner.text(found)
        raise InputError(f"{self.archive.origin(member)}: holds no {wanted}")


def _entries(content: bytes, origin: str) -> Iterator[tuple[str, Any]]:
    """The entries of a JSON object, one at a time: all the dialogues at once take a gigabyte."""
    import ijson

    if not re.match(rb"\s*{", content):
        raise InputError(f"{origin}: expected a JSON object of dialogues by id")
    _check_brackets(content, origin)
    try:
        yield from ijson.kvitems(content, "", use_float=True)
    except (ijson.JSONError, ValueError) as error:
        raise InputError(f"{origin}: cut off or not valid JSON: {' '.join(str(error).split())}") from None


def _check_brackets(content: bytes, origin: str) -> None:
    """ijson has no limits: it builds a dialogue of any size, and its memory grows with the depth squared."""
    marks = re.sub(rb"\\.", b"", content).translate(None, bytes(set(range(256)) - set(b'"[]{}')))
    outside_strings = re.sub(rb'"[^"]*"', b"", marks.replace(b'""', b"")).replace(b'"', b"")
    steps = np.frombuffer(outside_strings.translate(bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")), np.int8)
    depths = steps.cumsum(dtype=np.int8)  # It passes the limit before it can overflow.
    if depths.max() > MAX_DEPTH:
        raise InputError(f"{origin}: nested too deeply")
    if np.diff(np.flatnonzero(depths == 1), append=len(depths)).max() > _MAX_BRACKETS:
        raise InputError(f"{origin}: a dialogue is too large; the limit is {MAX_TURNS:,} turns")
