"""Losses whose stock gradients are slow on a CPU."""

from typing import Any

import torch
from torch import Tensor


class _WeightedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        probs = logits.softmax(1, dtype=torch.float32)
        chosen = probs.gather(1, targets[:, None])
        ctx.kept = probs.scatter_(1, targets[:, None], chosen - 1), weights, logits.dtype
        return -(chosen[:, 0].clamp_min(torch.finfo(torch.float32).tiny).log() * weights).sum()

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor, None, None]:
        residuals, weights, dtype = ctx.kept
        return residuals.mul_((d_loss * weights)[:, None]).to(dtype), None, None


def weighted_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The sum over tokens of weight × cross-entropy, for logits [tokens, words]."""
    return _WeightedCrossEntropy.apply(logits, targets, weights)
