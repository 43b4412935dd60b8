"""The dialogue manager: which venues the system offers one user, and when it books them."""

import copy
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

from tcup.data.multiwoz.state import DONT_CARE, BeliefState, plain
from tcup.dialogue.acts import LAST, UserActs, user_acts
from tcup.dialogue.bookings import Booking, BookingRequest, BookingService
from tcup.dialogue.consent import YES, Consent, Details
from tcup.dialogue.facts import Cancellation, Facts
from tcup.dialogue.ontology import BOOKING_DETAILS, NAMED_DOMAINS, Row, Slot, Venues, search_of

_ROUTE = ("departure", "destination")
_NEEDED = {**BOOKING_DETAILS, "train": (*_ROUTE, "day", "people"), "taxi": (*_ROUTE, "leave")}
_KINDS_OF_PLACE = frozenset({"church", "gallery", "pool", "gardens", "club", "cafe"})
_CHEAPER = {"expensive": "moderate", "moderate": "cheap"}
_ABOUT = r"\b(of|for) (the|that) "


class Opening(NamedTuple):
    """The sentences that finish with one domain, in a turn that goes on to another."""

    domain: str
    words: str
    stated: Mapping[str, str]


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
        self.cancellation: tuple[str, Cancellation] | None = None
        self.proposal: BookingRequest | None = None
        self._consents: dict[str, Consent] = {}
        self._refused: dict[str, BookingRequest] = {}
        self._told: dict[str, Row] = {}
        """The venue that the system has last named."""
        self._ruled_out: dict[str, frozenset[tuple[str, str]]] = {}
        self._new_searches: list[str] = []
        self._acts = UserActs()
        self._put_off: str | None = None
        """A domain whose booking waits to be read back after another's."""
        self._unconfirmed: list[str] = []
        """The taxi's details that were inferred, and that the user is now asked for."""
        self._stands_in = False

    def fork(self) -> Self:
        """A copy that can go on differently."""
        other = copy.copy(self)
        for name in ("offers", "bookings", "_consents", "_refused", "_told", "_ruled_out"):
            setattr(other, name, dict(getattr(self, name)))
        return other

    def reconciled(self, state: BeliefState, user: str, topic: str, named: Collection[str]) -> BeliefState:
        """The tracked state without its contradictions: if a name and a wish clash, the newer one stays.

        `named` holds the values that the user has just said.
        """
        acts, settled, self._stands_in = user_acts(user), {}, False
        for domain, slots in state.items():
            if domain in NAMED_DOMAINS:
                slots = self._reconciled(domain, slots, named, acts if domain == topic else UserActs())
            elif domain == topic == "train" and acts.shift and slots == self.state.get(domain):
                slots = self._shifted(slots, acts.shift)
            if slots:
                settled[domain] = slots
        return settled

    def _reconciled(
        self, domain: str, slots: dict[str, str], named: Collection[str], acts: UserActs
    ) -> dict[str, str]:
        def fits(wanted: Mapping[str, str]) -> bool:
            return bool(self._venues.matching(domain, wanted))

        price = self.offers.get(domain, {}).get("pricerange")
        if acts.wants_cheaper and domain != "attraction" and price in _CHEAPER:
            slots = _without(slots, {"name"}) | {"pricerange": _CHEAPER[price]}
        search, before = search_of(domain, slots), self.state.get(domain, {})
        name = search.pop("name", None)
        if name:
            changed = not search.items() <= before.items()
            if name not in named and (acts.wants_another or (changed and not fits(slots))):
                slots = _without(slots, {"name"})
            elif fits({"name": name}):
                clashing = {slot for slot, value in search.items() if not fits({"name": name, slot: value})}
                return _without(slots, clashing)
        if not fits(slots):  # Who needs no parking does not mind it.
            slots = {slot: value for slot, value in slots.items() if value != "no"}
        # People also say "hotel" for any place to stay. One who says nothing else means it.
        is_alone = domain in self.offers and _without(search, {"type"}).items() <= before.items()
        insists = is_alone and not (acts.asks_to_book or acts.requests) and domain in acts.domains
        if slots.get("type") == "hotel" and not (insists or fits(slots)) and fits(_without(slots, {"type"})):
            self._stands_in = not is_alone
            return _without(slots, {"type"})
        return slots

    def _shifted(self, slots: dict[str, str], step: int) -> dict[str, str]:
        """The search for the train before or after the one on offer."""
        if not (offer := self.offers.get("train")):
            return slots
        route = _without(slots, {"leave", "arrive"})
        trains = self._venues.matching("train", route | self._route("train"))
        place = trains.index(offer) + step if abs(step) < LAST else (len(trains) - 1) * (step > 0)
        if place < 0:
            return route | {"arrive": offer["leave"]}  # No train fits that.
        return route | {"leave": trains[place]["leave"] if place < len(trains) else "24:59"}

    def start_turn(
        self,
        state: BeliefState,
        user: str,
        topic: str,
        stated: Mapping[str, str] = {},
        ruled_out: Collection[tuple[str, str]] = (),
        others: Collection[str] = (),
        opening: Opening | None = None,
    ) -> None:
        """Take the new state, choose the venues, and do what the user has agreed to.

        `stated` has the topic's values that this turn says in so many words. If it is about `others` too,
        nobody can be sure which it asks to book, so any booking is read back.
        `user` is without its `opening`.
        """
        before, self.state, self._acts = self.state, state, user_acts(user)
        domain, outcome = self.cancellation or ("", None)
        to_cancel = domain if outcome == "offered" and self._acts.yes else None
        self.attempted, self.cancellation, self.proposal, self._unconfirmed = [], None, None, []
        put_off, self._put_off = self._put_off, None
        self._new_searches = [domain for domain in {**before, **state} if self._searches_anew(domain, before)]
        wanted = state.get(topic, {}).items()
        self._ruled_out[topic] = self._ruled_out.get(topic, frozenset()).union(ruled_out).difference(wanted)
        self._new_searches += [topic] if ruled_out and topic not in self._new_searches else []
        offered = self.offers.get(topic)
        for domain in self._new_searches:
            self._choose(domain)
        if offered and self.offers.get(topic) is offered and self._acts.wants_another:
            matches = self._matches(topic)
            self.offers[topic] = matches[(matches.index(offered) + 1) % len(matches)]
            self._new_searches.append(topic)
        awaited = self.awaited()
        if opening:
            changed = before.get(opening.domain) != state.get(opening.domain)
            self._consider_booking(opening.domain, user_acts(opening.words), opening.stated, changed)
        elif awaited and awaited != topic and self._acts.yes and self._consent(awaited).read_back:
            self._consider_booking(awaited, UserActs(yes=True), {}, False)
        elif awaited and awaited != topic and self._acts.declines and not self._acts.cancels:
            self._consider_booking(awaited, UserActs(declines=True), {}, False)  # It answers the offer.
            self._acts = replace(self._acts, declines=False)
        if to_cancel or self._acts.cancels or self._acts.may_cancel:
            self._cancel(user, to_cancel or topic, sure=bool(to_cancel) or self._acts.cancels)
        else:
            acts = (
                replace(self._acts, asks_to_book=False, asks=False, changes=False) if others else self._acts
            )
            for domain in (each for each in (*others, topic) if each in _NEEDED):
                changed = before.get(domain, {}) != state.get(domain, {})
                self._consider_booking(domain, acts, {} if others else stated, changed)
        if put_off and put_off != topic and self.proposal:
            self._put_off = put_off
        elif put_off and put_off != topic:
            self._consider_booking(put_off, UserActs(), {}, True)
        # An offer to book is open for one turn.
        self._consents = {domain: replace(each, invited=False) for domain, each in self._consents.items()}

    def _consider_booking(
        self, domain: str, acts: UserActs, stated: Mapping[str, str], changed: bool
    ) -> None:
        stated = {} if acts.recalls else stated
        for_booking = bool(stated.keys() & set(BOOKING_DETAILS.get(domain, stated)))
        details = Details(stated, for_booking, domain in self._new_searches)
        venue = {} if domain == "taxi" else self._known_offer(domain, stated)
        consent = self._consents[domain] = self._consent(domain).after(acts, details, venue)
        request, (held, _) = self._request(domain), self.bookings.get(domain, (None, None))
        if request is None or request == held or consent.wish == "declined":
            return
        if request == self._refused.get(domain) and not acts.asks_to_book:
            return
        if consent.allows(request, self._route(domain) | dict(request.details), acts, held):
            self._book(request)
        elif domain == "taxi" and request == consent.unanswered and not held and (acts.requests or stated):
            # Reading it back again would be a loop, and nothing can be told of a taxi that is not booked.
            self._unconfirmed = [slot for slot, _ in sorted(request.details.items() - consent.stated.items())]
            self.proposal = None if self._unconfirmed else request
        elif (changed and (held or domain == "taxi" or not acts.asks)) or (
            consent.wish == "book" and not consent.has_tried(YES)
        ):
            self._put_off = self.proposal.domain if self.proposal else self._put_off
            self.proposal = request

    def _route(self, domain: str) -> dict[str, str]:
        """That of the train on offer."""
        offer = self.offers.get(domain) if domain == "train" else None
        return {slot: offer[slot] for slot in ("day", *_ROUTE)} if offer else {}

    def _known_offer(self, domain: str, stated: Mapping[str, str]) -> Row | None:
        """The venue on offer, if the system or the user has named it."""
        offer = self.offers.get(domain)
        names_it = offer and plain(offer.get("name", "")) == self.state.get(domain, {}).get("name")
        was_said = names_it and "name" in {**self._consent(domain).stated, **stated}
        return offer if was_said or offer == self._told.get(domain) else None

    def places(self) -> dict[str, str]:
        """What "the hotel" or "the museum" stands for: by noun, a venue that the user knows of."""
        places: dict[str, str] = {}
        for domain in NAMED_DOMAINS:
            held, _ = self.bookings.get(domain, (None, None))
            if venue := held.venue if held else self._known_offer(domain, {}):
                name = plain(venue["name"])
                kinds = [*_KINDS_OF_PLACE.intersection(name.split())]
                places |= dict.fromkeys([domain, venue.get("type", domain), *kinds], name)
        return places

    def _proposal_in(self, domain: str) -> BookingRequest | None:
        return self.proposal if self.proposal and self.proposal.domain == domain else None

    def _consent(self, domain: str) -> Consent:
        return self._consents.get(domain, Consent())

    def _cancel(self, user: str, topic: str, sure: bool) -> None:
        named = list(self._acts.domains)
        named += [
            d for d, (held, _) in self.bookings.items() if plain(held.venue.get("name", "\0")) in plain(user)
        ]
        domain = next((each for each in named if each in self.bookings), named[0] if named else topic)
        if not named and domain not in self.bookings and len(self.bookings) == 1:
            [domain] = self.bookings
        if sure:
            self._consents[domain] = replace(self._consent(domain), wish="declined")
        cancel = getattr(self._service, "cancel", None)
        if domain not in self.bookings:
            self.cancellation = domain, "nothing"
        elif cancel and not sure:
            self.cancellation = domain, "offered"
        elif cancel and cancel(*self.bookings[domain]):
            del self.bookings[domain]
            self.cancellation = domain, "done"
        else:
            self.cancellation = domain, "impossible"

    def note_reply(
        self,
        domain: str,
        names_venue: bool,
        offers_to_book: bool,
        asked: str | None = None,
        tells_route: bool = False,
    ) -> None:
        """What the reply about this domain has put to the user."""
        if names_venue and (matches := self.facts(domain).matches):
            self._told[domain] = self.offers.setdefault(domain, matches[0])
        consent, read = self._consent(domain), self._proposal_in(domain)
        if tells_route:
            consent = replace(consent, stated={**consent.stated, **self._route(domain)})
        if offers_to_book:
            consent = replace(consent, invited=True, unanswered=read)
        if asked := YES if read else asked:
            consent = replace(consent, asked=(*consent.asked, asked))
        self._consents[domain] = consent

    def awaited(self) -> str | None:
        """The domain in which the last reply offered to book."""
        return next((domain for domain, each in self._consents.items() if each.invited), None)

    def searched(self) -> list[str]:
        """The domains whose search this turn has changed."""
        return self._new_searches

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

    def _book(self, request: BookingRequest) -> None:
        domain = request.domain
        made = self._service.book(request, self.bookings.get(domain, (None, None))[1])
        self.attempted.append(domain)
        if made:
            self.bookings[domain] = request, made
            self._consents[domain] = replace(self._consents[domain], wish="none")
        else:
            self._refused[domain] = request

    def booking(self, domain: str) -> Booking | None:
        """The domain's booking, if it is still for the venue and the details in the state."""
        held, booking = self.bookings.get(domain, (None, None))
        return booking if held and held == self._request(domain) else None

    def bookable(self) -> list[str]:
        """The domains in which a response could give a reference."""
        return [domain for domain in self.state if self.booking(domain)]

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

    def _matches(self, domain: str) -> list[Row]:
        rows, unwanted = (
            self._venues.matching(domain, self.state.get(domain, {})),
            self._ruled_out.get(domain),
        )
        return [row for row in rows if unwanted.isdisjoint(row.items())] if unwanted else rows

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

    def _request(self, domain: str) -> BookingRequest | None:
        """None if a detail is missing."""
        slots = self.state.get(domain, {})
        if self._missing(domain) or not self._needed.get(domain):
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
        booking, proposal = self.booking(domain), self._proposal_in(domain)
        request = self.bookings[domain][0] if booking else proposal
        missing = [] if booking else self._missing(domain) + self._unconfirmed * (domain == "taxi")
        return Facts(
            domain,
            {**self.state.get(domain, {}), **(request.details if request else {})},
            matches,
            searchable=domain in self._venues.rows,
            new_search=domain in self._new_searches,
            settled=domain in self.offers or len(matches) == 1 or booking is not None,
            booking=booking,
            attempted=domain in self.attempted,
            missing=missing,
            wish=self._consent(domain).wish,
            proposal=proposal,
            cancellation=self.cancellation[1]
            if self.cancellation and self.cancellation[0] == domain
            else None,
            unchanged=bool(booking) and self._acts.changes and domain not in self.attempted,
            given_up=list(filter(self._consent(domain).has_tried, missing)),
            replaces=self.bookings[domain][1] if proposal and domain in self.bookings else None,
            route_is_known=self._route(domain).items() <= self._consent(domain).stated.items(),
            stands_in=self._stands_in and domain == "hotel",
        )

    def facts_of_bookings(self) -> list[Facts]:
        """One for each booking that stands, whatever the user has looked at since."""
        return [
            replace(
                self.facts(domain), slots=held.details, matches=[held.venue] * bool(held.venue), booking=made
            )
            for domain, (held, made) in self.bookings.items()
        ]


def _without(slots: Mapping[str, str], unwanted: Collection[str]) -> dict[str, str]:
    return {slot: value for slot, value in slots.items() if slot not in unwanted}
