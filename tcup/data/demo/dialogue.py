"""Plays one dialogue between a user with a goal and a forgetful wizard, and logs it as MultiWOZ does."""

import copy
from random import Random
from string import Formatter
from typing import Any

from tcup.data.demo import wording
from tcup.data.demo.town import Row
from tcup.data.multiwoz.tokens import split_words

_SEARCH_SLOTS = {
    "restaurant": ("food", "area"),
    "hotel": ("pricerange", "area"),
    "attraction": ("type", "area"),
    "train": ("destination", "departure", "day"),
}
_LABELS = {
    "Name": "name",
    "Area": "area",
    "Phone": "phone",
    "Addr": "address",
    "Post": "postcode",
    "Id": "trainID",
    "Leave": "leaveAt",
    "Arrive": "arriveBy",
    "Day": "day",
}

# How often the wizard remembers. Below a half, a model that imitates the wizard forgets as well.
_NAMES_THE_OFFER = {"restaurant": 0.8, "hotel": 0.75, "attraction": 0.3, "train": 0.3}
_GIVES_THE_REFERENCE = {"restaurant": 0.75, "hotel": 0.3, "train": 0.75}
_GIVES_THE_TAXI_PHONE = 0.75
_ANSWERS_A_SECOND_REQUEST = 0.3


def play_dialogue(town: dict[str, list[Row]], random: Random) -> dict[str, Any]:
    dialogue = _Dialogue(town, random)
    venues = [dialogue.search(domain) for domain in random.sample(list(town), random.choice((1, 1, 2)))]
    if "name" in venues[-1] and random.random() < 0.25:
        dialogue.taxi(venues[-1]["name"])
    dialogue.exchange(dialogue.user("bye"), "general-bye", ["bye"])
    return {"goal": dialogue.goal, "log": dialogue.log}


class _Dialogue:
    def __init__(self, town: dict[str, list[Row]], random: Random) -> None:
        self.goal: dict[str, Any] = {}
        self.log: list[dict[str, Any]] = []
        self._town, self._random = town, random
        self._metadata: dict[str, Any] = {
            domain: {"book": {"booked": []}, "semi": {}} for domain in (*town, "taxi")
        }
        self._fields: dict[str, str] = {}

    def search(self, domain: str) -> Row:
        """The user finds a venue or a train, then books it or asks about it."""
        random, title = self._random, domain.title()
        venue = random.choice(self._town[domain])
        wanted = {slot: venue[slot] for slot in _SEARCH_SLOTS[domain]}
        self.goal[domain] = {"info": wanted}
        matches = sum(wanted.items() <= row.items() for row in self._town[domain])
        self._fields = {label: venue[slot] for label, slot in _LABELS.items() if slot in venue}
        self._fields["Choice"] = str(matches)

        held_back = random.choice([None, *wanted])
        user = self._state_wishes("search", domain, [slot for slot in wanted if slot != held_back])
        if held_back:
            self.exchange(user, f"{title}-Request", [f"ask {held_back}"])
            user = self._state_wishes("narrow", domain, [held_back])
        offer = "offer train" if domain == "train" else "offer"
        if random.random() < _NAMES_THE_OFFER[domain]:
            self.exchange(user, f"{title}-Recommend", [offer])
        else:
            self.exchange(user, f"{title}-Inform", [f"{offer} nameless"])

        if domain in _GIVES_THE_REFERENCE and random.random() < 0.5:
            self._book(domain)
        else:
            self._request(domain)
        return venue

    def taxi(self, destination: str) -> None:
        random = self._random
        wanted = {"destination": destination, "leaveAt": f"{random.randint(10, 21)}:30"}
        self.goal["taxi"] = {"info": wanted, "reqt": ["car type", "phone"]}
        self._fields = {
            "Dest": destination,
            "Leave": wanted["leaveAt"],
            "Car": random.choice(("red van", "blue saloon", "white estate")),
            "Phone": f"07700900{random.randrange(1000):03}",  # a range kept for fiction
        }
        self._metadata["taxi"] = {"book": {"booked": [{"phone": self._fields["Phone"]}]}, "semi": wanted}
        answer = "taxi" if random.random() < _GIVES_THE_TAXI_PHONE else "taxi bare"
        self.exchange(self.user("taxi"), "Taxi-Inform", [answer])

    def user(self, move: str, **fields: str) -> str:
        return self._random.choice(wording.USER[move]).format(**self._fields, **fields)

    def exchange(self, user: str, act: str, moves: list[str]) -> None:
        """Log a user turn and the wizard's answer to it."""
        text, spans = "", []
        for literal, label, _, _ in Formatter().parse(" ".join(map(self._wizard, moves))):
            text += literal
            if label:
                start, value = len(split_words(text)), self._fields[label]
                spans.append([act, label, value, start, start + len(split_words(value)) - 1])
                text += value
        acts = {act: [span[1:3] for span in spans] or [["none", "none"]]}
        self.log += [
            {"text": user, "metadata": {}},
            {"text": text, "metadata": copy.deepcopy(self._metadata), "dialog_act": acts, "span_info": spans},
        ]

    def _wizard(self, move: str) -> str:
        usual, *others = wording.WIZARD[move]
        return usual if self._random.random() < 0.7 else self._random.choice(others)

    def _state_wishes(self, move: str, domain: str, slots: list[str]) -> str:
        stated = {slot: self.goal[domain]["info"][slot] for slot in slots}
        self._metadata[domain]["semi"] |= stated
        wishes = " ".join(wording.WISHES[slot].format(value) for slot, value in stated.items())
        return self.user(move, thing=wording.THINGS[domain], wishes=wishes)

    def _book(self, domain: str) -> None:
        people, reference = str(self._random.randint(2, 8)), f"R{self._random.randrange(10**6):06}X"
        self._fields |= {"People": people, "Ref": reference}
        self.goal[domain]["book"] = {"people": people}
        self._metadata[domain]["book"] = {"booked": [{"reference": reference}], "people": people}
        answer = "booked" if self._random.random() < _GIVES_THE_REFERENCE[domain] else "booked bare"
        self.exchange(self.user("book"), "Booking-Book", [answer])

    def _request(self, domain: str) -> None:
        random = self._random
        slots = (
            ["trainID"]
            if domain == "train"
            else random.sample(("phone", "address", "postcode"), random.choice((1, 1, 2)))
        )
        self.goal[domain]["reqt"] = slots
        user = self.user("request", wishes=" and the ".join(wording.REQUESTS[slot] for slot in slots))
        moves = [f"give {slot}" for slot in slots]
        if len(moves) == 1 or random.random() >= _ANSWERS_A_SECOND_REQUEST:
            moves[1:] = ["more"]
        self.exchange(user, f"{domain.title()}-Inform", moves)
