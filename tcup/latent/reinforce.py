"""The RL stage: batched REINFORCE on the latent, with the decoder frozen (equations 3 and 5).

The paper puts the KL in the reward, where it has no gradient; here it is a term of the loss.
`credit: turn`, `kl_to: supervised` and the language rewards are not in the paper.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tcup.data.multiwoz import Corpus
from tcup.latent.dataset import chunks
from tcup.latent.details import Details
from tcup.latent.greedy import GreedyDecoder
from tcup.latent.inference import CHUNK
from tcup.latent.model import LatentActionModel
from tcup.latent.replay import Replay
from tcup.latent.rewards import Rewards
from tcup.latent.settings import ReinforceSettings
from tcup.latent.trainer import LatentTrainer
from tcup.nets.checkpoint import load_tensors, save_tensors
from tcup.nets.runtime import Runtime
from tcup.nets.workers import Workers
from tcup.scoring.multiwoz import success_tables

_MEMORY = "memory.safetensors"


@dataclass(frozen=True)
class Rollout:
    """A worker's dialogues, once for each sample, with a fresh latent for every turn."""

    dialogues: np.ndarray
    turns: np.ndarray
    latent: Tensor
    replay_draw: np.ndarray
    """[turns] uniform numbers that decide the replay swaps."""
    mode: Tensor
    """The greedy latent of each turn, once only."""


@dataclass(frozen=True)
class CreditedRollout:
    """The latents to learn from, and how each did."""

    latent: Tensor
    advantage: np.ndarray
    successful: np.ndarray
    """[turns] whether the turn's dialogue succeeded."""


class ReinforceTrainer(LatentTrainer):
    settings: ReinforceSettings
    logged = ("loss", "kl", "sampled_success")

    def __init__(
        self, settings: ReinforceSettings, parent: Path, corpus: Corpus, runtime: Runtime, workers: Workers
    ) -> None:
        super().__init__(LatentActionModel.load(parent), settings, corpus, runtime, workers)
        model, data = self.model, self.data
        self.frozen_encoder = settings.train == "heads"
        self.tables = success_tables(corpus, "train")
        self.details = Details(corpus.split("train").domains)
        self.decode = GreedyDecoder(model.decoder, runtime.dtype)
        self.rewards = Rewards(settings, data, model.vocabulary)
        self.replay = Replay(len(data), model.family.width, settings.replay_fraction, runtime.device)
        self.contexts: Tensor | None = None
        self.supervised: Tensor | None = None
        everything = chunks(np.arange(len(data)), CHUNK)
        with torch.no_grad(), runtime.autocast():
            if settings.train == "heads":
                self.contexts = torch.cat(
                    [model.read_context(data, turns).to(runtime.dtype) for turns in everything]
                )
            if settings.kl_to == "supervised":
                self.supervised = torch.cat([self.policy(turns).to(runtime.dtype) for turns in everything])
        trained = [model.prior] if settings.train == "heads" else [model.prior, model.encoder]
        self.optimiser = torch.optim.Adam([p for module in trained for p in module.parameters()], fused=True)

    def terms(self, batch: np.ndarray) -> dict[str, Tensor]:
        settings, family = self.settings, self.model.family
        everyone = self.data.turns_of(batch)
        # A dialogue always goes to the same worker, which holds its replay.
        own = batch % self.workers.size == self.workers.rank
        own_turns = np.repeat(own, self.data.sizes_of(batch))
        turns = everyone[own_turns]

        policy = self.policy(turns)
        rollout = self.roll_out(batch[own], policy.detach(), np.tile(own_turns, settings.samples), self.noise)
        credited = self.turn_credit(rollout) if settings.credit == "turn" else self.dialogue_credit(rollout)

        advantage = self.data.on_device(credited.advantage.astype(np.float32))
        log_prob = family.log_prob(policy.repeat(settings.samples, 1), credited.latent)
        anchor = (
            torch.zeros_like(policy)
            if self.supervised is None
            else self.supervised[self.data.on_device(turns)]
        )
        kl = family.kl(policy, anchor.float()).sum()
        loss = -(advantage * log_prob).sum() / settings.samples + settings.kl_weight * kl
        success = torch.tensor(100 * credited.successful.sum() / settings.samples)
        return {
            "loss": loss / len(everyone),
            "kl": kl / len(everyone),
            "sampled_success": success / len(everyone),
        }

    def dialogue_credit(self, rollout: Rollout) -> CreditedRollout:
        """The paper's rule: every turn earns its dialogue's Success, less the mean over the fresh samples."""
        tokens = self.decode(rollout.latent)
        bits = self.rewards.bits(tokens)
        successful = self.successful(rollout, bits)
        reward = successful + self.shaping(rollout, bits, tokens)
        total, count = self.workers.total(np.array([reward.sum(), len(reward)]))

        latent, swapped = self.replay.swap(rollout.turns, rollout.latent, rollout.replay_draw)
        advantage = np.where(swapped, self.replay.rewards[rollout.turns], reward) - total / count
        self.replay.keep(rollout.turns, rollout.latent, reward, successful)
        self.remember(tokens)
        return CreditedRollout(latent, advantage, successful)

    def turn_credit(self, rollout: Rollout) -> CreditedRollout:
        """A turn earns the change in reward when its sample alone replaces its greedy response."""
        latent, swapped = self.replay.swap(rollout.turns, rollout.latent, rollout.replay_draw)
        sampled, greedy = np.split(self.decode(torch.cat([latent, rollout.mode])), [len(latent)])
        repeated = np.tile(greedy, (self.settings.samples, 1))
        bits, greedy_bits = self.rewards.bits(sampled), self.rewards.bits(repeated)
        advantage = (
            self.tables.credit(rollout.dialogues, greedy_bits, bits)
            + self.shaping(rollout, greedy_bits, sampled)
            - self.shaping(rollout, greedy_bits, repeated)
        )
        # A stored latent can lie far from the policy, and pushing away from it would have no bound.
        advantage = np.where(swapped, advantage.clip(0), advantage)

        successful = self.successful(rollout, bits)
        self.replay.keep(rollout.turns, latent, advantage, successful)
        self.remember(greedy)
        return CreditedRollout(latent, advantage, successful)

    def policy(self, turns: np.ndarray) -> Tensor:
        if len(turns) == 0:
            return torch.zeros(0, self.model.family.parameters, device=self.runtime.device)
        index = self.data.on_device(turns)
        with self.runtime.autocast():
            context = (
                self.model.read_context(self.data, turns) if self.contexts is None else self.contexts[index]
            )
            return self.model.prior(context, self.data.features[index])

    def roll_out(
        self, dialogues: np.ndarray, policy: Tensor, own: np.ndarray, generator: torch.Generator
    ) -> Rollout:
        """`own` marks this worker's rows of the global batch's noise."""
        family, samples = self.model.family, self.settings.samples
        noise = family.noise(len(own), generator)[self.data.on_device(np.flatnonzero(own))]
        replay_draw = torch.rand(len(own), generator=generator, device=generator.device).cpu().numpy()[own]
        repeated = np.tile(dialogues, samples)
        latent = family.sample(policy.repeat(samples, 1), noise)
        return Rollout(repeated, self.data.turns_of(repeated), latent, replay_draw, family.mode(policy))

    def shaping(self, rollout: Rollout, base_bits: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """[turns] what each response earns beside Success, while the other turns say `base_bits`."""
        sizes = self.data.sizes_of(rollout.dialogues)
        details = self.details.given(rollout.turns, sizes, base_bits, self.rewards.bits(tokens))
        return self.settings.detail_weight * details + self.rewards.language(tokens, rollout.turns)

    def successful(self, rollout: Rollout, bits: np.ndarray) -> np.ndarray:
        return np.repeat(
            self.tables.outcomes(rollout.dialogues, bits)[1], self.data.sizes_of(rollout.dialogues)
        )

    def remember(self, tokens: np.ndarray) -> None:
        if self.settings.variety_weight:
            self.rewards.novelty.remember(tokens, self.workers)

    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        """Shuffled, with the workers' dialogues taking turns so that the shares are even."""
        random, order = self.seed_epoch(seed, epoch), np.arange(self.data.dialogues)
        for rank in range(self.workers.size):
            order[rank :: self.workers.size] = random.permutation(order[rank :: self.workers.size])
        return chunks(order, self.settings.batch_size)

    def learning_rate(self, progress: float) -> float:
        return self.settings.learning_rate * (1 - progress if self.settings.decay else 1)

    def save_state(self, folder: Path) -> None:
        super().save_state(folder)
        save_tensors(
            folder / _MEMORY,
            {**self.replay.state(), "trigrams": torch.from_numpy(self.rewards.novelty.recent)},
        )

    def restore(self, checkpoint: Path, state: Path) -> None:
        super().restore(checkpoint, state)
        memory = load_tensors(state / _MEMORY)
        self.replay.restore(memory)
        self.rewards.novelty.recent = memory["trigrams"].numpy().copy()
