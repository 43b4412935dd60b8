"""The made-up town's venues and trains, as rows of MultiWOZ's databases."""

from itertools import product
from random import Random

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
