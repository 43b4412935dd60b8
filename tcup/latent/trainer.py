"""What TCUP's two stages have in common: their data, their noise and their validation."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from tcup.data.multiwoz import Corpus
from tcup.latent.dataset import Dataset
from tcup.latent.inference import Responder
from tcup.latent.model import LatentActionModel
from tcup.latent.policy import save_policy
from tcup.nets.runtime import Runtime
from tcup.nets.settings import TrainingSettings
from tcup.nets.training import Trainer, Validation
from tcup.nets.workers import Workers
from tcup.protocol.trainable import Breakdown
from tcup.scoring.multiwoz.scorer import Scorer, scores_from_counts


class LatentTrainer(Trainer):
    model: LatentActionModel
    frozen_encoder = False

    def __init__(
        self,
        model: LatentActionModel,
        settings: TrainingSettings,
        corpus: Corpus,
        runtime: Runtime,
        workers: Workers,
    ) -> None:
        super().__init__(settings, runtime, workers)
        self.model, self.corpus = model.to(runtime.device), corpus
        self.data = Dataset.of(corpus.split("train"), model.vocabulary, runtime.device)
        self.turns = len(self.data)
        self.noise = torch.Generator(runtime.device)

    def seed_epoch(self, seed: int, epoch: int) -> np.random.Generator:
        """Seed the noise, and give the generator of the epoch's order."""
        order = np.random.default_rng([seed, epoch])
        self.noise.manual_seed(int(order.integers(1 << 62)))
        return order

    @cached_property
    def _validation(self) -> tuple[Responder, Scorer]:
        data = Dataset.of(self.corpus.split("validation"), self.model.vocabulary, self.runtime.device)
        return Responder(self.model, data, self.frozen_encoder), Scorer(self.corpus, "validation")

    def validate(self) -> Validation:
        responder, scorer = self._validation
        responses = responder.responses(self.workers)
        return Validation(scorer.score(responses), Breakdown(scorer.counts(responses), scores_from_counts))

    def save(self, folder: Path) -> None:
        save_policy(folder, self.model, self.corpus)
