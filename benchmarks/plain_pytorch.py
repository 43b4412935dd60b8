"""The baseline of training.py, and not a script: the same model and losses, written the usual way.

It pads each batch to its longest row, runs torch's own GRU and LSTM in fp32, takes logits for the
padding too, encodes every context at every step, decodes until the last row ends, and works each
reward out from the response's words and the database.
"""

import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tcup.data.multiwoz import Corpus
from tcup.latent.dataset import MAX_LENGTH, Dataset
from tcup.latent.model import LatentActionModel
from tcup.latent.settings import ReinforceSettings
from tcup.nets.vocabulary import END, PAD, START

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from plain_rewards import PlainRewards


class PlainModel:
    def __init__(self, model: LatentActionModel, data: Dataset, trained: nn.Module) -> None:
        self.model, self.data = model.to(data.device), data
        self.noise = torch.Generator(data.device)
        self.optimiser = torch.optim.Adam(trained.parameters(), lr=1e-5)

    def padded(self, utterances: np.ndarray) -> Tensor:
        return self.data.tokens[self.data.on_device(utterances), : self.data.lengths[utterances].max()].long()

    def encode(self, utterances: np.ndarray) -> Tensor:
        encoder, tokens = self.model.encoder, self.padded(utterances)
        packed = pack_padded_sequence(encoder.embedding(tokens), self.data.lengths[utterances], True, False)
        states, final = encoder.gru(packed)
        states = pad_packed_sequence(states, batch_first=True)[0]
        weights = (10 * (encoder.score(states) / 10).tanh()).masked_fill(tokens[..., None] == PAD, -torch.inf)
        return (weights.softmax(1) * states).sum(1) + final.transpose(0, 1).flatten(1)

    def context(self, turns: np.ndarray) -> Tensor:
        columns = self.data.context_utterances(turns, self.model.architecture.history).T
        vectors = [self.encode(each.clip(0)) * self.data.on_device(each >= 0)[:, None] for each in columns]
        return torch.cat(vectors, dim=1)

    def start(self, latent: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor | None]:
        decoder = self.model.decoder
        hidden = decoder.initial(latent)[None]
        memory = decoder.attention.memory(latent) if decoder.attention else None
        return (hidden, torch.zeros_like(hidden)), memory

    def logits(
        self, latent: Tensor, previous: Tensor, state: tuple[Tensor, Tensor], memory: Tensor | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        decoder = self.model.decoder
        inputs = torch.cat(
            [decoder.embedding(previous), latent[:, None].expand(-1, previous.shape[1], -1)], dim=2
        )
        states, state = decoder.lstm(inputs.transpose(0, 1), state)
        states = states.transpose(0, 1)
        return decoder.output(decoder.attention(states, memory) if decoder.attention else states), state

    def update(self, loss: Tensor) -> None:
        self.optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.optimiser.param_groups[0]["params"], 5.0)
        self.optimiser.step()


class PlainSupervised(PlainModel):
    def __init__(self, model: LatentActionModel, data: Dataset) -> None:
        super().__init__(model, data, trained=model)

    def step(self, turns: np.ndarray) -> None:
        model, family = self.model, self.model.family
        context, features = self.context(turns), self.data.features[self.data.on_device(turns)]
        prior = model.prior(context, features)
        posterior = model.posterior(torch.cat([context, self.encode(2 * turns + 1)], dim=1), features)
        source = torch.where(torch.rand_like(prior[:, :1]) < 0.5, prior, posterior)
        latent = family.sample(source, family.noise(len(turns), self.noise))
        targets = self.padded(2 * turns + 1)
        logits, _ = self.logits(
            latent, functional.pad(targets[:, :-1], (1, 0), value=START), *self.start(latent)
        )
        tokens = functional.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), ignore_index=PAD, reduction="sum"
        )
        kl = (
            family.kl(posterior, prior)
            + family.kl(prior, posterior)
            + family.kl(prior, torch.zeros_like(prior))
        )
        self.update(tokens / len(turns) + 0.05 * kl.mean())


class PlainReinforce(PlainModel):
    """`credit: turn` with the KL to the supervised policy, as in `multiwoz-cpu`'s default trial."""

    def __init__(
        self, model: LatentActionModel, corpus: Corpus, settings: ReinforceSettings, device: torch.device
    ) -> None:
        super().__init__(model, Dataset.of(corpus.split("train"), model.vocabulary, device), model.prior)
        self.settings, self.supervised = settings, deepcopy(model.prior)
        self.rewards = PlainRewards(settings, corpus, model.vocabulary)

    @torch.no_grad()
    def greedy(self, latent: Tensor) -> list[list[str]]:
        state, memory = self.start(latent)
        said = torch.full((len(latent), 1), START, device=latent.device)
        while said.shape[1] < MAX_LENGTH and not (said == END).any(1).all():
            logits, state = self.logits(latent, said[:, -1:], state, memory)
            said = torch.cat([said, logits.argmax(2)], dim=1)
        return [self.model.vocabulary.decode(row[1:]) for row in said.tolist()]

    def advantages(self, dialogue: int, sampled: list[list[str]], greedy: list[list[str]]) -> list[float]:
        rewards, baseline, found = self.rewards, self.rewards.task(dialogue, greedy), []
        for turn, sample in enumerate(sampled):
            said = [*greedy[:turn], sample, *greedy[turn + 1 :]]
            shaping = rewards.shaping(dialogue, said, turn) - rewards.shaping(dialogue, greedy, turn)
            found.append(rewards.task(dialogue, said) - baseline + shaping)
        return found

    def step(self, dialogues: np.ndarray) -> None:
        family, turns = self.model.family, self.data.turns_of(dialogues)
        with torch.no_grad():
            inputs = self.context(turns), self.data.features[self.data.on_device(turns)]
            supervised = self.supervised(*inputs)
        policy = self.model.prior(*inputs)
        latent = family.sample(policy.detach(), family.noise(len(turns), self.noise))
        said = self.greedy(torch.cat([latent, family.mode(policy.detach())]))
        sampled, greedy, advantages = said[: len(turns)], said[len(turns) :], []
        for dialogue, size in zip(dialogues, self.data.sizes_of(dialogues), strict=True):
            own = slice(len(advantages), len(advantages) + size)
            advantages += self.advantages(dialogue, sampled[own], greedy[own])
        advantage = self.data.on_device(np.array(advantages, np.float32))
        penalty = self.settings.kl_weight * family.kl(policy, supervised)
        self.update((penalty - advantage * family.log_prob(policy, latent)).mean())
