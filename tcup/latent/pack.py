"""What a pack of RL trials holds: the parts that they share, and each trial's weights and replay buffer."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tcup.data.multiwoz import FEATURES, Corpus
from tcup.latent.dataset import MAX_LENGTH, Batch, chunks
from tcup.latent.greedy import greedy_decoder
from tcup.latent.inference import CHUNK, DATABASE, save_policy
from tcup.latent.model import LatentActionModel, PriorHeads
from tcup.latent.rewards import PerTrial, Rewards
from tcup.latent.settings import ReinforceSettings
from tcup.latent.tasks import Details, Tasks
from tcup.latent.trainer import LatentTrainer
from tcup.latent.user_reward import UserReward
from tcup.nets.checkpoint import (
    OPTIMISER,
    WEIGHTS,
    link,
    load_tensors,
    load_weights,
    save_layered,
    save_tensors,
)
from tcup.nets.optimisers import PackAdam, clip_each
from tcup.nets.runtime import Runtime, Workers
from tcup.nets.training import GRADIENT_LIMIT
from tcup.scoring.multiwoz import success_tables


class ReplayBuffer:
    """Latents are [trials, samples, turns, width], and what goes with them is [trials, samples, turns]."""

    def __init__(self, fractions: Tensor, turns: int, width: int) -> None:
        """`fractions` [trials, 1, 1] is each trial's λ. If all are zero, the buffer takes no memory."""
        self.fractions, self.used = fractions, bool(fractions.any())
        shape = len(fractions), turns if self.used else 0
        self.filled = fractions.new_zeros(shape, dtype=torch.bool)
        self.rewards = fractions.new_zeros(shape)
        self.latents = fractions.new_zeros(*shape, width, dtype=torch.float16)

    def swap(self, turns: Tensor, latent: Tensor, replay_draw: Tensor) -> tuple[Tensor, Tensor]:
        """Put the stored latent in place of each one whose `replay_draw` is below λ. Also says which."""
        if not self.used:
            return latent, latent.new_zeros(latent.shape[:-1], dtype=torch.bool)
        swapped = self.filled[:, None, turns] & (replay_draw < self.fractions)
        return torch.where(swapped[..., None], self.latents[:, None, turns], latent), swapped

    def stored_rewards(self, turns: Tensor, swapped: Tensor, fresh: Tensor) -> Tensor:
        """The rewards that go with `swap`'s latents."""
        return torch.where(swapped, self.rewards[:, None, turns], fresh) if self.used else fresh

    def store(self, turns: Tensor, latent: Tensor, rewards: Tensor, successful: Tensor) -> None:
        if not self.used:
            return
        latest = successful.cumsum(1).argmax(1, keepdim=True)
        won = successful.any(1) & (self.fractions[:, 0] > 0)
        chosen = latent.take_along_dim(latest[..., None], 1)[:, 0].half()
        self.latents[:, turns] = torch.where(won[..., None], chosen, self.latents[:, turns])
        self.rewards[:, turns] = torch.where(won, rewards.gather(1, latest)[:, 0], self.rewards[:, turns])
        self.filled[:, turns] |= won

    def keep(self, trials: Sequence[int]) -> None:
        self.fractions, self.filled, self.rewards, self.latents = (
            each[trials] for each in (self.fractions, self.filled, self.rewards, self.latents)
        )

    def state(self, trial: int) -> dict[str, Tensor]:
        turns = self.filled[trial].nonzero()[:, 0]
        return {"turns": turns, "latents": self.latents[trial, turns], "rewards": self.rewards[trial, turns]}

    def restore(self, trial: int, state: Mapping[str, Tensor]) -> None:
        turns = state["turns"].to(self.filled.device)
        self.filled[trial, turns] = True
        self.latents[trial, turns] = state["latents"].to(self.latents)
        self.rewards[trial, turns] = state["rewards"].to(self.rewards)


_MEMORY = "memory.safetensors"


class Pack(LatentTrainer):
    settings: ReinforceSettings
    """The first trial's. The others have the same `pack_key`."""
    optimiser: PackAdam

    def __init__(
        self,
        settings: Sequence[ReinforceSettings],
        parent: Path,
        corpus: Corpus,
        runtime: Runtime,
        workers: Workers,
    ) -> None:
        if len(settings) > 1 and {each.pack_key() for each in settings} != {settings[0].pack_key() or ()}:
            raise ValueError("these trials cannot share a pack")
        super().__init__(LatentActionModel.load(parent), settings[0], corpus, runtime, workers)
        model, device = self.model, runtime.device
        self.parent, self.trials = parent, len(settings)
        self.frozen_encoder = self.settings.train == "heads"
        self.tasks = Tasks(success_tables(corpus, "train"), device)
        self.details = Details(corpus.split("train").domains, device)
        self.decode = greedy_decoder(deepcopy(model.decoder).to(runtime.exact), runtime.dtype)

        self.per_trial = PerTrial(settings, runtime)
        users_own = UserReward(self.settings.reward, corpus.split("train")) if self.settings.reward else None
        self.rewards = Rewards(self.per_trial, self.data, model.vocabulary, users_own)
        self.replay = ReplayBuffer(self.per_trial["replay_fraction"], len(self.data), model.family.width)
        self.heads = PriorHeads.copies(model.prior, self.trials, runtime.exact)
        encoder = [] if self.frozen_encoder else model.encoder.parameters()
        self.optimiser = PackAdam([*self.heads.weights.values(), *encoder], self.trials)
        self.contexts, self.supervised = self._read_the_split()

    @torch.no_grad()
    def _read_the_split(self) -> tuple[Tensor | None, Tensor | None]:
        """Every turn's context if the encoder is frozen, and its supervised policy if a KL needs that."""
        contexts, policies, first = [], [], self.heads.only(slice(1))
        held = self.per_trial.uses("kl_to_supervised")
        everything = chunks(
            np.arange(len(self.data)), CHUNK if self.runtime.device.type == "cpu" else 8 * CHUNK
        )
        for turns in everything if self.frozen_encoder or held else ():
            with self.runtime.autocast():
                context = self.model.read_context(self.data, turns).to(self.runtime.dtype)
                if self.frozen_encoder:
                    contexts.append(context)
                if held:
                    policy = first(context, self.data.features[self.data.on_device(turns)])[0]
                    policies.append(policy.to(self.runtime.dtype))
        return torch.cat(contexts) if contexts else None, torch.cat(policies) if policies else None

    def policy(self, batch: Batch) -> Tensor:
        """[trials, turns, parameters]"""
        if self.contexts is not None:
            context = self.contexts[batch.turns]
        elif len(batch.turns):
            context = self.model.read_context(self.data, batch.host_turns)
        else:
            context = torch.zeros(0, self.model.context_width, device=self.runtime.device)
        return self.heads(context.to(self.runtime.dtype), self.data.features[batch.turns])

    def kl_target(self, batch: Batch) -> Tensor:
        """What each trial's KL penalty holds it to. All-zero parameters are the standard distribution."""
        held = self.per_trial["kl_to_supervised"][..., None]
        if self.supervised is None:
            return held.expand(-1, -1, -1, self.model.family.parameters)
        return held * self.supervised[batch.turns]

    def clip(self, parameters: Sequence[Tensor]) -> None:
        clip_each(parameters, self.trials, GRADIENT_LIMIT)

    def priors(self) -> PriorHeads:
        return PriorHeads({name: weights.float() for name, weights in self.heads.weights.items()})

    def keep(self, trials: Sequence[int]) -> None:
        self.trials, self.heads = len(trials), self.heads.only(trials)
        self.optimiser = self.optimiser.moved_to(list(self.heads.weights.values()), trials)
        self.rewards.novelty.recent = self.rewards.novelty.recent[trials]
        self.per_trial.keep(trials)
        self.replay.keep(trials)

    def save(self, folder: Path, trial: int = 0) -> None:
        head = {name: weights[trial] for name, weights in self.heads.weights.items()}
        if self.frozen_encoder:
            save_layered(folder, self.parent, {f"prior.{name}": weights for name, weights in head.items()})
            link(self.parent / DATABASE, folder / DATABASE)
        else:
            self.model.prior.load_state_dict(head)
            save_policy(folder, self.model, self.corpus)

    def save_state(self, folder: Path, trial: int = 0) -> None:
        save_tensors(folder / OPTIMISER, self.optimiser.trial_state(trial))
        save_tensors(
            folder / _MEMORY, self.replay.state(trial) | {"trigrams": self.rewards.novelty.recent[trial]}
        )

    @torch.no_grad()
    def restore(self, checkpoint: Path, state: Path, trial: int = 0) -> None:
        trained, memory = load_tensors(checkpoint / WEIGHTS), load_tensors(state / _MEMORY)
        for name, weights in self.heads.weights.items():
            weights[trial] = trained[f"prior.{name}"]
        if not self.frozen_encoder:
            load_weights(checkpoint, self.model)
        self.optimiser.restore(trial, load_tensors(state / OPTIMISER))
        self.replay.restore(trial, memory)
        if self.per_trial["variety_weight"][trial]:
            self.rewards.novelty.recent[trial] = memory["trigrams"]


def trial_bytes(settings: ReinforceSettings, parent: Path, corpus: Corpus) -> int:
    """A generous estimate of the device memory that each trial adds to a pack."""
    model, train = LatentActionModel.load(parent), corpus.sizes["train"]
    sizes, width = model.architecture, model.family.width
    replay = train["turns"] * (2 * width + 5)
    head = (model.context_width + FEATURES + model.family.parameters) * sizes.head
    # Half as much again as the mean, for a batch of long dialogues.
    responses = 1.5 * settings.batch_size * train["turns"] / train["dialogues"] * (settings.samples + 1)
    decoding = 4 * (18 * sizes.hidden + len(model.vocabulary) + 16 * width + 2 * sizes.head)
    attention = 8 * sizes.hidden * max(4, getattr(sizes.latent, "variables", 0)) * sizes.attention
    # Weights, gradients, two moments and their temporaries. A pack that shrinks copies its replay.
    return int(2 * replay + 8 * 4 * head + responses * (decoding + attention + 8 * 8 * MAX_LENGTH))
