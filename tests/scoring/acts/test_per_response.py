import pytest
import sacrebleu

from tcup.data.acts.corpus import Item, Turn, state_of
from tcup.scoring.acts import Answer, metrics, mistakes, statistics

OFFER, PHONE, ADDRESS = (
    Item("offer", "name", "[name]"),
    Item("inform", "phone", "[phone]"),
    Item("inform", "addr"),
)
THAI = state_of({"food": "thai", "area": "north"}, ["phone"])
TURNS = [Turn("", "", THAI, (OFFER, PHONE), "The number of [name] is [phone].")] * 4
ANSWERS = [
    Answer(
        state_of({"area": "North", "food": "thai"}, ["phone"]),
        (PHONE, OFFER),
        "the number of [name] is [phone] .",
    ),
    Answer(THAI, (OFFER, ADDRESS), "[name] is at [addr]."),
    Answer(THAI._replace(requests=()), (OFFER,), "[name] is nice"),
    Answer(THAI, (OFFER, PHONE, Item("reqmore")), "The number of [name] is [phone]. More?"),
]


def test_scores_worked_by_hand():
    said = [
        "the number of N is P .",
        "N is at A .",
        "N is nice",
        "the number of N is P . more ?",
    ]
    bleu = sacrebleu.corpus_bleu(said, [[said[0]] * 4]).score
    expected = {"bpra": 75, "apra": 25, "act_accuracy": 50, "bleu": bleu, "combined": (100 + bleu) / 3}
    assert metrics(statistics(TURNS, ANSWERS).sum(0)) == pytest.approx(expected)


def test_a_policy_without_parameters_has_no_apra_and_is_not_root_caused_for_them():
    scores = metrics(statistics(TURNS, ANSWERS).sum(0), has_parameters=False)
    assert "apra" not in scores
    assert scores["combined"] == pytest.approx((75 + 50 + scores["bleu"]) / 3)
    assert mistakes(TURNS[:2], ANSWERS[:2], has_parameters=False) == []
    assert mistakes(TURNS[:2], ANSWERS[:2]) == [
        "turn 2: chose inform(addr) offer(name=[name]) instead of inform(phone=[phone]) offer(name=[name])"
    ]
