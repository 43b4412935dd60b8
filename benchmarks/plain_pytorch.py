"""The baseline of training.py: the same model and losses, written the usual way.

It pads each batch to its longest row, runs torch's own GRU and LSTM in fp32, takes logits for the
padding too, encodes every context at every step, decodes until the last row ends, and works each
reward out from the response's words and the database.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tcup.data.multiwoz import Corpus
from tcup.latent.dataset import MAX_LENGTH, Dataset
from tcup.latent.model import LatentActionModel
from tcup.nets.vocabulary import END, PAD, START
from tcup.scoring.multiwoz import key_bits
from tcup.scoring.multiwoz.success import judge_dialogue


class PlainTrainer:
    def __init__(
        self, model: LatentActionModel, data: Dataset, corpus: Corpus, trained: list[torch.nn.Module]
    ) -> None:
        self.model, self.data, self.database = model, data, corpus.database
        self.noise = torch.Generator(data.device)
        self.labels = list(corpus.labels("train"))
        self.trains_encoder = model.encoder in trained or model in trained
        self.optimiser = torch.optim.Adam([p for module in trained for p in module.parameters()], lr=1e-5)

    def padded(self, utterances: np.ndarray) -> Tensor:
        return self.data.tokens[self.data.on_device(utterances), : self.data.lengths[utterances].max()].long()

    def encode(self, utterances: np.ndarray) -> Tensor:
        encoder, tokens = self.model.encoder, self.padded(utterances)
        packed = pack_padded_sequence(encoder.embedding(tokens), self.data.lengths[utterances], True, False)
        states, final = encoder.gru(packed)
        states = pad_packed_sequence(states, batch_first=True)[0]
        weights = (10 * (encoder.score(states) / 10).tanh()).masked_fill(tokens[..., None] == PAD, -torch.inf)
        return (weights.softmax(1) * states).sum(1) + final.transpose(0, 1).flatten(1)

    def start(self, latent: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor | None]:
        decoder = self.model.decoder
        hidden = decoder.initial(latent)[None]
        return (hidden, torch.zeros_like(hidden)), decoder.attention.memory(
            latent
        ) if decoder.attention else None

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

    def supervised_step(self, turns: np.ndarray) -> None:
        model, family, features = (
            self.model,
            self.model.family,
            self.data.features[self.data.on_device(turns)],
        )
        context = self.encode(2 * turns)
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

    @torch.no_grad()
    def greedy(self, latent: Tensor) -> list[str]:
        state, memory = self.start(latent)
        said = torch.full((len(latent), 1), START, device=latent.device)
        while said.shape[1] < MAX_LENGTH and not (said == END).any(1).all():
            logits, state = self.logits(latent, said[:, -1:], state, memory)
            said = torch.cat([said, logits.argmax(2)], dim=1)
        return [" ".join(self.model.vocabulary.decode(row[1:])) for row in said.tolist()]

    def reinforce_step(self, dialogues: np.ndarray) -> None:
        family, turns, sizes = self.model.family, self.data.turns_of(dialogues), self.data.sizes_of(dialogues)
        with torch.set_grad_enabled(self.trains_encoder):
            context = self.encode(2 * turns)
        policy = self.model.prior(context, self.data.features[self.data.on_device(turns)])
        latent = family.sample(policy.detach(), family.noise(len(turns), self.noise))
        bits = np.split([key_bits(response) for response in self.greedy(latent)], np.cumsum(sizes)[:-1])
        won = [
            judge_dialogue(self.labels[dialogue], said.tolist(), self.database).success
            for dialogue, said in zip(dialogues, bits, strict=True)
        ]
        reward = self.data.on_device(np.repeat(won, sizes)).float()
        kl = family.kl(policy, torch.zeros_like(policy))
        self.update((1e-3 * kl - (reward - reward.mean()) * family.log_prob(policy, latent)).mean())
