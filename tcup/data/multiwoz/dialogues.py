"""MultiWOZ as it was spoken, for a system that reads plain words and answers with the database's values."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tcup.data.archive import Archive
from tcup.data.corpus import SPLITS
from tcup.data.multiwoz.corpus import Corpus
from tcup.data.multiwoz.layout import Layout, expecting_multiwoz
from tcup.data.multiwoz.reader import prepare_corpus, prepared, state_of
from tcup.data.multiwoz.state import DOMAINS, BeliefState, slot_name
from tcup.data.store import read_lines, write_lines
from tcup.errors import InputError

VENUES = "venues.json.gz"
"""The database's rows by domain, spelt as their files spell them."""

# Raise this with any change to what is stored: it is part of the fingerprint.
_READER = "multiwoz-dialogues-1"


class Dialogue(NamedTuple):
    """A dialogue in its own words. The lists have an item for each system turn."""

    id: str
    users: list[str]
    responses: list[str]
    states: list[BeliefState]
    """With the don't-care values."""
    topics: list[str]
    """The domain that each turn is about, or an empty string."""


def prepare_dialogues(source: Path) -> Corpus:
    """A prepared corpus that also holds the dialogues' plain words and the database's rows."""
    corpus = prepared(source, _READER, _members, _build)
    if not (corpus.folder / VENUES).is_file():
        raise InputError(f"{source}: was prepared without the users' own words; give the archive itself")
    return corpus


def read_dialogues(corpus: Corpus, split: str) -> Iterator[Dialogue]:
    return (Dialogue(*columns) for columns in read_lines(corpus.file(split, "dialogues")))


def _databases(layout: Layout) -> dict[str, str]:
    optional = {domain: layout.archive.find(f"{domain}_db.json") for domain in ("hospital", "police")}
    return layout.databases | {domain: member for domain, member in optional.items() if member}


def _members(archive: Archive) -> list[str]:
    layout = Layout.of(archive)
    return [*layout.members(), *_databases(layout).values()]


def _build(archive: Archive, folder: Path, fingerprint: str) -> None:
    shutil.copytree(prepare_corpus(archive.source).folder, folder, dirs_exist_ok=True)
    summary = json.loads((folder / "corpus.json").read_bytes())
    (folder / "corpus.json").write_text(json.dumps(summary | {"fingerprint": fingerprint}, indent=2))

    layout = Layout.of(archive)
    venues = {}
    for domain, member in _databases(layout).items():
        # The four main databases have been read already. A system can do without the others.
        with suppress(InputError), expecting_multiwoz(archive.origin(member)):
            venues[domain] = [_row(row) for row in archive.json(member)]
    write_lines(folder / VENUES, [venues])

    splits: dict[str, list[Dialogue]] = {split: [] for split in SPLITS}
    for origin, split, name, content in layout.dialogues():
        with expecting_multiwoz(f"{origin}: dialogue {name}"):
            if len(content["log"]) > 1:
                splits[split].append(_dialogue(name, content["log"]))
    for split, dialogues in splits.items():
        write_lines(folder / f"{split}.dialogues.jsonl.gz", dialogues)


def _row(row: Mapping[str, Any]) -> dict[str, str]:
    return {slot_name(key): str(value) for key, value in row.items() if isinstance(value, (str, int))}


def _dialogue(name: str, log: list[Mapping[str, Any]]) -> Dialogue:
    dialogue = Dialogue(name, [], [], [], [])
    before: BeliefState = {}
    topic = ""
    for user, system in zip(log[::2], log[1::2], strict=False):
        state = state_of(system)
        changed = [
            domain for domain in DOMAINS if state.get(domain, {}).items() - before.get(domain, {}).items()
        ]
        acted = _act_domains(user) or _act_domains(system)
        likeliest = [domain for domain in changed if domain in acted] or acted or changed
        topic = topic if topic in likeliest or not likeliest else likeliest[0]
        dialogue.users.append(user["text"])
        dialogue.responses.append(system["text"])
        dialogue.states.append(state)
        dialogue.topics.append(topic)
        before = state
    return dialogue


def _act_domains(turn: Mapping[str, Any]) -> list[str]:
    acts = turn.get("dialog_act")
    named = {act.partition("-")[0].lower() for act in acts} if isinstance(acts, dict) else set()
    return [domain for domain in DOMAINS if domain in named]
