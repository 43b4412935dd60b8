"""A small corpus in the unified format, about hiring bikes. Its humans always succeed."""

import itertools
import json
import random

SLOTS = ("model", "kind", "part of town", "price", "shop phone")
ROWS = [
    {
        "Model": f"{make} {kind}o",
        "Kind": kind,
        "part_of_town": area,
        "price": f"{9 + n} euros",
        "shopPhone": f"555 01{n:02}",
    }
    for n, (kind, (area, make)) in enumerate(
        itertools.product(("road", "city", "cargo"), (("north", "Zoë"), ("south", "Rapid"), ("east", "Alto")))
    )
]
ONTOLOGY = {"domains": {"bikes": {"slots": {slot: {"possible_values": []} for slot in SLOTS}}}}


def turn(speaker, template, values=(), requests=(), state=None):
    text, acts = template.format(*dict(values).values()), []
    for slot, value in values:
        start = text.index(value)
        span = {"start": start, "end": start + len(value)}
        acts.append({"intent": "inform", "domain": "bikes", "slot": slot, "value": value, **span})
    binary = [{"intent": "request", "domain": "bikes", "slot": slot} for slot in requests]
    found = {
        "speaker": speaker,
        "utterance": text,
        "dialogue_acts": {"non-categorical": acts, "binary": binary},
    }
    return found | ({"state": {"bikes": state}} if state else {})


def dialogue(split, number, rng):
    row, asked = rng.choice(ROWS), rng.choice(["price", "shop phone"])
    kind, area = ("kind", row["Kind"]), ("part of town", row["part_of_town"])
    answer = row["price" if asked == "price" else "shopPhone"]
    state = dict([kind, area])
    return {
        "dataset": "bikes",
        "data_split": split,
        "dialogue_id": f"bikes-{split}-{number}",
        "goal": {"inform": {"bikes": state}, "request": {"bikes": {asked: ""}}},
        "turns": [
            turn("user", "I need a {} bike.", [kind], state=dict([kind])),
            turn("system", rng.choice(["Where would you like it?", "In which part of the town?"])),
            turn("user", "In the {}, please.", [area], state=state),
            turn("system", rng.choice(["Try the {}.", "We have the {} there."]), [("model", row["Model"])]),
            turn("user", f"What is the {asked}?", requests=[asked], state=state),
            turn("system", f"The {asked.split()[-1]} is {{}}.", [(asked, answer)]),
        ],
    }


def dialogues():
    rng = random.Random(0)
    sizes = {"train": 60, "validation": 12, "test": 12}
    return [dialogue(split, number, rng) for split, size in sizes.items() for number in range(size)]


def write(folder, given=None, lines=False):
    folder.mkdir(exist_ok=True)
    given = dialogues() if given is None else given
    if lines:
        text = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in given)
        (folder / "dialogues.jsonl").write_text(text, encoding="utf-8")
    else:
        (folder / "dialogues.json").write_text(json.dumps(given))
    (folder / "ontology.json").write_text(json.dumps(ONTOLOGY))
    (folder / "bikes_db.json").write_text(json.dumps(ROWS))
    return folder
