"""The training loop of every model: epochs, workers, precision, validation and resuming.

A trainer holds one trial, or a pack of trials that it trains as one batch.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tcup.nets.checkpoint import load_optimiser, load_weights, save_optimiser
from tcup.nets.runtime import Runtime, Workers
from tcup.nets.settings import TrainingSettings
from tcup.protocol.resamples import write_resamples
from tcup.protocol.stage import Context
from tcup.protocol.trainable import Breakdown

GRADIENT_LIMIT = 5.0
_WRITERS = 8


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
    trials = 1
    """In a pack, each term has a value for each trial."""

    def __init__(self, settings: TrainingSettings, runtime: Runtime, workers: Workers) -> None:
        self.settings: Any = settings
        self.runtime, self.workers = runtime, workers
        self.show_progress: Callable[[float], None] = lambda epochs: None

    @abstractmethod
    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        """Seed the epoch's noise and give its batches, from these two alone: resuming saves no generator."""

    @abstractmethod
    def terms(self, batch: np.ndarray) -> dict[str, Tensor]:
        """This worker's part of the batch's mean of each term. It is empty if the worker's share is."""

    @abstractmethod
    def learning_rate(self, progress: float) -> float | Tensor:
        """`progress` runs from 0 to 1 over the stage."""

    @abstractmethod
    def validate(self) -> list[Validation]:
        """One for each trial."""

    @abstractmethod
    def save(self, folder: Path, trial: int = 0) -> None:
        """Write a checkpoint."""

    def save_state(self, folder: Path, trial: int = 0) -> None:
        """Write what resuming needs beside the checkpoint."""
        save_optimiser(folder, self.optimiser)

    def restore(self, checkpoint: Path, state: Path, trial: int = 0) -> None:
        load_weights(checkpoint, self.model)
        load_optimiser(state, self.optimiser)

    def keep(self, trials: Sequence[int]) -> None:
        """Go on with only these trials of the pack."""
        raise NotImplementedError(f"{type(self).__name__} holds one trial")

    def step(self, batch: np.ndarray) -> dict[str, Tensor]:
        return self.descend(lambda: self.terms(batch))

    def descend(self, terms_of: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """One update, down the gradient of the term `loss`."""
        self.optimiser.zero_grad()
        with self.runtime.autocast():
            terms = terms_of()
        if terms and terms["loss"].requires_grad:
            self.backward(terms["loss"].sum())
        parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        self.workers.sum_gradients(parameters)
        self.clip(parameters)
        self.optimiser.step()
        return {name: value.detach() for name, value in terms.items()}

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def clip(self, parameters: Sequence[Tensor]) -> None:
        torch.nn.utils.clip_grad_norm_(parameters, GRADIENT_LIMIT, foreach=True)

    def set_learning_rate(self, rate: float | Tensor) -> None:
        for group in self.optimiser.param_groups:
            if not isinstance(group["lr"], Tensor):
                group["lr"] = rate * group.get("share", 1)
            elif isinstance(rate, Tensor):
                group["lr"].copy_(rate)
            else:  # A CUDA graph reads the rate from this tensor. Assigning to it would wait for the GPU.
                group["lr"].fill_(rate)

    def run_epoch(self, seed: int, epoch: int) -> list[dict[str, float]]:
        """Train epoch `epoch`, counted from 1, and give each trial's mean of each term."""
        started, batches = time.perf_counter(), self.batches(seed, epoch)
        sums = torch.zeros(
            len(self.logged), self.trials, dtype=self.runtime.exact, device=self.runtime.device
        )
        for index, batch in enumerate(batches):
            position = epoch - 1 + (index + 0.5) / len(batches)
            self.show_progress(position)
            self.set_learning_rate(self.learning_rate(position / self.settings.epochs))
            for name, value in self.step(batch).items():
                sums[self.logged.index(name)].add_(value)
        means = (self.workers.all_reduce(sums) / len(batches)).T.tolist()
        speed = {"turns_per_second": self.turns / (time.perf_counter() - started)}
        return [dict(zip(self.logged, own, strict=True)) | speed for own in means]

    def validations(self, seed: int, epochs_done: int = 0) -> Iterator[tuple[int, list[Validation]]]:
        """Train the remaining epochs, and validate whenever a checkpoint is due."""
        for epoch in range(epochs_done + 1, self.settings.epochs + 1):
            terms = self.run_epoch(seed, epoch)
            if epoch % self.settings.validate_every == 0 or epoch == self.settings.epochs:
                pairs = zip(self.validate(), terms, strict=True)
                yield epoch, [Validation(scores | own, breakdown) for (scores, breakdown), own in pairs]


def machinery(settings: TrainingSettings, context: Context) -> tuple[Runtime, Workers]:
    """The last two arguments of every trainer, for the worker that has this context."""
    runtime = Runtime.start(context.device, context.threads, settings.precision)
    return runtime, Workers(context.rank, context.world_size)


def train(trainer: Trainer, contexts: Sequence[Context]) -> None:
    """Run a stage from where it was. A trial that is told to stop leaves, and the others go on."""
    first = contexts[0]
    trainer.show_progress = lambda position: contexts[0].progress(position)
    for trial, context in enumerate(contexts):
        if context.resume:
            trainer.restore(context.resume.checkpoint, context.resume.state, trial)
    for epoch, validations in trainer.validations(first.seed, first.resume.step if first.resume else 0):
        report = partial(_report, trainer, epoch)
        # A pack's checkpoints wait for the disk side by side. Several workers must report in step.
        with ThreadPoolExecutor(_WRITERS) as pool:
            each = pool.map if len(contexts) > 1 and first.world_size == 1 else map
            answers = list(each(report, range(len(contexts)), contexts, validations))
        going = [trial for trial, goes_on in enumerate(answers) if goes_on]
        if not going:
            return
        if len(going) < len(contexts):
            trainer.keep(going)
            contexts = [contexts[trial] for trial in going]


def _report(trainer: Trainer, epoch: int, trial: int, context: Context, validation: Validation) -> bool:
    def save(folder: Path) -> None:
        trainer.save(folder, trial)
        write_resamples(folder, validation.breakdown)

    return context.report(epoch, validation.metrics, save, partial(trainer.save_state, trial=trial))
