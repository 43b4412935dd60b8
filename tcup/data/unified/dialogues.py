"""The dialogues of a file in the unified format, checked and typed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, ValidationError

from tcup.data.archive import Archive
from tcup.data.corpus import SPLITS, dialogue_id
from tcup.data.limits import MAX_CHARACTERS, MAX_TURNS
from tcup.data.unified.ontology import Ontology
from tcup.errors import InputError
from tcup.files import parse_json

LINES = (".jsonl", ".ndjson")
_SPLITS = {**{split: split for split in SPLITS}, **dict.fromkeys(("val", "valid", "dev"), "validation")}

Slots = dict[str, dict[str, Any]]
Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]


class _Model(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class Act(_Model):
    intent: str = ""
    domain: str
    slot: str = ""
    value: Text = ""
    start: StrictInt | None = None
    end: StrictInt | None = None


class Acts(_Model, extra="forbid"):
    """A misspelt kind would lose its labels unseen."""

    categorical: list[Act] = []
    non_categorical: list[Act] = Field([], alias="non-categorical")
    binary: list[Act] = []

    @property
    def values(self) -> list[Act]:
        return [*self.non_categorical, *self.categorical]


class Turn(_Model):
    speaker: Annotated[Literal["user", "system"], BeforeValidator(lambda name: str(name).strip().lower())]
    utterance: Text
    dialogue_acts: Acts = Acts.model_validate({})
    state: Slots | None = None
    db_results: dict[str, list[Any]] = {}

    @property
    def requests(self) -> list[Act]:
        return [act for act in self.dialogue_acts.binary if act.intent.lower() == "request" and act.slot]


class UserGoal(_Model, extra="forbid"):
    description: Any = ""
    inform: Slots = {}
    request: Slots = {}


class Dialogue(_Model):
    dialogue_id: Annotated[str, Field(min_length=1, max_length=200)]
    data_split: str
    dataset: str = "corpus"
    original_id: Any = None
    domains: list[str] = []
    goal: Annotated[UserGoal, BeforeValidator(lambda given: given or {})] = UserGoal()
    turns: list[Turn] = Field(max_length=MAX_TURNS)
    origin: str = ""
    """How a message names it."""

    def slots(self) -> Iterator[tuple[str, str]]:
        """Every domain and slot that the ontology must have."""
        states = [self.goal.inform, self.goal.request, *(turn.state or {} for turn in self.turns)]
        yield from ((domain, slot) for state in states for domain in state for slot in state[domain])
        yield from ((act.domain, act.slot) for turn in self.turns for act in turn.dialogue_acts.values)


def read_dialogues(archive: Archive, members: Sequence[str]) -> list[Dialogue]:
    found: dict[Any, Dialogue] = {}
    dialogues = []
    for member in members:
        for place, document in _documents(archive, member):
            dialogue = _checked(document, place, PurePosixPath(member).stem)
            copy = repr((dialogue.original_id, [turn.utterance for turn in dialogue.turns]))
            for key in (dialogue_id(dialogue.dialogue_id), *([] if dialogue.original_id is None else [copy])):
                first = found.setdefault(key, dialogue)
                if first.data_split != dialogue.data_split:
                    raise InputError(
                        f"{dialogue.origin}: is in two splits, {dialogue.data_split} and, "
                        f"as {first.dialogue_id}, {first.data_split}"
                    )
                if first is not dialogue and key is not copy:
                    raise InputError(f"{dialogue.origin}: another dialogue has this id")
            if any(turn.speaker == "system" for turn in dialogue.turns):
                dialogues.append(dialogue)
    for split in SPLITS:
        if not any(each.data_split == split for each in dialogues):
            raise InputError(
                f"{archive.source}: the {split} split is empty: no dialogue has it as its data_split"
            )
    return dialogues


def _documents(archive: Archive, member: str) -> Iterator[tuple[str, Any]]:
    origin = archive.origin(member)
    if member.lower().endswith(LINES):
        # Files that were joined each keep their byte order mark.
        lines = (line.lstrip("\ufeff") for line in archive.text(member).split("\n"))
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield f"{origin}, line {number}", parse_json(line, f"{origin}, line {number}")
        return
    documents = archive.json(member)
    if not isinstance(documents, list):
        raise InputError(f"{origin}: expected a list of dialogues")
    yield from ((f"{origin}, item {number}", each) for number, each in enumerate(documents, 1))


def _checked(document: Any, place: str, file_name: str) -> Dialogue:
    if not isinstance(document, dict):
        raise InputError(f'{place}: expected one dialogue, as {{"dialogue_id": ..., "turns": [...]}}')
    origin = f"{place}: dialogue {document['dialogue_id']!s:.200}" if "dialogue_id" in document else place
    by_file = {"data_split": file_name} if file_name.lower() in _SPLITS else {}
    try:
        dialogue = Dialogue.model_validate(by_file | document | {"origin": origin})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{origin}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    if (split := _SPLITS.get(dialogue.data_split.strip().lower())) is None:
        raise InputError(f"{origin}: data_split: {dialogue.data_split!r} is none of {', '.join(SPLITS)}")
    dialogue.data_split = split
    for number, turn in enumerate(dialogue.turns):
        for act in turn.dialogue_acts.values:
            if (act.start, act.end) != (None, None) and not (
                act.start is not None
                and act.end is not None
                and 0 <= act.start <= act.end <= len(turn.utterance)
            ):
                raise InputError(
                    f"{origin}, turn {number}: the span {act.start} to {act.end} of {act.slot!r} "
                    f"is outside its text of {len(turn.utterance)} characters"
                )
    return dialogue


def check_slots(dialogues: Sequence[Dialogue], ontology: Ontology) -> None:
    for dialogue in dialogues:
        try:
            for pair in dict.fromkeys(dialogue.slots()):
                ontology.check(*pair)
        except InputError as error:
            raise InputError(f"{dialogue.origin}: {error}") from None


def slots_in(dialogues: Sequence[Dialogue]) -> dict[str, list[str]]:
    """For a corpus that has no ontology."""
    slots = defaultdict(set)
    for dialogue in dialogues:
        requested = ((act.domain, act.slot) for turn in dialogue.turns for act in turn.requests)
        for domain, slot in (*dialogue.slots(), *requested):
            slots[domain].add(slot)
    return {domain: sorted(slots[domain]) for domain in sorted(slots)}
