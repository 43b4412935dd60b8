"""Blends of RL checkpoints: the weighted mean of what they trained, scored as the stages score an epoch."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from tcup.data.corpus import DATABASE, Corpus
from tcup.files import link
from tcup.latent.dataset import Dataset
from tcup.latent.inference import Responder
from tcup.latent.model import LatentActionModel, PriorHeads
from tcup.latent.trainer import PackScorer
from tcup.nets.checkpoint import load_weights, save_layered
from tcup.nets.runtime import Workers
from tcup.nets.sentences import ENCODER, copy_encoder
from tcup.protocol.resamples import write_resamples

_HEAD = "prior."


class Blender:
    """For checkpoints that started from `parent`."""

    def __init__(self, parent: Path, corpus: Corpus) -> None:
        self._parent, self._model = parent, LatentActionModel.load(parent)
        self._start = self._weights(parent)
        self._data = Dataset.of(corpus.split("validation"), self._model.vocabulary, torch.device("cpu"))
        self._score = PackScorer(corpus, self._data, self._model.vocabulary)
        self._heads_only = Responder(self._model, self._data, frozen_encoder=True)
        """It encodes each context once, for all the blends that have the parent's encoder."""

    def __call__(
        self, checkpoints: Sequence[Path], weights: Sequence[float], into: Path
    ) -> Mapping[str, float]:
        ends = [self._weights(each) for each in checkpoints]
        # Found by comparing, since a checkpoint that holds every weight does not say which it trained.
        trained = [
            name
            for name, start in self._start.items()
            if name.startswith(_HEAD) or not all(torch.equal(end[name], start) for end in ends)
        ]
        mean = {name: weighted_mean([end[name] for end in ends], weights) for name in trained}
        self._model.load_state_dict(self._start | mean)
        if heads_only := all(name.startswith(_HEAD) for name in trained):
            save_layered(into, self._parent, mean)
            copy_encoder(self._parent / ENCODER, into)
        else:
            self._model.save(into)
        link(self._parent / DATABASE, into / DATABASE)

        responder = self._heads_only if heads_only else Responder(self._model, self._data)
        [tokens] = responder.tokens(PriorHeads.copies(self._model.prior), Workers())
        [validation] = self._score(tokens)
        write_resamples(into, validation.breakdown)
        return validation.metrics

    def _weights(self, checkpoint: Path) -> dict[str, Tensor]:
        load_weights(checkpoint, self._model)
        return {name: value.clone() for name, value in self._model.state_dict().items()}


def weighted_mean(tensors: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    terms = [weight * tensor.double() for tensor, weight in zip(tensors, weights, strict=True)]
    return torch.stack(terms).sum(0).to(tensors[0].dtype)
