"""The model and its checkpoint: an encoder, heads that give a latent's distribution, and a decoder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor, nn
from torch.nn import functional

from tcup.data.corpus import Corpus
from tcup.data.multiwoz import FEATURES
from tcup.errors import InputError
from tcup.latent.dataset import Dataset, Indices, Text
from tcup.latent.families import Family, family_of
from tcup.latent.pretrained import FrozenEncoder, TransformerDecoder
from tcup.latent.settings import Architecture
from tcup.nets.checkpoint import DESCRIPTION, load_description, load_weights, save_model
from tcup.nets.recurrent import run_gru, run_lstm
from tcup.nets.runtime import round_up
from tcup.nets.sentences import ENCODER, SentenceEncoder, copy_encoder
from tcup.nets.vocabulary import PAD, START, UNKNOWN, Vocabulary

NEVER_SAID = [PAD, UNKNOWN, START]
SCORE_LIMIT = 10.0
_ROW_MULTIPLE = 32
_KIND = "tcup"


class Encoder(nn.Module):
    """A bidirectional GRU, pooled by attention and by the final state of each direction."""

    def __init__(self, words: int, embedding: int, units: int) -> None:
        super().__init__()
        self.width = 2 * units
        self.embedding = nn.Embedding(words, embedding)
        self.gru = nn.GRU(embedding, units, bidirectional=True)
        self.score = nn.Linear(self.width, 1, bias=False)
        nn.init.normal_(self.embedding.weight, std=0.5)

    def forward(self, text: Text) -> Tensor:
        """[rows, width]"""
        packing = text.packing
        states = run_gru(self.gru, packing, self.embedding(text.tokens)).float()
        # Bounded scores need no maximum taken off, which packed rows would make slow.
        with torch.autocast(states.device.type, enabled=False):
            weights = (SCORE_LIMIT * (self.score(states) / SCORE_LIMIT).tanh()).exp() * packing.real[:, None]
        rows = len(packing.order)
        weighted = states.new_zeros(rows, self.width).index_add(0, packing.rows, weights * states)
        attended = weighted / states.new_zeros(rows, 1).index_add(0, packing.rows, weights)
        ends = states.index_select(0, torch.cat([packing.last, packing.mirror[packing.last]]))
        units = self.width // 2
        return attended + torch.cat([ends[:rows, :units], ends[rows:, units:]], dim=1)

    def read(self, data: Dataset, utterances: Indices) -> Tensor:
        """utterances [turns, k] to [turns, k * width]. Each distinct one is encoded once, and -1 is zeros."""
        if isinstance(utterances, Tensor):
            distinct_rows, rows = _distinct_in_fixed_shapes(utterances.clamp_min(0))
            vectors = self(data.text(distinct_rows)).index_select(0, rows) * (utterances >= 0).view(-1, 1)
            return vectors.view(len(utterances), -1)
        distinct = np.unique(utterances[utterances >= 0])
        vectors = functional.pad(self(data.text(distinct)), (0, 0, 1, 0))
        places = np.searchsorted(distinct, utterances, side="right")
        return vectors.index_select(0, data.on_device(places.ravel())).view(len(utterances), -1)


def _distinct_in_fixed_shapes(utterances: Tensor) -> tuple[Tensor, Tensor]:
    """`unique` and its inverse, padded for a CUDA graph.

    The turns are whole dialogues but for the two ends, so each after the first adds at most two utterances.
    """
    turns, each = utterances.shape
    ordered, order = utterances.flatten().sort()
    ranks = (ordered.diff(prepend=ordered[:1]) != 0).cumsum(0)
    distinct = ordered.new_zeros(min(turns * each, 2 * turns + each)).scatter_(0, ranks, ordered)
    return distinct, torch.empty_like(ranks).scatter_(0, order, ranks)


class Attention(nn.Module):
    """Dot-product attention from the decoder's states to projections of the latent."""

    def __init__(self, family: Family, hidden: int) -> None:
        super().__init__()
        self.memory = family.memory(hidden)

    def forward(self, states: Tensor, memory: Tensor) -> Tensor:
        """states [rows, steps, hidden] plus what each reads from its row's memory [rows, slots, hidden]."""
        weights = (states @ memory.mT / states.shape[-1] ** 0.5).softmax(-1)
        return states + weights @ memory


class Decoder(nn.Module):
    """An LSTM that starts from the latent and reads it again beside every word."""

    def __init__(self, words: int, embedding: int, hidden: int, family: Family, attention: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, embedding)
        self.initial = nn.Sequential(nn.Linear(family.width, hidden), nn.Tanh())
        self.lstm = nn.LSTM(embedding + family.width, hidden)
        self.attention = Attention(family, hidden) if attention else None
        self.output = nn.Linear(hidden, words)
        nn.init.normal_(self.embedding.weight, std=0.5)

    def forward(self, latent: Tensor, responses: Text, keep_inputs: Tensor, keep_states: Tensor) -> Tensor:
        """Logits [slots, words] for each token, given those before it.

        `keep_inputs` [rows, embedding] and `keep_states` [rows, hidden] are the rows' dropout masks.
        """
        packing = responses.packing
        padded = packing.unpack(responses.tokens)
        previous = packing.pack(torch.cat([torch.full_like(padded[:, :1], START), padded], dim=1))
        inputs = self.embedding(previous) * keep_inputs.index_select(0, packing.rows)
        states = run_lstm(self.lstm, packing, inputs, latent, self.initial(latent))
        if self.attention:
            states = packing.pack(self.attention(packing.unpack(states), self.attention.memory(latent)))
        return self.output(states * keep_states.to(states.dtype).index_select(0, packing.rows))

    def sayable_bias(self) -> Tensor:
        """The output's bias, with -inf for the tokens that a response never has."""
        bias = self.output.bias.detach().clone()
        bias[NEVER_SAID] = -torch.inf
        return bias


def _joined(utterances: Tensor, features: Tensor) -> Tensor:
    """A head's input, with rows added so that its products have few shapes."""
    joined = torch.cat([utterances, features.to(utterances.dtype)], dim=1)
    return functional.pad(joined, (0, 0, 0, round_up(len(joined), _ROW_MULTIPLE) - len(joined)))


class Head(nn.Module):
    """From encoded utterances and a turn's features to a distribution over latents."""

    def __init__(self, inputs: int, hidden: int, parameters: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, parameters))

    def forward(self, utterances: Tensor, features: Tensor) -> Tensor:
        return self.layers(_joined(utterances, features))[: len(features)].float()


class PriorHeads:
    """A prior head for each trial of a pack. Each weight of a `Head` gains a leading trial axis."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = {name: each.detach().requires_grad_() for name, each in weights.items()}

    @classmethod
    def copies(cls, head: Head, trials: int = 1, dtype: torch.dtype = torch.float32) -> "PriorHeads":
        return cls({name: torch.stack([each.to(dtype)] * trials) for name, each in head.state_dict().items()})

    def __len__(self) -> int:
        return len(next(iter(self.weights.values())))

    def only(self, trials: Sequence[int] | slice) -> "PriorHeads":
        return PriorHeads({name: each[trials] for name, each in self.weights.items()})

    def __call__(self, utterances: Tensor, features: Tensor) -> Tensor:
        """[trials, turns, parameters], from inputs that the trials share."""
        first, first_bias, second, second_bias = self.weights.values()
        inputs = _joined(utterances, features).expand(len(first), -1, -1)
        hidden = functional.gelu(_linear(inputs, first, first_bias))
        return _linear(hidden, second, second_bias)[:, : len(features)].to(first.dtype)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[trials, rows, a] to [trials, rows, b]. In this order the weight's gradient needs no transposing."""
    if len(weight) == 1:
        return functional.linear(inputs[0], weight.squeeze(0), bias.squeeze(0))[None]
    if weight.is_cpu:  # One at a time, so that a trial rounds as it does alone.
        return torch.stack([functional.linear(*own) for own in zip(inputs, weight, bias, strict=True)])
    return torch.baddbmm(bias[..., None], weight, inputs.mT).mT


class LatentActionModel(nn.Module):
    """One encoder under two heads, the prior q(z|c) and the posterior q(z|x,c), and a decoder p(x|z)."""

    def __init__(
        self,
        architecture: Architecture,
        vocabulary: Vocabulary,
        features: int = FEATURES,
        encoder: FrozenEncoder | None = None,
        decoder: TransformerDecoder | None = None,
    ) -> None:
        super().__init__()
        self.architecture, self.vocabulary, self.features = architecture, vocabulary, features
        self.family = family_of(architecture.latent)
        self.encoder = encoder or Encoder(len(vocabulary), architecture.embedding, architecture.encoder)
        self.context_width = (1 + architecture.history) * self.encoder.width
        self.prior = Head(self.context_width + features, architecture.head, self.family.parameters)
        self.posterior = Head(
            self.context_width + self.encoder.width + features, architecture.head, self.family.parameters
        )
        self.decoder = decoder or Decoder(
            len(vocabulary), architecture.embedding, architecture.hidden, self.family, architecture.attention
        )

    @classmethod
    def untrained(
        cls, architecture: Architecture, vocabulary: Vocabulary, corpus: Corpus
    ) -> "LatentActionModel":
        encoder = decoder = None
        if source := architecture.pretrained_encoder:
            encoder = FrozenEncoder(SentenceEncoder(source.within(corpus.folder), source.revision))
        if source := architecture.pretrained_decoder:
            sizes = family_of(architecture.latent).width, architecture.lora_rank
            decoder = TransformerDecoder.pretrained(source.within(corpus.folder), vocabulary, *sizes)
        return cls(architecture, vocabulary, corpus.features, encoder, decoder)

    def read_context(self, data: Dataset, turns: np.ndarray) -> Tensor:
        """[turns, context_width]"""
        return self.encoder.read(data, data.context_utterances(turns, self.architecture.history))

    def check_fits(self, corpus: Corpus) -> None:
        own = {word for word in self.vocabulary.words if word.startswith("[") and word.endswith("]")}
        if corpus.features != self.features or not own & corpus.placeholders:
            raise InputError(
                f"the checkpoint was trained on a corpus with other slots than {corpus.name} has"
            )

    def save(self, folder: Path) -> None:
        description: dict[str, Any] = {
            "architecture": self.architecture.model_dump(mode="json"),
            "vocabulary": self.vocabulary.words,
            "features": self.features,
        }
        if isinstance(self.encoder, FrozenEncoder):
            description["encoder_width"] = self.encoder.width
            copy_encoder(self.encoder.sentences.folder, folder)
        if isinstance(self.decoder, TransformerDecoder):
            description["decoder_config"] = self.decoder.config
        save_model(folder, _KIND, self, description)

    @classmethod
    def load(cls, folder: Path) -> "LatentActionModel":
        description = load_description(folder, _KIND)
        try:
            architecture, words = Architecture(**description["architecture"]), description["vocabulary"]
            encoder = decoder = None
            if source := architecture.pretrained_encoder:
                encoder = FrozenEncoder(
                    SentenceEncoder(folder / ENCODER, source.revision, description["encoder_width"])
                )
            if architecture.pretrained_decoder:
                sizes = len(words), family_of(architecture.latent).width, architecture.lora_rank
                decoder = TransformerDecoder.described(description["decoder_config"], *sizes)
            model = cls(
                architecture, Vocabulary(words), description.get("features", FEATURES), encoder, decoder
            )
        except (KeyError, TypeError, ValidationError) as error:
            raise InputError(f"{folder / DESCRIPTION}: damaged ({error})") from error
        load_weights(folder, model)
        return model
