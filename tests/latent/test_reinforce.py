from itertools import pairwise

import numpy as np
import pytest
import torch
from plain_rewards import PlainRewards

from tcup.latent.dataset import Batch
from tcup.latent.model import LatentActionModel
from tcup.latent.pack import ReplayBuffer
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.rewards import Novelty
from tcup.latent.settings import ReinforceSettings
from tcup.latent.tasks import Details, Tasks
from tcup.nets.runtime import Runtime, Workers
from tcup.nets.vocabulary import PAD
from tcup.scoring.multiwoz import ADDRESS, NAME, PHONE, POST
from tcup.scoring.success import rules_of, success_tables

REWARDS = {"detail_weight": 0.05, "overlap_weight": 0.3, "variety_weight": 0.2}
COSTS = {"placeholder_cost": 0.03, "length_cost": 0.002, "repetition_cost": 0.01}


@pytest.fixture
def trainer_with(parent, small_corpus, cpu):
    return lambda **changes: ReinforceTrainer(
        [ReinforceSettings(**changes)], parent, small_corpus, cpu, Workers()
    )


@pytest.mark.parametrize(("train", "changed"), [("heads", {"prior"}), ("encoder", {"prior", "encoder"})])
def test_the_decoder_stays_frozen(trainer_with, parent, train, changed, tmp_path):
    trainer = trainer_with(train=train)
    trainer.set_learning_rate(1e-3)
    trainer.step(np.arange(16))
    trainer.save(tmp_path)
    before, after = (LatentActionModel.load(folder).state_dict() for folder in (parent, tmp_path))
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == changed


def test_contexts_encoded_once_give_the_policy_of_the_live_encoder(trainer_with):
    heads, encoder = trainer_with(train="heads"), trainer_with(train="encoder")
    batch = heads.data.batch(np.array([40, 3, 17, 18]))
    torch.testing.assert_close(heads.policy(batch), encoder.policy(batch))


def test_the_kl_to_the_supervised_policy_starts_at_zero(trainer_with):
    kl = {
        anchor: trainer_with(kl_to=anchor).terms(np.arange(8))["kl"].item()
        for anchor in ("supervised", "standard")
    }
    assert kl["supervised"] == pytest.approx(0, abs=1e-4)
    assert kl["standard"] > 1


def turn_advantages(plain, dialogues, samples, greedy):
    def reward(dialogue, said, turn):
        return plain.task(dialogue, said) + plain.shaping(dialogue, said, turn)

    return [
        [
            reward(number, [*base[:turn], said[turn], *base[turn + 1 :]], turn) - reward(number, base, turn)
            for number, said, base in zip(dialogues, sample, greedy, strict=True)
            for turn in range(len(said))
        ]
        for sample in samples
    ]


def dialogue_advantages(plain, dialogues, samples, greedy):
    rewards = [
        [
            plain.judge(number, said).success + plain.shaping(number, said, turn)
            for number, said in zip(dialogues, sample, strict=True)
            for turn in range(len(said))
        ]
        for sample in samples
    ]
    return np.array(rewards) - np.mean(rewards)


@pytest.mark.parametrize(
    ("credit", "expected"), [("turn", turn_advantages), ("dialogue", dialogue_advantages)]
)
def test_a_packs_advantages_equal_those_of_the_plain_version(parent, small_corpus, credit, expected):
    settings = [
        ReinforceSettings(credit=credit, samples=2, **each) for each in (REWARDS, REWARDS | COSTS, {})
    ]
    trainer = ReinforceTrainer(
        settings, parent, small_corpus, Runtime(torch.device("cpu"), torch.float64), Workers()
    )
    vocabulary, dialogues = trainer.model.vocabulary, np.arange(29, -1, -1)
    plain = [PlainRewards(each, small_corpus, vocabulary) for each in settings]
    bounds = list(pairwise(np.cumsum([0, *trainer.data.sizes_of(dialogues)])))

    def said(latents):
        words = [vocabulary.decode(row) for row in trainer.decode(latents).tolist()]
        return [words[start:stop] for start, stop in bounds]

    for _ in range(2):  # The second round meets the first one's trigrams.
        _, rollout = trainer.roll_out(dialogues)
        credited = getattr(trainer, f"{credit}_credit")(rollout)
        for trial, rewards in enumerate(plain):
            samples, greedy = [said(each) for each in rollout.latent[trial]], said(rollout.mode[trial, 0])
            advantages = np.array(expected(rewards, dialogues, samples, greedy))
            assert credited.advantage[trial].numpy() == pytest.approx(advantages, abs=1e-12)
            assert np.abs(advantages).max() > 0.15
            remembered = [greedy] if credit == "turn" else samples
            rewards.remember([words for sample in remembered for dialogue in sample for words in dialogue])


def test_full_replay_still_has_an_advantage_and_only_successes(trainer_with):
    trainer = trainer_with(replay_fraction=1)
    dialogues = np.arange(trainer.data.dialogues)
    _, first = trainer.roll_out(dialogues)
    won = trainer.dialogue_credit(first).successful
    assert 0 < won.float().mean() < 1
    assert trainer.replay.filled.tolist() == won[0].tolist()

    _, second = trainer.roll_out(dialogues)
    credited = trainer.dialogue_credit(second)
    torch.testing.assert_close(credited.latent[won], first.latent[won], atol=1e-2, rtol=1e-3)
    assert torch.equal(credited.latent[~won], second.latent[~won])
    assert credited.advantage[won].numpy() == pytest.approx(1 - credited.successful.float().mean().item())


def test_the_replay_fraction_is_the_share_that_is_swapped():
    turns, ones = torch.arange(1000), torch.ones(3, 1, 1000, 2)
    replay = ReplayBuffer(torch.tensor([0.3, 0, 0.75]).view(3, 1, 1), 1000, 2)
    replay.store(turns, ones, ones[..., 0], ones[..., 0].bool())
    latent, swapped = replay.swap(turns, 0 * ones, (turns + 0.5) / 1000)
    assert swapped.sum((1, 2)).tolist() == latent[..., 0].sum((1, 2)).tolist() == [300, 0, 750]


def test_replay_stores_the_last_sample_that_succeeded():
    replay, samples = ReplayBuffer(torch.ones(1, 1, 1), 1, 1), torch.arange(1.0, 5).view(1, 4, 1)
    replay.store(torch.tensor([0]), samples[..., None], -samples, (samples == 1) | (samples == 3))
    assert (replay.latents.item(), replay.rewards.item()) == (3, -3)


def test_costs_count_extra_and_repeated_placeholders(trainer_with):
    rewards = (trainer := trainer_with(placeholder_cost=1, repetition_cost=10, length_cost=100)).rewards

    def row(text):
        ids = trainer.model.vocabulary.encode(text.split())
        return ids + [PAD] * (rewards.human.shape[1] - len(ids))

    rewards.human[0] = torch.tensor(row("[name] is [address]"))
    said = torch.tensor([[[row("[name]"), row("[name] [phone] [postcode]"), row("[address] , [address]")]]])
    assert rewards.language(said, torch.zeros(3, dtype=int)).tolist() == [[[-200, -2, -10]]]


def test_novelty_pays_for_human_trigrams_until_they_are_used():
    common, once = [4, 5, 6, PAD], [7, 8, 9, PAD]
    novelty = Novelty(torch.tensor([common, common, once]), 1, torch.float32)
    said = torch.tensor([[common, once, [6, 5, 4, PAD]]])
    assert novelty(said).tolist() == [[1, 0, 0]]
    novelty.remember(torch.tensor([[common] * 3]), 3, Workers())
    assert novelty(said)[0].tolist() == pytest.approx([np.exp(-3), 0, 0])


def test_the_compiled_points_are_those_of_the_operators_that_a_gpu_runs(trainer_with, small_corpus, cpu):
    trainer, tasks = trainer_with(), Tasks(success_tables(small_corpus, "train"), cpu.device)
    batch = trainer.data.batch(np.random.permutation(trainer.data.dialogues))
    bits = torch.randint(256, (2, 2, 3, len(batch.turns)), dtype=torch.uint8)
    bits = bits[0] & bits[1]
    expected = tasks.points(batch, bits, bits[:, -1:])
    assert expected.unique().tolist() == [0, 1, 2]
    assert torch.equal(trainer.tasks.points(batch, bits, bits[:, -1:]), expected)


def test_a_detail_counts_once_for_each_venue_domain_of_each_dialogue(small_corpus):
    details = Details(
        ["hotel", "hotel", "attraction", "taxi", "hotel"], rules_of(small_corpus), torch.device("cpu")
    )
    base = torch.tensor([PHONE | NAME, PHONE | POST, 0, PHONE, 0], dtype=torch.uint8)
    other = torch.tensor([0, ADDRESS, PHONE, PHONE, POST], dtype=torch.uint8)
    batch = Batch(np.arange(5), torch.arange(2), torch.arange(5), torch.tensor([0, 0, 0, 0, 1]))
    assert details.given(batch, base, base).tolist() == [2, 2, 0, 0, 0]
    assert details.given(batch, other, base).tolist() == [2, 2, 1, 0, 1]
