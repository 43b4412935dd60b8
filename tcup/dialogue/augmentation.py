"""The tracker's training turns: the corpus's own, and more of the kinds that it has too few of.

The corpus's users say one thing at a time, seldom change their minds, want the same few values, and never
ask for what the system cannot do. The phrases here are model-written.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple

from tcup.data.multiwoz.dialogues import Dialogue
from tcup.data.multiwoz.state import DONT_CARE, BeliefState
from tcup.dialogue.acts import SUBJECTS
from tcup.dialogue.examples import Memory, Utterance
from tcup.dialogue.ontology import Ontology, Slot, flat
from tcup.dialogue.plain_forms import plain_form

_PHRASES = {
    "area": "{}|the {}|somewhere in the {}|the {} side",
    "arrive": "arriving by {}|to arrive before {}|getting there by {}",
    "day": "{}|on {}",
    "departure": "from {}|starting at {}",
    "destination": "to {}|over to {}",
    "food": "{}|{} food|something {}|a {} place",
    "leave": "leaving at {}|to leave after {}|departing {}",
    "name": "{}|the {}",
    "people": "{} people|for {} people|a party of {}",
    "pricerange": "{}|something {}|somewhere {}|a {} priced one",
    "stars": "{} stars|a {} star one|{} - star",
    "stay": "{} nights|for {} nights",
    "time": "{}|at {}",
    "type": "a {}|{}|some {}",
}
_CORRECTIONS = (
    "{}|{} please|actually {}|actually, {} instead|sorry, I meant {}|no, {}|no wait, {}|what about {}?"
    "|how about {} then|ok try {}|can we do {} instead?|change it to {}|make it {}|I would rather have {}"
    "|oops, {}|on second thought {}|hmm, {} would be better"
)
_OTHER_NEEDS = (
    "a flight|a plane ticket|a rental car|a bike|a haircut|a dentist|a plumber|a lawyer|a job|a loan|a visa"
    "|a ferry|a coach|a delivery|some flowers|some music|a joke|a recipe|the weather|the weather forecast"
    "|the news|the football score|the exchange rate|my bank balance|an alarm|a new phone|insurance|shoes"
    "|a translation|a babysitter|a flat to rent|help with my homework|my parcel|a doctor's appointment"
)
_OTHER_REQUESTS = (
    "{}|{} please|I need {}|I want {}|can you get me {}?|find me {}|book {}|I am looking for {}"
    "|what about {}?|tell me {}|can you help me with {}?|what is {}?|order {} for me|could you also book {}?"
    "|how do I get {}?"
)
_OTHER_DETAILS = (
    "||| on friday| tomorrow| to Madrid| to London| for 2 people| in Cambridge| from Oslo to Rome"
)


class TrainingTurn(NamedTuple):
    memory: Memory
    response: str
    user: str
    state: BeliefState
    topic: str
    """Empty where the turn is about no domain."""

    def news(self) -> dict[Slot, str]:
        """The slots that get a new value."""
        held = {source: value for source, (value, _) in self.memory.held.items()}
        return {slot: value for slot, value in flat(self.state).items() if held.get(slot) != value}

    def with_value(self, slot: Slot, value: str, user: str) -> "TrainingTurn":
        domain, name = slot
        return self._replace(user=user, state=self.state | {domain: self.state[domain] | {name: value}})


def recorded_turns(
    dialogues: Sequence[Dialogue], ontology: Ontology, read: Callable[[str], Utterance]
) -> Iterator[TrainingTurn]:
    for dialogue in dialogues:
        memory = Memory()
        for response, user, gold, topic in zip(
            ["", *dialogue.responses], dialogue.users, dialogue.states, dialogue.topics, strict=False
        ):
            turn = TrainingTurn(memory, response, plain_form(user), ontology.spelt(gold), topic)
            yield turn
            memory = memory.after(read(response), read(turn.user), turn.state, topic)


class Augmenter:
    """Makes new turns from recorded ones. Each way gives None for a turn that does not suit it."""

    def __init__(self, turns: Sequence[TrainingTurn], seed: int) -> None:
        self._turns, self._random = turns, Random(seed)
        uses: dict[Slot, list[str]] = defaultdict(list)
        for turn in turns:
            for slot, value in turn.news().items():
                uses[slot] += [value] if slot[1] in _PHRASES and _place_of(value, turn.user) else []
        # A value counts once however common it is, so the rare ones get their share.
        self._values = {slot: sorted(set(values)) for slot, values in uses.items() if values}

    def turns(self, count: int) -> Iterator[TrainingTurn]:
        """About this many. A corpus may have no turn that suits a way, so each has only so many tries."""
        for way, share in (
            (self._swapped, 0.3),
            (self._joined, 0.35),
            (self._corrected, 0.28),
            (self._other, 0.07),
        ):
            wanted = round(share * count)
            made = filter(None, (way(self._random.randrange(len(self._turns))) for _ in range(20 * wanted)))
            yield from (turn for _, turn in zip(range(wanted), made, strict=False))

    def _swapped(self, index: int) -> TrainingTurn | None:
        """With other values than those that the user said."""
        turn = self._with_other_values(self._turns[index])
        return None if turn == self._turns[index] else turn

    def _with_other_values(self, turn: TrainingTurn) -> TrainingTurn:
        news = turn.news()
        for slot, value in news.items():
            place = _place_of(value, turn.user)
            is_own = list(news.values()).count(value) == 1 and not _place_of(value, turn.response)
            # "Hotel" is more often a plain word than a type.
            if place and is_own and slot in self._values and slot != ("hotel", "type"):
                other = self._random.choice(self._values[slot])
                turn = turn.with_value(
                    slot, other, turn.user[: place.start()] + other + turn.user[place.end() :]
                )
        return turn

    def _joined(self, index: int) -> TrainingTurn | None:
        """Two or three turns said at once, if the later ones do not lean on the responses between them."""
        turn = first = self._turns[index]
        for later in self._turns[index + 1 : index + self._random.randint(2, 3)]:
            if not (later.memory.turn > first.memory.turn and _says_all(later.news(), later.user)):
                break
            words = re.sub(r"^(yes|no|ok(ay)?|sure)\b\W*", "", later.user, flags=re.I)
            turn = turn._replace(user=f"{turn.user} {words}", state=later.state, topic=later.topic)
        if turn is first or not first.news():
            return None
        return self._with_other_values(turn) if self._random.random() < 0.5 else turn

    def _corrected(self, index: int) -> TrainingTurn | None:
        """In place of the recorded words, a few that change one or two of the last turn's slots."""
        turn, last = self._turns[index], self._turns[index - 1]
        slots = [
            slot
            for slot, value in flat(last.state).items()
            if slot[0] == last.topic and slot in self._values and value != DONT_CARE
        ]
        if not (slots and turn.memory.turn):
            return None
        turn, phrases = turn._replace(state=last.state, topic=last.topic), []
        for slot in self._random.sample(slots, min(len(slots), self._random.choice([1, 1, 2]))):
            value = self._random.choice(self._values[slot])
            phrases.append(self._one_of(_PHRASES[slot[1]]).format(value))
            turn = turn.with_value(slot, value, "")
        return turn._replace(user=self._one_of(_CORRECTIONS).format(self._one_of(", | and | ").join(phrases)))

    def _other(self, index: int) -> TrainingTurn:
        """A request that no domain covers. It changes nothing."""
        index -= self._turns[index].memory.turn * (self._random.random() < 0.3)  # It often opens a dialogue.
        turn = self._turns[index]
        user = self._one_of(_OTHER_REQUESTS).format(self._one_of(_OTHER_NEEDS) + self._one_of(_OTHER_DETAILS))
        return turn._replace(
            user=user, state=self._turns[index - 1].state if turn.memory.turn else {}, topic=""
        )

    def _one_of(self, phrases: str) -> str:
        return self._random.choice(phrases.split("|"))


def _place_of(value: str, text: str) -> re.Match[str] | None:
    """Where the text says it, if it does so once."""
    if text.lower().count(value) != 1:
        return None
    return re.search(rf"(?<![\w:]){re.escape(value)}(?![\w:])", text, re.I)


def _says_all(news: Mapping[Slot, str], user: str) -> bool:
    return bool(news) and all(
        SUBJECTS[slot].search(user.lower()) if slot in ("internet", "parking") else _place_of(value, user)
        for (_, slot), value in news.items()
    )
