"""One dialogue, turn by turn: from the user's words to the policy's context, and from its draft to words."""

import copy
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

import numpy as np

from tcup.data.multiwoz.context import ContextEncoder
from tcup.data.multiwoz.delexicalise import delexicalise_user
from tcup.data.multiwoz.state import TIME_SLOTS, BeliefState, read_state, without_dont_care
from tcup.dialogue.acts import plain_form, user_acts
from tcup.dialogue.bookings import BookingService
from tcup.dialogue.examples import Memory, Reading
from tcup.dialogue.grounding import (
    Said,
    answer_to,
    grounded,
    mentions_in,
    references_in,
    ruled_out,
    stated,
    with_stated,
)
from tcup.dialogue.lexicalise import IDENTIFIERS, asked_for, offers_to_book
from tcup.dialogue.manager import DialogueManager
from tcup.dialogue.nlg import (
    GREETING,
    NOT_UNDERSTOOD,
    OUT_OF_SCOPE,
    Response,
    ResponseGenerator,
    joined,
    said_anew,
    status,
)
from tcup.dialogue.ontology import NAMED_DOMAINS, UNLISTED, key_of
from tcup.dialogue.tracker import Tracker
from tcup.nets.vocabulary import UNKNOWN

_LONGEST_GREETING = 4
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
        self._user = self._last_subject = ""
        self._fixed: Response | None = None
        """The reply to this turn, if it needs no draft."""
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
        understood = turn.state is not None or acts.yes or acts.declines or self._means_something(reading)
        if turn.state is not None:
            state = self._tracker.ontology.spelt(turn.state)
            changed = [domain for domain, slots in state.items() if slots != manager.state.get(domain)]
            topic = topic if topic in changed or not changed else changed[0]
        elif understood:
            state = self._grounded(tracked, topic, reading, said)
        else:
            state, topic = manager.state, self._memory.topic
        self._fixed = self._fixed_reply(state, topic, said) if understood else NOT_UNDERSTOOD

        said += references_in(user, said, manager.places())
        topic = self._topic_of(state, topic, said)
        others = [
            domain
            for domain, slots in state.items()
            if domain != topic and slots != manager.state.get(domain) and self._is_named(domain, slots)
        ]
        values = self._tracked(topic, stated(topic, said, self._asked))
        if turn.state is None and not (others or self._fixed):
            state = self._with_plain_words(state, topic, said, values)
        self._memory = self._memory.after(reading.response, reading.user, state, topic)
        if self._fixed is OUT_OF_SCOPE:  # "Book a flight" is no request to book the hotel.
            manager.start_turn(state, "", topic)
        else:
            manager.start_turn(state, user, topic, values, list(ruled_out(said)), others)

        booked = list(manager.bookings if turn.booked is None else turn.booked)
        made = [domain for domain in manager.attempted if turn.booked is None and manager.booking(domain)]
        features = self._encoder.step(state, booked, made)
        words = delexicalise_user(user, state, database.lexicon)
        self.context = Context(words, features, state, manager.bookable(), self._encoder.active_domain)

    @property
    def _asked(self) -> str | None:
        return asked_for(self.response.delexicalised)

    def _tracked(self, domain: str, values: Mapping[str, str]) -> dict[str, str]:
        return {
            slot: value for slot, value in values.items() if (domain, slot) in self._tracker.learned.slots
        }

    def _grounded(self, tracked: BeliefState, topic: str, reading: Reading, said: list[Said]) -> BeliefState:
        manager, user, acts = self.manager, self._user, user_acts(self._user)
        if topic in NAMED_DOMAINS:
            name = _called(user, reading) or (stated(topic, said, None).get("name") if acts.changes else None)
            tracked = tracked | {topic: tracked.get(topic, {}) | {"name": name}} if name else tracked
        if (
            acts.yes and not said and (awaited := manager.awaited()) in manager.state
        ):  # A yes changes nothing.
            tracked = tracked | {awaited: manager.state[awaited]}
        tracked = grounded(
            tracked, manager.state, user, said, acts, manager.offers, self.response.delexicalised
        )
        return manager.reconciled(
            tracked, user, topic, {value for each in said for _, value in each.mention.values}
        )

    def _fixed_reply(self, state: BeliefState, topic: str, said: list[Said]) -> Response | None:
        """For a turn that is about none of the domains."""
        acts = user_acts(self._user)
        answers = acts.yes or acts.no or acts.declines or acts.cancels or acts.asks_status
        if state != self.manager.state or acts.domains or acts.requests or answers:
            return None
        if acts.asks_beyond and self.manager.offers:
            return None
        is_strange = {each.mention.how for each in said} == {UNLISTED} and (acts.asks or not state)
        if is_strange or (not topic and (self._memory.topic or said)):
            return OUT_OF_SCOPE
        is_greeting = not (state or self._last_subject) and len(self._user.split()) <= _LONGEST_GREETING
        return GREETING if is_greeting else None

    def _topic_of(self, state: BeliefState, topic: str, said: list[Said]) -> str:
        """The tracker's, unless the words answer the system's question or name another domain."""
        acts, awaited, last = user_acts(self._user), self.manager.awaited(), self._last_subject
        if awaited and not said and (acts.yes or acts.no or acts.declines):
            return awaited
        is_same = {**state, last: {}} == {**self.manager.state, last: {}}
        if (is_same or last == "taxi") and self._asked in stated(last, said, self._asked):
            return last
        if state == self.manager.state and not said and len(acts.domains) == 1 and acts.domains[0] in state:
            return acts.domains[0]
        return topic or self._memory.topic

    def _with_plain_words(
        self, state: BeliefState, topic: str, said: list[Said], values: Mapping[str, str]
    ) -> BeliefState:
        slots, before = state.get(topic, {}), self.manager.state.get(topic, {})
        sure = {slot: value for slot, value in values.items() if slot != "name"}
        if not sure and slots == before and topic == self._last_subject:
            # After a reading back, a bare time corrects the one that was read.
            times = [slot for slot in before if slot in TIME_SLOTS and self.manager.awaited()]
            sure = self._tracked(
                topic, answer_to(self._asked or min(times, default=None), topic, self._user, said)
            )
        slots = with_stated(slots, sure)
        return state | {topic: slots} if slots else state

    def _means_something(self, reading: Reading) -> bool:
        """Whether the user said a known word or value."""
        words = self._tracker.learned.words
        known = any(token != UNKNOWN and words[token][0].isalnum() for token in reading.user.tokens)
        return known or any(mention and mention.how != UNLISTED for mention in reading.user.mentions)

    def say(self, draft: str) -> Response:
        """End the turn."""
        manager = self.manager
        if user_acts(self._user).asks_status and not (manager.attempted or manager.cancellation):
            response = status(manager.facts_of_bookings())
        else:
            response = self._fixed or self._reply(draft)
        self.response = said_anew(response, self._said)
        self._said += (self.response.text,)
        return self.response

    def _reply(self, draft: str) -> Response:
        """Each other domain that the user has booked in, searched in or asked about gets its own part."""
        manager = self.manager
        subject = self._last_subject = self._subject(draft)
        searched = (each for each in manager.searched() if each in NAMED_DOMAINS and each in manager.state)
        others = dict.fromkeys(
            [*manager.attempted, *(each for each in searched if self._is_named(each, manager.state[each]))],
            "",
        )
        for clause in (
            re.split(r"\band\b(?= (?:the|what|also))|(?<=\?) ", self._user) if subject != "taxi" else ()
        ):
            about = [
                each for each in manager.offers if self._is_named(each, manager.state.get(each, {}), clause)
            ]
            if len(about) == 1 and user_acts(clause).requests:
                others[about[0]] = f"{others.get(about[0], '')} {clause}"
        others.pop(subject, None)
        parts = []
        for domain, user in (others | {subject: self._user}).items():
            part = self._generator.response(draft if domain == subject else "", manager.facts(domain), user)
            if domain != subject:  # Only the last part may ask anything.
                part = Response(*(_LAST_QUESTION.sub("", each) for each in part))
            words = part.delexicalised
            manager.note_reply(domain, any(each in words for each in IDENTIFIERS), offers_to_book(words))
            parts.append(part)
        return joined(parts)

    def _is_named(self, domain: str, slots: Mapping[str, str], words: str | None = None) -> bool:
        """Whether the user's words name it, so that a change of its slots is no slip of the tracker."""
        words = words or self._user
        names = [key_of(slots[slot]) for slot in ("name", "type", "food") if slot in slots]
        return domain in user_acts(words).domains or any(name in key_of(words) for name in names)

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
