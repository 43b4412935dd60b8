"""The supervised stage (equation 9) and the RL stage (equation 10)."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

import torch
from torch import Tensor

from tcup.data.acts.corpus import ActCorpus, hold_out
from tcup.gdp.agent import Agent
from tcup.gdp.examples import Examples
from tcup.gdp.layers import Memory
from tcup.gdp.results import Results
from tcup.gdp.settings import ReinforceSettings, SupervisedSettings
from tcup.gdp.tracker import Reading, reading_of
from tcup.nets.checkpoint import load_optimiser, save_optimiser
from tcup.nets.muon import Muon

S = TypeVar("S", SupervisedSettings, ReinforceSettings)
_GRADIENT_LIMIT = 5.0
_WARM_UP = 0.1


class Training(ABC, Generic[S]):
    """Learns from nine tenths of the training split, and measures on the rest."""

    name: str

    def __init__(self, agent: Agent, corpus: ActCorpus, settings: S) -> None:
        self.agent = agent
        self.settings: S = settings
        learned, self.held_out = hold_out(corpus)
        self.examples = Examples.of(agent, learned)
        self.optimiser = self._optimiser()

    @abstractmethod
    def _optimiser(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def _rate(self, progress: float) -> float: ...

    @abstractmethod
    def _backward(self, batch: Examples) -> dict[str, Tensor]:
        """Compute the gradients, and return what is logged."""

    def validate(self) -> Results:
        return Results.of(self.agent, self.held_out)

    def run_epoch(self, seed: int, epoch: int) -> dict[str, float]:
        """Train epoch `epoch`, counted from 1. Its random numbers depend on the two arguments alone."""
        torch.manual_seed(seed + epoch)
        [group] = self.optimiser.param_groups
        sums: Counter[str] = Counter()
        started = time.perf_counter()
        with self._timed(self.name):
            batches = self.examples.batches(self.settings.batch_size, self.agent.device)
            for index, batch in enumerate(batches):
                group["lr"] = self._rate((epoch - 1 + (index + 0.5) / len(batches)) / self.settings.epochs)
                self.optimiser.zero_grad()
                sums.update({name: value.item() for name, value in self._backward(batch).items()})
                torch.nn.utils.clip_grad_norm_(group["params"], _GRADIENT_LIMIT, foreach=True)
                self.optimiser.step()
        pace = len(self.examples.cues) / (time.perf_counter() - started)
        return {
            **{name: total / len(batches) for name, total in sums.items()},
            "turns_per_second": pace,
            "cpu_seconds": self.agent.seconds[self.name],
            "policy_cpu_seconds": self.agent.seconds[f"{self.name}_policy"],
        }

    def save_state(self, folder: Path) -> None:
        save_optimiser(folder, self.optimiser)

    def load_state(self, folder: Path) -> None:
        load_optimiser(folder, self.optimiser)

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        started = time.process_time()
        yield
        self.agent.seconds[name] += time.process_time() - started


class Supervised(Training[SupervisedSettings]):
    name = "sl"

    def _optimiser(self) -> torch.optim.Optimizer:
        by_token = ("embedding.weight", "generate.weight", "output.weight")
        hidden: list[Tensor] = []
        others: list[Tensor] = []
        for name, weights in self.agent.named_parameters():
            is_hidden = weights.dim() == 2 and not name.endswith(by_token)
            (hidden if is_hidden and self.settings.optimiser == "muon" else others).append(weights)
        return Muon(hidden, others, torch.float32, weight_decay=self.settings.weight_decay, fused=True)

    def _rate(self, progress: float) -> float:
        return self.settings.learning_rate * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))

    def _backward(self, batch: Examples) -> dict[str, Tensor]:
        tracker = self.agent.train().tracker
        encoding = tracker.encode(batch.contexts)
        states = tracker.follow(encoding, batch.spans)
        state_loss = tracker.loss(encoding, states, batch.spans)
        reading = reading_of(encoding, states, batch.spans, batch.cues)
        # The backward pass is cut in two at the policy's inputs only so that the policy can be timed alone.
        cut = _detached(reading)
        with self._timed("sl_policy"):
            action_loss = self.agent.policy.loss(cut, batch.targets)
            action_loss.backward()
        joints = [(whole, part.grad) for whole, part in zip(_inputs(reading), _inputs(cut), strict=True)]
        (state_loss + sum((whole * grad).sum() for whole, grad in joints if grad is not None)).backward()
        return {"state_loss": state_loss, "action_loss": action_loss}


class Reinforcement(Training[ReinforceSettings]):
    name = "rl"

    def _optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.agent.policy.parameters(), fused=True)

    def _rate(self, progress: float) -> float:
        return self.settings.learning_rate

    def _backward(self, batch: Examples) -> dict[str, Tensor]:
        # Without dropout, so that the gradient belongs to the policy that drew the samples. cuDNN
        # differentiates a GRU only in training mode.
        self.agent.eval()
        for module in self.agent.policy.modules():
            module.training = isinstance(module, torch.nn.GRU)
        with torch.no_grad():
            encoding = self.agent.tracker.encode(batch.contexts)
            states = self.agent.tracker.follow(encoding, batch.spans)
            reading = reading_of(encoding, states, batch.spans, batch.cues)
        with self._timed("rl_policy"):
            loss, reward = self.agent.policy.reinforce(reading, batch.targets, self.settings)
            loss.backward()
        return {"loss": loss, "reward": reward}


def _inputs(reading: Reading) -> Sequence[Tensor]:
    return reading.context.states, reading.belief.states, reading.summary


def _detached(reading: Reading) -> Reading:
    context, belief, summary = (tensor.detach().requires_grad_() for tensor in _inputs(reading))
    return Reading(
        Memory(context, reading.context.bias), Memory(belief, reading.belief.bias), summary, reading.cues
    )
