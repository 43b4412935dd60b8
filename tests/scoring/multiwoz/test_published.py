"""The real corpus, against the leaderboard."""

import json
import shutil
import zipfile
from collections import Counter

import pytest

from tcup.data.multiwoz import prepare_corpus
from tcup.scoring.assessment import Assessment, score
from tcup.scoring.scorer import Scorer


@pytest.fixture(scope="module")
def multiwoz(real_data):
    return real_data / "multiwoz"


@pytest.fixture(scope="module")
def corpus(multiwoz):
    return prepare_corpus(multiwoz / "multiwoz-2.1-rebuilt.zip")


# The dialogues that reach Inform and Success, as every release has counted them.
REACHED = {
    "galaxy-policy": (928, 836),
    "hdsa": (877, 792),
    "lava": (957, 933),
    "marco": (944, 871),
    "mintl": (735, 652),
    "uniconv": (667, 587),
}


@pytest.mark.parametrize("system", REACHED)
def test_published_systems(multiwoz, corpus, system):
    published = json.loads((multiwoz / "predictions" / "published.json").read_text())[system]
    result = score(
        multiwoz / "predictions" / f"{system}.json", corpus.folder, "test", multiwoz / "references-2.2.json"
    )
    assert (10 * result["inform"], 10 * result["success"]) == pytest.approx(REACHED[system])
    assert result["bleu"] == pytest.approx(published["bleu"], abs=0.1)
    for name in ("inform", "success"):
        assert result[name] == pytest.approx(published[name], abs=0.3)
    for name in ("avg_length", "cond_entropy", "unigrams", "trigrams"):
        assert result[name] == pytest.approx(published[name], rel=0.005)
    # LAVA has three times the humans' key placeholders.
    assert len(result["audit"]["flags"]) == (system == "lava")
    # Empty responses, a missing dialogue, and `none` as a prediction.
    assert len(result["warnings"]) == (system in ("marco", "mintl", "uniconv"))


def test_the_training_targets_are_in_the_style_of_the_references(multiwoz, corpus):
    scorer, targets = Scorer(corpus, "test", multiwoz / "references-2.2.json"), corpus.split("test").responses
    assessment = Assessment(scorer, targets)
    assert scorer.score(targets) == assessment.metrics
    assert assessment.metrics["bleu"] > 98
    assert assessment.audit()["flags"] == []


def test_a_few_responses_are_flagged_however_many_rare_ones_hide_them(corpus):
    scorer = Scorer(corpus, "test")
    usual = [response for response, _ in Counter(scorer.human).most_common(9)]
    said = [usual[turn % 9] if turn % 20 else human for turn, human in enumerate(scorer.human)]
    [flag] = Assessment(scorer, said).audit()["flags"]
    assert "distinct responses" in flag


def test_convlabs_test_file_is_the_same_split(multiwoz, corpus, tmp_path):
    shutil.copy(multiwoz / "convlab" / "test.json.zip", tmp_path)
    with zipfile.ZipFile(multiwoz / "multiwoz-2.1-rebuilt.zip") as archive:
        archive.extractall(
            tmp_path / "db", [name for name in archive.namelist() if name.endswith("_db.json")]
        )
    assert corpus.sizes["test"] == {"dialogues": 1000, "turns": 7372}
    assert sorted(prepare_corpus(tmp_path).labels("test")) == sorted(corpus.labels("test"))
