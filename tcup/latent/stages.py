"""Each stage from end to end: build its trainer, train, validate and hand over checkpoints."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from tcup.data.multiwoz import Corpus
from tcup.latent.dataset import Dataset, build_vocabulary
from tcup.latent.inference import Responder
from tcup.latent.model import LatentActionModel
from tcup.latent.policy import save_policy
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.settings import ReinforceSettings, StageSettings, SupervisedSettings
from tcup.latent.supervised import SupervisedTrainer
from tcup.latent.trainer import Trainer
from tcup.nets.checkpoint import load_weights
from tcup.nets.runtime import Runtime
from tcup.nets.workers import Workers
from tcup.scoring.multiwoz import Scorer


class Validation(NamedTuple):
    epoch: int
    metrics: dict[str, float]
    counts: np.ndarray
    """The scores' counts by dialogue, for resampling."""


@dataclass
class Training:
    trainer: Trainer
    corpus: Corpus
    settings: StageSettings
    seed: int
    frozen_encoder: bool = False
    epochs_done: int = 0

    def resume(self, epoch: int, checkpoint: Path, state: Path) -> None:
        load_weights(checkpoint, self.trainer.model)
        self.trainer.load_state(state)
        self.epochs_done = epoch

    def save(self, folder: Path) -> None:
        save_policy(folder, self.trainer.model, self.corpus)

    def validations(self) -> Iterator[Validation]:
        """Train the remaining epochs, and validate whenever a checkpoint is due."""
        trainer, settings = self.trainer, self.settings
        validation = Dataset.of(
            self.corpus.split("validation"), trainer.model.vocabulary, trainer.runtime.device
        )
        responder = Responder(trainer.model, validation, self.frozen_encoder)
        scorer = Scorer(self.corpus, "validation")
        for epoch in range(self.epochs_done + 1, settings.epochs + 1):
            started = time.perf_counter()
            terms = trainer.run_epoch(self.seed, epoch)
            terms["turns_per_second"] = len(trainer.data) / (time.perf_counter() - started)
            self.epochs_done = epoch
            if epoch % settings.validate_every == 0 or epoch == settings.epochs:
                responses = responder.responses(trainer.workers)
                yield Validation(epoch, scorer.score(responses) | terms, scorer.counts(responses))


def supervised_training(
    settings: SupervisedSettings, corpus: Corpus, seed: int, runtime: Runtime, workers: Workers
) -> Training:
    turns = corpus.split("train")
    vocabulary = build_vocabulary(turns, settings.vocabulary)
    torch.manual_seed(seed)
    model = LatentActionModel(settings.architecture(), vocabulary).to(runtime.device)
    data = Dataset.of(turns, vocabulary, runtime.device)
    return Training(SupervisedTrainer(model, data, settings, runtime, workers), corpus, settings, seed)


def reinforce_training(
    settings: ReinforceSettings, parent: Path, corpus: Corpus, seed: int, runtime: Runtime, workers: Workers
) -> Training:
    model = LatentActionModel.load(parent).to(runtime.device)
    data = Dataset.of(corpus.split("train"), model.vocabulary, runtime.device)
    trainer = ReinforceTrainer(model, data, corpus, settings, runtime, workers)
    return Training(trainer, corpus, settings, seed, frozen_encoder=settings.train == "heads")
