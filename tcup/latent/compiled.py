"""The frozen encoder and decoder on a CPU: their weights, laid out once for the loops of `kernels.py`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tcup.latent import kernels
from tcup.latent.dataset import MAX_LENGTH, Dataset
from tcup.latent.kernels import TILE_COLUMNS, TILE_ROWS, ZERO, Linear, Slots
from tcup.latent.model import SCORE_LIMIT, Decoder, Encoder
from tcup.nets.runtime import repeatable, round_up
from tcup.nets.vocabulary import PAD

_SLOTS = 12
"""Rows that are computed side by side. Their states and the weights fit in the processor's cache."""
_CHUNK = 1024
_LATENT_LIMIT = 1e6
_DOUBT = 6.5
"""In int8, words whose logits are near the best are scored again in fp32. The margin is this number, times
the mean norm of a word's weights, times the step between two inputs."""


def _aligned(array: np.ndarray) -> np.ndarray:
    """A contiguous copy. Torch's memory starts on a cache line, so no vector lies across two."""
    return torch.tensor(np.ascontiguousarray(array)).numpy()


def _zeros(*shape: int, dtype: torch.dtype = torch.float32) -> np.ndarray:
    return torch.zeros(shape, dtype=dtype).numpy()


class Layer:
    """A linear layer's weights, in the order that the products read them. Threads can share it."""

    def __init__(self, weight: Tensor, bias: Tensor, int8: bool = False) -> None:
        """From weight [outputs, inputs] and bias [choices, outputs or more]."""
        outputs, inputs = weight.shape
        matrix = np.pad(weight.detach().numpy(), [(0, -outputs % TILE_COLUMNS), (0, -inputs % 4)])
        zero, scale = np.zeros(len(matrix), np.float32), np.ones(len(matrix), np.float32)
        self.shape, self.input_type = matrix.shape, torch.uint8 if int8 else torch.float32
        if int8:
            # AVX2 adds two neighbours' products in 16 bits, so the sum of their weights must fit a byte too.
            pairs = matrix[:, ::2] + matrix[:, 1::2]
            scale = np.abs(np.hstack([matrix, pairs])).max(1).clip(1e-20) / np.float32(127)
            matrix = np.rint(matrix / scale[:, None]).astype(np.int8, order="C")
            zero, matrix = ZERO * matrix.sum(1, dtype=np.float32), matrix.view(np.int32)
        panels = matrix.reshape(-1, TILE_COLUMNS, matrix.shape[1]).swapaxes(1, 2)
        biases = np.pad(bias.detach().numpy(), [(0, 0), (0, -bias.shape[1] % TILE_COLUMNS)])
        self.weights = [_aligned(each) for each in (panels, zero, scale, biases)]

    def with_room(self, rows: int) -> Linear:
        rows, (outputs, inputs) = round_up(rows, TILE_ROWS), self.shape
        panels, zero, scale, bias = self.weights
        return Linear(
            panels,
            zero,
            scale,
            bias,
            inputs=_zeros(rows, inputs, dtype=self.input_type),
            input_scale=_zeros(rows),
            bias_row=_zeros(rows, dtype=torch.int64),
            # Rows that lie a power of two apart would push each other out of the cache.
            out=torch.empty(rows, outputs + 16, dtype=torch.float32).numpy(),
        )


class CompiledDecoder:
    """Does what `GreedyDecoder` does. With `int8`, the two products of each word are in 8 bits."""

    @torch.no_grad()
    @repeatable()
    def __init__(self, decoder: Decoder, int8: bool) -> None:
        words, output = decoder.embedding.weight, decoder.output.weight
        initial = decoder.initial[0].state_dict()
        for_inputs, recurrent, input_bias, hidden_bias = decoder.lstm.all_weights[0]
        for_word, for_latent = for_inputs.tensor_split([words.shape[1]], dim=1)
        start_bias = torch.cat([input_bias + hidden_bias, initial["bias"]])
        self.start = Layer(torch.cat([for_latent, initial["weight"]]), start_bias[None])
        self.recurrent = Layer(recurrent, words @ for_word.T, int8)
        self.output = Layer(output, decoder.sayable_bias().clamp_min(-1e30)[None], int8)
        self.exact_output, self.attention = output.detach().clone().numpy(), decoder.attention
        self.doubt = np.float32(_DOUBT * output.norm(dim=1).mean().item() if int8 else 0)

    def __call__(self, latents: Tensor) -> Tensor:
        rows, threads = latents.detach().flatten(0, -2).float().numpy(), torch.get_num_threads()
        usable = np.abs(rows).max(1) < _LATENT_LIMIT  # A trial that has diverged says nothing.
        parts = np.array_split(np.ascontiguousarray(rows[usable]), max(threads, -(-len(rows) // _CHUNK)))
        tokens = np.full((len(rows), MAX_LENGTH - 1), PAD)
        with ThreadPoolExecutor(threads) as pool:
            each = pool.map if threads > 1 else map
            tokens[usable] = np.concatenate(list(each(self._decode, parts)))
        length = max(1, int(np.count_nonzero(tokens.any(0))))
        return torch.from_numpy(tokens[:, :length]).contiguous().unflatten(0, latents.shape[:-1])

    def _decode(self, latents: np.ndarray) -> np.ndarray:
        memory = _zeros(len(latents), 0, 0)
        if self.attention:
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                memory = self.attention.memory(torch.from_numpy(latents)).contiguous().numpy()
        start = self.start.with_room(len(latents))
        kernels.linear(start, latents)
        hidden, cell, read = _zeros(3, _SLOTS, self.exact_output.shape[1])
        row, length = _zeros(2, _SLOTS, dtype=torch.int64)
        slots = Slots(row, length, hidden, cell, read if self.attention else hidden)
        layers = self.recurrent.with_room(_SLOTS), self.output.with_room(_SLOTS)
        tokens = np.full((len(latents), MAX_LENGTH - 1), PAD)
        kernels.decode(*layers, self.exact_output, self.doubt, slots, start.out, memory, tokens)
        return tokens


class CompiledEncoder:
    """Reads as `Encoder` does, in fp32. In int8 its vectors would be over 1% off."""

    @torch.no_grad()
    @repeatable()
    def __init__(self, encoder: Encoder) -> None:
        units, self.directions = encoder.gru.hidden_size, []
        for for_word, recurrent, input_bias, hidden_bias in encoder.gru.all_weights:
            from_word = encoder.embedding.weight @ for_word.T + input_bias
            for_gates, for_candidate = from_word.tensor_split([2 * units], dim=1)
            bias = torch.cat([hidden_bias + functional.pad(for_gates, (0, units)), for_candidate], dim=1)
            self.directions.append(Layer(recurrent, bias).with_room(_SLOTS))
        self.score = encoder.score.weight[0].detach().clone().numpy()
        self.room = _zeros(_SLOTS, units), _zeros(_SLOTS, MAX_LENGTH, encoder.width)

    def read(self, data: Dataset, utterances: np.ndarray) -> Tensor:
        distinct = np.unique(utterances[utterances >= 0])
        order = np.argsort(-data.lengths[distinct])
        text = data.host_tokens[distinct[order]], data.lengths[distinct[order]]
        vectors = _zeros(len(distinct) + 1, len(self.score))  # The last stays zero, for -1.
        kernels.encode(
            tuple(self.directions), self.score, np.float32(SCORE_LIMIT), *text, *self.room, vectors
        )
        rows = np.where(utterances < 0, -1, np.argsort(order)[np.searchsorted(distinct, utterances)])
        return torch.from_numpy(vectors[rows]).flatten(1)
