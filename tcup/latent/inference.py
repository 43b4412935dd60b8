"""What a model says for a whole split: the greedy decoding of its prior's mode.

This runs in fp32, on one thread and in fixed chunks, so a checkpoint gives the same responses in
training, on several workers and in `tcup evaluate`.
"""

import numpy as np
import torch
from torch import Tensor

from tcup.latent.dataset import Dataset, chunks
from tcup.latent.greedy import GreedyDecoder
from tcup.latent.model import LatentActionModel
from tcup.nets.runtime import repeatable
from tcup.nets.workers import Workers

CHUNK = 512
_ACTIVE_VARIANCE = 0.01


class Responder:
    def __init__(self, model: LatentActionModel, data: Dataset, frozen_encoder: bool = False) -> None:
        """With a frozen encoder, each context is encoded once however often the split is answered."""
        self.model, self.data = model, data
        self.chunks = chunks(np.arange(len(data)), CHUNK)
        self._contexts: dict[int, Tensor] | None = {} if frozen_encoder else None

    @torch.no_grad()
    def _modes(self, turns: np.ndarray) -> Tensor:
        contexts = {} if self._contexts is None else self._contexts
        if turns[0] not in contexts:
            contexts[turns[0]] = self.model.read_context(self.data, turns)
        features = self.data.features[self.data.on_device(turns)]
        return self.model.family.mode(self.model.prior(contexts[turns[0]], features))

    def latents(self) -> np.ndarray:
        """[turns, width]"""
        with repeatable():
            return torch.cat([self._modes(turns) for turns in self.chunks]).cpu().numpy()

    def responses(self, workers: Workers | None = None) -> list[str]:
        with repeatable():
            decode = GreedyDecoder(self.model.decoder)
            decoded = (workers or Workers()).map(lambda turns: decode(self._modes(turns)), self.chunks)
        return [" ".join(self.model.vocabulary.decode(row)) for tokens in decoded for row in tokens.tolist()]


def active_share(latents: np.ndarray) -> float:
    """The share of latent dimensions that vary from turn to turn. Near 0, the latent has collapsed."""
    return float((latents.var(axis=0) > _ACTIVE_VARIANCE).mean())
