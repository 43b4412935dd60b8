"""Turns as the networks see them: token sequences for states and actions, and the facts beside the words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from tcup.data.acts.corpus import (
    DONT_CARE,
    PLACEHOLDER,
    SEARCHABLE,
    Action,
    Dialogue,
    DialogueState,
    Item,
    Venues,
    ordered,
    state_of,
    words,
)
from tcup.nets.vocabulary import END, PAD, SPECIALS, UNKNOWN

LONGEST_UTTERANCE = 100
"""In words. The encoder reads the start of a longer user's turn, and the end of a longer response."""
SPARE_IDS = 16
"""How many of a context's unknown words get an id of their own, and so can be copied."""

_MOST_RESULTS = 18
COUNTS = (*(f"results {count}" for count in range(_MOST_RESULTS + 1)), "no search")
"""The 20 values of the result count, which the paper calls k."""
_MIN_TURNS = 20
"""A fact becomes a cue if it holds in this many training turns."""


def state_span(state: DialogueState) -> list[str]:
    """`food= asian oriental area= east phone? addr?`. No word of a user's ends in `=` or `?`."""
    tokens = [token for slot, value in state.constraints for token in (f"{slot}=", *value.split())]
    return tokens + [f"{slot}?" for slot in state.requests]


def parse_state(tokens: Sequence[str]) -> DialogueState:
    values: dict[str, list[str]] = {}
    requests = []
    current: list[str] = []
    for token in tokens:
        if len(token) > 1 and token.endswith("="):
            current = values[token[:-1]] = []
        elif len(token) > 1 and token.endswith("?"):
            requests.append(token[:-1])
        else:
            current.append(token)
    return state_of({slot: " ".join(value) for slot, value in values.items()}, requests)


def is_act(token: str) -> bool:
    return token.endswith(":")


def action_span(action: Action) -> list[str]:
    """`inform: addr [addr] offer: name [name]`"""
    tokens = []
    for act, items in groupby(ordered(action), key=lambda item: item.act):
        tokens += [f"{act}:", *(token for item in items for token in (item.slot, item.value) if token)]
    return tokens


def parse_action(tokens: Sequence[str]) -> Action:
    """The inverse of `action_span`. It passes over tokens that have no place."""
    items: list[Item] = []
    for token in tokens:
        if is_act(token):
            items.append(Item(token[:-1]))
        elif items and token != DONT_CARE and not PLACEHOLDER.fullmatch(token):
            items.append(Item(items[-1].act, token))
        elif items and items[-1].slot:
            items[-1] = items[-1]._replace(value=token)
    return ordered(items)


class Exchange(NamedTuple):
    """An earlier turn: what the system said before it, the state after it, and the system's answer."""

    prompt: str
    state: DialogueState
    action: Action


@dataclass(frozen=True)
class Context:
    """What a turn is answered from. The encoder reads the first three: [C(t-1), R(t-1), U(t)]."""

    state: DialogueState
    prompt: str
    user: str
    earlier: tuple[Exchange, ...] = ()
    results: int | None = None
    """In Frames, the size of the wizard's search result."""

    def tokens(self) -> list[str]:
        prompt, user = words(self.prompt)[-LONGEST_UTTERANCE:], words(self.user)[:LONGEST_UTTERANCE]
        return [*state_span(self.state), "<system>", *prompt, "<user>", *user]


def contexts_of(dialogues: Iterable[Dialogue], user_text: str) -> list[Context]:
    """Each turn's context, with the gold previous state and the corpus's own earlier system turns."""
    contexts = []
    for dialogue in dialogues:
        state, earlier = DialogueState(), list[Exchange]()
        for turn in dialogue.turns:
            user = turn.user if user_text == "transcript" else turn.recognised or ""
            contexts.append(Context(state, turn.prompt, user, tuple(earlier), turn.results))
            state = turn.state
            earlier.append(Exchange(turn.prompt, turn.state, turn.action))
    return contexts


def padded(rows: Sequence[Sequence[int]]) -> Tensor:
    width = max(map(len, rows))
    return torch.tensor([[*row, *[PAD] * (width - len(row))] for row in rows])


def trimmed(rows: Tensor) -> Tensor:
    """Without the columns that hold only padding."""
    return rows[:, : int((rows != PAD).any(0).sum())]


class Lexicon:
    """Numbers the words.

    The tracker can generate the first `writable` of them, and copy any. A context's unknown words take spare
    ids in order of appearance, so that it can copy a value that it has never seen.
    """

    def __init__(self, known: Sequence[str], writable: int) -> None:
        self.known, self.writable = list(known), writable
        self._ids = {word: index for index, word in enumerate(known)}

    @classmethod
    def learn(cls, dialogues: Iterable[Dialogue], user_text: str, min_count: int) -> "Lexicon":
        read: Counter[str] = Counter()
        written: Counter[str] = Counter()
        for dialogue in dialogues:
            read.update(
                {token for context in contexts_of([dialogue], user_text) for token in context.tokens()}
            )
            written.update({token for turn in dialogue.turns for token in state_span(turn.state)})
        markers = {token for token in written if token[-1] in "=?"}
        writable = [*SPECIALS, *sorted(markers | {word for word, n in written.items() if n >= min_count})]
        others = sorted({word for word, n in read.items() if n >= min_count} - set(writable))
        return cls(writable + others, len(writable))

    def __len__(self) -> int:
        return len(self.known) + SPARE_IDS

    def unknown_words(self, context: Context) -> list[str]:
        unknown = dict.fromkeys(token for token in context.tokens() if token not in self._ids)
        return list(unknown)[:SPARE_IDS]

    def _encode(self, tokens: Sequence[str], unknown_words: Sequence[str]) -> list[int]:
        spare = {word: len(self.known) + index for index, word in enumerate(unknown_words)}
        return [self._ids.get(token, spare.get(token, UNKNOWN)) for token in tokens]

    def encode_context(self, context: Context) -> list[int]:
        return self._encode(context.tokens(), self.unknown_words(context))

    def encode_state(self, state: DialogueState, context: Context) -> list[int]:
        """The span and its end. A word that can be neither generated nor copied is unknown."""
        present = set(self.encode_context(context))
        ids = self._encode(state_span(state), self.unknown_words(context))
        return [*(index if index < self.writable or index in present else UNKNOWN for index in ids), END]

    def decode_state(self, ids: Sequence[int], context: Context) -> DialogueState:
        unknown_words, size = self.unknown_words(context), len(self.known)
        kept = (index for index in ids if index >= len(SPECIALS))
        return parse_state([self.known[i] if i < size else unknown_words[i - size] for i in kept])


def facts(context: Context, state: DialogueState, venues: Venues | None) -> Iterator[str]:
    """The facts that hold in a turn whose state is `state`. Without `venues`, the corpus gives the count."""
    results = context.results
    if venues is not None:
        matches = venues.matching(state)
        results = len(matches)
        for slot in SEARCHABLE:
            yield f"matches have {min(len({venue.get(slot) for venue in matches}), 3)} values of {slot}"
    yield COUNTS[-1 if results is None else min(results, _MOST_RESULTS)]

    for slot, value in state.constraints:
        yield f"{'any' if value == DONT_CARE else 'given'} {slot}"
        if _names(context.user, value):
            yield f"user named {slot}"
        if _names(context.prompt, value):
            yield f"system named {slot}"
        if any(_names(exchange.prompt, value) for exchange in context.earlier):
            yield f"system once named {slot}"
        if (slot, value) not in context.state.constraints:
            yield f"new {slot}"
        if venues is not None and not venues.matching(DialogueState(((slot, value),))):
            yield f"no match for {slot}"
    yield from (f"requested {slot}" for slot in state.requests)
    yield from _history(context.earlier[::-1], state, results)


def _history(latest_first: Sequence[Exchange], state: DialogueState, results: int | None) -> Iterator[str]:
    yield f"turn {min(len(latest_first), 8)}"
    for age, exchange in enumerate(latest_first):
        yield from (f"{'earlier' if age else 'last'} {' '.join(item)}" for item in exchange.action)

    on_this_search = list(takewhile(lambda each: each.state.constraints == state.constraints, latest_first))
    yield f"same search for {min(len(on_this_search), 5)} turns"
    yield from (f"on this search {' '.join(item)}" for each in on_this_search for item in each.action)
    offers = sum(any(item.act == "offer" for item in each.action) for each in on_this_search)
    if results and offers >= results:
        yield "as many offers as results"


def _names(text: str, value: str) -> bool:
    """Whether the text holds the value as whole words."""
    return f" {value} " in _spaced(text)


@lru_cache(maxsize=256)
def _spaced(text: str) -> str:
    return f" {' '.join(words(text))} "


class Cues:
    """The facts that a model knows, each with its place in a vector."""

    def __init__(self, names: Sequence[str] = COUNTS) -> None:
        self.names = list(names)
        self._places = {name: place for place, name in enumerate(names)}

    @classmethod
    def learn(cls, turns: Iterable[Iterable[str]]) -> "Cues":
        seen = Counter(fact for turn in turns for fact in set(turn))
        return cls(
            [*COUNTS, *sorted(f for f, count in seen.items() if count >= _MIN_TURNS and f not in COUNTS)]
        )

    def vectors(self, turns: Iterable[Iterable[str]]) -> Tensor:
        """[turns, names], ones and zeros."""
        places = [[self._places[fact] for fact in turn if fact in self._places] for turn in turns]
        rows = [row for row, own in enumerate(places) for _ in own]
        columns = [place for own in places for place in own]
        vectors = torch.zeros(len(places), len(self.names))
        vectors[rows, columns] = 1
        return vectors
