import pytest

from tcup.data.demo import demo_archive
from tcup.data.multiwoz.dialogues import prepare_dialogues, read_dialogues
from tcup.dialogue.augmentation import Augmenter, recorded_turns
from tcup.dialogue.examples import MentionFinder
from tcup.dialogue.ontology import Learned, Ontology, Venues, flat


@pytest.fixture(scope="module")
def recorded():
    corpus = prepare_dialogues(demo_archive(300))
    dialogues, rows = list(read_dialogues(corpus, "train")), Venues.load(corpus.folder).rows
    ontology = Ontology(Learned.of(dialogues, rows), rows)
    return list(recorded_turns(dialogues, ontology, MentionFinder(ontology).read))


def test_a_made_up_turn_says_every_value_that_its_recorded_turn_lacks(recorded):
    made = list(Augmenter(recorded, 0).turns(400))
    states = {id(turn.memory): flat(turn.state) for turn in recorded}
    assert len(made) == 400 and made == list(Augmenter(recorded, 0).turns(400))
    for turn in made:
        own = turn.news().items() - states[id(turn.memory)].items()
        assert all(value in turn.user.lower() or slot in ("internet", "parking") for (_, slot), value in own)
    outside = [turn for turn in made if not turn.topic]
    assert outside and not any(turn.news() for turn in outside)


def test_a_corpus_with_no_turn_to_build_on_gets_only_requests_outside_its_domains(recorded):
    made = list(Augmenter([recorded[0]._replace(user="hello", state={})], 0).turns(100))
    assert {turn.topic for turn in made} == {""}
