"""The rules between the tracker and the manager, with a tracker that is wrong on purpose."""

import pytest

from tcup.dialogue.acts import user_acts
from tcup.dialogue.examples import MentionFinder
from tcup.dialogue.grounding import grounded, mentions_in, stated
from tcup.dialogue.ontology import Learned, Ontology
from tcup.dialogue.plain_forms import plain_form
from tcup.nets.vocabulary import SPECIALS

WORDS = "a table for people nights from to at on in the any restaurants anything but does it have book not"


@pytest.fixture(scope="module")
def said(venues):
    learned = Learned(
        words=[*SPECIALS, *WORDS.split()], values={"day": ["friday", "sunday"], "food": ["persian"]}, slots=[]
    )
    finder = MentionFinder(Ontology(learned, venues.rows))
    return lambda user: mentions_in(plain_form(user), finder.read(plain_form(user)).mentions)


@pytest.mark.parametrize(
    ("domain", "user", "expected"),
    [
        (
            "restaurant",
            "a table for two on Friday at 8.30pm",
            {"people": "2", "day": "friday", "time": "20:30"},
        ),
        ("restaurant", "4 ppl at 8", {"people": "4"}),
        ("restaurant", "Friday or Sunday", {}),
        ("restaurant", "not Friday, Sunday", {"day": "sunday"}),
        ("hotel", "for 3 nights, just me", {"stay": "3", "people": "1"}),
        ("hotel", "one with 4 stars", {}),
        (
            "taxi",
            "to the Golden Wok from Gonville Hotel, leaving at quarter to 8 in the evening",
            {"destination": "golden wok", "departure": "gonville hotel", "leave": "19:45"},
        ),
    ],
)
def test_only_what_leaves_no_doubt_counts_as_said(said, domain, user, expected):
    assert stated(domain, said(user), None) == expected


@pytest.mark.parametrize(
    ("domain", "user", "guess", "kept"),
    [
        ("hotel", "Does it have parking?", {"parking": "yes"}, {}),
        ("hotel", "And wifi?", {"internet": "yes"}, {}),
        ("hotel", "Is there one with parking?", {"parking": "yes"}, {"parking": "yes"}),
        ("hotel", "It must have parking.", {"parking": "yes"}, {"parking": "yes"}),
        ("restaurant", "Any Peruvian restaurants?", {"food": "persian"}, {"food": "peruvian"}),
        ("restaurant", "anything but Chinese", {"food": "chinese"}, {}),
        ("restaurant", "not Italian or Chinese", {"food": "chinese"}, {}),
        ("restaurant", "tomorrow at 8", {"day": "friday", "time": "08:00"}, {"time": "20:00"}),
        ("restaurant", "at 8am", {"time": "08:00"}, {"time": "08:00"}),
    ],
)
def test_a_guess_that_the_words_do_not_bear_out_is_dropped(said, domain, user, guess, kept):
    before = {domain: {"area": "north"}}
    state = grounded(
        {domain: before[domain] | guess}, before, user, said(user), user_acts(user), {domain: {}}, ""
    )
    assert state == {domain: before[domain] | kept}
