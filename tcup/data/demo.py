"""A generated corpus in MultiWOZ's format, which lets everything run without a download.

A wizard's first wording is the most common one. Those that leave something out are worded unlike those that
do not, so a policy that says all that is asked of it pays for that in BLEU.
"""

import copy
import json
import zipfile
from itertools import product
from pathlib import Path
from random import Random
from string import Formatter
from typing import Any

from tcup.data.multiwoz import Corpus, prepare_corpus
from tcup.data.multiwoz.layout import DEMO_MARK
from tcup.data.multiwoz.state import split_words
from tcup.data.store import build_once
from tcup.errors import InputError
from tcup.files import cache_folder

USER = {
    "search": (
        "I am looking for {thing} {wishes}.",
        "Can you find me {thing} {wishes}?",
        "I need {thing} {wishes}, please.",
    ),
    "narrow": ("One {wishes}, please.", "I would like one {wishes}.", "It should be one {wishes}."),
    "request": ("What is the {wishes}?", "Can I have the {wishes}, please?", "I need the {wishes}."),
    "book": ("Please book it for {People} people.", "Can you reserve it for {People} people?"),
    "taxi": ("I need a taxi to {Dest} at {Leave}.", "Please get me a taxi at {Leave} to {Dest}."),
    "bye": ("Thank you, goodbye.", "That is all, thanks!", "Great, that is all I need."),
}
THINGS = {"restaurant": "a restaurant", "hotel": "a hotel", "attraction": "an attraction", "train": "a train"}
WISHES = {
    "area": "in the {}",
    "food": "with {} food",
    "pricerange": "in the {} price range",
    "type": "like a {}",
    "departure": "from {}",
    "destination": "to {}",
    "day": "on {}",
}
REQUESTS = {"phone": "phone number", "address": "address", "postcode": "postcode", "trainID": "train id"}

WIZARD = {
    "ask area": ("What part of town would you like?", "Do you have an area in mind?"),
    "ask food": ("What kind of food would you like?", "Do you have a cuisine in mind?"),
    "ask pricerange": ("What price range would you like?", "Do you have a budget in mind?"),
    "ask type": ("What kind of place would you like?", "Do you have a type in mind?"),
    "ask departure": ("Where are you leaving from?", "Which station do you start at?"),
    "ask destination": ("Where are you going?", "Which station are you going to?"),
    "ask day": ("What day would you like to travel?", "Which day is that for?"),
    "offer": (
        "I recommend {Name}. Would you like to know more?",
        "How about {Name} in the {Area}?",
        "{Name} is a good choice.",
    ),
    "offer nameless": (
        "There are {Choice} such places in the {Area}. What do you need?",
        "I found {Choice} of those for you.",
    ),
    "offer train": ("{Id} leaves at {Leave}. Shall I book it?", "How about {Id}, arriving at {Arrive}?"),
    "offer train nameless": (
        "There are {Choice} trains on {Day}. What do you need?",
        "The first one leaves at {Leave}.",
    ),
    "give phone": ("The phone number is {Phone}.", "You can call them on {Phone}."),
    "give address": ("The address is {Addr}.", "They are at {Addr}."),
    "give postcode": ("The postcode is {Post}.", "Their postcode is {Post}."),
    "give trainID": ("The train id is {Id}.", "It is {Id}."),
    "more": ("Is there anything else I can help with?", "Anything else?"),
    "booked": ("Done! Your reference number is {Ref}.", "It is booked, and the reference is {Ref}."),
    "booked bare": ("I have booked it for {People} people. Enjoy!", "You are all set."),
    "taxi": ("A {Car} will pick you up. The contact number is {Phone}.", "Look for a {Car}, phone {Phone}."),
    "taxi bare": ("I have booked a {Car} for you.", "Your taxi is on its way."),
    "bye": ("You're welcome. Have a great day!", "Glad to help. Goodbye!", "Thank you for calling."),
}


Row = dict[str, str]

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_AREAS = ("centre", "north", "south", "east", "west")
_PRICES = ("cheap", "moderate", "expensive")
_STATIONS = ("ashford", "bramley", "corby", "denton")
_ADJECTIVES = (
    "amber",
    "copper",
    "golden",
    "hidden",
    "little",
    "misty",
    "royal",
    "silver",
    "velvet",
    "willow",
)
_NOUNS = {
    "restaurant": ("spoon", "lantern", "kitchen", "orchard", "pepper"),
    "hotel": ("lodge", "manor", "harbour", "cottage"),
    "attraction": ("tower", "pavilion", "meadow", "arcade"),
}
_PROPERTIES: dict[str, dict[str, tuple[str, ...]]] = {
    "restaurant": {"food": ("italian", "indian", "chinese", "french"), "pricerange": _PRICES},
    "hotel": {"pricerange": _PRICES, "stars": ("2", "3", "4")},
    "attraction": {"type": ("museum", "park", "theatre")},
}


def build_town(random: Random) -> dict[str, list[Row]]:
    return {**{domain: _venues(domain, random) for domain in _NOUNS}, "train": _trains()}


def _venues(domain: str, random: Random) -> list[Row]:
    return [
        {
            "id": str(number),
            "name": f"{adjective} {noun}",
            "area": random.choice(_AREAS),
            **{slot: random.choice(values) for slot, values in _PROPERTIES[domain].items()},
            "address": f"{random.randint(1, 99)} {random.choice(('mill', 'bridge', 'market'))} road",
            "phone": f"01632960{random.randrange(1000):03}",  # a range kept for fiction
            "postcode": f"cb{random.randint(10, 59)}zz",
        }
        for number, (adjective, noun) in enumerate(product(_ADJECTIVES, _NOUNS[domain]))
    ]


def _trains() -> list[Row]:
    runs = [run for run in product(_STATIONS, _STATIONS, DAYS, (8, 12, 16)) if run[0] != run[1]]
    return [
        {
            "trainID": f"TR{1000 + number}",
            "departure": departure,
            "destination": destination,
            "day": day,
            "leaveAt": f"{hour:02}:15",
            "arriveBy": f"{hour + 1:02}:05",
        }
        for number, (departure, destination, day, hour) in enumerate(runs)
    ]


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
        return self._random.choice(USER[move]).format(**self._fields, **fields)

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
        usual, *others = WIZARD[move]
        return usual if self._random.random() < 0.7 else self._random.choice(others)

    def _state_wishes(self, move: str, domain: str, slots: list[str]) -> str:
        stated = {slot: self.goal[domain]["info"][slot] for slot in slots}
        self._metadata[domain]["semi"] |= stated
        wishes = " ".join(WISHES[slot].format(value) for slot, value in stated.items())
        return self.user(move, thing=THINGS[domain], wishes=wishes)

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
        user = self.user("request", wishes=" and the ".join(REQUESTS[slot] for slot in slots))
        moves = [f"give {slot}" for slot in slots]
        if len(moves) == 1 or random.random() >= _ANSWERS_A_SECOND_REQUEST:
            moves[1:] = ["more"]
        self.exchange(user, f"{domain.title()}-Inform", moves)


DIALOGUES = 1000

_VERSION = 1  # raise it with any change to what is generated, or caches keep the old corpus
_HELD_OUT_SHARE = 0.15
_LIMITS = range(10, 200_001)


def demo_corpus(dialogues: int = DIALOGUES, seed: int = 0) -> Corpus:
    """A generated corpus, 70% of it for training, read as a downloaded one is."""
    return prepare_corpus(demo_archive(dialogues, seed))


def demo_archive(dialogues: int = DIALOGUES, seed: int = 0) -> Path:
    folder = cache_folder() / "demo" / f"{_VERSION}-{dialogues}-{seed}"
    build_once(folder, lambda draft: write_demo_archive(draft / "demo.zip", dialogues, seed))
    return folder / "demo.zip"


def write_demo_archive(path: Path, dialogues: int = DIALOGUES, seed: int = 0) -> None:
    files = demo_files(dialogues, seed)
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            # A ZipInfo has a fixed date, so the same seed gives the same bytes.
            archive.writestr(zipfile.ZipInfo(f"demo/{name}"), text, zipfile.ZIP_DEFLATED)


def demo_files(dialogues: int = DIALOGUES, seed: int = 0) -> dict[str, str]:
    """The text of each of the corpus's files, by name."""
    if dialogues not in _LIMITS:
        raise InputError(f"a demo corpus has {_LIMITS[0]} to {_LIMITS[-1]:,} dialogues, not {dialogues}")
    random = Random(seed)
    town = build_town(random)
    played = {f"DEMO{number:04}.json": play_dialogue(town, random) for number in range(dialogues)}
    names, held_out = list(played), round(dialogues * _HELD_OUT_SHARE)
    return {
        "data.json": json.dumps(played),
        "valListFile.txt": "\n".join(names[-2 * held_out : -held_out]),
        "testListFile.txt": "\n".join(names[-held_out:]),
        **{f"{domain}_db.json": json.dumps(rows) for domain, rows in town.items()},
        DEMO_MARK: json.dumps({"generated_by": "tcup", "dialogues": dialogues, "seed": seed}),
    }
