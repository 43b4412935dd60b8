"""Muon (Jordan et al., 2024) for a model's hidden matrices, and AdamW for the rest.

Torch's own Muon needs a second optimiser beside it, and always multiplies in bf16, which is very
slow on a processor without it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_BY_WORD = ("embedding.weight", "generate.weight", "output.weight")
_MOMENTUM = 0.95
_ITERATIONS = 5
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ADAM_UPDATE_SIZE = 0.2
"""The usual root mean square of Adam's update. Matching it lets one rate serve both."""


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with every singular value brought near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _COEFFICIENTS
    matrix = matrix / matrix.norm().clamp_min(1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.AdamW):
    def __init__(
        self, matrices: Sequence[Tensor], others: Sequence[Tensor], dtype: torch.dtype, **adam: Any
    ) -> None:
        """With no `matrices` this is AdamW. `dtype` is that of the products."""
        super().__init__([*matrices, *others], **adam)
        self.matrices, self.dtype = matrices, dtype

    @classmethod
    def of(
        cls, named: Iterable[tuple[str, Tensor]], optimiser: str, dtype: torch.dtype, **adam: Any
    ) -> "Muon":
        """With the optimiser `muon`, every matrix is a hidden one, except those with a row for each word."""
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for name, weights in named:
            hidden = weights.dim() == 2 and not name.endswith(_BY_WORD)
            (matrices if hidden and optimiser == "muon" else others).append(weights)
        return cls(matrices, others, dtype, fused=True, **adam)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        group = self.param_groups[0]
        for matrix in self.matrices:
            if (gradient := matrix.grad) is None:
                continue
            state = self.state[matrix]
            if not state:
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(matrix))
            momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
            update = orthogonalised(gradient.lerp(momentum, _MOMENTUM).to(self.dtype))
            size = group["lr"] * _ADAM_UPDATE_SIZE * max(matrix.shape) ** 0.5
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            if isinstance(size, Tensor):  # Reading it on the host would stop a GPU.
                matrix.addcmul_(update, size, value=-1)
            else:
                matrix.add_(update, alpha=-size)
            matrix.grad = None  # So that AdamW passes over it.
        return super().step(closure)
