"""From an encoded context to a distribution over latents: for one model, and for a pack of trials."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tcup.data.multiwoz import FEATURES
from tcup.nets.runtime import round_up

_ROW_MULTIPLE = 32


def _joined(utterances: Tensor, features: Tensor) -> Tensor:
    joined = torch.cat([utterances, features.to(utterances.dtype)], dim=1)
    return functional.pad(joined, (0, 0, 0, round_up(len(joined), _ROW_MULTIPLE) - len(joined)))


class Head(nn.Module):
    """From encoded utterances and a turn's features to a distribution over latents."""

    def __init__(self, utterances: int, hidden: int, parameters: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(utterances + FEATURES, hidden), nn.GELU(), nn.Linear(hidden, parameters)
        )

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
    return torch.baddbmm(bias[..., None], weight, inputs.mT).mT
