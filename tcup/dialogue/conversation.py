"""One dialogue, turn by turn: from the user's words to the policy's context, and from its draft to words."""

import copy
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

import numpy as np

from tcup.data.multiwoz.context import ContextEncoder
from tcup.data.multiwoz.delexicalise import delexicalise_user
from tcup.data.multiwoz.state import BeliefState, read_state, without_dont_care
from tcup.dialogue.acts import UserActs, plain_form, user_acts
from tcup.dialogue.bookings import BookingService
from tcup.dialogue.examples import Memory, Reading
from tcup.dialogue.grounding import grounded, mentions_in, ruled_out, stated, with_stated
from tcup.dialogue.lexicalise import IDENTIFIERS, asked_for, offers_to_book
from tcup.dialogue.manager import DialogueManager
from tcup.dialogue.nlg import (
    NOT_UNDERSTOOD,
    OUT_OF_SCOPE,
    Response,
    ResponseGenerator,
    asks_for_a_detail,
    said_anew,
)
from tcup.dialogue.ontology import NAMED_DOMAINS, UNLISTED
from tcup.dialogue.tracker import Tracker
from tcup.nets.vocabulary import UNKNOWN

_OF_A_VENUE = ("[address]", "[name]", "[phone]", "[postcode]")
_LAST_QUESTION = re.compile(r"(?<=[.!]) [^.!]*\?$")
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
        self._user, self._understood, self._out_of_scope = "", True, False
        self.manager = DialogueManager(tracker.venues, bookings, tracker.learned.slots)
        self.context: Context
        self.response = Response("", "")
        self._said: tuple[str, ...] = ()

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
        return self._tracker.reading(self._memory, response, plain_form(turn.user))

    def listen(self, turn: UserTurn, reading: Reading, tracked: BeliefState, topic: str) -> None:
        """Take the tracker's answer to `reading`, make any booking, and set `context`."""
        manager, database = self.manager, self._tracker.venues.database
        user = self._user = plain_form(turn.user)
        acts, said = user_acts(user), mentions_in(user, reading.user.mentions)
        self._understood = (
            turn.state is not None or acts.yes or acts.declines or self._means_something(reading)
        )
        if turn.state is not None:
            state = self._tracker.ontology.spelt(turn.state)
            changed = [domain for domain, slots in state.items() if slots != manager.state.get(domain)]
            topic = topic if topic in changed or not changed else changed[0]
        elif self._understood:
            named = {value for each in said for _, value in each.mention.values}
            name = _called(user, reading) if topic in NAMED_DOMAINS else None
            if name:
                tracked = tracked | {topic: tracked.get(topic, {}) | {"name": name}}
            tracked = grounded(
                tracked, manager.state, user, said, acts, manager.offers, self.response.delexicalised
            )
            state = manager.reconciled(tracked, user, topic, named)
        else:
            state, topic = manager.state, self._memory.topic
        # It asks about something that no list has, and about nothing that the system knows.
        is_strange = {each.mention.how for each in said} == {UNLISTED} and acts == UserActs(asks=True)
        self._out_of_scope = is_strange and state == manager.state and not asks_for_a_detail(user)
        awaited = manager.awaited()
        if awaited and not said and (acts.yes or acts.no or acts.declines):  # It answers that, and no more.
            topic = awaited
            state = (
                state
                if turn.state is not None or not acts.yes
                else state | {awaited: manager.state.get(awaited, {})}
            )
        elif state == manager.state and not said and len(acts.domains) == 1 and acts.domains[0] in state:
            [topic] = acts.domains
        elif acts.asks_to_book or acts.declines:
            topic = topic or self._memory.topic
        values = stated(topic, said, asked_for(self.response.delexicalised))
        values = {
            slot: value for slot, value in values.items() if (topic, slot) in self._tracker.learned.slots
        }
        others = [
            domain
            for domain, slots in state.items()
            if domain != topic and slots != manager.state.get(domain) and self._is_named(domain, slots)
        ]
        if turn.state is None and not others and values.keys() - {"name"}:
            state = state | {topic: with_stated(state.get(topic, {}), values)}
        self._memory = self._memory.after(reading.response, reading.user, state, topic)
        manager.start_turn(state, user, topic, values, list(ruled_out(said)), others)

        booked = list(manager.bookings if turn.booked is None else turn.booked)
        made = [domain for domain in manager.attempted if turn.booked is None and manager.booking(domain)]
        features = self._encoder.step(state, booked, made)
        words = delexicalise_user(user, state, database.lexicon)
        self.context = Context(words, features, state, manager.bookable(), self._encoder.active_domain)

    def _means_something(self, reading: Reading) -> bool:
        """Whether the user said a known word or value."""
        words = self._tracker.learned.words
        known = any(token != UNKNOWN and words[token][0].isalnum() for token in reading.user.tokens)
        return known or any(mention and mention.how != UNLISTED for mention in reading.user.mentions)

    def say(self, draft: str) -> Response:
        """End the turn. A second domain that the user has searched in gets a sentence of its own."""
        manager, response = self.manager, OUT_OF_SCOPE if self._understood else NOT_UNDERSTOOD
        if self._understood and not self._out_of_scope:
            subject = self._subject(draft)
            searched = (
                each for each in manager.searched() if each in NAMED_DOMAINS and each in manager.state
            )
            others = [
                *manager.attempted,
                *(each for each in searched if self._is_named(each, manager.state[each])),
            ]
            parts = []
            for domain in [*dict.fromkeys(each for each in others if each != subject), subject]:
                own = (draft, self._user) if domain == subject else ("", "")
                part = self._generator.response(own[0], manager.facts(domain), own[1])
                if domain != subject:  # Only the last part may ask anything.
                    part = Response(*(_LAST_QUESTION.sub("", each) for each in part))
                words = part.delexicalised
                manager.note_reply(domain, any(each in words for each in IDENTIFIERS), offers_to_book(words))
                parts.append(part)
            response = Response(*map(" ".join, zip(*parts, strict=True)))
        self.response = said_anew(response, self._said)
        self._said += (self.response.text,)
        return self.response

    def _is_named(self, domain: str, slots: Mapping[str, str]) -> bool:
        """Whether the user's words name it, so that a change of its slots is no slip of the tracker."""
        names = [slots[slot] for slot in ("name", "type", "food") if slot in slots]
        return domain in user_acts(self._user).domains or any(name in self._user.lower() for name in names)

    def _subject(self, draft: str) -> str:
        """The domain that the response is about. One with a booking in this turn comes first."""
        topic, active = self.topic, self._encoder.active_domain
        if self.manager.cancellation:
            return self.manager.cancellation[0]
        if self.manager.proposal:
            return self.manager.proposal.domain
        if self.manager.attempted:
            return topic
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
