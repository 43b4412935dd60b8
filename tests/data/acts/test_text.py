import pytest

from tcup.data.acts.corpus import delexicalise, fill, words
from tcup.data.multiwoz.state import split_words


def test_words_keep_numbers_and_placeholders_whole():
    assert words("I’m at [dst_city], for $1,934.64!") == [
        "im",
        "at",
        "[dst_city]",
        ",",
        "for",
        "$",
        "1,934.64",
        "!",
    ]


@pytest.mark.parametrize("split", [words, split_words])
def test_an_accent_stays_in_its_word_however_it_was_typed(split):
    assert split("Cre\N{COMBINING CIRCUMFLEX ACCENT}pe bar") == split("Crêpe bar") == ["crêpe", "bar"]


@pytest.mark.parametrize(
    ("text", "values", "expected"),
    [
        (
            "Thai Garden serves  thai food",
            {"food": "thai", "name": "thai garden"},
            "[name] serves [food] food",
        ),
        ("north, not northern", {"area": "north"}, "[area], not northern"),
        ("3 stars, 3.5 or 13, 7.3", {"category": "3"}, "[category] stars, 3.5 or 13, 7.3"),
        ("2538.96USD", {"price": "2538.96"}, "[price]USD"),
        ("a (b+) name", {"name": "(b+)", "food": "name", "area": " "}, "a [name] [food]"),
        ("İstanbul", {"city": "İstanbul"}, "[city]"),
    ],
)
def test_values_become_placeholders(text, values, expected):
    assert delexicalise(text, values.items()) == expected


def test_a_filled_value_stays_text():
    assert (
        fill("[name] at [addr], [phone]", {"name": r"[addr] \1", "addr": "x"}) == r"[addr] \1 at x, [phone]"
    )
