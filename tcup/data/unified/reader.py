"""Turns a corpus in the unified format into a prepared folder."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tcup.data.archive import Archive
from tcup.data.corpus import DATABASE, FORMAT, SPLITS, SUMMARY, Goal, Labels, State, dialogue_id
from tcup.data.store import prepared_folder, write_lines
from tcup.data.unified.dialogues import LINES, Dialogue, Turn, check_slots, read_dialogues, slots_in
from tcup.data.unified.ontology import DONT_CARE, Ontology, SuccessFrom, Understood, UnifiedCorpus
from tcup.data.unified.text import Phrases, delexicalise, is_said, letters
from tcup.errors import InputError

# Raise this with any change to tokens, features or labels: it is part of every corpus's fingerprint.
_READER = "unified-1"
_ONTOLOGY, _DIALOGUES = "ontology.json", "dialogues.json"
_NOT_DATABASES = (_ONTOLOGY, _DIALOGUES, "dummy_data.json", "shuffled_dial_ids.json")
_MOST_KEYS = 62
_LABELLED_SHARE = 0.1
"""If fewer of the system's turns have a labelled value, the known values are looked for in all of them."""


def is_unified(source: Path) -> bool:
    if source.suffix.lower() in LINES:
        return True
    if source.suffix.lower() == ".json" and source.is_file():
        with source.open("rb") as file:
            return source.name.lower() == _DIALOGUES or b"dialogue_id" in file.read(2**16).replace(b"\0", b"")
    with suppress(InputError), Archive(_archive_in(source)) as archive:
        is_multiwoz = archive.find("data.json", "dialog_acts.json")
        return bool(archive.find(_DIALOGUES) or (_dialogue_files(archive) and not is_multiwoz))
    return False


def prepare_corpus(source: Path) -> UnifiedCorpus:
    """A lone file of dialogues is read with the ontology.json and the `*db*.json` files beside it."""
    source, files = _archive_in(source), None
    if source.suffix.lower() in (*LINES, ".json") and not source.is_dir():
        beside = (each for each in sorted(source.parent.glob("*.json")) if each != source)
        files = [
            source,
            *(each for each in beside if each.name.lower() == _ONTOLOGY or "db" in each.stem.lower()),
        ]
    return UnifiedCorpus.load(prepared_folder(source, _READER, _members, _build, files))


def _archive_in(source: Path) -> Path:
    """ConvLab-3 keeps each corpus as data.zip in a folder of its own."""
    return source / "data.zip" if (source / "data.zip").is_file() else source


def _dialogue_files(archive: Archive) -> list[str]:
    if archive.source.name in archive.names[:1] and not archive.source.is_dir():
        return archive.names[:1]
    whole = archive.find(_DIALOGUES)
    return [whole] if whole else sorted(name for name in archive.names if name.lower().endswith(LINES))


def _database_files(archive: Archive) -> list[str]:
    others = (name for name in archive.names if name not in _dialogue_files(archive))
    files = {name: PurePosixPath(name).name.lower() for name in others}
    return sorted(name for name, own in files.items() if own.endswith(".json") and own not in _NOT_DATABASES)


def _members(archive: Archive) -> list[str]:
    return [*_dialogue_files(archive), *filter(None, [archive.find(_ONTOLOGY)]), *_database_files(archive)]


def _build(archive: Archive, folder: Path, fingerprint: str) -> None:
    dialogues = read_dialogues(archive, _dialogue_files(archive))
    listed = _listed_values(archive)
    slots = (
        slots_in(dialogues)
        if listed is None
        else {domain: list(each) for domain, each in listed.items() if each}
    )
    tables = dict(_tables(archive, slots))
    ontology = Ontology(slots, {domain: rows for domain, (_, rows) in tables.items()})
    check_slots(dialogues, ontology)

    reader = _Reader(ontology, dialogues, listed or {})
    read = [reader.read(each) for each in dialogues]
    said = Counter(word for turns, _ in read for text in turns["responses"] for word in text.split())
    counts = {each: said[each] for each in sorted(ontology.placeholders.values()) if said[each]}
    if not counts:
        raise InputError(
            f"{archive.source}: no value of any slot was found in the system's turns, so a model could only "
            "learn them by heart. Label them in dialogue_acts, or add a database"
        )
    asked = Counter(slot for _, labels in read for goal in labels.goals.values() for slot in goal.requests)
    times = {
        slot: counts.get(ontology.placeholders[letters(slot)], 0) for each in slots.values() for slot in each
    }
    names = {domain: name for domain in tables if (name := _name_slot(ontology.tables[domain], times, asked))}
    scored = [*names.values(), *(slot for slot, _ in asked.most_common() if times[slot])]
    keys = list(dict.fromkeys(ontology.placeholders[letters(slot)] for slot in scored))[:_MOST_KEYS]
    ontology = dataclasses.replace(ontology, names=names, keys=keys)
    ontology.save(folder / DATABASE)

    sources, sizes = set(), {}
    for dialogue, (_, labels) in zip(dialogues, read, strict=True):
        _keep_what_can_be_judged(labels.goals, ontology)
        sources |= {"goals" if _has_goal(dialogue) else "requests"} if labels.goals else set()
    for split in SPLITS:
        own = [each for dialogue, each in zip(dialogues, read, strict=True) if dialogue.data_split == split]
        write_lines(folder / f"{split}.turns.jsonl.gz", (turns for turns, _ in own))
        write_lines(folder / f"{split}.labels.jsonl.gz", (labels for _, labels in own))
        sizes[split] = {"dialogues": len(own), "turns": sum(len(labels.states) for _, labels in own)}
        if sources and not any(labels.goals for _, labels in own):
            raise InputError(
                f"{archive.source}: no dialogue of the {split} split has a goal or a request, as others do"
            )
    success_from: SuccessFrom = " and ".join(sorted(sources)) or None  # type: ignore[assignment]
    understood = Understood(
        domains=list(slots),
        placeholders=counts,
        spans=dict(reader.spans),
        databases={
            domain: {"file": file, "rows": len(rows), "columns": _columns(rows), "name": names.get(domain)}
            for domain, (file, rows) in tables.items()
        },
        unscored_requests=sorted(slot for slot in asked if ontology.placeholders[letters(slot)] not in keys),
        success_from=success_from,
    )
    summary = {"format": FORMAT, "name": dialogues[0].dataset, "demo": False, "fingerprint": fingerprint}
    (folder / SUMMARY).write_text(json.dumps(summary | {"sizes": sizes, "understood": understood}, indent=2))


def _listed_values(archive: Archive) -> dict[str, dict[str, list[str]]] | None:
    """The ontology's values, by domain and slot."""
    member = archive.find(_ONTOLOGY)
    if member is None:
        return None
    try:
        return {
            domain: {
                slot: list(map(str, each.get("possible_values") or ()))
                for slot, each in about["slots"].items()
            }
            for domain, about in archive.json(member)["domains"].items()
        }
    except (KeyError, TypeError, AttributeError):
        shape = '{"domains": {DOMAIN: {"slots": {SLOT: {...}}}}}'
        raise InputError(f"{archive.origin(member)}: expected {shape}") from None


def _tables(
    archive: Archive, slots: Mapping[str, list[str]]
) -> Iterator[tuple[str, tuple[str, list[dict[str, str]]]]]:
    """A list of rows is of the domain in its file's name, or else of the one with most of its columns."""
    taken: dict[str, str] = {}
    for member in _database_files(archive):
        rows, file = archive.json(member), PurePosixPath(member)
        if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
            continue
        columns = {letters(column) for row in rows for column in row}
        shared = {domain: len(columns & set(map(letters, each))) for domain, each in slots.items()}
        stem = letters(file.stem).removesuffix("db").removesuffix("s")
        named = [domain for domain in slots if letters(domain).removesuffix("s") == stem]
        domain = named[0] if named else max(shared, key=shared.__getitem__, default="")
        if not domain or shared[domain] < (1 if named else 2):
            continue
        if taken.setdefault(domain, file.name) != file.name:
            raise InputError(
                f"{archive.source}: {taken[domain]} and {file.name} both hold rows of {domain}; keep one"
            )
        by_letters = {letters(slot): slot for slot in slots[domain]}
        known = [{by_letters.get(letters(column)): value for column, value in row.items()} for row in rows]
        yield (
            domain,
            (file.name, [{k: str(v) for k, v in row.items() if k and v is not None} for row in known]),
        )


def _columns(rows: Sequence[Mapping[str, str]]) -> list[str]:
    return list(dict.fromkeys(slot for row in rows for slot in row))


def _name_slot(rows: Sequence[Mapping[str, str]], said: Mapping[str, int], asked: Counter[str]) -> str | None:
    """Of the columns that tell most rows apart, the one that the system says most often unasked."""
    telling = [slot for slot in _columns(rows) if len({row.get(slot) for row in rows}) > len(rows) / 2]
    return max(
        (slot for slot in telling if said[slot] > asked[slot] or (said[slot] and "name" in slot.lower())),
        key=lambda slot: ("name" in slot.lower(), said[slot] - 2 * asked[slot]),
        default=None,
    )


def _has_goal(dialogue: Dialogue) -> bool:
    return any(dialogue.goal.inform.values()) or any(dialogue.goal.request.values())


def _keep_what_can_be_judged(goals: dict[str, Goal], ontology: Ontology) -> None:
    """Any response would meet a goal that has no request, and no row of the database to offer."""
    for domain, goal in list(goals.items()):
        goal.requests[:] = [
            slot for slot in goal.requests if ontology.placeholders[letters(slot)] in ontology.keys
        ]
        if domain not in ontology.names or not ontology.query(domain, goal.constraints):
            goal.constraints.clear()
        if not goal.requests and not goal.constraints:
            del goals[domain]


class _Reader:
    def __init__(
        self, ontology: Ontology, dialogues: Sequence[Dialogue], listed: Mapping[str, Mapping[str, list[str]]]
    ) -> None:
        self._ontology = ontology
        self.spans = Counter(labelled=0, found=0, unlabelled=0)
        turns = [turn for each in dialogues for turn in each.turns if turn.speaker == "system"]
        self._is_labelled = sum(bool(turn.dialogue_acts.values) for turn in turns) >= _LABELLED_SHARE * len(
            turns
        )
        self._known = {
            domain: Phrases(
                [pair for row in ontology.tables.get(domain, ()) for pair in row.items()]
                + [(slot, value) for slot, values in listed.get(domain, {}).items() for value in values]
            )
            for domain in ([] if self._is_labelled else ontology.slots)
        }

    def read(self, dialogue: Dialogue) -> tuple[dict[str, Any], Labels]:
        """A dialogue's part of the columns of `Turns`, and its labels."""
        ontology, exchanges = self._ontology, list(_exchanges(dialogue.turns))
        states: list[State] = []
        for users, _ in exchanges:
            given = [turn.state for turn in users if turn.state is not None]
            states.append(ontology.read_state(given[-1]) if given else states[-1] if states else {})
        results = [
            {d: len(rows) for t in systems for d, rows in t.db_results.items()} for _, systems in exchanges
        ]
        domains = self._domains(dialogue, exchanges, states)
        own = [] if self._is_labelled else [Phrases(self._own_values(dialogue, states))]
        responses = []
        for (_, systems), domain, state in zip(exchanges, domains, states, strict=True):
            # Labels often leave out a value that only repeats the user's.
            others = (
                [*own, self._known[domain]]
                if domain in self._known
                else [Phrases(state.get(domain, {}).items())]
            )
            responses.append(
                ontology.joined([word for turn in systems for word in self._response(turn, others)])
            )
        acts = ([*t.dialogue_acts.values, *t.dialogue_acts.binary] for _, (*_, t) in exchanges)
        turns = {
            "id": dialogue_id(dialogue.dialogue_id),
            "users": [
                ontology.user_words(" ".join(turn.utterance for turn in users), state)
                for (users, _), state in zip(exchanges, states, strict=True)
            ],
            "responses": responses,
            "features": [np.packbits(each).tobytes().hex() for each in ontology.features(states, results)],
            "domains": domains,
            "acts": ["+".join(sorted({act.intent.lower() for act in each})) for each in acts],
        }
        goals = self._goals(dialogue, [turn for users, _ in exchanges for turn in users])
        return turns, Labels(str(turns["id"]), goals, states, [[] for _ in states], responses, domains)

    def _response(self, turn: Turn, others: Sequence[Phrases]) -> list[str]:
        text, acts = turn.utterance, [act for act in turn.dialogue_acts.values if is_said(act.value)]
        # An editor that respells accents shifts the spans, so one counts only where it holds its value.
        spans = [
            (act.start, act.end or 0, act.slot)
            for act in acts
            if act.start is not None and letters(text[act.start : act.end]) == letters(act.value)
        ]
        labelled = Phrases((act.slot, act.value) for act in acts)
        words = delexicalise(text, spans, [labelled])
        found = [letters(word) for word in words if word[0] == "[" and word[1:]]
        self.spans.update(labelled=len(acts), found=sum(letters(act.slot) in found for act in acts))
        words = delexicalise(text, spans, [labelled, *others])
        self.spans["unlabelled"] += sum(word[0] == "[" and word != "[" for word in words) - len(found)
        return words

    def _own_values(self, dialogue: Dialogue, states: Sequence[State]) -> Iterator[tuple[str, str]]:
        """Those of its `db_results`, and then those of its states."""
        for turn in dialogue.turns:
            for domain, rows in turn.db_results.items():
                slots = {letters(slot): slot for slot in self._ontology.slots.get(domain, ())}
                pairs = (pair for row in rows if isinstance(row, dict) for pair in row.items())
                yield from (
                    (slots[letters(key)], str(value)) for key, value in pairs if letters(key) in slots
                )
        yield from (pair for state in states for slots in state.values() for pair in slots.items())

    def _domains(
        self, dialogue: Dialogue, exchanges: Sequence[tuple[list[Turn], list[Turn]]], states: Sequence[State]
    ) -> list[str]:
        """What each turn is about, by its acts or its change of state. Otherwise the topic stays."""
        found: list[str] = []
        for (users, systems), state, before in zip(exchanges, states, [{}, *states], strict=False):
            acts = [
                act for t in (*systems, *users) for act in (*t.dialogue_acts.values, *t.dialogue_acts.binary)
            ]
            named = [*(act.domain for act in acts), *(d for d in state if state[d] != before.get(d))]
            found.append(
                next((each for each in named if each in self._ontology.slots), found[-1] if found else "")
            )
        first = next((each for each in (*found, *dialogue.domains) if each in self._ontology.slots), "")
        return [each or first for each in found]

    def _goals(self, dialogue: Dialogue, answered: Sequence[Turn]) -> dict[str, Goal]:
        if _has_goal(dialogue):
            wishes, asked = self._ontology.read_state(dialogue.goal.inform), dialogue.goal.request
        else:
            wishes, asked = {}, {}
            for act in (act for turn in answered for act in turn.requests):
                if act.slot in self._ontology.slots.get(act.domain, ()):
                    asked.setdefault(act.domain, {})[act.slot] = ""
        return {
            domain: Goal(
                {k: v for k, v in wishes.get(domain, {}).items() if v != DONT_CARE},
                list(asked.get(domain, ())),
                False,
            )
            for domain in {**wishes, **asked}
        }


def _exchanges(turns: Sequence[Turn]) -> Iterator[tuple[list[Turn], list[Turn]]]:
    """What the user said, and then the system. Either may take several turns, and the system may begin."""
    users, systems = list[Turn](), list[Turn]()
    for turn in turns:
        if turn.speaker == "user" and systems:
            yield users, systems
            users, systems = [], []
        (users if turn.speaker == "user" else systems).append(turn)
    if systems:
        yield users, systems
