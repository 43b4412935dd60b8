"""The plain form against cases worked by hand, and the tables against the plain form."""

import json
from itertools import accumulate

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tcup.data.corpus import Goal, Labels
from tcup.data.multiwoz import Database
from tcup.latent.dataset import Dataset
from tcup.latent.tasks import Tasks
from tcup.nets.vocabulary import SPECIALS, Vocabulary
from tcup.scoring.multiwoz import NAME, PHONE, REFERENCE, TRAINID
from tcup.scoring.multiwoz.rules import MultiwozRules
from tcup.scoring.success import SuccessTables, judge_dialogue, table_row

VENUES = [{"area": area, "type": kind} for area in ("east", "west") for kind in ("big", "small")]
TRAINS = [{"trainID": f"TR{number % 3}", **row} for number, row in enumerate(VENUES)]
DATABASE = Database.from_rows({"attraction": VENUES, "hotel": VENUES, "restaurant": VENUES, "train": TRAINS})
EAST, WEST, BIG = {"area": "east"}, {"area": "west"}, {"type": "big"}


def judge(domain, goal, *turns, booked_from=99):
    states = [{domain: slots} for slots, _ in turns]
    booked = [[domain] if turn >= booked_from else [] for turn in range(len(turns))]
    return judge_dialogue(
        Labels("", {domain: goal}, states, booked, []), [bits for _, bits in turns], MultiwozRules(DATABASE)
    )


@pytest.mark.parametrize(
    ("domain", "goal", "turns", "failures"),
    [
        ("hotel", EAST, [(EAST, NAME)], []),
        ("hotel", EAST, [(EAST, TRAINID)], ["hotel: no venue was offered"]),
        (
            "hotel",
            EAST | BIG,
            [(EAST, NAME), (EAST | BIG, 0)],
            ["hotel: a venue outside the goal was offered"],
        ),
        ("hotel", EAST, [(WEST, NAME), (EAST, NAME)], []),
        ("hotel", EAST, [(EAST | BIG, NAME), (BIG, NAME)], []),  # the earlier offer lies within the later
        ("hotel", EAST, [(EAST, NAME), ({"area": "north"}, NAME)], ["hotel: no venue was offered"]),
        ("hotel", {"name": "any"}, [(WEST, 0)], []),
        ("taxi", EAST, [(WEST, 0)], []),
        ("train", EAST, [(WEST, 0)], []),
        ("train", EAST, [(WEST, TRAINID)], ["train: a train outside the goal was offered"]),
    ],
)
def test_matching(domain, goal, turns, failures):
    result = judge(domain, Goal(goal, [], book=False), *turns)
    assert (result.failures(MultiwozRules(DATABASE)), result.inform) == (failures, not failures)


def test_requests():
    goal = Goal(EAST, ["phone", "area"], book=True)
    early = judge("hotel", goal, (EAST, NAME | PHONE | REFERENCE), (EAST, 0), booked_from=1)
    assert (early.inform, early.success) == (True, False)
    assert early.failures(MultiwozRules(DATABASE)) == ["hotel: the booking reference was not given"]
    assert judge("hotel", goal, (EAST, NAME | PHONE), (EAST, REFERENCE), booked_from=1).success
    assert not judge("train", Goal(EAST, ["trainid"], book=False), (EAST, 0)).inform


DOMAINS = st.sampled_from(["hotel", "train", "taxi"])
SLOTS = st.sampled_from([EAST, WEST, BIG, EAST | BIG, WEST | BIG, {"area": "north"}, EAST | {"name": "x"}])
GOALS = st.builds(
    Goal, SLOTS, st.lists(st.sampled_from(["phone", "postcode", "trainid"]), max_size=2), st.booleans()
)
BITS = st.integers(0, 63)
TURNS = st.tuples(st.dictionaries(DOMAINS, SLOTS, max_size=2), st.lists(DOMAINS, max_size=2), BITS, BITS)
DIALOGUES = st.tuples(st.dictionaries(DOMAINS, GOALS), st.lists(TURNS, min_size=1, max_size=7))


def plain_score(labels, bits):
    results = judge_dialogue(labels, bits, MultiwozRules(DATABASE)).domains.values()
    return np.mean([result.matched * (0.5 if result.missing else 1) for result in results] or [1])


@settings(max_examples=200)
@given(st.lists(DIALOGUES, min_size=1, max_size=3))
def test_the_tables_equal_the_plain_form(drawn):
    cases = []
    for goals, turns in drawn:
        changes, booked, base, other = map(list, zip(*turns, strict=True))
        cases.append((Labels("", goals, list(accumulate(changes, dict.__or__)), booked, []), base, other))
    tables = SuccessTables(
        json.loads(json.dumps([table_row(labels, MultiwozRules(DATABASE)) for labels, _, _ in cases]))
    )
    order = np.array([*reversed(range(len(cases))), 0])
    batch = [cases[index] for index in order]
    base_bits, other_bits = (
        np.concatenate([case[side] for case in batch]).astype(np.uint8) for side in (1, 2)
    )

    results = [judge_dialogue(labels, base, MultiwozRules(DATABASE)) for labels, base, _ in batch]

    offsets = np.cumsum([0, *tables.lengths])
    blank = [""] * offsets[-1]
    data = Dataset(
        blank, blank, np.zeros((len(blank), 1)), offsets, Vocabulary(SPECIALS), torch.device("cpu")
    )
    tasks, on_device = Tasks(tables, data.device), data.batch(order)
    base_bits, other_bits = torch.from_numpy(base_bits), torch.from_numpy(other_bits)
    assert tasks.worst(on_device, base_bits).tolist() == [
        result.inform + result.success for result in results
    ]
    credit = [
        plain_score(labels, [*base[:turn], other[turn], *base[turn + 1 :]]) - plain_score(labels, base)
        for labels, base, other in batch
        for turn in range(len(base))
    ]
    changed, plain = tasks.score(on_device, torch.stack([other_bits, base_bits]), base_bits, torch.float64)
    assert (changed - plain).tolist() == pytest.approx(credit)
