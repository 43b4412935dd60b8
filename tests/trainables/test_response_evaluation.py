import json

import pytest

from tcup.data.demo import demo_corpus
from tcup.errors import InputError
from tcup.scoring.assessment import score
from tcup.scoring.audit import gaming_flags
from tcup.scoring.multiwoz.rules import MultiwozRules
from tcup_trainables.response_evaluation import evaluation_of


@pytest.fixture(scope="module")
def corpus():
    return demo_corpus()


@pytest.fixture(scope="module")
def human(corpus):
    return corpus.split("test").responses


def test_the_parts_agree_with_the_metrics(corpus, human, tmp_path):
    turns = zip(human, corpus.split("test").domains, strict=True)
    said = [text.replace("[phone]", "it") if domain == "taxi" else text for text, domain in turns]
    evaluation = evaluation_of(corpus, "test", said)
    metrics, transcripts, breakdown = evaluation.metrics, evaluation.transcripts(), evaluation.breakdown()

    (tmp_path / "p.json").write_text(json.dumps(evaluation.predictions()))
    assert {**metrics, **evaluation.details}.items() <= score(tmp_path / "p.json", corpus.folder).items()
    assert breakdown.metrics(breakdown.statistics.sum(axis=0)).items() <= metrics.items()
    assert [breakdown.metrics(row)["success"] == 100 for row in breakdown.statistics] == [
        not transcript.failures for transcript in transcripts
    ]
    assert any("taxi: the phone number was not given" in transcript.failures for transcript in transcripts)
    assert evaluation.details["domains"]["taxi"]["success"] == 0
    assert [turn["reference"] for transcript in transcripts for turn in transcript.turns] == human


def test_suspect_references_are_refused(corpus, human, tmp_path):
    references = {labels.id: ["hello"] * len(labels.references) for labels in corpus.labels("test")}
    (tmp_path / "r.json").write_text(json.dumps(references))
    for _ in range(2):  # the second time from the cache
        with pytest.raises(InputError, match="Far fewer references"):
            evaluation_of(corpus, "test", human, tmp_path / "r.json")


def test_a_model_is_scored_whatever_it_says(corpus, human):
    babble = [f"<pad> [colour] 01223 350688 word{turn}" for turn in range(len(human))]
    assert evaluation_of(corpus, "test", babble).metrics["success"] == 0


@pytest.mark.parametrize(
    ("rewrite", "latents", "flag"),
    [
        (lambda response: response, 0.5, None),
        (lambda response: f"{response} try [name] ." if "?" in response else response, 0.5, None),
        (lambda response: " ".join(MultiwozRules.keys), 0.5, "6.00 key placeholders"),
        (lambda response: f"{response} please please", 0.5, "repeat themselves"),
        (lambda response: "yes .", 0.5, "only 0 distinct trigrams"),
        (
            lambda response: "which area do you like ?" if "?" in response else "it is [name] .",
            0.5,
            "effect only 2",
        ),
        (lambda response: response, 0.0, "collapsed"),
    ],
)
def test_the_audit(corpus, human, rewrite, latents, flag):
    responses = [rewrite(response) for response in human]
    evaluation = evaluation_of(corpus, "test", responses, None, lambda: {"active_latent_share": latents})
    audit = evaluation.audit()
    # Training has only the metrics, and must find every sign in the responses from those.
    assert gaming_flags(evaluation.metrics, audit.references["human"]) == (audit.flags if latents else [])
    assert [flag in sentence for sentence in audit.flags] == ([True] if flag else [])
    assert audit.references["every_placeholder"]["success"] > audit.references["human"]["success"]
