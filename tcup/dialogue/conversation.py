"""One dialogue, turn by turn: from the user's words to the policy's context, and from its draft to words."""

import copy
import re
from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np

from tcup.data.multiwoz.context import ContextEncoder
from tcup.data.multiwoz.delexicalise import delexicalise_user
from tcup.data.multiwoz.state import BeliefState, read_state, without_dont_care
from tcup.dialogue.acts import user_acts
from tcup.dialogue.bookings import BookingService
from tcup.dialogue.examples import Memory, Reading
from tcup.dialogue.lexicalise import IDENTIFIERS, asked_for, offers_to_book, tells_route
from tcup.dialogue.manager import DialogueManager
from tcup.dialogue.nlg import (
    Response,
    ResponseGenerator,
    joined,
    said_anew,
    status,
)
from tcup.dialogue.ontology import NAMED_DOMAINS
from tcup.dialogue.plain_forms import plain_form
from tcup.dialogue.tracker import Tracker
from tcup.dialogue.understanding import LastReply, Understanding, names

_NEXT_REQUEST = re.compile(r"\band\b(?= (?:the|what|also))|(?<=\?) ")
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
        self._commutes = False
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
        user = self._user = reading.user.text
        last = LastReply(self.response.delexicalised, self._last_subject)
        heard = Understanding(self._tracker.learned, manager, reading, last)
        if turn.state is None:
            heard.take_tracked(tracked, topic)
        else:
            heard.take_given(self._tracker.ontology.spelt(turn.state), topic)
        self._commutes |= user_acts(user).commutes
        heard.pass_on(self._commutes)
        state, self._fixed = heard.state, heard.fixed
        self._memory = self._memory.after(reading.response, reading.user, state, heard.topic)

        booked = list(manager.bookings if turn.booked is None else turn.booked)
        made = [domain for domain in manager.attempted if turn.booked is None and manager.booking(domain)]
        features = self._encoder.step(state, booked, made)
        words = delexicalise_user(user, state, database.lexicon)
        self.context = Context(words, features, state, manager.bookable(), self._encoder.active_domain)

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
        searched = [each for each in manager.searched() if each in NAMED_DOMAINS and each in manager.state]
        named = [each for each in searched if names(self._user, each, manager.state)]
        others = dict.fromkeys([*manager.attempted, *named], "")
        for clause in _NEXT_REQUEST.split(self._user) if subject != "taxi" else ():
            about = [each for each in manager.offers if names(clause, each, manager.state)]
            if len(about) == 1 and user_acts(clause).requests:
                others[about[0]] = f"{others.get(about[0], '')} {clause}"
        others.pop(subject, None)
        parts = []
        for domain, user in (others | {subject: self._user}).items():
            part = self._generator.response(draft if domain == subject else "", manager.facts(domain), user)
            if domain != subject:  # Only the last part may ask anything.
                part = Response(*(_LAST_QUESTION.sub("", each) for each in part))
            words = part.delexicalised
            manager.note_reply(
                domain,
                any(each in words for each in IDENTIFIERS),
                offers_to_book(words),
                asked_for(words),
                tells_route(words),
            )
            parts.append(part)
        return joined(parts)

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
