import numpy as np
import pytest
import torch

from tcup.latent.details import Details
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.replay import Replay
from tcup.latent.rewards import Novelty
from tcup.latent.settings import ReinforceSettings
from tcup.nets.vocabulary import PAD
from tcup.nets.workers import Workers
from tcup.scoring.multiwoz import ADDRESS, NAME, PHONE, POST


@pytest.fixture
def trainer_with(parent, small_corpus, cpu):
    def trainer(**changes):
        return ReinforceTrainer(ReinforceSettings(**changes), parent, small_corpus, cpu, Workers())

    return trainer


def roll_out(trainer, dialogues, seed=0):
    turns = trainer.data.turns_of(dialogues)
    own = np.ones(len(turns) * trainer.settings.samples, bool)
    return trainer.roll_out(
        dialogues, trainer.policy(turns).detach(), own, torch.Generator().manual_seed(seed)
    )


@pytest.mark.parametrize(("train", "changed"), [("heads", {"prior"}), ("encoder", {"prior", "encoder"})])
def test_the_decoder_stays_frozen(trainer_with, train, changed):
    trainer = trainer_with(train=train)
    before = {name: value.clone() for name, value in trainer.model.state_dict().items()}
    trainer.step(np.arange(16))
    after = trainer.model.state_dict()
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == changed


def test_contexts_encoded_once_give_the_policy_of_the_live_encoder(trainer_with):
    turns = np.array([40, 3, 17, 18])
    torch.testing.assert_close(
        trainer_with(train="heads").policy(turns), trainer_with(train="encoder").policy(turns)
    )


def test_the_kl_to_the_supervised_policy_starts_at_zero(trainer_with):
    kl = {
        anchor: trainer_with(kl_to=anchor).terms(np.arange(8))["kl"].item()
        for anchor in ("supervised", "standard")
    }
    assert kl["supervised"] == pytest.approx(0, abs=1e-4)
    assert kl["standard"] > 1


def test_turn_credit_is_what_swapping_that_turn_alone_changes(trainer_with):
    trainer = trainer_with(credit="turn", samples=2, overlap_weight=0.3)
    dialogues = np.arange(30)
    rollout = roll_out(trainer, dialogues)
    sampled, greedy = trainer.decode(rollout.latent), trainer.decode(rollout.mode)
    turns = rollout.turns[: len(greedy)]

    def total(tokens):
        task = trainer.tables.scores(dialogues, trainer.rewards.bits(tokens)).sum()
        return task + trainer.rewards.language(tokens, turns).sum()

    expected = []
    for row, tokens in enumerate(sampled):
        swapped = greedy.copy()
        swapped[row % len(greedy)] = tokens
        expected.append(total(swapped) - total(greedy))
    assert trainer.turn_credit(rollout).advantage == pytest.approx(expected, abs=1e-4)
    assert max(np.abs(expected)) > 0.15


def test_full_replay_still_has_an_advantage_and_only_successes(trainer_with):
    trainer = trainer_with(replay_fraction=1)
    dialogues = np.arange(trainer.data.dialogues)
    first = roll_out(trainer, dialogues)
    won = trainer.dialogue_credit(first).successful
    assert 0 < won.mean() < 1
    assert trainer.replay.filled.tolist() == won.tolist()

    second = roll_out(trainer, dialogues, seed=1)
    credited = trainer.dialogue_credit(second)
    torch.testing.assert_close(credited.latent[won], first.latent[won], atol=1e-2, rtol=1e-3)
    assert torch.equal(credited.latent[~won], second.latent[~won])
    assert credited.advantage[won] == pytest.approx(1 - credited.successful.mean())


def test_the_replay_fraction_is_the_share_that_is_swapped():
    turns = np.arange(1000)
    replay = Replay(1000, 2, 0.3, torch.device("cpu"))
    replay.keep(turns, torch.ones(1000, 2), np.ones(1000), np.ones(1000, bool))
    latent, swapped = replay.swap(turns, torch.zeros(1000, 2), turns / 1000)
    assert swapped.sum() == latent[:, 0].sum() == 300


def test_costs_count_extra_and_repeated_placeholders(trainer_with):
    rewards = (trainer := trainer_with(placeholder_cost=1, repetition_cost=10, length_cost=100)).rewards

    def row(text):
        ids = trainer.model.vocabulary.encode(text.split())
        return ids + [PAD] * (rewards.human.shape[1] - len(ids))

    rewards.human[0] = row("[name] is [address]")
    said = np.array([row("[name]"), row("[name] [phone] [postcode]"), row("[address] , [address]")])
    assert rewards.language(said, np.zeros(3, int)).tolist() == [-200, -2, -10]


def test_novelty_pays_for_human_trigrams_until_they_are_used():
    common, once = [4, 5, 6, PAD], [7, 8, 9, PAD]
    novelty = Novelty(np.array([common, common, once]))
    said = np.array([common, once, [6, 5, 4, PAD]])
    assert novelty(said).tolist() == [1, 0, 0]
    novelty.remember(np.array([common] * 3), Workers())
    assert novelty(said) == pytest.approx([np.exp(-3), 0, 0])


def test_a_detail_counts_once_for_each_venue_domain_of_each_dialogue():
    details = Details(["hotel", "hotel", "attraction", "taxi", "hotel"])
    base = np.array([PHONE | NAME, PHONE | POST, 0, PHONE, 0], np.uint8)
    other = np.array([0, ADDRESS, PHONE, PHONE, POST], np.uint8)
    turns, sizes = np.arange(5), np.array([4, 1])
    assert details.given(turns, sizes, base, base).tolist() == [2, 2, 0, 0, 0]
    assert details.given(turns, sizes, base, other).tolist() == [2, 2, 1, 0, 1]
