from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcup.scoring.multiwoz import NAME, PHONE, REFERENCE, TRAINID, key_bits
from tcup.scoring.multiwoz.normalisation import (
    evenly_spaced,
    normalise_response,
    through_moses,
    unknown_placeholders,
)


@pytest.mark.parametrize(
    ("response", "treated"),
    [
        ("[Hotel_Name] has [value_count] star -s .", "NAME has COUNT star."),
        ("[type]es are [pricerange]-ly priced", "TYPE are PRICE priced"),
        ("[value_id] , [restaurant_id] , [arrive by]", "TRAINID, ID, TIME"),
        ("a [colour]s car ( at 10:30 )", "a car (at 10: 30)"),
        ("<Hotel-Addr> , {price_range} , [ train book ref ] , value_post", "ADDRESS, PRICE, REFERENCE, POST"),
        ("it\u2019s well\u2011known\u2026", "it's well-known..."),
        ("<unk> or [taxi_phone", "< unk > or [taxi _ phone"),
    ],
)
def test_treatment_worked_by_hand(response, treated):
    assert normalise_response(response) == treated


def test_key_bits():
    assert key_bits("[name]") == NAME
    assert key_bits("call [taxi_phone] about [train_id] , [ref] , [ref]") == PHONE | TRAINID | REFERENCE
    assert key_bits("NAME phone [area] [attraction_id]") == 0


def test_unknown_placeholders_are_counted():
    assert unknown_placeholders(["[colour] [name]", "[Colour]"]) == {"[colour]": 2}


PIECES = [
    *" " * 6,
    *".,?!:;#/'-",
    *"aAsn15",
    "NAME",
    "no",
    "mr",
    "e.g",
    "it's",
    "(",
    '"',
    "é",
    "\n",
    "$",
    "&",
]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_the_shortcut_is_moses(text):
    assert evenly_spaced(text) == through_moses(text)


def test_the_shortcut_is_moses_on_every_short_text():
    texts = list(map("".join, product(" .,?#'-a1", repeat=4)))
    assert list(map(evenly_spaced, texts)) == list(map(through_moses, texts))
