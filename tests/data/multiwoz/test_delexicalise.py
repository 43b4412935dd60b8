import pytest

from tcup.data.multiwoz.delexicalise import Span, delexicalise_response, delexicalise_user
from tcup.data.multiwoz.state import PLACEHOLDERS, join_words, split_words
from tcup.scoring.multiwoz.normalisation import unknown_placeholders


def test_raw_and_tokenised_text_end_the_same():
    raw = "It’s 10.50, and I can't/cannot find the id at 9:15pm!"
    tokenised = "It 's 10.50 , and I ca n't / can not find the i d at 9:15 pm !"
    expected = "it's 10.50 , and i can't / cannot find the id at 9:15 pm !"
    assert join_words(split_words(raw)) == join_words(split_words(tokenised)) == expected


def test_the_scorer_knows_every_placeholder():
    assert not unknown_placeholders(PLACEHOLDERS)


@pytest.mark.parametrize(
    ("text", "spans", "expected"),
    [
        ("It's in the north.", [("Area", "north", 40, 40)], "it's in the [area] ."),
        ("4 rooms with 4 stars", [("Stars", "4", 2, 2)], "4 rooms with [stars] stars"),
        ("Two guesthouses", [("Choice", "2", 0, 0), ("Type", "guesthouse", 1, 1)], "[choice] [type]"),
        ("Try King's Arms's bar", [("Name", "King 's Arms", 1, 3)], "try [name] 's bar"),
        ("Centre Inn, centre", [("Area", "centre", 0, 0), ("Name", "Centre Inn", 0, 1)], "[name] , [area]"),
        ("northern food", [("Area", "north", 5, 5), ("Food", "dontcare", 1, 1)], "northern food"),
    ],
)
def test_a_span_is_found_by_its_value(database, text, spans, expected):
    labels = [Span("Hotel-Inform", *span) for span in spans]
    assert delexicalise_response(text, labels, database.lexicon) == (expected, expected)


def test_only_the_target_departs_from_the_labels(database):
    spans = [Span("Hotel-Inform", "Addr", "Pool Way"), Span("Hotel-Inform", "Addr", "Mill Road")]
    assert delexicalise_response(
        "The Gonville Hotel: Pool Way, Mill Road, ref 7SYAS6D8", spans, database.lexicon
    ) == (
        "the gonville hotel : [address] , [address] , ref 7syas6d8",
        "the [name] : [address] , ref [ref]",
    )


def test_an_unlabelled_response_falls_back_on_the_database(database):
    reference, _ = delexicalise_response("Eraina is in the east: 01223368786, CB23RH", None, database.lexicon)
    assert reference == "[name] is in the [area] : [phone] , [postcode]"


def test_a_user_turn_needs_no_labels(database):
    state = {"restaurant": {"food": "north african"}, "hotel": {"type": "hotel", "parking": "yes"}}
    text = "Yes, a hotel near the place with North African food, that one, for two on Monday at 9:30 [ref]"
    assert delexicalise_user(text, state, database.lexicon) == (
        "yes , a hotel near the place with [food] food , that one , for [count] on [day] at [time] [ ref ]"
    )
