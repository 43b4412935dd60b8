"""The families of latent distributions.

A distribution is a [rows, parameters] tensor and a latent a [rows, width] one, so the rest of the
model need not know the family. All-zero parameters are the standard one: N(0, I), or uniform.
"""

import math
from typing import Protocol

import torch
from torch import Tensor, nn

from tcup.latent.settings import CategoricalLatent, GaussianLatent

_MEMORY_SLOTS = 4
_LOG_VARIANCE_LIMIT = 10.0


class Family(Protocol):
    width: int
    parameters: int

    def noise(self, rows: int, generator: torch.Generator) -> Tensor:
        """[rows, width] for `sample`."""

    def sample(self, distribution: Tensor, noise: Tensor) -> Tensor:
        """A latent through which gradients reach the distribution."""

    def mode(self, distribution: Tensor) -> Tensor: ...

    def log_prob(self, distribution: Tensor, latent: Tensor) -> Tensor:
        """[rows]"""

    def kl(self, distribution: Tensor, other: Tensor) -> Tensor:
        """[rows] KL(distribution ‖ other)."""

    def memory(self, width: int) -> nn.Module:
        """A layer from latents to the [rows, slots, width] that a decoder attends to."""


class Gaussian:
    """The parameters are the means, then the log-variances."""

    def __init__(self, size: int) -> None:
        self.width = size
        self.parameters = 2 * size

    def _moments(self, distribution: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = distribution.chunk(2, dim=-1)
        return mean, log_variance.clamp(-_LOG_VARIANCE_LIMIT, _LOG_VARIANCE_LIMIT)

    def noise(self, rows: int, generator: torch.Generator) -> Tensor:
        return torch.randn(rows, self.width, generator=generator, device=generator.device)

    def sample(self, distribution: Tensor, noise: Tensor) -> Tensor:
        mean, log_variance = self._moments(distribution)
        return mean + (0.5 * log_variance).exp() * noise

    def mode(self, distribution: Tensor) -> Tensor:
        return self._moments(distribution)[0]

    def log_prob(self, distribution: Tensor, latent: Tensor) -> Tensor:
        mean, log_variance = self._moments(distribution)
        return -0.5 * ((latent - mean) ** 2 * (-log_variance).exp() + log_variance + math.log(math.tau)).sum(
            -1
        )

    def kl(self, distribution: Tensor, other: Tensor) -> Tensor:
        mean, log_variance = self._moments(distribution)
        other_mean, other_log_variance = self._moments(other)
        log_ratio = log_variance - other_log_variance
        distance = (mean - other_mean) ** 2 * (-other_log_variance).exp()
        return 0.5 * (log_ratio.exp() - log_ratio - 1 + distance).sum(-1)

    def memory(self, width: int) -> nn.Module:
        return nn.Sequential(
            nn.Linear(self.width, _MEMORY_SLOTS * width), nn.Unflatten(1, (_MEMORY_SLOTS, width))
        )


class Categorical:
    """The parameters are each variable's logits, and a latent is their one-hot vectors side by side."""

    def __init__(self, variables: int, classes: int) -> None:
        self.shape = (variables, classes)
        self.width = self.parameters = variables * classes

    def _log_probs(self, distribution: Tensor) -> Tensor:
        return distribution.unflatten(-1, self.shape).log_softmax(-1).flatten(-2)

    def noise(self, rows: int, generator: torch.Generator) -> Tensor:
        uniform = torch.rand(rows, self.width, generator=generator, device=generator.device)
        return -(-uniform.clamp_min(1e-20).log()).log()

    def sample(self, distribution: Tensor, noise: Tensor) -> Tensor:
        """Straight-through Gumbel-softmax: the decoder learns from one-hot vectors, as RL gives it."""
        soft = self._log_probs(distribution + noise).exp()
        return self.mode(distribution + noise) + (soft - soft.detach())

    def mode(self, distribution: Tensor) -> Tensor:
        logits = distribution.unflatten(-1, self.shape)
        return torch.zeros_like(logits).scatter_(-1, logits.argmax(-1, keepdim=True), 1.0).flatten(-2)

    def log_prob(self, distribution: Tensor, latent: Tensor) -> Tensor:
        return (self._log_probs(distribution) * latent).sum(-1)

    def kl(self, distribution: Tensor, other: Tensor) -> Tensor:
        log_probs = self._log_probs(distribution)
        return (log_probs.exp() * (log_probs - self._log_probs(other))).sum(-1)

    def memory(self, width: int) -> nn.Module:
        return _VariableEmbeddings(*self.shape, width)


class _VariableEmbeddings(nn.Module):
    def __init__(self, variables: int, classes: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.1 * torch.randn(variables, classes, width))

    def forward(self, latent: Tensor) -> Tensor:
        return torch.einsum("rvc,vcw->rvw", latent.unflatten(1, self.weight.shape[:2]), self.weight)


def family_of(settings: GaussianLatent | CategoricalLatent) -> Family:
    if isinstance(settings, GaussianLatent):
        return Gaussian(settings.size)
    return Categorical(settings.variables, settings.classes)
