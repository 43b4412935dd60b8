"""The policy's stages inside the whole system: their train split, their validation and their checkpoints."""

import json
import os

import pytest
import torch

from tcup.data.demo import demo_archive, demo_files
from tcup.data.multiwoz.dialogues import prepare_dialogues
from tcup.dialogue import policy_training
from tcup.dialogue.policy_training import (
    TRIALS_AT_ONCE,
    SystemReinforceTrainer,
    SystemSupervisedTrainer,
    own_corpus,
)
from tcup.dialogue.settings import PolicySettings, TrackerSettings
from tcup.dialogue.tracker import Tracker, TrackerTrainer
from tcup.latent.settings import ReinforceSettings
from tcup.nets.runtime import Runtime, Workers
from tcup_trainables.end_to_end import TRAINABLE


@pytest.fixture(scope="module")
def corpus():
    return prepare_dialogues(demo_archive(60))


def on(device):
    return Runtime.start(device, precision="fp32"), Workers()


def saved(trainer, folder, trial=0):
    folder.mkdir()
    trainer.save(folder, trial)
    return folder


def scores_in_a_pack_and_alone(parent, corpus, folder, device):
    """Of four trials. Two learn next to nothing, and so share their conversations."""
    settings = [ReinforceSettings(learning_rate=rate, epochs=1) for rate in (1e-9, 1e-2, 1e-9, 3e-2)]
    pack = SystemReinforceTrainer(settings, parent, corpus, *on(device))
    pack.run_epoch(0, 1)
    in_pack = [validation.metrics for validation in pack.scores()]
    assert len({each["bleu"] for each in in_pack}) == 3
    checkpoints = [saved(pack, folder / str(trial), trial) for trial in range(4)]
    return in_pack, [TRAINABLE.evaluate(each, corpus.folder, "validation").metrics for each in checkpoints]


@pytest.mark.parametrize("at_once", [1, 3])
def test_each_trial_of_a_pack_gets_the_scores_that_evaluate_gives_it_alone(
    checkpoints, corpus, tmp_path, monkeypatch, at_once
):
    monkeypatch.setitem(TRIALS_AT_ONCE, "cpu", at_once)
    in_pack, alone = scores_in_a_pack_and_alone(checkpoints["sl"], corpus, tmp_path, "cpu")
    assert in_pack == alone


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_both_stages_run_on_a_gpu_and_score_as_evaluate_does(corpus, tmp_path):
    tracker = TrackerTrainer(TrackerSettings(width=8, rounds=1), corpus, 0, *on("cpu"))
    sizes = dict.fromkeys(("embedding", "encoder", "hidden", "head"), 24)
    settings = PolicySettings(**sizes, batch_size=32, learning_rate=0.03, epochs=8)
    trainer = SystemSupervisedTrainer(settings, saved(tracker, tmp_path / "tracker"), corpus, 0, *on("cuda"))
    losses = [trainer.run_epoch(0, epoch)[0]["loss"] for epoch in range(1, 9)]
    assert losses[-1] < losses[0] / 2
    # A GPU rounds differently from the CPU that `evaluate` uses, which can change a word.
    parent = saved(trainer, tmp_path / "sl")
    expected = TRAINABLE.evaluate(parent, corpus.folder, "validation").metrics
    assert trainer.scores()[0].metrics == pytest.approx(expected, rel=0.05)
    for in_pack, alone in zip(*scores_in_a_pack_and_alone(parent, corpus, tmp_path, "cuda"), strict=True):
        assert in_pack == pytest.approx(alone, rel=0.05)


def test_a_stage_on_another_corpus_takes_that_corpus_s_database(checkpoints, tmp_path):
    files = demo_files(60)
    restaurants = json.loads(files["restaurant_db.json"])[::2]
    for name, text in (files | {"restaurant_db.json": json.dumps(restaurants)}).items():
        (tmp_path / name).write_text(text)
    other = prepare_dialogues(tmp_path)
    trainer = SystemReinforceTrainer([ReinforceSettings()], checkpoints["sl"], other, *on("cpu"))
    checkpoint = saved(trainer, tmp_path / "checkpoint")
    assert len(Tracker.load(checkpoint).venues.rows["restaurant"]) == len(restaurants)
    assert trainer.scores()[0].metrics == TRAINABLE.evaluate(checkpoint, other.folder, "validation").metrics


def test_the_rebuilt_split_is_cached_until_the_code_changes_and_old_ones_are_dropped(
    checkpoints, corpus, tmp_path, monkeypatch
):
    monkeypatch.setenv("TCUP_CACHE", str(tmp_path))
    for age in range(20):
        (tmp_path / "own-inputs" / str(age)).mkdir(parents=True)
        os.utime(tmp_path / "own-inputs" / str(age), (1000 - age, 1000 - age))
    tracker = Tracker.load(checkpoints["tracker"])
    first = own_corpus(corpus, tracker).folder
    assert own_corpus(corpus, tracker).folder == first
    assert {each.name for each in first.parent.iterdir() if each.is_dir()} == {first.name, *"0123456"}
    monkeypatch.setattr(policy_training, "_code_hash", lambda: "edited")
    assert own_corpus(corpus, tracker).folder != first
