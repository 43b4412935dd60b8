"""The dialogue manager: which venues the system offers one user, and when it books them."""

import copy
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from tcup.data.multiwoz.state import DONT_CARE, BeliefState, plain
from tcup.dialogue.bookings import Booking, BookingRequest, BookingService
from tcup.dialogue.ontology import BOOKING_DETAILS, NAMED_DOMAINS, Row, Slot, Venues, search_of

_ROUTE = ("departure", "destination")
_NEEDED = {**BOOKING_DETAILS, "train": (*_ROUTE, "day", "people"), "taxi": (*_ROUTE, "leave")}
_AGREES = re.compile(
    r"\b(book|reserv|ticket|seat|reference|yes|yeah|sure|ok|try|(would|will) (work|be))", re.I
)
_DECLINES = re.compile(r"^\W*no\b|(\bno|\bnot|n['’]?t)\b[^.?!]{0,30}\b(book|reserv|ticket)", re.I)
_ABOUT = r"\b(of|for) (the|that) "
_WANTS_ANOTHER = re.compile(
    r"\b(another|a different|any other) (one|option|place|restaurant|hotel|guest ?house|attraction)s?\b", re.I
)


@dataclass(frozen=True)
class Facts:
    """All that a response about one domain may say."""

    domain: str
    slots: Mapping[str, str]
    matches: list[Row]
    """The venue on offer comes first."""
    searchable: bool
    """Whether the domain has a database."""
    new_search: bool
    settled: bool
    """Whether there is one venue, train or taxi that a question can be about."""
    booking: Booking | None
    """For this very venue and these details."""
    attempted: bool
    """Whether a booking was tried in this turn."""
    missing: list[str]
    """The slots that a booking still needs."""


class DialogueManager:
    """Holds one dialogue's state, offers and bookings."""

    def __init__(self, venues: Venues, service: BookingService, tracked: Collection[Slot]) -> None:
        """A booking needs only those of its slots that the tracker can fill, which `tracked` lists."""
        self._venues, self._service = venues, service
        self._needed = {
            domain: [slot for slot in slots if (domain, slot) in tracked] for domain, slots in _NEEDED.items()
        }
        self.state: BeliefState = {}
        self.offers: dict[str, Row] = {}
        self.bookings: dict[str, tuple[BookingRequest, Booking]] = {}
        self.attempted: list[str] = []
        """The domains in which this turn tried to book."""
        self._tried: dict[str, Mapping[str, str]] = {}
        self._new_searches: list[str] = []
        self._agreed = False

    def fork(self) -> Self:
        """A copy that can go on differently."""
        other = copy.copy(self)
        other.offers, other.bookings, other._tried = dict(self.offers), dict(self.bookings), dict(self._tried)
        other.attempted, other._new_searches = list(self.attempted), list(self._new_searches)
        return other

    def reconciled(self, state: BeliefState, user: str, topic: str, named: Collection[str]) -> BeliefState:
        """The tracked state without its contradictions: if a name and a wish clash, the newer one stays.

        `named` holds the values that the user has just said.
        """
        settled = {}
        for domain, slots in state.items():
            if domain in NAMED_DOMAINS:
                slots = self._reconciled(domain, slots, named, domain == topic and _wants_another(user))
            if slots:
                settled[domain] = slots
        return settled

    def _reconciled(
        self, domain: str, slots: dict[str, str], named: Collection[str], wants_another: bool
    ) -> dict[str, str]:
        def fits(wanted: Mapping[str, str]) -> bool:
            return bool(self._venues.matching(domain, wanted))

        search, before = search_of(domain, slots), self.state.get(domain, {})
        name = search.pop("name", None)
        if name:
            changed = not search.items() <= before.items()
            if name not in named and (wants_another or (changed and not fits(slots))):
                slots = _without(slots, {"name"})
            elif fits({"name": name}):
                clashing = {slot for slot, value in search.items() if not fits({"name": name, slot: value})}
                return _without(slots, clashing)
        # People also say "hotel" for any place to stay.
        if slots.get("type") == "hotel" and not fits(slots) and fits(_without(slots, {"type"})):
            return _without(slots, {"type"})
        return slots

    def start_turn(self, state: BeliefState, user: str, topic: str) -> None:
        """Take the new state: choose the venues, and book where the details are complete and new."""
        before, self.state, self.attempted = self.state, state, []
        self._agreed = bool(_AGREES.search(user)) and not _DECLINES.search(user)
        self._new_searches = [domain for domain in {**before, **state} if self._searches_anew(domain, before)]
        offered = self.offers.get(topic)
        for domain in self._new_searches:
            self._choose(domain)
        if offered and self.offers.get(topic) is offered and _wants_another(user):
            matches = self._matches(topic)
            self.offers[topic] = matches[(matches.index(self.offers[topic]) + 1) % len(matches)]
            self._new_searches.append(topic)
        for domain in state:
            request = self._request(domain)
            if request and request.details != self._tried.get(domain):
                self._book(request)

    def _searches_anew(self, domain: str, before: BeliefState) -> bool:
        """Whether the constraints have changed. Naming the venue on offer does not count."""
        old, new = (search_of(domain, state.get(domain, {})) for state in (before, self.state))
        return new not in (old, old | {"name": plain(self.offers.get(domain, {}).get("name", ""))})

    def _choose(self, domain: str) -> None:
        """A venue stays on offer while it fits. A train gives way to one nearer the time asked for."""
        matches = self._matches(domain)
        if not matches:
            self.offers.pop(domain, None)
        elif domain == "train" or self.offers.get(domain) not in matches:
            self.offers[domain] = matches[0]

    def book_if_agreed(self, domain: str) -> None:
        """Book what is on offer if the user has just agreed. A train is for one unless they gave a number."""
        request = self._request(domain, lone_traveller=True) if self._agreed else None
        if request:
            self._book(request)

    def _book(self, request: BookingRequest) -> None:
        domain = request.domain
        held, booking = self.bookings.get(domain, (None, None))
        if request != held and domain not in self.attempted:
            made = self._service.book(request, booking)
            self._tried[domain] = request.details
            self.attempted.append(domain)
            if made:
                self.bookings[domain] = request, made

    def booking(self, domain: str) -> Booking | None:
        """The domain's booking, if it is still for the venue and the details in the state."""
        held, booking = self.bookings.get(domain, (None, None))
        return booking if held and held == self._request(domain, lone_traveller=True) else None

    def bookable(self) -> list[str]:
        """The domains that have a booking, or could get one in this turn."""
        return [
            domain
            for domain in self.state
            if self.booking(domain) or (self._agreed and self._request(domain, lone_traveller=True))
        ]

    def referred_to(self, user: str, topic: str) -> str | None:
        """The domain of the one offered venue that the user asks about, as in "the address of the museum"."""
        meant = [
            domain
            for domain, venue in self.offers.items()
            if any(
                re.search(_ABOUT + re.escape(noun), user, re.I)
                for noun in (domain, venue.get("type", domain))
            )
        ]
        return meant[0] if len(meant) == 1 and topic not in self._new_searches else None

    def hold_offer(self, domain: str, venue: Row) -> None:
        """Hold on to a venue that was named before the user had narrowed the search at all."""
        self.offers.setdefault(domain, venue)

    def _matches(self, domain: str) -> list[Row]:
        return self._venues.matching(domain, self.state.get(domain, {}))

    def _missing(self, domain: str) -> list[str]:
        slots = {slot for slot, value in self.state.get(domain, {}).items() if value != DONT_CARE}
        if "arrive" in slots:
            slots.add("leave")  # Either time will do for a taxi.
        offer = self.offers.get(domain)
        if domain == "train" and offer:
            # One end of a journey goes without saying if every matching train has it.
            trains = self._matches(domain)
            slots.update(end for end in {*_ROUTE} - slots if all(row[end] == offer[end] for row in trains))
        return [slot for slot in self._needed.get(domain, ()) if slot not in slots]

    def _request(self, domain: str, lone_traveller: bool = False) -> BookingRequest | None:
        """None if a detail is missing. With `lone_traveller`, a train needs no number of people."""
        slots, missing = self.state.get(domain, {}), self._missing(domain)
        if lone_traveller and domain == "train" and missing == ["people"]:
            slots, missing = slots | {"people": "1"}, []
        if missing or not self._needed.get(domain):
            return None
        if domain == "taxi":
            return BookingRequest(domain, {}, search_of(domain, slots))
        details = {slot: slots[slot] for slot in BOOKING_DETAILS[domain] if slot in slots}
        if details and domain in self.offers:
            return BookingRequest(domain, self.offers[domain], details)
        return None

    def facts(self, domain: str) -> Facts:
        matches, offer = self._matches(domain), self.offers.get(domain)
        if matches and offer is not None and matches[0] is not offer:
            matches = [offer, *(row for row in matches if row is not offer)]
        booking = self.booking(domain)
        return Facts(
            domain,
            {**(self.bookings[domain][0].details if booking else {}), **self.state.get(domain, {})},
            matches,
            searchable=domain in self._venues.rows,
            new_search=domain in self._new_searches,
            settled=domain in self.offers or len(matches) == 1 or booking is not None,
            booking=booking,
            attempted=domain in self.attempted,
            missing=[] if booking else self._missing(domain),
        )


def _wants_another(user: str) -> bool:
    return bool(_WANTS_ANOTHER.search(user))


def _without(slots: Mapping[str, str], unwanted: Collection[str]) -> dict[str, str]:
    return {slot: value for slot, value in slots.items() if slot not in unwanted}
