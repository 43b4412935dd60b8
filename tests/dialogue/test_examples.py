import pytest

from tcup.dialogue.examples import LONGEST_UTTERANCE, MentionFinder
from tcup.dialogue.ontology import Learned, Ontology
from tcup.nets.vocabulary import SPECIALS

WORDS = "i want a the to at in for of please place house guest hotel called blue restaurant city people pm"


@pytest.fixture(scope="module")
def ontology(venues):
    return Ontology(Learned(words=[*SPECIALS, *WORDS.split()], values={}, slots=[]), venues.rows)


@pytest.mark.parametrize(
    ("text", "kind", "values"),
    [
        ("the Acorn Guesthouse please", "hotel name", ["acorn guest house"]),
        ("the acorn, please", "hotel name", ["acorn guest house"]),
        ("I want the Wartworth", "hotel name", ["warkworth house"]),
        ("christs college", "place", ["christ's college"]),
        ("to King's Lynn", "station", ["kings lynn"]),
        ("pizza hut city centre", "area", []),
        ("a place called the blue house, please", "restaurant name", ["blue house"]),
        ("i want klingon", "food", ["klingon"]),
        ("at 5:45 p.m.", "time", ["17:45"]),
        ("at 7pm, 0930, noon, 12 am", "time", ["19:00", "09:30", "12:00", "00:00"]),
        ("for three people, 25 people", "count", ["3", "25"]),
        ("at 99:99 ² ٣", "time", []),
    ],
)
def test_what_words_may_mean(ontology, text, kind, values):
    mentions = dict.fromkeys(filter(None, MentionFinder(ontology).read(text).mentions))
    assert [value for mention in mentions for each, value in mention.values if each == kind] == values


def test_the_end_of_a_long_utterance_is_read(ontology):
    utterance = MentionFinder(ontology).read("please " * 500 + "golden wok")
    assert len(utterance.tokens) == LONGEST_UTTERANCE
    assert ("restaurant name", "golden wok") in utterance.mentions[-1].values


def test_a_label_takes_the_database_s_spelling_only_if_it_means_that_venue(ontology):
    state = {
        "hotel": {"name": "the acorn guesthouse"},
        "taxi": {"departure": "golden house"},
        "bus": {"day": "x"},
    }
    assert ontology.spelt(state) == {
        "hotel": {"name": "acorn guest house"},
        "taxi": {"departure": "golden house"},
    }
