"""Small made-up corpora in the layouts of DSTC2 and Frames.

Their systems follow fixed rules, so a model can learn them in seconds. Scores on them say nothing else.
"""

import json
import random
from itertools import product
from pathlib import Path
from typing import Any

from tcup.data.acts.dstc2 import DATABASE, LISTS

_FOODS = ("thai", "greek", "modern european", "welsh")
_AREAS = ("north", "south")
_CITIES = ("Lima", "Oslo", "San Juan", "Kyoto", "Perth")
# Two for each kind of food but the last, in each area.
_VENUES = [
    {"name": f"the {colour} {animal}", "food": food, "area": area, "phone": f"01223 5550{number:02}"}
    for number, ((food, animal), (area, colour)) in enumerate(
        product(
            zip(_FOODS, ("heron", "otter", "fox"), strict=False),
            zip(_AREAS * 2, ("red", "blue", "green", "grey"), strict=True),
        )
    )
]


def write_dstc2(folder: Path, dialogues: int = 100, seed: int = 0) -> Path:
    """Unpacked, with a database: `dialogues` to train on, and a fifth as many in each other split."""
    draw = random.Random(seed)
    for split, listing in LISTS.items():
        names = [f"made_up/{split}-{number}" for number in range(dialogues // (1 if split == "train" else 5))]
        _write(folder / "scripts" / "config" / listing, "\n".join(names))
        for name in names:
            for file, turns in zip(("log.json", "label.json"), _restaurant_call(draw), strict=True):
                _write(folder / "data" / name / file, json.dumps({"turns": turns}))
    _write(folder / DATABASE, json.dumps(_VENUES))
    return folder


def write_frames(path: Path, dialogues: int = 100, seed: int = 0) -> Path:
    """A frames.json."""
    draw = random.Random(seed)
    _write(path, json.dumps([{"id": f"trip-{n}", "turns": _travel_chat(draw)} for n in range(dialogues)]))
    return path


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def _restaurant_call(draw: random.Random) -> tuple[list[Any], list[Any]]:
    log: list[Any] = []
    labels: list[Any] = []
    goal: dict[str, str] = {}

    def exchange(system: str, acts: list[tuple[str, ...]], user: str, *requests: str, **wishes: str) -> None:
        goal.update(wishes)
        output = {
            "transcript": system,
            "dialog-acts": [{"act": a, "slots": [s] if s else []} for a, *s in acts],
        }
        log.append({"output": output, "input": {"live": {"asr-hyps": [{"asr-hyp": f"uh {user}"}]}}})
        labels.append({"transcription": user, "goal-labels": dict(goal), "requested-slots": requests})

    food, area = draw.choice(_FOODS), draw.choice(_AREAS)
    wish = draw.choice(["{} food", "i want {} food", "a {} restaurant"]).format(food)
    exchange("Hello , how may I help you?", [("welcomemsg",)], wish, food=food)
    if food == _FOODS[-1]:
        other = draw.choice(_FOODS[:-1])
        exchange(
            f"Sorry , nobody serves {food} food", [("canthelp", "food", food)], f"{other} then", food=other
        )
    exchange("What part of town?", [("request", "slot", "area")], f"the {area}", area=area)
    matches = [venue for venue in _VENUES if goal.items() <= venue.items()][: draw.randint(1, 2)]
    for venue in matches:
        offer = ("offer", "name", venue["name"])
        reply = ("whats the phone number", "phone") if venue is matches[-1] else ("is there anything else",)
        acts: list[tuple[str, ...]] = [offer, ("inform", "food", venue["food"]), ("inform", "area", area)]
        exchange("{name} serves {food} food in the {area}".format(**venue), acts, *reply)
    phone = ("inform", "phone", venue["phone"])
    exchange("You can call {name} on {phone} .".format(**venue), [offer, phone], "thank you good bye")
    return log, labels


def _travel_chat(draw: random.Random) -> list[Any]:
    turns: list[Any] = []

    def turn(text: str, act: str, results: int | None = None, **values: str | None) -> None:
        acts = [{"name": act, "args": [{"key": key, "val": value} for key, value in values.items()]}]
        searches: dict[str, Any] = {"result": [] if results is None else [[{}] * results]}
        author = ("user", "wizard")[len(turns) % 2]
        turns.append({"author": author, "text": text, "labels": {"acts": acts}, "db": searches})

    city, budget, price = (
        draw.choice(_CITIES),
        str(draw.randrange(1000, 9999)),
        f"{draw.uniform(500, 999):.2f}",
    )
    turn(f"I'd like to go to {city}.", "inform", dst_city=city)
    turn("What is your budget?", "request", budget=None)
    turn(f"I can spend {budget} at most.", "inform", budget=budget)
    if draw.random() < 0.5:
        turn("I found nothing, I am afraid.", "no_result", results=0)
    else:
        turn(f"I have a trip to {city} for {price}USD.", "offer", results=3, dst_city=city, price=price)
    return turns
