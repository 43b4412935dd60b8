"""The inner loops of RL on a CPU, which Numba compiles for the processor at hand and caches.

Users need no compiler. The products need an x86 processor with AVX2 or later, and a row's sums do not depend
on the other rows. The loops allocate nothing, check no bounds and take every number to be finite:
`compiled.py` prepares their arguments. They share one file, as Numba's cache watches only a function's own.
"""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, codegen

from tcup.nets.vocabulary import END, PAD, START

_CONFIG: Any = numba.config
_FEATURES = codegen.get_host_cpu_features() if _CONFIG.CPU_FEATURES is None else _CONFIG.CPU_FEATURES
AVAILABLE = "+avx2" in _FEATURES and not _CONFIG.DISABLE_JIT
_VNNI = "+avx512vnni" in _FEATURES or "+avxvnni" in _FEATURES
# A product is computed in tiles whose sums fit in the registers. A lane holds one float, or four bytes.
_LANES, _VECTORS, TILE_ROWS = (16, 4, 6) if "+avx512vnni" in _FEATURES else (8, 2, 4)
TILE_COLUMNS = _LANES * _VECTORS
ZERO = 128
"""The unsigned byte that stands for an input of zero."""
_f32 = np.float32
_intrinsic: Any = extending.intrinsic


class Linear(NamedTuple):
    """A layer in int8 or fp32, with room for some rows. Each row chooses which row of `bias` it gets."""

    panels: np.ndarray
    """[columns / TILE_COLUMNS, lanes of an input row, TILE_COLUMNS] the weights."""
    zero: np.ndarray
    """[columns] the sums that inputs of zero give."""
    scale: np.ndarray
    bias: np.ndarray
    inputs: np.ndarray
    input_scale: np.ndarray
    bias_row: np.ndarray
    out: np.ndarray


class Slots(NamedTuple):
    """The responses that are being written."""

    row: np.ndarray
    length: np.ndarray
    hidden: np.ndarray
    cell: np.ndarray
    read: np.ndarray
    """What the output layer reads. Without attention, it is `hidden` itself."""


def _compiled(function: Callable[..., Any]) -> Any:
    # Without `_nrt`, no time is spent on counting references.
    options: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "nogil": True, "_nrt": False}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder can be written to, so each process compiles it again.
        return numba.njit(**options)(function)


@_compiled
def decode(
    recurrent: Linear,
    output: Linear,
    exact_output: np.ndarray,
    doubt: np.float32,
    slots: Slots,
    starts: np.ndarray,
    memory: np.ndarray,
    tokens: np.ndarray,
) -> None:
    """Write a response into each row of `tokens`. When one ends, the next takes its slot.

    A row of `starts` has what its latent adds to the gates, and then the first hidden state before its tanh.
    """
    row, length, hidden, cell, read = slots
    word, units, busy, begun = recurrent.bias_row, hidden.shape[1], 0, 0
    while busy or begun < len(tokens):
        while busy < len(hidden) and begun < len(tokens):
            row[busy], length[busy], word[busy], initial = begun, 0, START, starts[begun, 4 * units :]
            for unit in range(units):
                hidden[busy, unit], cell[busy, unit] = _tanh(initial[unit]), 0
            busy, begun = busy + 1, begun + 1

        linear(recurrent, hidden[:busy])
        for slot in range(busy):
            _lstm_cell(recurrent.out[slot], starts[row[slot]], hidden[slot], cell[slot])
            if memory.shape[1]:
                _attend(hidden[slot], memory[row[slot]], read[slot])
        linear(output, read[:busy])

        for slot in range(busy - 1, -1, -1):
            margin = doubt * output.input_scale[slot]
            word[slot] = _best_word(output.out[slot], margin, read[slot], exact_output, output.bias[0])
            if word[slot] != END:
                tokens[row[slot], length[slot]] = word[slot]
                length[slot] += 1
            if word[slot] == END or length[slot] == tokens.shape[1]:
                busy -= 1
                row[slot], length[slot], word[slot] = row[busy], length[busy], word[busy]
                for unit in range(units):
                    hidden[slot, unit], cell[slot, unit] = hidden[busy, unit], cell[busy, unit]


@_compiled
def _lstm_cell(gates: np.ndarray, from_latent: np.ndarray, hidden: np.ndarray, cell: np.ndarray) -> None:
    units = len(cell)
    for index in range(4 * units):
        gates[index] += from_latent[index]
    enter, forget, candidate, leave = gates, gates[units:], gates[2 * units :], gates[3 * units :]
    for unit in range(len(cell)):
        cell[unit] = _sigmoid(forget[unit]) * cell[unit] + _sigmoid(enter[unit]) * _tanh(candidate[unit])
    for unit in range(len(cell)):
        hidden[unit] = _sigmoid(leave[unit]) * _tanh(cell[unit])


@_compiled
def encode(
    directions: tuple[Linear, Linear],
    score: np.ndarray,
    limit: np.float32,
    tokens: np.ndarray,
    lengths: np.ndarray,
    hidden: np.ndarray,
    states: np.ndarray,
    vectors: np.ndarray,
) -> None:
    """As `Encoder.forward`, for rows that come longest first. `hidden` and `states` are room for a few."""
    units = hidden.shape[1]
    for first in range(0, len(tokens), len(hidden)):
        some = slice(first, first + len(hidden))
        _run_gru(directions[0], tokens[some], lengths[some], 0, hidden, states)
        _run_gru(directions[1], tokens[some], lengths[some], 1, hidden, states)
        for row, length in enumerate(lengths[some]):
            vector, own, total = vectors[first + row], states[row], _f32(0)
            for step in range(length):
                weight = np.exp(limit * _tanh(_dot(own[step], score) / limit))
                total += weight
                for unit in range(2 * units):
                    vector[unit] += weight * own[step, unit]
            for unit in range(2 * units):
                vector[unit] = vector[unit] / total + own[length - 1 if unit < units else 0, unit]


@_compiled
def _run_gru(
    layer: Linear,
    tokens: np.ndarray,
    lengths: np.ndarray,
    backward: int,
    hidden: np.ndarray,
    states: np.ndarray,
) -> None:
    """Fill this direction's half of states [rows, steps, 2 * units].

    A word's bias has its part of the two gates, the candidate's hidden bias, and its part of the candidate.
    """
    busy, units = len(tokens), hidden.shape[1]
    hidden[:] = 0
    for step in range(lengths[0]):
        while lengths[busy - 1] <= step:
            busy -= 1
        for row in range(busy):
            layer.bias_row[row] = tokens[row, lengths[row] - 1 - step if backward else step]
        linear(layer, hidden[:busy])
        for row in range(busy):
            _gru_cell(layer.out[row], layer.bias[layer.bias_row[row], 3 * units :], hidden[row])
            state = states[row, lengths[row] - 1 - step if backward else step, backward * units :]
            for unit in range(units):
                state[unit] = hidden[row, unit]


@_compiled
def _gru_cell(gates: np.ndarray, from_word: np.ndarray, hidden: np.ndarray) -> None:
    units = len(hidden)
    reset, update, carried = gates, gates[units:], gates[2 * units :]
    for unit in range(units):
        candidate = _tanh(from_word[unit] + _sigmoid(reset[unit]) * carried[unit])
        hidden[unit] = candidate + _sigmoid(update[unit]) * (hidden[unit] - candidate)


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
    logits: np.ndarray, margin: np.float32, read: np.ndarray, output: np.ndarray, bias: np.ndarray
) -> int:
    """The word with the highest logit. If others are within `margin` of it, fp32 decides between them."""
    logits = logits[: len(output)]
    highest, close, best = logits[0], np.int32(0), np.int32(0)
    for word in range(len(logits)):
        highest = _larger(highest, logits[word])
    for word in range(len(logits)):
        near = np.int32(logits[word] >= highest - margin)
        close, best = np.int32(close + near), np.int32(best + near * np.int32(word))
    if close == 1:
        return int(best)
    winner, best_logit = END, _f32(-1e30)
    for word in range(len(logits)):
        if logits[word] >= highest - margin:
            logit = _dot(read, output[word]) + bias[word]
            if logit > best_logit:
                winner, best_logit = word, logit
    return winner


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
def count_points(
    tables: tuple[np.ndarray, ...],
    turns: np.ndarray,
    bits: np.ndarray,
    others: np.ndarray,
    points: np.ndarray,
) -> None:
    """Write `Tasks.points` into points [systems, turns]."""
    steps, distance, counted, offering, requested, matching, next_offer = tables
    for system, row in np.ndindex(points.shape):
        turn, offer, provided = turns[row], 0, 0
        for step in range(steps[turn]):
            away = distance[turn, step]
            said = (others[system, row + away] if away else bits[system, row]) & counted[turn, step]
            if said & offering[turn]:
                offer = next_offer[turn + away, offer]
            provided |= int(said)
        points[system, row] = matching[turn, offer] * (1 if requested[turn] & ~provided else 2)


@_compiled
def linear(layer: Linear, values: np.ndarray) -> None:
    """Apply the layer to values [rows, inputs], into `layer.out`."""
    for row in range(len(values)):
        layer.input_scale[row] = _quantise(values[row], layer.inputs[row])
    for panel in range(len(layer.panels)):
        for row in range(0, len(values), TILE_ROWS):
            _tile(layer, row, panel)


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
        inputs[index] = np.int32(values[index] * factor + _f32(ZERO + 0.5))
    return largest / _f32(127)


@_intrinsic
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


@_intrinsic
def _tile(typing: Any, layer: Any, first_row: Any, panel: Any) -> Any:
    """For TILE_ROWS rows and a panel's columns: out = (inputs · panel - zero) * both scales + bias."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        fields = zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True)
        layer: Any = Linear(*(context.make_array(kind)(context, builder, each) for kind, each in fields))
        first_row, panel = values[1:]
        number, lane = panel.type, context.get_data_type(signature.args[0][0].dtype)
        sums, floats = ir.VectorType(lane, _LANES), ir.VectorType(ir.FloatType(), _LANES)

        def pointer(array: Any, kind: ir.Type, line: ir.Value, place: ir.Value) -> ir.Value:
            """To item `place` of that line of the array's last axis, taken as items of this kind."""
            width = cgutils.unpack_tuple(builder, array.shape)[-1]
            start = builder.bitcast(builder.gep(array.data, [builder.mul(line, width)]), kind.as_pointer())
            return builder.gep(start, [place])

        def load(array: Any, kind: ir.Type, line: ir.Value, place: ir.Value) -> ir.Value:
            return builder.load(pointer(array, kind, line, place), align=4)

        def spread(value: ir.Value) -> ir.Value:
            first = builder.insert_element(ir.VectorType(value.type, _LANES)(None), value, number(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _LANES)(None))

        rows = [builder.add(first_row, number(each)) for each in range(TILE_ROWS)]
        columns = [
            builder.add(builder.mul(panel, number(_VECTORS)), number(each)) for each in range(_VECTORS)
        ]
        totals = {key: cgutils.alloca_once_value(builder, sums(None)) for key in product(rows, columns)}
        biases = {}
        for row, column in totals:  # Fetched now, they reach the cache while the sums are made.
            biases[row, column] = pointer(
                layer.bias, floats, load(layer.bias_row, number, number(0), row), column
            )
            for wanted in (biases[row, column], pointer(layer.out, floats, row, column)):
                _call(builder, "llvm.prefetch.p0", ir.VoidType(), wanted, *map(ir.IntType(32), (0, 3, 1)))
        depth = builder.extract_value(layer.panels.shape, 1)
        with cgutils.for_range(builder, depth) as loop:
            line = builder.add(builder.mul(panel, depth), loop.index)
            weights = [load(layer.panels, sums, line, number(each)) for each in range(_VECTORS)]
            for row in rows:
                inputs = spread(load(layer.inputs, lane, row, loop.index))
                for column, weight in zip(columns, weights, strict=True):
                    total = totals[row, column]
                    builder.store(_multiply_add(builder, builder.load(total), inputs, weight), total)

        for (row, column), total in totals.items():
            exact = builder.load(total) if sums == floats else builder.sitofp(builder.load(total), floats)
            input_scale = spread(load(layer.input_scale, ir.FloatType(), number(0), row))
            scale = builder.fmul(input_scale, load(layer.scale, floats, number(0), column))
            bias = builder.load(biases[row, column], align=4)
            zero = load(layer.zero, floats, number(0), column)
            out = _multiply_add(builder, bias, builder.fsub(exact, zero), scale)
            builder.store(out, pointer(layer.out, floats, row, column), align=4)

    return numba.void(layer, numba.intp, numba.intp), generate
