import json
import sys

import numpy as np
import pytest

import tcup
from tcup.analysis.evaluate import score_checkpoint

TOY = "toy:TRAINABLE"


def test_a_checkpoint_cannot_have_a_module_imported(toy, tmp_path, monkeypatch):
    checkpoint = tmp_path / tcup.train(toy, out=tmp_path / "run")["checkpoint"]
    (tmp_path / "marker.py").write_text("open('imported', 'w').close()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    provenance = checkpoint / "provenance.json"
    provenance.write_text(provenance.read_text().replace(TOY, "marker:TRAINABLE").replace("checksum", "_"))
    with pytest.raises(tcup.InputError, match="--trainable marker:TRAINABLE"):
        tcup.load(checkpoint)
    assert not (tmp_path / "imported").exists()
    with pytest.raises(tcup.InputError, match="a sweep, not a checkpoint"):
        tcup.load(tmp_path / "run")


MENDED = """
import dataclasses, quiz, tcup

class Mended(quiz.Quiz):
    def evaluate(self, *arguments):
        found = super().evaluate(*arguments)
        metrics = found.metrics | {{"bleu": {bleu}}}
        return dataclasses.replace(found, metrics=metrics, audit=lambda: tcup.Audit({{}}, {flags}))
"""


def test_scores_and_verdicts_go_with_the_code_that_gave_them(front, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def write_code(bleu, flags):
        (tmp_path / "mended.py").write_text(MENDED.format(bleu=bleu, flags=flags))
        monkeypatch.delitem(sys.modules, "mended", raising=False)

    options = {"to": tmp_path / "best", "best": "success", "trainable": "mended:Mended"}
    write_code(99, '["A mistake."] * bool(metrics["success"] > 60)')
    folder = front([(90, 16)], resamples=False, trainable="mended:Mended")
    first = tcup.pick(folder, **options)
    assert (first["metrics"]["success"], first["test"]["bleu"]) == (50, 99)

    write_code(42, [])
    second = tcup.pick(folder, **options)
    assert (second["metrics"]["success"], second["test"]["bleu"]) == (90, 42)
    assert tcup.status(folder)["front"][0]["metrics"]["success"] == 90
    with pytest.raises(tcup.InputError, match="--allow-changed-code"):
        tcup.pick(folder, confirm=1, **options)


def test_numpy_numbers_become_json(front, quiz, monkeypatch):
    checkpoint = tcup.pareto(front([(90, 16)], resamples=False))["front"][0]["checkpoint"]
    evaluation = tcup.Evaluation(
        {"success": np.float32(0.75), "count": np.int64(3), "bleu": np.float64("nan")},
        {"cost": {"size": np.int32(2)}, "by_class": np.arange(2)},
        predictions=lambda: np.ones(1),
        audit=lambda: tcup.Audit({"noise": np.float32(0.5), "none": np.nan}),
    )
    monkeypatch.setattr(quiz.QUIZ, "evaluate", lambda *_: evaluation)
    result = json.loads(json.dumps(tcup.evaluate(checkpoint, trainable="quiz:QUIZ"), allow_nan=False))
    assert (result["by_class"], result["audit"]["measures"]) == ([0, 1], {"noise": 0.5})
    for _ in ("computed", "cached"):
        scored = score_checkpoint(checkpoint, "test", trainable="quiz:QUIZ")
        assert (scored.metrics, scored.cost) == ({"success": 0.75, "count": 3, "bleu": None}, {"size": 2})
