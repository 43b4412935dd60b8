"""Sequences of different lengths laid out step by step, with no padding between them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tcup.nets.runtime import round_up

ROW_MULTIPLE = 8
"""A step's product is computed for this multiple of rows."""
_TOKEN_MULTIPLE = 128


@dataclass(frozen=True)
class Packing:
    """The layout of torch's PackedSequence: every first token, longest row first, then every second one.

    A short tail of filler, which points at the first token of row 0, rounds the total up.
    """

    sizes: list[int]
    """How many rows reach each step."""
    tokens: int
    """The total without the filler."""
    order: Tensor
    """[rows] the rows from longest to shortest."""
    last: Tensor
    """[rows] where each row's last token is."""
    rows: Tensor
    """[slots] the row of each token."""
    steps: Tensor
    """[slots] its position in that row."""
    mirror: Tensor
    """[slots] where the token at the same distance from the row's end is."""
    real: Tensor
    """[slots] 1.0 for a token and 0.0 for filler."""
    padded: bool = False
    """Whether every row has a slot at every step."""

    @classmethod
    def of(cls, lengths: np.ndarray, device: torch.device) -> "Packing":
        """`lengths` are at least 1. The layout is worked out on the host, so a GPU never has to wait."""
        order = np.argsort(-lengths, kind="stable")
        place = np.argsort(order)
        alive = np.arange(lengths.max())[:, None] < lengths[order]
        steps, places = np.nonzero(alive)
        sizes = alive.sum(1)
        starts = np.cumsum(sizes) - sizes
        rows = order[places]
        filler = round_up(len(rows) + ROW_MULTIPLE, _TOKEN_MULTIPLE) - len(rows)

        def moved(array: np.ndarray, tail: int = 0) -> Tensor:
            return torch.from_numpy(np.concatenate([array, np.zeros(tail, array.dtype)])).to(
                device, non_blocking=True
            )

        return cls(
            sizes=sizes.tolist(),
            tokens=len(rows),
            order=moved(order),
            last=moved(starts[lengths - 1] + place),
            rows=moved(rows, filler),
            steps=moved(steps, filler),
            mirror=moved(starts[lengths[rows] - 1 - steps] + places, filler),
            real=moved(np.ones(len(rows), np.float32), filler),
        )

    @classmethod
    def with_padding(cls, lengths: Tensor, width: int) -> "Packing":
        """A layout whose shapes do not depend on the lengths, worked out on the device, for a CUDA graph."""
        count, order = len(lengths), torch.arange(len(lengths), device=lengths.device)
        steps = torch.arange(width, device=lengths.device)[:, None].expand(width, count)
        return cls(
            sizes=[count] * width,
            tokens=count * width,
            order=order,
            last=(lengths - 1) * count + order,
            rows=order.repeat(width),
            steps=steps.flatten(),
            mirror=((lengths - 1 - steps) % width * count + order).flatten(),
            real=(steps < lengths).flatten().float(),
            padded=True,
        )

    def pack(self, padded: Tensor) -> Tensor:
        """[rows, steps, ...] to [slots, ...]."""
        if self.padded:
            return padded[:, : len(self.sizes)].transpose(0, 1).flatten(0, 1)
        return padded[self.rows, self.steps]

    def unpack(self, packed: Tensor) -> Tensor:
        """[slots, ...] to [rows, steps, ...], with zeros after each row's end unless it is `padded`."""
        if self.padded:
            return packed.unflatten(0, (len(self.sizes), -1)).transpose(0, 1)
        padded = packed.new_zeros(len(self.order), len(self.sizes), *packed.shape[1:])
        return padded.index_put((self.rows[: self.tokens], self.steps[: self.tokens]), packed[: self.tokens])
