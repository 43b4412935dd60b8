import pytest
from act_corpora import write_dstc2

import tcup
from tcup.data.acts import prepared
from tcup.data.corpus import training_share
from tcup.data.demo import demo_corpus
from tcup.data.store import ShareSettings


def test_a_share_is_seeded_nested_and_leaves_the_other_splits_whole():
    whole = demo_corpus(200)
    half, tenth, other = (
        training_share(whole, ShareSettings(train_fraction=fraction, train_seed=seed))
        for fraction, seed in ((0.5, 0), (0.1, 0), (0.1, 1))
    )
    ids = [set(corpus.split("train").dialogue_ids) for corpus in (whole, half, tenth, other)]
    assert [len(each) for each in ids] == [140, 70, 14, 14]
    assert ids[0] > ids[1] > ids[2] != ids[3]
    assert tenth.sizes["train"] == {"dialogues": 14, "turns": len(tenth.split("train"))}
    assert list(tenth.labels("train")) == [each for each in whole.labels("train") if each.id in ids[2]]
    assert list(tenth.labels("test")) == list(whole.labels("test"))


def test_gdps_corpora_have_shares_too(tmp_path):
    whole = prepared.prepare_corpus(write_dstc2(tmp_path, dialogues=20))
    part = prepared.load_corpus(prepared.training_share(whole, ShareSettings(train_fraction=0.25)))
    assert len(part.split("train")) == 5
    assert part.split("test") == prepared.load_corpus(whole).split("test")


@pytest.mark.parametrize("fraction", [0, 10, "half"])
def test_a_fraction_outside_0_to_1_is_refused(fraction, tmp_path):
    with pytest.raises(tcup.InputError, match=r"data\.train_fraction"):
        tcup.train("demo", out=tmp_path, overrides={"data.train_fraction": fraction})
