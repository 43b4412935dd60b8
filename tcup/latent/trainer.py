"""What the two stages' training loops have in common."""

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tcup.latent.dataset import Dataset, epoch_randomness
from tcup.latent.model import LatentActionModel
from tcup.nets.checkpoint import load_optimiser, save_optimiser
from tcup.nets.runtime import Runtime
from tcup.nets.workers import Workers

_GRADIENT_LIMIT = 5.0


class Trainer(ABC):
    """Every worker sees the same global batches and noise, and computes the loss of its own share."""

    optimiser: torch.optim.Optimizer

    def __init__(self, model: LatentActionModel, data: Dataset, runtime: Runtime, workers: Workers) -> None:
        self.model, self.data, self.runtime, self.workers = model, data, runtime, workers

    @abstractmethod
    def batches(self, random: np.random.Generator) -> list[np.ndarray]:
        """An epoch's global batches."""

    @abstractmethod
    def terms(self, batch: np.ndarray, noise: torch.Generator) -> dict[str, Tensor]:
        """This worker's part of the batch's mean `loss`, and of whatever else is logged."""

    @abstractmethod
    def learning_rate(self, epochs_done: float) -> float: ...

    def step(self, batch: np.ndarray, noise: torch.Generator) -> dict[str, Tensor]:
        terms = self.terms(batch, noise)
        self.optimiser.zero_grad()
        if terms["loss"].requires_grad:  # Not so on a worker whose share is empty.
            terms["loss"].backward()
        parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        self.workers.sum_gradients(parameters)
        torch.nn.utils.clip_grad_norm_(parameters, _GRADIENT_LIMIT, foreach=True)
        self.optimiser.step()
        return {name: value.detach() for name, value in terms.items()}

    def run_epoch(self, seed: int, epoch: int) -> dict[str, float]:
        """Train epoch `epoch`, counted from 1, and return the mean of each term."""
        random, noise = epoch_randomness(seed, epoch, self.runtime.device)
        batches = self.batches(random)
        sums: dict[str, Tensor] = {}
        for index, batch in enumerate(batches):
            for group in self.optimiser.param_groups:
                group["lr"] = self.learning_rate(epoch - 1 + (index + 0.5) / len(batches))
            for name, value in self.step(batch, noise).items():
                sums[name] = value + sums.get(name, 0)
        means = self.workers.total(np.array([float(value) for value in sums.values()])) / len(batches)
        return dict(zip(sums, means.tolist(), strict=True))

    def save_state(self, folder: Path) -> None:
        """What resuming needs beside the weights."""
        save_optimiser(folder, self.optimiser)

    def load_state(self, folder: Path) -> None:
        load_optimiser(folder, self.optimiser)
