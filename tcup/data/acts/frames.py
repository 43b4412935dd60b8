"""Reads Frames (El Asri et al., 2017)."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from tcup.data.acts.corpus import (
    DONT_CARE,
    ActCorpus,
    Dialogue,
    Item,
    Turn,
    action_of,
    delexicalise,
    naming_the_key,
    shuffled,
    state_of,
)
from tcup.data.archive import Archive
from tcup.data.limits import MAX_CHARACTERS, MAX_ENTRIES, MAX_TURNS, limited_json
from tcup.errors import InputError

# Frames has no official split. These are the GDP paper's sizes, in turns.
PAPER_TURNS = {"train": 8621, "validation": 480, "test": 478}
_BOOKKEEPING = ("id", "ref_anaphora", "impl_anaphora")
# `action=book` says what happens; "book" is no value to fill in.
_NEVER_FILLED = ("action", "intent")


class _Reference(BaseModel):
    annotations: list["_Argument"] = []


class _Argument(BaseModel):
    key: str
    val: list[_Reference] | str | bool | int | float | None = None


class _Act(BaseModel):
    name: str
    args: list[_Argument]


class _Labels(BaseModel):
    acts: list[_Act]


class _Searches(BaseModel):
    result: list[list[Any]] = []


class _Turn(BaseModel):
    author: Literal["user", "wizard"]
    text: str = Field(max_length=MAX_CHARACTERS)
    labels: _Labels
    db: _Searches = _Searches()

    def said(self) -> Iterator[tuple[str, str, str | None]]:
        """Each (act, slot, value). An act without parameters comes once, with an empty slot."""
        for act in self.labels.acts:
            for slot, value in list(_flattened(act.args)) or [("", None)]:
                yield act.name, slot, value


class _Dialogue(BaseModel):
    id: str
    turns: list[_Turn] = Field(max_length=MAX_TURNS, fail_fast=True)


_LAYOUT = TypeAdapter(Annotated[list[_Dialogue], Field(min_length=1, max_length=MAX_ENTRIES, fail_fast=True)])


def frames_members(archive: Archive) -> list[str]:
    """The corpus's one file, or nothing."""
    return list(filter(None, [archive.find("frames.json", "frames.zip", "frames-dataset.zip")]))


def read_frames(archive: Archive) -> ActCorpus:
    members = frames_members(archive)
    if not members:
        raise InputError(f"{archive.source}: holds no frames.json")
    if members[0].lower().endswith(".zip"):
        with archive.nested(members[0]) as inner:
            return read_frames(inner)
    return parse_frames(archive.text(members[0]), archive.origin(members[0]))


def parse_frames(text: str, origin: str) -> ActCorpus:
    if not text.lstrip().startswith("["):
        raise InputError(f"{origin}: not Frames, which is a JSON list of dialogues")
    with naming_the_key(origin):
        dialogues = _LAYOUT.validate_json(limited_json(text, origin))
    places: dict[str, int] = {}
    for index, dialogue in enumerate(dialogues):
        if places.setdefault(dialogue.id, index) != index:  # The copies could land in different splits.
            raise InputError(f"{origin}: {index}.id: duplicate dialogue {dialogue.id!r}")
        for number, turn in enumerate(dialogue.turns):
            if turn.author != (due := ("user", "wizard")[number % 2]):
                raise InputError(f"{origin}: {index}.turns.{number}.author: it is the {due}'s turn")
    return ActCorpus("frames", _split([_dialogue(dialogue) for dialogue in dialogues]))


def _flattened(arguments: Sequence[_Argument]) -> Iterator[tuple[str, str | None]]:
    """With the arguments inside references to other frames, as in the corpus's own `acts_without_refs`."""
    for argument in arguments:
        if isinstance(argument.val, list):
            for reference in argument.val:
                yield from _flattened(reference.annotations)
        elif argument.key not in _BOOKKEEPING:
            value = None if argument.val is None else str(argument.val)
            yield argument.key, DONT_CARE if value == "-1" else value


def _dialogue(logged: _Dialogue) -> Dialogue:
    turns: list[Turn] = []
    constraints: dict[str, str] = {}
    for user, wizard in zip(logged.turns[::2], logged.turns[1::2], strict=False):
        constraints |= {slot: value for act, slot, value in user.said() if act == "inform" and value}
        values = [(slot, value) for _, slot, value in wizard.said() if value and slot not in _NEVER_FILLED]
        turns.append(
            Turn(
                prompt=turns[-1].response if turns else "",
                user=user.text,
                state=state_of(
                    constraints, (slot for act, slot, _ in user.said() if act == "request" and slot)
                ),
                action=action_of(Item.of(*said) for said in wizard.said()),
                response=delexicalise(wizard.text, values),
                results=len(wizard.db.result[-1]) if wizard.db.result else None,
            )
        )
    return Dialogue(logged.id, tuple(turns))


def _split(dialogues: Sequence[Dialogue]) -> dict[str, tuple[Dialogue, ...]]:
    """Whole dialogues go to validation, then to test, until each has the paper's share of the turns."""
    scale = sum(len(dialogue.turns) for dialogue in dialogues) / sum(PAPER_TURNS.values())
    left = shuffled(dialogues, "split")
    splits = {}
    for name in ("validation", "test"):
        chosen, turns = [], 0
        while left and turns < PAPER_TURNS[name] * scale:
            chosen.append(left.pop())
            turns += len(chosen[-1].turns)
        splits[name] = tuple(chosen)
    return {"train": tuple(left), **splits}
