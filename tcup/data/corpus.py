"""A prepared corpus, as the models and the scorer see it."""

import json
import shutil
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from tcup.data.store import ShareSettings, SplitSize, build_once, digest, read_lines, write_lines
from tcup.errors import InputError
from tcup.files import cache_folder, read_json

FORMAT = 1
SPLITS = ("train", "validation", "test")
SUMMARY, DATABASE = "corpus.json", "database.json.gz"

State = dict[str, dict[str, str]]
"""The values that the user has given, by domain and slot."""


def dialogue_id(name: str) -> str:
    """`SNG0073.json` is `sng0073`."""
    return name.strip().lower().removesuffix(".json")


@dataclass(frozen=True)
class Turns:
    """The system turns of one split, in columns, dialogue after dialogue."""

    dialogue_ids: list[str]
    """Lower-case, without `.json`."""
    offsets: np.ndarray
    """[dialogues + 1] int64: dialogue d is the turns offsets[d]:offsets[d + 1]."""
    users: list[str]
    """Delexicalised, lower-case tokens joined by single spaces; a placeholder is one token."""
    responses: list[str]
    """The training targets, in the same form. A value marked as several spans is one placeholder."""
    features: np.ndarray
    """[turns, features] uint8, each 0 or 1: state, database and bookings."""
    domains: list[str]
    """The estimated active domain, or an empty string."""
    acts: list[str]
    """The system's act types, sorted and joined by `+`. For analysis only."""

    def __len__(self) -> int:
        return len(self.users)

    def lengths(self) -> dict[str, int]:
        """The number of turns of each dialogue, by id."""
        return dict(zip(self.dialogue_ids, np.diff(self.offsets).tolist(), strict=True))


class Goal(NamedTuple):
    """What the user was told to get in one domain."""

    constraints: dict[str, str]
    requests: list[str]
    book: bool


class Labels(NamedTuple):
    """What the scorer knows of a dialogue. The lists have an item for each system turn."""

    id: str
    goals: dict[str, Goal]
    states: list[State]
    booked: list[list[str]]
    """The domains that hold a booking."""
    references: list[str]
    """The human responses with their labelled spans replaced."""
    domains: Sequence[str] = ()
    """What each turn is about, where the corpus's own labels decide that."""


@dataclass(frozen=True)
class Corpus:
    """A prepared folder. It stands alone, and each part is read when it is first needed."""

    folder: Path
    name: str
    fingerprint: str
    demo: bool
    sizes: dict[str, SplitSize]
    _turns: dict[str, Turns] = field(default_factory=dict, repr=False, compare=False)

    features: ClassVar[int]
    """How many a turn has."""
    placeholders: ClassVar[Set[str]]

    @classmethod
    def load(cls, folder: Path) -> Self:
        folder = Path(folder)
        summary = read_json(folder / SUMMARY)
        try:
            if summary["format"] > FORMAT:
                raise InputError(f"{folder}: corpus format {summary['format']} needs a newer tcup")
            return cls(folder, summary["name"], summary["fingerprint"], summary["demo"], summary["sizes"])
        except (KeyError, TypeError):
            raise InputError(f"{folder}: not a prepared corpus") from None

    def split(self, name: str) -> Turns:
        if name not in self._turns:
            self._turns[name] = _read_turns(self.file(name, "turns"), self.features)
        return self._turns[name]

    def labels(self, split: str) -> Iterator[Labels]:
        """One dialogue at a time, in the split's order, since all of them together are large."""
        for name, goals, *columns in read_lines(self.file(split, "labels")):
            yield Labels(name, {domain: Goal(*goal) for domain, goal in goals.items()}, *columns)

    def file(self, split: str, part: str) -> Path:
        if split not in SPLITS:
            raise InputError(f"unknown split {split!r}; the splits are {', '.join(SPLITS)}")
        if not self.sizes[split]["dialogues"]:
            raise InputError(f"this {self.name} corpus has no {split} dialogues")
        return self.folder / f"{split}.{part}.jsonl.gz"


C = TypeVar("C", bound=Corpus)


def _read_turns(path: Path, width: int) -> Turns:
    ids, offsets, packed = [], [0], bytearray()
    columns: dict[str, list[str]] = {"users": [], "responses": [], "domains": [], "acts": []}
    shared: dict[str, str] = {}  # many texts repeat
    for dialogue in read_lines(path):
        ids.append(dialogue["id"])
        offsets.append(offsets[-1] + len(dialogue["users"]))
        packed += bytes.fromhex("".join(dialogue["features"]))
        for name, column in columns.items():
            column += [shared.setdefault(text, text) for text in dialogue[name]]
    features = np.unpackbits(np.frombuffer(packed, np.uint8).reshape(offsets[-1], -1), axis=1, count=width)
    return Turns(dialogue_ids=ids, offsets=np.array(offsets, np.int64), features=features, **columns)


def training_share(corpus: C, share: ShareSettings) -> C:
    """The corpus with only a share of its training dialogues. Validation and test stay whole."""
    if share.train_fraction == 1:
        return corpus
    fingerprint = digest(corpus.fingerprint, share.train_fraction, share.train_seed)

    def build(draft: Path) -> None:
        lengths = corpus.split("train").lengths()
        chosen = share.chosen(list(lengths))
        shutil.copytree(corpus.folder, draft, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for file in corpus.folder.glob("train.*.jsonl.gz"):  # Each has a line for each dialogue.
            write_lines(draft / file.name, compress(read_lines(file), (name in chosen for name in lengths)))
        summary = json.loads((draft / SUMMARY).read_bytes()) | {"fingerprint": fingerprint}
        summary["sizes"]["train"] = {"dialogues": len(chosen), "turns": sum(lengths[name] for name in chosen)}
        (draft / SUMMARY).write_text(json.dumps(summary, indent=2))

    return corpus.load(build_once(cache_folder() / "corpora" / f"share-{fingerprint}", build))
