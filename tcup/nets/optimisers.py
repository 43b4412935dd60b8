"""Muon (Jordan et al., 2024) for one model, and Adam for a pack in which each trial has its own rate.

Torch's own Muon needs a second optimiser beside it, and always multiplies in bf16, which is very
slow on a processor without it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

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


_FUSED_UPDATE: dict[str, Any] = {
    "fused": True,
    "lr": 1.0,
    "weight_decay": 1.0,
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
}
_MOMENTS = ("exp_avg", "exp_avg_sq")


def clip_each(parameters: Sequence[Tensor], trials: int, limit: float) -> None:
    """Scale each trial's gradient down to a norm of at most `limit`."""
    gradients = [each.grad.view(trials, -1) for each in parameters if each.grad is not None]
    norms = torch.stack([torch.linalg.vector_norm(each, dim=1) for each in gradients], dim=1)
    scale = (limit / (torch.linalg.vector_norm(norms, dim=1, keepdim=True) + 1e-6)).clamp_max(1)
    for gradient in gradients:
        gradient.mul_(scale)


class PackAdam(torch.optim.Optimizer):
    """Adam with a rate for each trial.

    Every tensor holds its trials one after another, so a pack of one can have any model's own parameters.
    """

    def __init__(self, parameters: Sequence[Tensor], trials: int) -> None:
        super().__init__(parameters, {"lr": parameters[0].new_zeros(trials, 1)})
        self.parameters, self.steps = parameters, 0
        for each in parameters:
            self.state[each] = {name: torch.zeros_like(each).view(trials, -1) for name in _MOMENTS}
        self._updates = {each: torch.zeros_like(each).view(trials, -1) for each in parameters}

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        rate = self.param_groups[0]["lr"]
        moved = [each for each in self.parameters if each.grad is not None]
        means, squares = ([self.state[each][name] for each in moved] for name in _MOMENTS)
        updates = [self._updates[each] for each in moved]
        gradients = [each.grad.view(len(rate), -1) for each in moved if each.grad is not None]
        steps = list(rate.new_full((len(moved),), self.steps, dtype=torch.float32))
        # Torch's fused kernel has one rate. With a rate and a decay of 1, it overwrites what it is given with
        # Adam's update, which each trial then scales.
        adamw(updates, gradients, means, squares, [], steps, **_FUSED_UPDATE)
        for each, update in zip(moved, updates, strict=True):
            each.view_as(update).addcmul_(update, rate)
        self.steps += 1

    def trial_state(self, trial: int) -> dict[str, Tensor]:
        """One trial's moments and step count, under the names that torch's Adam gives them."""
        return {
            f"{index}.{name}": tensor
            for index, each in enumerate(self.parameters)
            for name, tensor in [
                ("step", torch.tensor(float(self.steps))),
                *((name, moment[trial]) for name, moment in self.state[each].items()),
            ]
        }

    def restore(self, trial: int, state: Mapping[str, Tensor]) -> None:
        self.steps = int(state["0.step"])
        for index, each in enumerate(self.parameters):
            for name, moment in self.state[each].items():
                moment[trial] = state[f"{index}.{name}"].flatten()

    def moved_to(self, parameters: Sequence[Tensor], trials: Sequence[int]) -> "PackAdam":
        """The optimiser of `parameters`, which hold only these trials."""
        smaller = PackAdam(parameters, len(trials))
        for new, old in enumerate(trials):
            smaller.restore(new, self.trial_state(old))
        return smaller
