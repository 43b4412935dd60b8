"""What a model says for a whole split: the greedy decoding of its prior's mode.

This runs in fp32, on one thread and in fixed chunks, so a checkpoint gives the same responses in
training, on several workers and in `tcup evaluate`.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tcup.latent.dataset import MAX_LENGTH, Dataset, chunks
from tcup.latent.greedy import greedy_decoder
from tcup.latent.heads import PriorHeads
from tcup.latent.model import LatentActionModel
from tcup.nets.runtime import repeatable
from tcup.nets.workers import Workers

CHUNK = 512
_GPU_ROWS = 1 << 17
"""Responses that a GPU decodes at once."""
_ACTIVE_VARIANCE = 0.01


class Responder:
    def __init__(self, model: LatentActionModel, data: Dataset, frozen_encoder: bool = False) -> None:
        """With a frozen encoder, each context is encoded once however often the split is answered."""
        self.model, self.data = model, data
        rows = CHUNK if data.device.type == "cpu" else _GPU_ROWS
        self.chunks = chunks(np.arange(len(data)), min(rows, 16 * CHUNK))
        self.trials_at_once = max(1, rows // len(self.chunks[0])) if rows > CHUNK else 1
        self._contexts: dict[int, Tensor] | None = {} if frozen_encoder else None

    @torch.no_grad()
    def _modes(self, priors: PriorHeads, turns: np.ndarray) -> Tensor:
        contexts = {} if self._contexts is None else self._contexts
        if turns[0] not in contexts:
            contexts[turns[0]] = self.model.read_context(self.data, turns)
        features = self.data.features[self.data.on_device(turns)]
        return self.model.family.mode(priors(contexts[turns[0]], features))

    def latents(self) -> np.ndarray:
        """[turns, width]"""
        priors = PriorHeads.copies(self.model.prior)
        with repeatable():
            return torch.cat([self._modes(priors, turns)[0] for turns in self.chunks]).cpu().numpy()

    def tokens(self, priors: PriorHeads, workers: Workers) -> Iterator[Tensor]:
        """[trials, turns, MAX_LENGTH] for a few trials at a time, each with its own prior."""
        decode = greedy_decoder(self.model.decoder)

        def answer(some: PriorHeads, turns: np.ndarray) -> Tensor:
            tokens = decode(self._modes(some, turns))
            tokens = functional.pad(tokens, (0, MAX_LENGTH - tokens.shape[-1]))
            return tokens if workers.size == 1 else tokens.cpu()

        for first in range(0, len(priors), self.trials_at_once):
            with repeatable():
                parts = workers.map(
                    partial(answer, priors.only(slice(first, first + self.trials_at_once))), self.chunks
                )
            yield torch.cat(parts, dim=1).to(self.data.device)

    def responses(self, workers: Workers | None = None) -> list[str]:
        [[tokens]] = self.tokens(PriorHeads.copies(self.model.prior), workers or Workers())
        return [" ".join(self.model.vocabulary.decode(row)) for row in tokens.tolist()]


def active_share(latents: np.ndarray) -> float:
    """The share of latent dimensions that vary from turn to turn. Near 0, the latent has collapsed."""
    return float((latents.var(axis=0) > _ACTIVE_VARIANCE).mean())
