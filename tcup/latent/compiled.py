"""The inner loops of RL on a CPU: the frozen decoder, in int8 or fp32, and the matching of n-grams.

Numba compiles them for the processor at hand and caches the result, so users need no compiler. The decoder
needs an x86 processor with AVX2 or later. Its sums do not depend on what else is in the batch.

All compiled code is in this file, because Numba's cache does not notice a change to another one.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic
from torch import Tensor

from tcup.latent.dataset import MAX_LENGTH
from tcup.latent.model import Decoder
from tcup.nets.runtime import repeatable, round_up
from tcup.nets.vocabulary import END, PAD, START

_CONFIG: Any = numba.config
_FEATURES = codegen.get_host_cpu_features() if _CONFIG.CPU_FEATURES is None else _CONFIG.CPU_FEATURES
AVAILABLE = "+avx2" in _FEATURES and not _CONFIG.DISABLE_JIT
_VNNI = "+avx512vnni" in _FEATURES or "+avxvnni" in _FEATURES
# A product is computed in tiles whose sums fit in the registers. A lane holds one float, or four bytes.
_LANES, _VECTORS, _TILE_ROWS = (16, 4, 6) if "+avx512vnni" in _FEATURES else (8, 2, 4)
_TILE_COLUMNS = _LANES * _VECTORS
_SLOTS = 24
"""Responses that are written side by side. Their states and the weights fit in the cache."""
_CHUNK = 1024
_LATENT_LIMIT = 1e6
_ZERO = 128
"""The unsigned byte that stands for an input of zero."""
_DOUBT = 16
"""In int8, words whose logits are within about this many rounding errors of the best are scored again."""
_f32 = np.float32


class _Matrix(NamedTuple):
    """inputs @ matrix.T is (sums - zero) * scale, where `_multiply` gives the sums from the panels."""

    panels: np.ndarray
    """[columns / _TILE_COLUMNS, lanes of an input row, _TILE_COLUMNS]"""
    zero: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray, int8: bool) -> "_Matrix":
        matrix = np.pad(matrix, [(0, -len(matrix) % _TILE_COLUMNS), (0, -matrix.shape[1] % 4)])
        zero, scale = np.zeros(len(matrix), _f32), np.ones(len(matrix), _f32)
        if int8:
            # AVX2 adds two neighbours' products in 16 bits, so the sum of their weights must fit a byte too.
            pairs = matrix[:, ::2] + matrix[:, 1::2]
            scale = np.abs(np.hstack([matrix, pairs])).max(1).clip(1e-20) / _f32(127)
            matrix = np.rint(matrix / scale[:, None]).astype(np.int8, order="C")
            zero, matrix = _ZERO * matrix.sum(1, dtype=_f32), matrix.view(np.int32)
        panels = matrix.reshape(-1, _TILE_COLUMNS, matrix.shape[1]).swapaxes(1, 2)
        return cls(_aligned(panels), _aligned(zero), _aligned(scale))


class _Weights(NamedTuple):
    table: np.ndarray
    """[words, 4 * hidden] what each word adds to the gates."""
    start: _Matrix
    """From a latent to what it adds to the gates, and then to the first hidden state before its tanh."""
    start_bias: np.ndarray
    recurrent: _Matrix
    output: _Matrix
    output_bias: np.ndarray
    exact_output: np.ndarray
    doubt: np.float32


class _Slots(NamedTuple):
    """The state of each response that is being written, and room to compute in."""

    row: np.ndarray
    length: np.ndarray
    hidden: np.ndarray
    cell: np.ndarray
    read: np.ndarray
    """What the output layer reads. Without attention, it is `hidden` itself."""
    inputs: np.ndarray
    scale: np.ndarray
    sums: np.ndarray
    gates: np.ndarray
    logits: np.ndarray

    @classmethod
    def of(cls, weights: _Weights, attention: bool) -> "_Slots":
        words, units = weights.exact_output.shape
        sum_type, lanes = weights.output.panels.dtype, weights.output.panels.shape[1]
        hidden, cell, read = _aligned(np.zeros((3, _SLOTS, units), _f32))
        columns = max(len(weights.recurrent.scale), len(weights.output.scale))
        return cls(
            row=np.zeros(_SLOTS, np.intp),
            length=np.zeros(_SLOTS, np.intp),
            hidden=hidden,
            cell=cell,
            read=read if attention else hidden,
            inputs=_aligned(np.zeros((_SLOTS, lanes), sum_type)).view(_f32 if sum_type == _f32 else np.uint8),
            scale=np.zeros(_SLOTS, _f32),
            sums=_aligned(np.zeros((_SLOTS, columns), sum_type)),
            gates=_aligned(np.zeros(4 * units, _f32)),
            logits=_aligned(np.zeros(words, _f32)),
        )


def _aligned(array: np.ndarray) -> np.ndarray:
    """A contiguous copy. Torch's memory starts on a cache line, so no vector lies across two."""
    return torch.tensor(np.ascontiguousarray(array)).numpy()


class CompiledDecoder:
    """Does what `GreedyDecoder` does. With `int8`, the two products of each word are in 8 bits."""

    @torch.no_grad()
    @repeatable()
    def __init__(self, decoder: Decoder, int8: bool) -> None:
        self.attention = decoder.attention
        words, initial = decoder.embedding.weight, decoder.initial[0].state_dict()
        for_inputs, recurrent, input_bias, hidden_bias = decoder.lstm.all_weights[0]
        for_word, for_latent = for_inputs.tensor_split([words.shape[1]], dim=1)
        output = decoder.output.weight.detach()
        # An input's rounding error is up to 1/254 of its row's largest, and a weight's is similar.
        doubt = _DOUBT * output.norm(dim=1).mean().item() / (127 * 6**0.5) if int8 else 0
        self.weights = _Weights(
            table=(words @ for_word.T).numpy(),
            start=_Matrix.of(torch.cat([for_latent, initial["weight"]]).numpy(), int8=False),
            start_bias=torch.cat([input_bias + hidden_bias, initial["bias"]]).numpy(),
            recurrent=_Matrix.of(recurrent.detach().numpy(), int8),
            output=_Matrix.of(output.numpy(), int8),
            output_bias=decoder.sayable_bias().clamp_min(-1e30).numpy(),
            exact_output=output.clone().numpy(),
            doubt=_f32(doubt),
        )

    def __call__(self, latents: Tensor) -> Tensor:
        rows, threads = latents.detach().flatten(0, -2).float(), torch.get_num_threads()
        parts = rows.tensor_split(max(threads, -(-len(rows) // _CHUNK)))
        with ThreadPoolExecutor(threads) as pool:
            each = pool.map if threads > 1 else map
            tokens = np.concatenate(list(each(self._decode, parts)))
        length = max(1, np.count_nonzero(tokens.any(0)))
        return torch.from_numpy(tokens[:, :length]).contiguous().unflatten(0, latents.shape[:-1])

    @torch.no_grad()
    def _decode(self, latents: Tensor) -> np.ndarray:
        weights, (rows, width) = self.weights, latents.shape
        # Compiled code takes every number to be finite. A trial that has diverged says nothing.
        finite = latents.abs().amax(1) < _LATENT_LIMIT
        padded = latents.new_zeros(round_up(rows, _TILE_ROWS), round_up(width, 4))
        padded[:rows, :width] = torch.where(finite[:, None], latents, 0)
        with torch.autocast("cpu", enabled=False):
            memory = self.attention.memory(padded[:, :width]) if self.attention else padded[:, :0, None]
        starts = latents.new_empty(len(padded), len(weights.start.scale)).numpy()
        _multiply(padded.numpy(), rows, weights.start.panels, starts)
        slots = _Slots.of(weights, attention=self.attention is not None)
        tokens = np.full((rows, MAX_LENGTH - 1), PAD)
        _write(weights, slots, np.flatnonzero(finite), starts, memory.contiguous().numpy(), tokens)
        return tokens


def _compiled(function: Callable[..., Any]) -> Any:
    # The loops allocate nothing, so they can do without counting references (`_nrt`).
    options: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "nogil": True, "_nrt": False}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder can be written to, so each process compiles it again.
        return numba.njit(**options)(function)


@_compiled
def _write(
    weights: _Weights,
    slots: _Slots,
    rows: np.ndarray,
    starts: np.ndarray,
    memory: np.ndarray,
    tokens: np.ndarray,
) -> None:
    """Fill these rows of `tokens`. When a response ends, the next one takes its slot."""
    recurrent, output = weights.recurrent, weights.output
    row_of, length, hidden, cell, read, inputs, scales, sums, gates, logits = slots
    busy = begun = 0
    while busy or begun < len(rows):
        while busy < len(hidden) and begun < len(rows):
            row_of[busy], length[busy] = rows[begun], 0
            _begin(starts[rows[begun]], weights.start_bias, hidden[busy], cell[busy])
            busy, begun = busy + 1, begun + 1

        for slot in range(busy):
            scales[slot] = _quantise(hidden[slot], inputs[slot])
        _multiply(inputs, busy, recurrent.panels, sums)
        for slot in range(busy):
            row = row_of[slot]
            word = tokens[row, length[slot] - 1] if length[slot] else START
            _scaled(sums[slot], scales[slot], recurrent, weights.table[word], gates)
            _lstm_cell(gates, starts[row], hidden[slot], cell[slot])
            if memory.shape[1]:
                _attend(hidden[slot], memory[row], read[slot])
            scales[slot] = _quantise(read[slot], inputs[slot])
        _multiply(inputs, busy, output.panels, sums)

        for slot in range(busy - 1, -1, -1):
            _scaled(sums[slot], scales[slot], output, weights.output_bias, logits)
            doubt = weights.doubt * scales[slot] * _f32(127)
            word = _best_word(logits, doubt, read[slot], weights.exact_output, weights.output_bias)
            if word != END:
                tokens[row_of[slot], length[slot]] = word
                length[slot] += 1
            if word == END or length[slot] == tokens.shape[1]:
                busy -= 1
                row_of[slot], length[slot] = row_of[busy], length[busy]
                for unit in range(hidden.shape[1]):
                    hidden[slot, unit], cell[slot, unit] = hidden[busy, unit], cell[busy, unit]


@_compiled
def _begin(start: np.ndarray, bias: np.ndarray, hidden: np.ndarray, cell: np.ndarray) -> None:
    for index in range(len(bias)):
        start[index] += bias[index]
    initial = start[4 * len(hidden) :]
    for unit in range(len(hidden)):
        hidden[unit], cell[unit] = _tanh(initial[unit]), 0


@_compiled
def _quantise(values: np.ndarray, inputs: np.ndarray) -> np.float32:
    """Write `values` as the inputs of a product, which are bytes or floats, and give their scale."""
    if inputs.itemsize > 1:
        for index in range(len(values)):
            inputs[index] = values[index]
        return _f32(1)
    largest = _f32(1e-20)
    for index in range(len(values)):
        largest = _larger(largest, abs(values[index]))
    factor = _f32(127) / largest
    for index in range(len(values)):
        inputs[index] = np.int32(values[index] * factor + _f32(_ZERO + 0.5))
    return largest / _f32(127)


@_compiled
def _scaled(sums: np.ndarray, scale: np.float32, matrix: _Matrix, bias: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(out)):
        out[index] = (_f32(sums[index]) - matrix.zero[index]) * (scale * matrix.scale[index]) + bias[index]


@_compiled
def _lstm_cell(gates: np.ndarray, from_latent: np.ndarray, hidden: np.ndarray, cell: np.ndarray) -> None:
    for index in range(len(gates)):
        gates[index] += from_latent[index]
    units = len(cell)
    enter, forget, candidate, leave = gates, gates[units:], gates[2 * units :], gates[3 * units :]
    for unit in range(len(cell)):
        cell[unit] = _sigmoid(forget[unit]) * cell[unit] + _sigmoid(enter[unit]) * _tanh(candidate[unit])
    for unit in range(len(cell)):
        hidden[unit] = _sigmoid(leave[unit]) * _tanh(cell[unit])


@_compiled
def _tanh(x: np.float32) -> np.float32:
    """Eigen's rational approximation, which is within 1e-6, and unlike the C library's can be vectorised."""
    x = min(max(x, _f32(-8)), _f32(8))
    square, above, below = x * x, _f32(1.394553628e-8), _f32(8.015776984e-7)
    for coefficient in (2.102733560e-5, 3.520756727e-3, 1.340216100e-1, 1.0):
        above = above * square + _f32(coefficient)
    for coefficient in (3.326951409e-4, 2.597254514e-2, 4.673548340e-1, 1.0):
        below = below * square + _f32(coefficient)
    return x * above / below


@_compiled
def _sigmoid(x: np.float32) -> np.float32:
    return _f32(0.5) + _f32(0.5) * _tanh(_f32(0.5) * x)


@_compiled
def _dot(first: np.ndarray, second: np.ndarray) -> np.float32:
    total = _f32(0)
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@_compiled
def _attend(hidden: np.ndarray, memory: np.ndarray, read: np.ndarray) -> None:
    """As `Attention.forward`, for one state."""
    highest, total = _f32(-1e30), _f32(0)
    read[:] = 0
    for part in memory:  # The softmax takes one pass, and rescales its sums whenever the highest score rises.
        score = _dot(hidden, part) / _f32(len(hidden) ** 0.5)
        kept, share = np.exp(min(highest - score, _f32(0))), np.exp(min(score - highest, _f32(0)))
        highest, total = max(highest, score), kept * total + share
        for unit in range(len(read)):
            read[unit] = kept * read[unit] + share * part[unit]
    for unit in range(len(read)):
        read[unit] = hidden[unit] + read[unit] / total


@_compiled
def _best_word(
    logits: np.ndarray, doubt: np.float32, read: np.ndarray, output: np.ndarray, bias: np.ndarray
) -> int:
    """The word with the highest logit. If others are within `doubt` of it, fp32 decides between them."""
    highest, close, best = logits[0], np.int32(0), np.int32(0)
    for word in range(len(logits)):
        highest = _larger(highest, logits[word])
    for word in range(len(logits)):
        near = np.int32(logits[word] >= highest - doubt)
        close, best = np.int32(close + near), np.int32(best + near * np.int32(word))
    if close == 1:
        return best
    best, best_logit = END, _f32(-1e30)
    for word in range(len(logits)):
        if logits[word] >= highest - doubt:
            logit = _dot(read, output[word]) + bias[word]
            if logit > best_logit:
                best, best_logit = word, logit
    return best


@_compiled
def count_matches(tokens: np.ndarray, references: np.ndarray, used: np.ndarray, shared: np.ndarray) -> None:
    """Add `rewards.matches` to shared [systems, turns, orders]. `used` has room for a reference.

    Bit n of `used`, and of `found`, says that the (n + 1)-gram that starts there has been paired off.
    """
    for system, turn in np.ndindex(tokens.shape[:2]):
        said, reference, counts = tokens[system, turn], references[turn], shared[system, turn]
        used[:] = 0
        for ours in range(len(said)):
            if said[ours] == PAD:
                break
            found = 0
            for theirs in range(len(reference)):
                if reference[theirs] == PAD:
                    break
                for n in range(min(len(counts), len(said) - ours, len(reference) - theirs)):
                    if said[ours + n] != reference[theirs + n] or said[ours + n] == PAD:
                        break
                    if not (found | used[theirs]) >> n & 1:
                        found, used[theirs] = found | 1 << n, used[theirs] | 1 << n
                        counts[n] += 1


@_compiled
def _multiply(inputs: np.ndarray, rows: int, panels: np.ndarray, sums: np.ndarray) -> None:
    """The products of the first `rows` rows. Both arrays are contiguous, and have room for whole tiles."""
    for panel in range(len(panels)):
        for row in range(0, rows, _TILE_ROWS):
            _tile(inputs, panels, sums, row, panel)


@intrinsic
def _larger(typing: Any, first: Any, second: Any) -> Any:
    """`max` for floats, in a form that a loop can be vectorised with."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        return _call(builder, "llvm.maxnum.f32", ir.FloatType(), *values)

    return numba.float32(numba.float32, numba.float32), generate


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _multiply_add(builder: ir.IRBuilder, total: ir.Value, inputs: ir.Value, weights: ir.Value) -> ir.Value:
    """total + inputs · weights in each lane. As bytes, inputs are unsigned and weights are signed."""
    if total.type.element == ir.FloatType():
        return _call(builder, f"llvm.fma.v{_LANES}f32", total.type, inputs, weights, total)
    if _VNNI:
        return _call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * _LANES}", total.type, total, inputs, weights)
    as_bytes, as_halves = ir.VectorType(ir.IntType(8), 32), ir.VectorType(ir.IntType(16), 16)
    factors = (builder.bitcast(each, as_bytes) for each in (inputs, weights))
    pairs = _call(builder, "llvm.x86.avx2.pmadd.ub.sw", as_halves, *factors)
    return builder.add(
        total, _call(builder, "llvm.x86.avx2.pmadd.wd", total.type, pairs, as_halves([1] * 16))
    )


@intrinsic
def _tile(typing: Any, inputs: Any, weights: Any, out: Any, row: Any, panel: Any) -> Any:
    """Write the tile of `out` that starts at this row and has this panel's columns."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        inputs, weights, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], values[:3], strict=True)
        )
        first_row, panel = values[3:]
        number, vector = panel.type, ir.VectorType(context.get_data_type(signature.args[2].dtype), _LANES)
        depth = builder.extract_value(weights.shape, 1)

        def address(array: Any, line: ir.Value, place: ir.Value) -> ir.Value:
            width = builder.extract_value(array.shape, len(array.shape.type) - 1)
            return builder.gep(array.data, [builder.add(builder.mul(line, width), place)])

        def vector_at(array: Any, line: ir.Value, place: ir.Value) -> ir.Value:
            return builder.bitcast(address(array, line, place), vector.as_pointer())

        rows = [builder.add(first_row, number(each)) for each in range(_TILE_ROWS)]
        columns = [number(each * _LANES) for each in range(_VECTORS)]
        totals = {key: cgutils.alloca_once_value(builder, vector(None)) for key in product(rows, columns)}
        as_lanes = vector.element.as_pointer()
        starts = {row: builder.bitcast(address(inputs, row, number(0)), as_lanes) for row in rows}
        with cgutils.for_range(builder, depth) as loop:
            line = builder.add(builder.mul(panel, depth), loop.index)
            loaded = [builder.load(vector_at(weights, line, column), align=4) for column in columns]
            for row in rows:
                lane = builder.load(builder.gep(starts[row], [loop.index]))
                first = builder.insert_element(vector(None), lane, number(0))
                spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _LANES)(None))
                for column, weight in zip(columns, loaded, strict=True):
                    total = totals[row, column]
                    builder.store(_multiply_add(builder, builder.load(total), spread, weight), total)
        for (row, column), total in totals.items():
            place = builder.add(builder.mul(panel, number(_TILE_COLUMNS)), column)
            builder.store(builder.load(total), vector_at(out, row, place), align=4)

    return numba.void(inputs, weights, out, numba.intp, numba.intp), generate
