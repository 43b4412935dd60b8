"""The RL step: batched REINFORCE on the latent, with the decoder frozen (equations 3 and 5).

It trains a pack of trials at once, and a lone trial is a pack of one. The trials share the encoder, the
decoder, the order of the dialogues and the noise. Tensors are [trials, samples, turns, ...].

The paper puts the KL in the reward, where it has no gradient; here it is a term of the loss.
`credit: turn`, `kl_to: supervised` and the language rewards are not in the paper.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tcup.latent.dataset import Batch, chunks
from tcup.latent.pack import Pack


class Rollout(NamedTuple):
    """A worker's dialogues, with a fresh latent for each sample of each turn."""

    batch: Batch
    latent: Tensor
    replay_draw: Tensor
    """[samples, turns] uniform numbers that decide which latents are replayed."""
    mode: Tensor
    """The greedy latent of each turn."""
    all_turns: int
    """Over all workers."""


class CreditedRollout(NamedTuple):
    """The latents to learn from, and how each did."""

    latent: Tensor
    advantage: Tensor
    successful: Tensor
    """Whether the turn's dialogue succeeded."""


class ReinforceTrainer(Pack):
    logged = ("loss", "kl", "sampled_success")

    def terms(self, batch: np.ndarray) -> dict[str, Tensor]:
        family = self.model.family
        policy, rollout = self.roll_out(batch)
        credit = self.turn_credit if self.settings.credit == "turn" else self.dialogue_credit
        latent, advantage, successful = credit(rollout)

        kl = family.kl(policy, self.kl_target(rollout.batch))
        loss = -advantage * family.log_prob(policy, latent) + self.per_trial["kl_weight"] * kl
        terms = {"loss": loss, "kl": kl, "sampled_success": 100.0 * successful}
        return {name: term.mean(1).sum(-1) / rollout.all_turns for name, term in terms.items()}

    def dialogue_credit(self, rollout: Rollout) -> CreditedRollout:
        """The paper's rule: every turn earns its dialogue's Success, less the mean over the fresh samples."""
        batch, responses = rollout.batch, self.settings.samples * rollout.all_turns
        tokens = self.decode(rollout.latent)
        bits = self.rewards.bits(tokens)
        successful = self.successful(batch, bits)
        reward = successful + self.shaping(batch, tokens, bits, others=bits)
        baseline = self.workers.all_reduce(reward.sum((1, 2), keepdim=True)) / responses

        latent, swapped = self.replay.swap(batch.turns, rollout.latent, rollout.replay_draw)
        advantage = self.replay.stored_rewards(batch.turns, swapped, reward) - baseline
        self.replay.store(batch.turns, rollout.latent, reward, successful)
        self.remember(tokens, responses)
        return CreditedRollout(latent, advantage, successful)

    def turn_credit(self, rollout: Rollout) -> CreditedRollout:
        """A turn earns the change in reward when its sample alone replaces its greedy response."""
        batch, sampled, greedy = rollout.batch, np.s_[:, :-1], np.s_[:, -1:]
        latent, swapped = self.replay.swap(batch.turns, rollout.latent, rollout.replay_draw)
        tokens = self.decode(torch.cat([latent, rollout.mode], dim=1))
        bits = self.rewards.bits(tokens)
        task = self.tasks.score(batch, bits, bits[greedy], self.runtime.exact)
        reward = task + self.shaping(batch, tokens, bits, others=bits[greedy])
        advantage = reward[sampled] - reward[greedy]
        # A stored latent can lie far from the policy, and pushing away from it would have no bound.
        advantage = torch.where(swapped, advantage.clamp_min(0), advantage)

        successful = self.successful(batch, bits[sampled])
        self.replay.store(batch.turns, latent, advantage, successful)
        self.remember(tokens[greedy], rollout.all_turns)
        return CreditedRollout(latent, advantage, successful)

    def roll_out(self, dialogues: np.ndarray) -> tuple[Tensor, Rollout]:
        """The policy at this worker's turns of the batch, and samples of it."""
        family, samples = self.model.family, self.settings.samples
        # A dialogue always goes to the same worker, which holds its replay.
        own = dialogues % self.workers.size == self.workers.rank
        own_turns = np.repeat(own, self.data.sizes_of(dialogues))
        batch, rows = self.data.batch(dialogues[own]), self.data.on_device(np.flatnonzero(own_turns))
        shape = samples, len(own_turns)
        noise = family.noise(samples * len(own_turns), self.noise).unflatten(0, shape)[:, rows]
        replay_draw = torch.rand(shape, generator=self.noise, device=self.runtime.device)[:, rows]

        policy = self.policy(batch)[:, None]
        latent, mode = family.sample(policy.detach(), noise), family.mode(policy.detach())
        return policy, Rollout(batch, latent, replay_draw, mode, len(own_turns))

    def shaping(self, batch: Batch, tokens: Tensor, bits: Tensor, others: Tensor) -> Tensor:
        """What each response earns beside Success, while the other turns have the key bits `others`."""
        details = self.per_trial["detail_weight"] * self.details.given(batch, bits, others)
        return details + self.rewards.language(tokens, batch.turns)

    def successful(self, batch: Batch, bits: Tensor) -> Tensor:
        return self.tasks.worst(batch, bits)[..., batch.dialogue_of_turn] == 2

    def remember(self, tokens: Tensor, responses: int) -> None:
        if self.per_trial.uses("variety_weight"):
            self.rewards.novelty.remember(tokens, responses, self.workers)

    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        """Shuffled, with the workers' dialogues taking turns so that the shares are even."""
        random, order = self.seed_epoch(seed, epoch), np.arange(self.data.dialogues)
        batches = []
        for _ in range(self.passes):
            for rank in range(self.workers.size):
                order[rank :: self.workers.size] = random.permutation(order[rank :: self.workers.size])
            batches += chunks(order.copy(), self.settings.batch_size)
        return batches

    def learning_rate(self, progress: float) -> Tensor:
        return (self.per_trial["learning_rate"] * (1 - progress * self.per_trial["decay"]))[:, 0]
