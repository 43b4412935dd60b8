"""The supervised stage (equation 9) and the RL stage (equation 10)."""

import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tcup.data.acts.corpus import ActCorpus, Dialogue, hold_out, turns_of
from tcup.gdp.agent import Agent, load_agent, save_agent
from tcup.gdp.conversation import Results
from tcup.gdp.inputs import contexts_of, padded, trimmed
from tcup.gdp.settings import ReinforceSettings, SupervisedSettings
from tcup.gdp.tracker import reading_of
from tcup.nets.optimisers import Muon
from tcup.nets.runtime import Runtime, Workers
from tcup.nets.settings import TrainingSettings
from tcup.nets.training import Trainer, Validation
from tcup.nets.vocabulary import PAD
from tcup.protocol.trainable import Breakdown

_WARM_UP = 0.1
"""The share of the supervised stage in which the learning rate rises."""
_BATCHES_SORTED_TOGETHER = 8
"""The turns of this many batches are sorted by length, so batches have little padding and still vary."""


class Examples(NamedTuple):
    """One row per turn."""

    contexts: Tensor
    spans: Tensor
    cues: Tensor
    targets: Tensor

    @classmethod
    def of(cls, agent: Agent, dialogues: Sequence[Dialogue]) -> "Examples":
        turns, contexts = turns_of(dialogues), contexts_of(dialogues, agent.sizes.user_text)
        return cls(
            padded([agent.lexicon.encode_context(context) for context in contexts]),
            padded([agent.lexicon.encode_state(t.state, c) for t, c in zip(turns, contexts, strict=True)]),
            agent.cue_vectors(contexts, [turn.state for turn in turns]),
            agent.policy.targets([agent.policy.view(turn.action) for turn in turns]),
        )

    def batches(self, size: int) -> list[np.ndarray]:
        """The rows of each batch of an epoch, in an order drawn from torch's generator."""
        lengths = (self.contexts != PAD).sum(1)
        runs = torch.randperm(len(lengths)).split(size * _BATCHES_SORTED_TOGETHER)
        groups = [rows for run in runs for rows in run[lengths[run].argsort(stable=True)].split(size)]
        return [groups[index].numpy() for index in torch.randperm(len(groups))]

    def select(self, rows: np.ndarray, device: torch.device) -> "Examples":
        parts = trimmed(self.contexts[rows]), trimmed(self.spans[rows]), self.cues[rows], self.targets[rows]
        return Examples(*(part.to(device, non_blocking=True) for part in parts))


class AgentTrainer(Trainer):
    """Learns from nine tenths of the training split, and validates on the rest.

    It also counts CPU time, for the stage and for the policy alone, as the paper compares policies by cost.
    """

    model: Agent
    name: str

    def __init__(
        self, agent: Agent, corpus: ActCorpus, settings: TrainingSettings, runtime: Runtime, workers: Workers
    ) -> None:
        super().__init__(settings, runtime, workers)
        self.model = agent.to(runtime.device)
        learned, self.held_out = hold_out(corpus)
        self.examples = Examples.of(agent, learned)
        self.turns = len(self.examples.cues)
        self.optimiser = self.make_optimiser()

    @abstractmethod
    def make_optimiser(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def mean_terms(self, batch: Examples) -> dict[str, Tensor]: ...

    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        torch.manual_seed(seed + epoch)
        batches = self.examples.batches(self.settings.batch_size)
        if self.workers.rank:  # The workers agree on the order, but not on dropout and samples.
            torch.manual_seed(seed + epoch + self.settings.epochs * self.workers.rank)
        return batches

    def terms(self, batch: np.ndarray) -> dict[str, Tensor]:
        rows = batch[self.workers.share(len(batch))]
        means = self.mean_terms(self.examples.select(rows, self.runtime.device)) if len(rows) else {}
        return {name: mean * (len(rows) / len(batch)) for name, mean in means.items()}

    def run_epoch(self, seed: int, epoch: int) -> list[dict[str, float]]:
        with self.timed(self.name):
            [terms] = super().run_epoch(seed, epoch)
        terms["cpu_seconds"] = self.model.seconds[self.name]
        terms["policy_cpu_seconds"] = self.model.seconds[f"{self.name}_policy"]
        return [terms]

    def validate(self) -> list[Validation]:
        results = Results.of(self.model, self.held_out)
        statistics = results.statistics()
        return [Validation(results.metrics_of(statistics.sum(0)), Breakdown(statistics, results.metrics_of))]

    def save(self, folder: Path, trial: int = 0) -> None:
        save_agent(self.model, folder)

    def restore(self, checkpoint: Path, state: Path, trial: int = 0) -> None:
        super().restore(checkpoint, state)
        self.model.seconds = load_agent(checkpoint).seconds

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        started = time.process_time()
        yield
        self.model.seconds[name] += time.process_time() - started


class SupervisedTrainer(AgentTrainer):
    """Trains the tracker and the policy together. The policy reads the gold state."""

    settings: SupervisedSettings
    name = "sl"
    logged = ("loss", "state_loss", "action_loss")

    def make_optimiser(self) -> torch.optim.Optimizer:
        settings, named = self.settings, self.model.named_parameters()
        return Muon.of(named, settings.optimiser, self.runtime.dtype, weight_decay=settings.weight_decay)

    def learning_rate(self, progress: float) -> float:
        return self.settings.learning_rate * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))

    def mean_terms(self, batch: Examples) -> dict[str, Tensor]:
        tracker = self.model.train().tracker
        encoding = tracker.encode(batch.contexts)
        states = tracker.follow(encoding, batch.spans)
        state_loss = tracker.loss(encoding, states, batch.spans)
        reading = reading_of(encoding, states, batch.spans, batch.cues)
        with self.timed("sl_policy"):
            action_loss = self.model.policy.loss(reading, batch.targets)
        reading.summary.register_hook(self._time_policy_backward)
        return {"loss": state_loss + action_loss, "state_loss": state_loss, "action_loss": action_loss}

    def backward(self, loss: Tensor) -> None:
        self._backward_started = time.process_time()
        loss.backward()

    def _time_policy_backward(self, gradient: Tensor) -> None:
        """Called when the gradient reaches the policy's input, by which time the policy's part is done."""
        self.model.seconds["sl_policy"] += time.process_time() - self._backward_started


class ReinforceTrainer(AgentTrainer):
    """Trains the policy alone, with the tracker frozen."""

    settings: ReinforceSettings
    name = "rl"
    logged = ("loss", "reward")

    def make_optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.model.policy.parameters(), fused=True)

    def learning_rate(self, progress: float) -> float:
        return self.settings.learning_rate

    def mean_terms(self, batch: Examples) -> dict[str, Tensor]:
        # Without dropout, so that the gradient belongs to the policy that drew the samples. cuDNN
        # differentiates a GRU only in training mode.
        agent = self.model.eval()
        for module in agent.policy.modules():
            module.training = isinstance(module, torch.nn.GRU)
        with torch.no_grad():
            encoding = agent.tracker.encode(batch.contexts)
            states = agent.tracker.follow(encoding, batch.spans)
            reading = reading_of(encoding, states, batch.spans, batch.cues)
        with self.timed("rl_policy"):
            loss, reward = agent.policy.reinforce(reading, batch.targets, self.settings)
        return {"loss": loss, "reward": reward}

    def backward(self, loss: Tensor) -> None:
        with self.timed("rl_policy"):
            loss.backward()
