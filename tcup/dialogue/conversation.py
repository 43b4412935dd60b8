"""One dialogue, turn by turn: from the user's words to the policy's context, and from its draft to words."""

import copy
import re
from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np

from tcup.data.multiwoz.context import ContextEncoder
from tcup.data.multiwoz.delexicalise import delexicalise_user
from tcup.data.multiwoz.state import BeliefState, read_state, without_dont_care
from tcup.dialogue.bookings import BookingService
from tcup.dialogue.examples import Memory, Reading
from tcup.dialogue.lexicalise import IDENTIFIERS
from tcup.dialogue.manager import DialogueManager
from tcup.dialogue.nlg import NOT_UNDERSTOOD, Response, ResponseGenerator
from tcup.dialogue.ontology import NAMED_DOMAINS, UNLISTED
from tcup.dialogue.tracker import Tracker
from tcup.nets.vocabulary import UNKNOWN

_OF_A_VENUE = ("[address]", "[name]", "[phone]", "[postcode]")
_OWN_IDENTIFIERS = {"train": "[trainid]", **dict.fromkeys(NAMED_DOMAINS, "[name]")}


class UserTurn(NamedTuple):
    """A user's turn. The other fields replace what the system would work out or remember for itself."""

    user: str
    state: BeliefState | None = None
    booked: Collection[str] | None = None
    previous_response: str | None = None


class Context(NamedTuple):
    """What the policy answers from, in the form of a prepared corpus."""

    user: str
    features: np.ndarray
    state: BeliefState
    bookable: list[str]
    """The domains in which a response could give a reference."""
    active_domain: str

    @property
    def scored_state(self) -> BeliefState:
        """As the standard evaluator has its states: in its spelling, and without don't-care values."""
        return without_dont_care(read_state(self.state))


class Conversation:
    """One dialogue's state. A turn calls `reading`, `listen` and `say`, in that order.

    The networks run between those calls, so that `System` can give them many conversations as one batch.
    """

    def __init__(self, tracker: Tracker, generator: ResponseGenerator, bookings: BookingService) -> None:
        self._tracker, self._generator = tracker, generator
        self._encoder = ContextEncoder(tracker.venues.database)
        self._memory = Memory()
        self._user, self._understood = "", True
        self.manager = DialogueManager(tracker.venues, bookings, tracker.learned.slots)
        self.context: Context
        self.response = Response("", "")

    def fork(self) -> Self:
        """A copy that can go on differently. The two share their booking service."""
        database = self._tracker.venues.database
        other = copy.copy(self)
        other._encoder = copy.deepcopy(self._encoder, memo={id(database): database})
        other.manager = self.manager.fork()
        return other

    @property
    def topic(self) -> str:
        """The domain that the user is talking about."""
        return self._memory.topic or self._encoder.active_domain

    def reading(self, turn: UserTurn) -> Reading:
        """The tracker's input for this turn."""
        response = self.response.text if turn.previous_response is None else turn.previous_response
        return self._tracker.reading(self._memory, response, turn.user)

    def listen(self, turn: UserTurn, reading: Reading, tracked: BeliefState, topic: str) -> None:
        """Take the tracker's answer to `reading`, make any booking, and set `context`."""
        manager, database = self.manager, self._tracker.venues.database
        self._user = turn.user
        self._understood = turn.state is not None or self._means_something(reading)
        if turn.state is not None:
            state = self._tracker.ontology.spelt(turn.state)
            changed = [domain for domain, slots in state.items() if slots != manager.state.get(domain)]
            topic = topic if topic in changed or not changed else changed[0]
        elif self._understood:
            named = {value for mention in reading.user.mentions if mention for _, value in mention.values}
            name = _called(turn.user, reading) if topic in NAMED_DOMAINS else None
            if name:
                tracked = tracked | {topic: tracked.get(topic, {}) | {"name": name}}
            state = manager.reconciled(tracked, turn.user, topic, named)
        else:
            state, topic = manager.state, self._memory.topic
        self._memory = self._memory.after(reading.response, reading.user, state, topic)
        manager.start_turn(state, turn.user, topic)

        booked = list(manager.bookings if turn.booked is None else turn.booked)
        made = [domain for domain in manager.attempted if turn.booked is None and manager.booking(domain)]
        features = self._encoder.step(state, booked, made)
        user = delexicalise_user(turn.user, state, database.lexicon)
        self.context = Context(user, features, state, manager.bookable(), self._encoder.active_domain)

    def _means_something(self, reading: Reading) -> bool:
        """Whether the user said a known word or value."""
        words = self._tracker.learned.words
        known = any(token != UNKNOWN and words[token][0].isalnum() for token in reading.user.tokens)
        return known or any(mention and mention.how != UNLISTED for mention in reading.user.mentions)

    def say(self, draft: str) -> Response:
        """End the turn. A draft that gives a reference asks for the venue on offer to be booked."""
        if not self._understood:
            self.response = NOT_UNDERSTOOD
            return self.response
        domain = self._subject(draft)
        if "[ref]" in draft:
            self.manager.book_if_agreed(domain)
        facts = self.manager.facts(domain)
        self.response = self._generator.response(draft, facts, self._user)
        if domain in NAMED_DOMAINS and "[name]" in self.response.delexicalised:
            self.manager.hold_offer(domain, facts.matches[0])
        return self.response

    def _subject(self, draft: str) -> str:
        """The domain that the response is about. One with a booking in this turn comes first."""
        topic, active = self.topic, self._encoder.active_domain
        if self.manager.attempted:
            return topic if topic in self.manager.attempted else self.manager.attempted[0]
        earlier = None if topic == "taxi" else self.manager.referred_to(self._user, topic)
        if earlier:
            return earlier
        if topic == "train" and any(detail in draft for detail in _OF_A_VENUE):
            venues = [
                domain for domain in (active, *reversed(self.manager.offers)) if domain in NAMED_DOMAINS
            ]
            return venues[0] if venues and "[trainid]" not in draft else topic
        offered = [identifier for identifier in IDENTIFIERS if identifier in draft]
        only_fits_active = (
            _OWN_IDENTIFIERS.get(topic) not in offered and _OWN_IDENTIFIERS.get(active) in offered
        )
        return active if only_fits_active else topic


def _called(user: str, reading: Reading) -> str | None:
    """The name in "a place called X", if no list has it. The corpus has too few of these to learn from."""
    names = (each.values[0][1] for each in reading.user.mentions if each and each.how == UNLISTED)
    return next(
        (name for name in names if re.search(rf"(called|named)\W+(the )?{re.escape(name)}", user, re.I)), None
    )
