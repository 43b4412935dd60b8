import json
from xml.etree import ElementTree

import numpy as np
import pytest

import tcup
from tcup.analysis.latents import cluster_scores, latent_figures
from tcup.protocol.trainable import Latents


def test_the_score_is_the_variance_ratio_of_the_labelled_turns():
    points = np.array([[0.0], [2], [10], [12], [1000]])
    labels = {"side": ["a", "a", "b", "b", ""], "one": ["a"] * 5, "each": list("abcde"), "none": [""] * 5}
    # Between the clusters 4 * 5² over 1 degree of freedom, and within them 4 * 1² over 2.
    assert cluster_scores(Latents(points, labels)) == {"side": 50, "one": None, "each": None, "none": None}


def test_a_collapsed_latent_has_no_score_and_is_still_drawn():
    collapsed = Latents(np.ones((6, 1)), {"side": list("aaabbb")})
    assert cluster_scores(collapsed) == {"side": None}
    [figure] = latent_figures({"rl": collapsed}, "UMAP", "")
    drawn = sorted((row["group"], row["x"], row["y"]) for row in figure.panels[0].data["values"])
    assert drawn == [(label, 0, 0) for label in "aaabbb"]


def test_the_command_shows_before_and_after(front, quiz, tcup_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # On 60 turns, compiling takes far longer than it saves.
    best, *_, supervised = (point["checkpoint"] for point in tcup.pareto(front())["front"])
    done = tcup_cli("latents", best, "--to", tmp_path / "plots", "--trainable", "quiz:QUIZ", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["before"]["checkpoint"] == supervised
    assert result["calinski_harabasz"]["domain"] > 3 * result["before"]["calinski_harabasz"]["domain"]
    names = [f"latents-{label}.{kind}" for label in ("domain", "action") for kind in ("png", "svg", "pdf")]
    assert result["plots"] == [str(tmp_path / "plots" / name) for name in names]
    svg = ElementTree.parse(result["plots"][1])
    texts = [" ".join(each.itertext()) for each in svg.findall(".//{*}text")]
    assert quiz.MARKUP in texts
    assert [text[:12] for text in texts if ", CH " in text] == ["1: sl step 1", "2: rl step 1"]


def test_an_exported_checkpoint_is_compared_on_request(front, tmp_path):
    folder = front()
    picked = tcup.pick(folder, tmp_path / "best", trainable="quiz:QUIZ")["checkpoint"]
    inside = tcup.latents(tcup.pareto(folder)["front"][1]["checkpoint"], trainable="quiz:QUIZ")
    result = tcup.latents(picked, beside=[inside["before"]["checkpoint"]], trainable="quiz:QUIZ")
    assert (result["before"], result["beside"], result["plots"]) == (None, [inside["before"]], [])
    assert result["calinski_harabasz"] == inside["calinski_harabasz"]
    with pytest.raises(tcup.InputError, match="has no latent actions"):
        tcup.latents(picked, trainable="quiz:Bare")
