"""What a model says, for a whole split or a live turn: the greedy decoding of its prior's mode.

This runs in fp32, on one thread and in fixed chunks, so on a CPU a checkpoint gives the same responses in
training, on several workers and in `tcup evaluate`.
"""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tcup.data.corpus import DATABASE, Corpus
from tcup.latent.dataset import MAX_LENGTH, Dataset, chunks
from tcup.latent.frozen import Frozen
from tcup.latent.model import LatentActionModel, PriorHeads
from tcup.nets.runtime import Runtime, Workers, repeatable

CHUNK = 512
_WORTH_COMPILING = 4 * CHUNK
"""A split with fewer turns is answered by torch's operators, which need no compiling."""
_ACTIVE_VARIANCE = 0.01


class Responder:
    """Answers every turn of a split."""

    def __init__(self, model: LatentActionModel, data: Dataset, frozen_encoder: bool = False) -> None:
        """With a frozen encoder, each context is encoded once however often the split is answered."""
        self.model, self.data = model, data
        self.chunks = chunks(np.arange(len(data)), CHUNK)
        self._contexts: dict[int, Tensor] | None = {} if frozen_encoder else None

    def _frozen(self) -> Frozen:
        """The model as it is now."""
        runtime = Runtime(self.data.device, torch.float32)
        return Frozen(self.model, runtime, compiled=len(self.data) >= _WORTH_COMPILING)

    @torch.no_grad()
    def _modes(self, frozen: Frozen, priors: PriorHeads, turns: np.ndarray) -> Tensor:
        contexts = {} if self._contexts is None else self._contexts
        if turns[0] not in contexts:
            contexts[turns[0]] = frozen.read_context(self.data, turns)
        features = self.data.features[self.data.on_device(turns)]
        return self.model.family.mode(priors(contexts[turns[0]], features))

    def latents(self) -> np.ndarray:
        """[turns, width]"""
        frozen, priors = self._frozen(), PriorHeads.copies(self.model.prior)
        with repeatable():
            return torch.cat([self._modes(frozen, priors, turns)[0] for turns in self.chunks]).cpu().numpy()

    def tokens(self, priors: PriorHeads, workers: Workers) -> Iterator[Tensor]:
        """[trials, turns, MAX_LENGTH] for trials that each have their own prior.

        A GPU takes them all at once. A CPU takes one at a time, and so rounds as it does for a checkpoint.
        """
        frozen, at_once = self._frozen(), len(priors) if self.data.tokens.is_cuda else 1

        def answer(some: PriorHeads, turns: np.ndarray) -> Tensor:
            tokens = frozen.decode(self._modes(frozen, some, turns))
            tokens = functional.pad(tokens, (0, MAX_LENGTH - tokens.shape[-1]))
            return tokens if workers.size == 1 else tokens.cpu()

        for first in range(0, len(priors), at_once):
            with repeatable():
                parts = workers.map(partial(answer, priors.only(slice(first, first + at_once))), self.chunks)
            yield torch.cat(parts, dim=1).to(self.data.device)

    def responses(self, workers: Workers | None = None) -> list[str]:
        [[tokens]] = self.tokens(PriorHeads.copies(self.model.prior), workers or Workers())
        return [" ".join(self.model.vocabulary.decode(row)) for row in tokens.tolist()]


def active_share(latents: np.ndarray) -> float:
    """The share of latent dimensions that vary from turn to turn. Near 0, the latent has collapsed."""
    return float((latents.var(axis=0) > _ACTIVE_VARIANCE).mean())


def save_policy(folder: Path, model: LatentActionModel, corpus: Corpus) -> None:
    """The database goes along, since a turn's features count its matches."""
    model.save(folder)
    shutil.copyfile(corpus.folder / DATABASE, folder / DATABASE)
