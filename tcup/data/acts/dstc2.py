"""Reads DSTC2 (Henderson, Thomson and Williams, 2014)."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from tcup.data.acts.corpus import (
    DONT_CARE,
    SEARCHABLE,
    ActCorpus,
    Action,
    Dialogue,
    Item,
    Turn,
    action_of,
    delexicalise,
    naming_the_key,
    state_of,
)
from tcup.data.archive import Archive
from tcup.data.limits import MAX_CHARACTERS, MAX_TURNS, limited_json
from tcup.errors import InputError

DATABASE = "restaurant_db.json"
LISTS = {"train": "dstc2_train.flist", "validation": "dstc2_dev.flist", "test": "dstc2_test.flist"}
_PACKED = re.compile(r"(^|/)dstc2_(traindev|test)[^/]*\.(tar\.gz|tgz|tar|zip)$", re.IGNORECASE)
# The logs cut a postcode off at its comma: the act has "c.b 2" where the system says "C.B 2, 1 N.T".
_POSTCODE = re.compile(r"\b[a-z]\.[a-z] \d+, \d [a-z]\.[a-z]\b", re.IGNORECASE)


class _Record(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        coerce_numbers_to_str=True,
        str_max_length=MAX_CHARACTERS,
    )


class _Act(_Record):
    act: str
    slots: list[tuple[str, str]]
    """`request` names its slot as ["slot", "food"]."""


class _Output(_Record):
    transcript: str
    dialog_acts: list[_Act]

    def values(self) -> list[tuple[str, str]]:
        spoken = _POSTCODE.search(self.transcript)
        return [
            (slot, spoken[0].lower() if slot == "postcode" and spoken else value)
            for act in self.dialog_acts
            for slot, value in act.slots
            if slot != "slot" and value != DONT_CARE
        ]

    def action(self) -> Action:
        return action_of(
            Item(act.act, value) if slot == "slot" else Item.of(act.act, slot, value)
            for act in self.dialog_acts
            for slot, value in act.slots or [("slot", "")]
        )


class _Guess(_Record):
    asr_hyp: str


class _Live(_Record):
    asr_hyps: list[_Guess]


class _Input(_Record):
    live: _Live


class _LoggedTurn(_Record):
    output: _Output
    input: _Input


class _LabelledTurn(_Record):
    transcription: str
    goal_labels: dict[str, str]
    requested_slots: list[str]


class _Log(_Record):
    turns: list[_LoggedTurn] = Field(max_length=MAX_TURNS, fail_fast=True)


class _Labels(_Record):
    turns: list[_LabelledTurn] = Field(max_length=MAX_TURNS, fail_fast=True)


_LAYOUTS: dict[str, type[_Record]] = {"log.json": _Log, "label.json": _Labels}
_VENUES = TypeAdapter(list[dict[str, str | None]], config=ConfigDict(coerce_numbers_to_str=True))


def is_dstc2(archive: Archive) -> bool:
    return any(_PACKED.search(name) or posixpath.basename(name) in LISTS.values() for name in archive.names)


def dstc2_members(archive: Archive) -> list[str]:
    wanted = {DATABASE, *LISTS.values(), *_LAYOUTS}
    return [name for name in archive.names if _PACKED.search(name) or posixpath.basename(name) in wanted]


def read_dstc2(archive: Archive) -> ActCorpus:
    """The splits that are there, unpacked or in the two archives."""
    sessions = dict(_splits(archive))
    for name in filter(_PACKED.search, archive.names):
        if len(sessions) < len(LISTS):
            with archive.nested(name) as inner:
                packed = dict(_splits(inner))
            if not packed:
                raise InputError(
                    f"{archive.origin(name)}: has no list of dialogues, such as {LISTS['train']}"
                )
            sessions = packed | sessions
    split_of: dict[str, str] = {}
    for split, listed in sessions.items():
        for name, _, _ in listed:
            if split_of.setdefault(name, split) != split:
                raise InputError(
                    f"{archive.source}: {name} is in {LISTS[split_of[name]]} and in {LISTS[split]}"
                )
    splits = {
        split: tuple(_dialogue(*session) for session in sessions[split])
        for split in LISTS
        if split in sessions
    }
    if database := archive.find(DATABASE):
        return ActCorpus("dstc2", splits, _database(archive, database), database=True)
    return ActCorpus("dstc2", splits, _offered([log for _, log, _ in sessions.get("train", ())]))


def _splits(archive: Archive) -> Iterator[tuple[str, list[tuple[str, _Log, _Labels]]]]:
    for split, file_name in LISTS.items():
        if listing := archive.find(file_name):
            yield split, list(_sessions(archive, listing))


def _sessions(archive: Archive, listing: str) -> Iterator[tuple[str, _Log, _Labels]]:
    """The dialogues that `scripts/config/*.flist` names. They lie in the `data` folder beside `scripts`."""
    names = dict.fromkeys(archive.text(listing).replace("\\", "/").split())
    root = posixpath.join(*listing.split("/")[:-3], "data")
    files = {name: [posixpath.normpath(f"{root}/{name}/{file}") for file in _LAYOUTS] for name in names}
    wanted = {member for members in files.values() for member in members}
    if missing := wanted.difference(archive.names):
        more = f" (and {len(missing) - 1} more)" if len(missing) > 1 else ""
        raise InputError(
            f"{archive.origin(min(missing))}: missing{more}, though {listing} lists its dialogue"
        )
    records: dict[str, Any] = {}
    for member in filter(wanted.__contains__, archive.names):
        origin = archive.origin(member)
        with naming_the_key(origin):
            text = limited_json(archive.text(member), origin)
            records[member] = _LAYOUTS[posixpath.basename(member)].model_validate_json(text)
    for name, (log, labels) in files.items():
        logged, labelled = len(records[log].turns), len(records[labels].turns)
        if logged != labelled:
            raise InputError(f"{archive.origin(labels)}: turns: has {labelled}, but log.json has {logged}")
        yield posixpath.basename(name.rstrip("/")), records[log], records[labels]


def _dialogue(name: str, log: _Log, labels: _Labels) -> Dialogue:
    """A user's turn is answered by the next turn's output, so the last one has no answer and is left out."""
    turns = []
    for logged, labelled, following in zip(log.turns, labels.turns, log.turns[1:], strict=False):
        before, answer, guesses = logged.output, following.output, logged.input.live.asr_hyps
        untracked = [(slot, value) for slot, value in before.values() if slot not in SEARCHABLE]
        turns.append(
            Turn(
                prompt=delexicalise(before.transcript, untracked),
                user=labelled.transcription,
                recognised=guesses[0].asr_hyp if guesses else "",
                state=state_of(labelled.goal_labels, labelled.requested_slots),
                action=answer.action(),
                response=delexicalise(answer.transcript, answer.values()),
            )
        )
    return Dialogue(name, tuple(turns))


def _database(archive: Archive, name: str) -> tuple[dict[str, str], ...]:
    with naming_the_key(archive.origin(name)):
        rows = _VENUES.validate_python(archive.json(name))
    if not rows:
        raise InputError(f"{archive.origin(name)}: holds no restaurant; remove it to work without a database")
    for index, row in enumerate(rows):
        if not row.get("name"):
            raise InputError(f"{archive.origin(name)}: {index}.name: field required")
    return tuple({slot: value for slot, value in sorted(row.items()) if value} for row in rows)


def _offered(logs: list[_Log]) -> tuple[dict[str, str], ...]:
    """Each restaurant that the system offers, with what it most often says of it."""
    said: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for output in (turn.output for log in logs for turn in log.turns):
        if Item("offer", "name", "[name]") in output.action():
            facts = dict(output.values())
            for slot, value in facts.items():
                said[facts["name"]][slot][value] += 1
    return tuple(
        {slot: values.most_common(1)[0][0] for slot, values in sorted(said[name].items())}
        for name in sorted(said)
    )
