"""What a pack of RL trials holds: the parent that they share, and each trial's weights and replay buffer."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tcup.data.corpus import DATABASE, Corpus
from tcup.files import link, short_hash
from tcup.latent.dataset import MAX_LENGTH, Batch, chunks
from tcup.latent.frozen import Frozen
from tcup.latent.inference import CHUNK, save_policy
from tcup.latent.model import LatentActionModel, PriorHeads
from tcup.latent.pretrained import FrozenEncoder
from tcup.latent.rewards import PerTrial, Rewards
from tcup.latent.settings import ReinforceSettings
from tcup.latent.tasks import CompiledTasks, Details, Tasks
from tcup.latent.trainer import LatentTrainer, Prepared
from tcup.latent.user_reward import UserReward
from tcup.nets.checkpoint import (
    DESCRIPTION,
    FROZEN,
    OPTIMISER,
    WEIGHTS,
    load_tensors,
    load_weights,
    save_layered,
    save_tensors,
)
from tcup.nets.optimisers import PackAdam, clip_each
from tcup.nets.runtime import Runtime, Workers
from tcup.nets.sentences import ENCODER, copy_encoder
from tcup.nets.training import GRADIENT_LIMIT
from tcup.scoring.success import rules_of, success_tables

_MEMORY = "memory.safetensors"
_KEPT_PARENTS = 3
_parents: dict[Hashable, "Parent"] = {}
"""Those that this process used last, oldest first. A worker runs many stages in a row."""


class Parent(Prepared):
    """A checkpoint that RL starts from, and what is worked out from it once for all its trials."""

    def __init__(self, folder: Path, corpus: Corpus, runtime: Runtime, frozen_encoder: bool) -> None:
        super().__init__(LatentActionModel.load(folder), corpus, runtime.device, frozen_encoder)
        self.runtime, self.rules = runtime, rules_of(corpus)
        kind = Tasks if self.data.tokens.is_cuda else CompiledTasks
        self.tasks = kind(success_tables(corpus, "train"), runtime.device)
        self.details = Details(corpus.split("train").domains, self.rules, runtime.device)
        self.frozen = Frozen(self.model, runtime)
        self._chunks = chunks(np.arange(len(self.data)), 8 * CHUNK if self.data.tokens.is_cuda else CHUNK)

    @classmethod
    def shared(cls, folder: Path, corpus: Corpus, runtime: Runtime) -> "Parent":
        """For trials that leave the encoder frozen, and so never change the model."""
        files = [folder / name for name in (DESCRIPTION, WEIGHTS, FROZEN)]
        content = short_hash(b"".join(file.read_bytes() for file in files if file.is_file()))
        key = content, corpus.folder, corpus.fingerprint, runtime, torch.get_num_threads()
        found = _parents.pop(key, None)
        if len(_parents) >= _KEPT_PARENTS:
            del _parents[next(iter(_parents))]
        parent = _parents[key] = found or cls(folder, corpus, runtime, frozen_encoder=True)
        if isinstance(parent.model.encoder, FrozenEncoder):  # An earlier job's copy of the files may be gone.
            parent.model.encoder.sentences.folder = folder / ENCODER
        return parent

    @cached_property
    @torch.no_grad()
    def contexts(self) -> Tensor:
        """[turns, context_width] of the train split."""
        with self.runtime.autocast():
            parts = (self.frozen.read_context(self.data, turns) for turns in self._chunks)
            return torch.cat([each.to(self.runtime.dtype) for each in parts])

    @cached_property
    @torch.no_grad()
    def policy(self) -> Tensor:
        """[turns, parameters] the supervised policy at every turn of the train split."""
        head = PriorHeads.copies(self.model.prior, dtype=self.runtime.exact)
        rows = map(self.data.on_device, self._chunks)
        with self.runtime.autocast():
            parts = [head(self.contexts[turns], self.data.features[turns])[0] for turns in rows]
        return torch.cat(parts).to(self.runtime.dtype)


class ReplayBuffer:
    """Each turn's latest latent from a successful dialogue, for each trial.

    The methods take latents [trials, samples, turns, width], and the rest as [trials, samples, turns].
    """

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


class Pack(LatentTrainer):
    """The state of RL trials that train as one batch. `ReinforceTrainer` adds the step."""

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
        self.frozen_encoder = settings[0].train == "heads"
        if self.frozen_encoder:
            start = Parent.shared(parent, corpus, runtime)
        else:
            start = Parent(parent, corpus, runtime, frozen_encoder=False)
        super().__init__(start, settings[0], runtime, workers)
        model, self.parent, self.trials = self.model, parent, len(settings)
        self.tasks, self.details, self.decode = start.tasks, start.details, start.frozen.decode

        self.per_trial = PerTrial(settings, runtime)
        reward = self.settings.reward
        user_reward = UserReward(reward, self.corpus.split("train")) if reward else None
        self.rewards = Rewards(self.per_trial, self.data, model.vocabulary, start.rules, user_reward)
        self.replay = ReplayBuffer(self.per_trial["replay_fraction"], len(self.data), model.family.width)
        self.heads = PriorHeads.copies(model.prior, self.trials, runtime.exact)
        encoder = [] if self.frozen_encoder else model.encoder.parameters()
        self.optimiser = PackAdam([*self.heads.weights.values(), *encoder], self.trials)
        self.contexts = start.contexts if self.frozen_encoder else None
        self.supervised = start.policy if self.per_trial.uses("kl_to_supervised") else None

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
            copy_encoder(self.parent / ENCODER, folder)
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
    head = (model.context_width + model.features + model.family.parameters) * sizes.head
    attention = 8 * sizes.hidden * max(4, getattr(sizes.latent, "variables", 0)) * sizes.attention
    decoding = 4 * (18 * sizes.hidden + len(model.vocabulary) + 16 * width + 2 * sizes.head) + attention
    scoring = 10 * 8 * MAX_LENGTH
    # Half as much again as the mean, for a batch of long dialogues.
    responses = 1.5 * settings.batch_size * train["turns"] / train["dialogues"] * (settings.samples + 1)
    step = responses * (decoding + scoring)
    validation = CHUNK * decoding + corpus.sizes["validation"]["turns"] * scoring
    # Weights, gradients, two moments, updates and temporaries. A pack that shrinks copies its replay.
    return int(2 * replay + 9 * 4 * head + max(step, validation))
