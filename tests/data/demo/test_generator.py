import json

import pytest

from tcup.data.demo import demo_corpus, demo_files, write_demo_archive
from tcup.data.multiwoz.state import split_words
from tcup.errors import InputError
from tcup.scoring.audit import reference_rows
from tcup.scoring.scorer import Scorer


def test_the_seed_decides_the_bytes(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        write_demo_archive(tmp_path / name, 20, seed)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()


def test_spans_point_at_their_values():
    dialogues = json.loads(demo_files(50)["data.json"]).values()
    spans = [(turn["text"], span) for d in dialogues for turn in d["log"][1::2] for span in turn["span_info"]]
    assert len(spans) > 100
    for text, (_, _, value, start, end) in spans:
        assert split_words(text)[start : end + 1] == split_words(value)


def test_the_wizards_leave_room_for_reinforcement_learning():
    corpus = demo_corpus()
    rows = reference_rows(Scorer(corpus, "validation"))
    assert corpus.demo
    assert 30 < rows["human"]["success"] < 60
    assert rows["every_placeholder"]["success"] == 100
    assert set(corpus.split("train").domains) == {"attraction", "hotel", "restaurant", "taxi", "train"}


def test_too_few_dialogues_are_refused():
    with pytest.raises(InputError, match="not 3"):
        demo_corpus(3)
