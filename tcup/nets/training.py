"""The training loop of every model: epochs, workers, precision, validation and resuming."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tcup.nets.checkpoint import load_optimiser, load_weights, save_optimiser
from tcup.nets.runtime import Runtime
from tcup.nets.settings import TrainingSettings
from tcup.nets.workers import Workers
from tcup.protocol.resamples import write_resamples
from tcup.protocol.stage import Context
from tcup.protocol.trainable import Breakdown

GRADIENT_LIMIT = 5.0


class Validation(NamedTuple):
    metrics: dict[str, float]
    breakdown: Breakdown


class Trainer(ABC):
    """One stage of a model. Every worker sees the same batches, and computes the loss of its own share."""

    model: nn.Module
    optimiser: torch.optim.Optimizer
    logged: tuple[str, ...]
    """The names of the terms, `loss` among them."""
    turns: int
    """How many an epoch holds."""

    def __init__(self, settings: TrainingSettings, runtime: Runtime, workers: Workers) -> None:
        self.settings: Any = settings
        self.runtime, self.workers = runtime, workers

    @abstractmethod
    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        """Seed the epoch's noise and give its batches, from these two alone: resuming saves no generator."""

    @abstractmethod
    def terms(self, batch: np.ndarray) -> dict[str, Tensor]:
        """This worker's part of the batch's mean of each term. It is empty if the worker's share is."""

    @abstractmethod
    def learning_rate(self, progress: float) -> float:
        """`progress` runs from 0 to 1 over the stage."""

    @abstractmethod
    def validate(self) -> Validation: ...

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write a checkpoint."""

    def save_state(self, folder: Path) -> None:
        """Write what resuming needs beside the checkpoint."""
        save_optimiser(folder, self.optimiser)

    def restore(self, checkpoint: Path, state: Path) -> None:
        load_weights(checkpoint, self.model)
        load_optimiser(state, self.optimiser)

    def step(self, batch: np.ndarray) -> dict[str, Tensor]:
        self.optimiser.zero_grad()
        with self.runtime.autocast():
            terms = self.terms(batch)
        if terms and terms["loss"].requires_grad:
            self.backward(terms["loss"])
        parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        self.workers.sum_gradients(parameters)
        torch.nn.utils.clip_grad_norm_(parameters, GRADIENT_LIMIT, foreach=True)
        self.optimiser.step()
        return {name: value.detach() for name, value in terms.items()}

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def run_epoch(self, seed: int, epoch: int) -> dict[str, float]:
        """Train epoch `epoch`, counted from 1, and return the mean of each term."""
        started, batches = time.perf_counter(), self.batches(seed, epoch)
        sums: dict[str, Any] = dict.fromkeys(self.logged, 0.0)
        for index, batch in enumerate(batches):
            rate = self.learning_rate((epoch - 1 + (index + 0.5) / len(batches)) / self.settings.epochs)
            for group in self.optimiser.param_groups:
                group["lr"] = rate
            for name, value in self.step(batch).items():
                sums[name] = sums[name] + value
        means = self.workers.total(np.array([float(value) for value in sums.values()])) / len(batches)
        speed = self.turns / (time.perf_counter() - started)
        return dict(zip(sums, means.tolist(), strict=True)) | {"turns_per_second": speed}

    def validations(self, seed: int, epochs_done: int = 0) -> Iterator[tuple[int, Validation]]:
        """Train the remaining epochs, and validate whenever a checkpoint is due."""
        for epoch in range(epochs_done + 1, self.settings.epochs + 1):
            terms = self.run_epoch(seed, epoch)
            if epoch % self.settings.validate_every == 0 or epoch == self.settings.epochs:
                metrics, breakdown = self.validate()
                yield epoch, Validation(metrics | terms, breakdown)


def machinery(settings: TrainingSettings, context: Context) -> tuple[Runtime, Workers]:
    runtime = Runtime.start(context.device, context.threads, settings.precision)
    return runtime, Workers(context.rank, context.world_size, context.device)


def train(trainer: Trainer, context: Context) -> None:
    """Run a stage from where it was, until it ends or is told to stop."""
    if context.resume:
        trainer.restore(context.resume.checkpoint, context.resume.state)
    for epoch, validation in trainer.validations(context.seed, context.resume.step if context.resume else 0):

        def save(folder: Path, breakdown: Breakdown = validation.breakdown) -> None:
            trainer.save(folder)
            write_resamples(folder, breakdown)

        if not context.report(epoch, validation.metrics, save, trainer.save_state):
            return
