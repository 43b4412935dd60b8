"""A simulated user, who pursues one of the corpus's goals in words, and hears only the system's words.

It follows an agenda. Now and then it asks about a venue, puts off a booking, or gives a wrong detail and
corrects it. It runs its own booking service, which is how it knows what was booked.
"""

import re
from collections.abc import Generator, Mapping, Sequence
from functools import lru_cache
from random import Random
from typing import Any

from tcup.data.corpus import Goal, Labels
from tcup.data.multiwoz.state import DONT_CARE, plain
from tcup.dialogue.bookings import Booking, BookingRequest
from tcup.dialogue.conversation import Conversation
from tcup.dialogue.ontology import BOOKING_DETAILS, NAMED_DOMAINS, Row, Venues
from tcup.dialogue.system import System

_MOST_TURNS, _PATIENCE = 30, 3
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WISHES = {
    "name": ("called {}",),
    "food": ("that serves {} food", "with {} food"),
    "area": ("in the {}", "in the {} of town"),
    "pricerange": ("in the {} price range",),
    "stars": ("with {} stars",),
    "departure": ("from {}", "leaving from {}"),
    "destination": ("to {}", "going to {}"),
    "day": ("on {}",),
    "leave": ("leaving after {}",),
    "arrive": ("arriving by {}",),
    "people": ("for {} people",),
    "stay": ("for {} nights",),
    "time": ("at {}",),
}
_NOUNS = {
    "entrancefee": "entrance fee",
    "trainid": "train id",
    "duration": "travel time",
    "phone": "phone number",
    "leave": "departure time",
    "arrive": "arrival time",
    "pricerange": "price range",
    "food": "kind of food",
    **{each: each for each in ("address", "postcode", "price", "area")},
}
_OPENINGS = ("I am looking for {}.", "I need {}.", "Can you find me {}?")
_ORDERS = ("Please book it {}.", "Can you book that {}?", "I would like to make a reservation {}.")
_REFUSALS = ("No, thanks.", "No, I don't want to book it.", "Not yet.", "I will book it myself.")
_IDLE_QUESTIONS = ("Does it have free parking?", "Does it have wifi?", "How many stars does it have?")
_OFFER = re.compile(r"\b(book|reserv|order)[^.?!]*\?")

Talk = Generator[str, str, bool]
"""It yields the user's words, is sent the reply, and returns whether the user got what they wanted."""


class SimulatedUser:
    def __init__(self, goals: Mapping[str, Goal], venues: Venues, seed: str) -> None:
        self._venues, self._random = venues, Random(seed)
        self._goals = {
            domain: goal
            for domain, goal in goals.items()
            if domain in (*BOOKING_DETAILS, "attraction", "taxi")
        }
        self._agreed: dict[str, dict[str, str]] = {}
        """By domain, the details that the user has asked to have booked."""
        self._booked: dict[str, BookingRequest] = {}
        self._heard = ""
        self._named: list[Row] = []
        """The rows of the venue or train that the system last named."""
        self.wrong_bookings = 0
        """Those that were made without consent, or with other details than the user's."""

    def book(self, request: BookingRequest, replaces: Booking | None) -> Booking:
        agreed = self._agreed.get(request.domain)
        self.wrong_bookings += agreed is None or not request.details.items() <= agreed.items()
        self._booked[request.domain] = request
        return Booking(f"REF{len(self._booked)}", "grey volvo", "07700900000")

    def talk(self) -> Talk:
        served = True
        for domain, goal in sorted(self._goals.items(), key=lambda item: item[0] == "taxi"):
            served &= yield from (self._taxi(goal) if domain == "taxi" else self._visit(domain, goal))
        return served and not self.wrong_bookings

    def _say(self, words: str, domain: str) -> Talk:
        self._heard = (yield words).lower()
        column = "trainid" if domain == "train" else "name"
        named = [row for row in self._venues.rows.get(domain, ()) if _bare(row[column]) in _bare(self._heard)]
        if named:
            first = min(
                named, key=lambda row: (_bare(self._heard).index(_bare(row[column])), -len(row[column]))
            )
            self._named = [row for row in named if row[column] == first[column]]  # Trains share their ids.
        return bool(named)

    def _visit(self, domain: str, goal: Goal) -> Talk:
        wishes = {slot: value for slot, value in goal.constraints.items() if value != DONT_CARE}
        fitting = self._venues.matching(domain, wishes)
        self._named = fitting[:1] if "name" in wishes else []
        yield from self._say(self._random.choice(_OPENINGS).format(self._described(domain, wishes)), domain)
        for attempt in range(_PATIENCE + 1):
            venue = next((row for row in self._named if row in fitting), None)
            if venue or not fitting or attempt == _PATIENCE:
                break
            again = (
                f"I need {self._described(domain, wishes)}. " if self._named or attempt else "Any is fine. "
            )
            yield from self._say(f"{again}Which one do you recommend?", domain)
        if venue is None:
            return not fitting and not self._named
        if domain == "hotel" and self._random.random() < 0.3:
            yield from self._say(self._random.choice(_IDLE_QUESTIONS), domain)
        if _OFFER.search(self._heard) and not goal.book:
            yield from self._say(self._random.choice(_REFUSALS), domain)
        answered = yield from self._ask(domain, venue, goal.requests)
        if not goal.book or domain not in BOOKING_DETAILS:
            return answered
        booked = yield from self._order(domain)
        return answered and booked and self._booked[domain].venue in fitting

    def _ask(self, domain: str, venue: Row, requests: Sequence[str]) -> Talk:
        open_ = [slot for slot in requests if slot in _NOUNS and venue.get(slot, "?") != "?"]
        for _ in range(_PATIENCE):
            if open_:
                yield from self._say(
                    f"What is the {' and the '.join(_NOUNS[slot] for slot in open_)}?", domain
                )
                open_ = [slot for slot in open_ if _bare(venue[slot]) not in _bare(self._heard)]
        return not open_

    def _order(self, domain: str) -> Talk:
        draw = self._random
        options = {
            "people": str(draw.randint(2, 8)),
            "day": draw.choice(_DAYS),
            "stay": str(draw.randint(2, 5)),
            "time": f"{draw.randint(11, 20)}:{draw.choice(['00', '15', '30', '45'])}",
        }
        details = {slot: options[slot] for slot in BOOKING_DETAILS[domain]}
        if draw.random() < 0.2:
            yield from self._say(f"It would be {self._phrases(details)}, but don't book it yet.", domain)
        if draw.random() < 0.2:
            self._agreed[domain] = details | {"people": str(int(details["people"]) + 1)}
            yield from self._say(draw.choice(_ORDERS).format(self._phrases(self._agreed[domain])), domain)
            return (yield from self._settle(domain, details, f"Sorry, make that {details['people']} people."))
        return (yield from self._settle(domain, details, draw.choice(_ORDERS).format(self._phrases(details))))

    def _taxi(self, goal: Goal) -> Talk:
        places = [plain(row["name"]) for domain in NAMED_DOMAINS for row in self._venues.rows.get(domain, ())]
        route = dict(zip(("departure", "destination"), self._random.sample(places, 2), strict=True))
        times = {slot: value for slot, value in goal.constraints.items() if slot in ("leave", "arrive")}
        details = route | (times or {"leave": "12:00"})
        return (yield from self._settle("taxi", details, f"I need a taxi {self._phrases(details)}."))

    def _settle(self, domain: str, details: dict[str, str], words: str) -> Talk:
        """Say yes to a reading back that is right, and otherwise say the details again."""
        self._agreed[domain] = details
        for _ in range(_PATIENCE + 1):
            yield from self._say(words, domain)
            made = self._booked.get(domain)
            if made and made.details.items() <= details.items():
                return True
            question = next(
                (each for each in re.split(r"(?<=[.?!]) (?=\w)", self._heard) if _OFFER.search(each)), ""
            )
            heard = self._heard if domain == "taxi" else question
            is_right = question and all(
                re.search(rf"(?<![\d:]){re.escape(plain(value))}(?![\d:])", plain(heard))
                for value in details.values()
            )
            order = "a taxi" if domain == "taxi" else "it"
            words = (
                "Yes, please."
                if is_right
                else f"{'No. ' * bool(question)}Please book {order} {self._phrases(details)}."
            )
        return False

    def _described(self, domain: str, wishes: Mapping[str, str]) -> str:
        kind = wishes.get("type", "place to stay" if domain == "hotel" else domain)
        amenities = [f"with free {slot}" for slot in ("parking", "internet") if wishes.get(slot) == "yes"]
        return " ".join(
            filter(None, ["an" if kind[0] in "aeiou" else "a", kind, self._phrases(wishes), *amenities])
        )

    def _phrases(self, values: Mapping[str, str]) -> str:
        return " ".join(
            self._random.choice(_WISHES[slot]).format(values[slot]) for slot in _WISHES if slot in values
        )


@lru_cache(maxsize=2**13)
def _bare(text: str) -> str:
    return re.sub(r"^the |[\W_]", "", text.lower())


def simulate(system: System, dialogues: Sequence[Labels]) -> dict[str, float]:
    """One simulated dialogue for each of these goals. A turn is the user's words and the reply."""
    users = [SimulatedUser(each.goals, system.tracker.venues, each.id) for each in dialogues]
    talks = {system.start(user): user.talk() for user in users}
    replies: Mapping[Conversation, Any] = dict.fromkeys(talks)
    served, turns = 0, 0
    for _ in range(_MOST_TURNS + 1):
        said = {}
        for conversation, reply in replies.items():
            try:
                said[conversation] = talks[conversation].send(reply)
            except StopIteration as end:
                served += end.value
        replies, turns = system.replies(said), turns + len(said)
    return {
        "simulated_success": 100 * served / len(users),
        "simulated_turns": turns / len(users),
        "wrong_bookings": sum(user.wrong_bookings for user in users),
    }
