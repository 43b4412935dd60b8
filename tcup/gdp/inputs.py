"""Turns as the encoder and the tracker see them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from tcup.data.acts.corpus import Action, Dialogue, DialogueState
from tcup.data.acts.text import words
from tcup.gdp.spans import parse_state, state_span
from tcup.nets.vocabulary import END, PAD, SPECIALS, UNKNOWN

STAND_INS = 16
LONGEST_UTTERANCE = 100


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
    """Ids for words. A context's unknown words take stand-in ids in order of appearance, so that the tracker
    can copy a value that it has never seen. The first `writable` ids are those that it can also generate."""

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
        return len(self.known) + STAND_INS

    def strangers(self, context: Context) -> list[str]:
        return list(dict.fromkeys(token for token in context.tokens() if token not in self._ids))[:STAND_INS]

    def _encode(self, tokens: Sequence[str], strangers: Sequence[str]) -> list[int]:
        stand_ins = {word: len(self.known) + index for index, word in enumerate(strangers)}
        return [self._ids.get(token, stand_ins.get(token, UNKNOWN)) for token in tokens]

    def encode_context(self, context: Context) -> list[int]:
        return self._encode(context.tokens(), self.strangers(context))

    def encode_state(self, state: DialogueState, context: Context) -> list[int]:
        """The span and its end. A word that can be neither generated nor copied is unknown."""
        present = set(self.encode_context(context))
        ids = self._encode(state_span(state), self.strangers(context))
        return [*(index if index < self.writable or index in present else UNKNOWN for index in ids), END]

    def decode_state(self, ids: Sequence[int], context: Context) -> DialogueState:
        strangers, size = self.strangers(context), len(self.known)
        kept = (index for index in ids if index >= len(SPECIALS))
        return parse_state([self.known[index] if index < size else strangers[index - size] for index in kept])
