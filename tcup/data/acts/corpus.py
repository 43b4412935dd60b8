"""The form that DSTC2 and Frames are read into: words, acts, dialogues and the knowledge base."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import ValidationError

from tcup.errors import InputError
from tcup.files import short_hash

PLACEHOLDER = re.compile(r"\[(\w+)\]")
_WORD = re.compile(r"\[\w+\]|\d+(?:[.,:]\d+)+|\w+|[^\w\s]")


def words(text: str) -> list[str]:
    """Lower-case words, numbers, placeholders and single marks. Apostrophes go, as in DSTC2's transcripts."""
    return _WORD.findall(re.sub("['’]", "", unicodedata.normalize("NFC", text).lower()))


def delexicalise(text: str, values: Iterable[tuple[str, str]]) -> str:
    """Put `[slot]` for each (slot, value) that stands in the text, and not inside a word or a number."""
    slots = {value.strip(): slot for slot, value in values if value.strip()}
    if slots:
        longest_first = sorted(slots, key=len, reverse=True)
        # A price may run into its currency ("2538.96USD"), so only digits continue a number.
        choices = "|".join(
            f"({re.escape(value)})" + (r"(?![.,]?\d)" if value[-1].isdigit() else r"(?!\w)")
            for value in longest_first
        )
        text = re.sub(
            rf"(?<!\w)(?<!\d[.,])(?:{choices})",
            lambda match: f"[{slots[longest_first[(match.lastindex or 1) - 1]]}]",
            text,
            flags=re.IGNORECASE,
        )
    return " ".join(text.split())


def fill(template: str, values: Mapping[str, str]) -> str:
    """Put values back. Placeholders without one stay."""
    return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), template)


@contextmanager
def naming_the_key(origin: str) -> Iterator[None]:
    """Turns pydantic's refusal of the document `origin` into a message."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            raise InputError(f"{origin}: cut off or not valid JSON: {first['ctx']['error']}") from None
        key = ".".join(map(str, first["loc"])) or "the top level"
        raise InputError(f"{origin}: {key}: {first['msg'][0].lower()}{first['msg'][1:]}") from None


Kind = Literal["dstc2", "frames"]
NAMES: dict[Kind, str] = {"dstc2": "DSTC2", "frames": "Frames"}
DONT_CARE = "dontcare"
HELD_OUT_SHARE = 0.1


class Item(NamedTuple):
    """An act with one of its parameters, or with none."""

    act: str
    slot: str = ""
    value: str = ""
    """The slot's placeholder, `dontcare`, or empty where the act only names the slot."""

    @classmethod
    def of(cls, act: str, slot: str, value: str | None) -> "Item":
        """The item for a spoken value, which becomes its slot's placeholder."""
        return cls(act, slot, "" if value is None else DONT_CARE if value == DONT_CARE else f"[{slot}]")


Action = tuple[Item, ...]


def action_of(items: Iterable[Item]) -> Action:
    """Drop repeated items. A turn without any gets the act `none`."""
    return tuple(dict.fromkeys(items)) or (Item("none"),)


def ordered(items: Iterable[Item]) -> Action:
    """Sort an action so that it can be compared. An act without parameters is dropped if it also has some."""
    distinct = set(items)
    return tuple(sorted(distinct - {Item(item.act) for item in distinct if item.slot}))


def action_text(action: Action) -> str:
    """`inform(addr=[addr]) request(food) reqmore()`"""
    return " ".join(f"{act}({slot}{value and '='}{value})" for act, slot, value in ordered(action))


class DialogueState(NamedTuple):
    """What the user wants. Build one with `state_of`, so that equal wishes compare equal."""

    constraints: tuple[tuple[str, str], ...] = ()
    requests: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = [
            *(f"{slot}={value}" for slot, value in self.constraints),
            *(f"{slot}?" for slot in self.requests),
        ]
        return ", ".join(parts) or "nothing"


def state_of(constraints: Mapping[str, str], requests: Iterable[str]) -> DialogueState:
    spelled = ((slot, " ".join(words(value))) for slot, value in constraints.items())
    return DialogueState(tuple(sorted(pair for pair in spelled if pair[1])), tuple(sorted(set(requests))))


@dataclass(frozen=True)
class Turn:
    """A user's turn and the system's answer to it."""

    prompt: str
    """What the system said before, with placeholders for the values that no state holds."""
    user: str
    state: DialogueState
    action: Action
    """In the corpus's order."""
    response: str
    """With placeholders."""
    recognised: str | None = None
    """The speech recogniser's best guess at `user`."""
    results: int | None = None
    """How many results the wizard's search had, if there was one."""


@dataclass(frozen=True)
class Dialogue:
    id: str
    turns: tuple[Turn, ...]


@dataclass(frozen=True)
class ActCorpus:
    kind: Kind
    splits: dict[str, tuple[Dialogue, ...]]
    venues: tuple[dict[str, str], ...] = ()
    """DSTC2's knowledge base."""
    database: bool = False
    """Whether the venues come from a database file, or only from the training dialogues."""

    def split(self, name: str) -> tuple[Dialogue, ...]:
        if name not in self.splits:
            archive = "dstc2_test.tar.gz" if name == "test" else "dstc2_traindev.tar.gz"
            raise InputError(f"--data: the {name} split is in {archive}; give a folder that holds it")
        if not any(dialogue.turns for dialogue in self.splits[name]):
            raise InputError(f"--data: the {name} split of this corpus has no turns")
        return self.splits[name]


def turns_of(dialogues: Iterable[Dialogue]) -> list[Turn]:
    return [turn for dialogue in dialogues for turn in dialogue.turns]


def shuffled(dialogues: Iterable[Dialogue], purpose: str) -> list[Dialogue]:
    """Shuffle by a hash of the ids, so that the order is the same with every version of every library."""
    return sorted(dialogues, key=lambda dialogue: short_hash(f"{purpose}/{dialogue.id}", 64))


def hold_out(corpus: ActCorpus) -> tuple[list[Dialogue], list[Dialogue]]:
    """The training dialogues to learn from, and the tenth on which checkpoints are chosen."""
    order = shuffled((dialogue for dialogue in corpus.split("train") if dialogue.turns), "held-out")
    if len(order) < 2:
        raise InputError("--data: training needs at least two dialogues, one of them to hold out")
    count = max(1, round(len(order) * HELD_OUT_SHARE))
    return order[count:], order[:count]


SEARCHABLE = ("area", "food", "pricerange")
Venue = dict[str, str]


class Venues:
    """Restaurants, searched by a state's constraints."""

    def __init__(self, venues: Iterable[Venue]) -> None:
        self.all = list(venues)
        self._having: dict[tuple[str, str], set[int]] = {}
        for index, venue in enumerate(self.all):
            for fact in state_of(venue, ()).constraints:
                self._having.setdefault(fact, set()).add(index)

    def matching(self, state: DialogueState) -> list[Venue]:
        wanted = (self._having.get(fact, ()) for fact in state.constraints if fact[1] != DONT_CARE)
        return [self.all[index] for index in sorted(set(range(len(self.all))).intersection(*wanted))]
