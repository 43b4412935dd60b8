"""The tracker's stage. Each turn is learned on its own, from the gold state before it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tcup.data.multiwoz import Corpus
from tcup.data.multiwoz.dialogues import read_dialogues
from tcup.dialogue.examples import LONGEST_INPUT, RESPONSE, TOPICS, Examples, Memory
from tcup.dialogue.network import state_loss
from tcup.dialogue.ontology import TRACKED, Learned, Venues
from tcup.dialogue.settings import TrackerSettings
from tcup.dialogue.tracker import FOLDER, Tracker, accuracy_of, joint_goal_breakdown
from tcup.latent.dataset import chunks
from tcup.nets.optimisers import Muon
from tcup.nets.packed_sequence import Packing
from tcup.nets.runtime import Graphed, Runtime, Workers
from tcup.nets.training import Trainer, Validation
from tcup.nets.vocabulary import PAD, START, UNKNOWN

_WARM_UP = 0.05
_TOPIC_WEIGHT = 0.3
_AUGMENTED = 0.08
"""Value augmentation: the share of turns whose venues and foods are shown as if no list had them.

The corpus itself has too few such values to learn from.
"""
_SORTED_BATCHES = 16
"""This many batches are sorted by length together, so that each has little padding."""


class TrackerTrainer(Trainer):
    settings: TrackerSettings
    logged = ("loss", "state_loss", "topic_loss")

    def __init__(
        self, settings: TrackerSettings, corpus: Corpus, seed: int, runtime: Runtime, workers: Workers
    ) -> None:
        super().__init__(settings, runtime, workers)
        dialogues, venues = list(read_dialogues(corpus, "train")), Venues.load(corpus.folder)
        self.held_out = list(read_dialogues(corpus, "validation"))
        torch.manual_seed(seed)
        self.tracker = tracker = Tracker(settings.sizes(), Learned.of(dialogues, venues.rows), venues)
        self.model = tracker.network.to(runtime.device)

        readings, states = [], []
        for dialogue in dialogues:
            memory = Memory()
            for turn, (state, topic) in enumerate(zip(dialogue.states, dialogue.topics, strict=True)):
                reading = tracker.corpus_reading(memory, dialogue, turn)
                readings.append(reading)
                states.append(tracker.ontology.spelt(state))
                memory = memory.after(reading.response, reading.user, states[-1], topic)
        self.examples, self.turns = Examples(readings, tracker.learned), len(readings)
        self.gold_states = self.examples.encode(states)
        self.gold_topics = np.array([TOPICS.index(topic) for each in dialogues for topic in each.topics])
        self.lengths = (self.examples.tokens != PAD).sum(1)
        self.meanings = torch.from_numpy(self.examples.meanings).to(runtime.device)

        adam: dict[str, Any] = {"betas": (0.9, 0.98), "weight_decay": settings.weight_decay}
        self.graphed: Graphed | None = None
        if runtime.device.type == "cuda" and workers.size == 1:
            self.graphed = Graphed(self.fixed_shape_step)
            adam |= {"capturable": True, "lr": torch.zeros((), device=runtime.device)}
        self.optimiser = Muon.of(self.model.named_parameters(), settings.optimiser, runtime.dtype, **adam)

    def mean_losses(self, packing: Packing, tensors: tuple[Tensor, ...], turns: int) -> dict[str, Tensor]:
        *inputs, states, topics = tensors
        options = self.model(packing, self.meanings, *inputs)
        state = state_loss(options, states, kept=inputs[3][:, : len(TRACKED)]) / turns
        topic = functional.cross_entropy(options.topics.float(), topics, reduction="sum") / turns
        return {"loss": state + _TOPIC_WEIGHT * topic, "state_loss": state, "topic_loss": topic}

    def terms(self, batch: np.ndarray) -> dict[str, Tensor]:
        share = self.workers.share(len(batch))
        tensors = tuple(tensor[share] for tensor in self.noisy(batch))
        if not len(batch[share]):
            return {}
        return self.mean_losses(
            Packing.of(self.lengths[batch[share]], self.runtime.device), tensors, len(batch)
        )

    def step(self, batch: np.ndarray) -> dict[str, Tensor]:
        if self.graphed is None or len(batch) != self.settings.batch_size:
            return super().step(batch)
        return self.graphed(*self.noisy(batch))

    def fixed_shape_step(self, *tensors: Tensor) -> dict[str, Tensor]:
        """A step on padded inputs, which a CUDA graph can replay."""
        packing = Packing.with_padding((tensors[0] != PAD).sum(1), LONGEST_INPUT)
        return self.descend(lambda: self.mean_losses(packing, tensors, len(tensors[0])))

    def noisy(self, batch: np.ndarray) -> list[Tensor]:
        """The network's inputs with some of their words hidden, then the gold states and topics."""
        tokens, mentions, speakers, *memory = self.examples.inputs(batch)
        settings = self.settings
        for_response, for_augmentation = self.random.random((2, len(batch), 1))
        dropped_response = (speakers == RESPONSE) & (for_response < settings.response_dropout)
        dropped_word = self.random.random(tokens.shape) < settings.word_dropout
        shown = np.where(for_augmentation < _AUGMENTED, self.examples.augmented_mentions[mentions], mentions)
        tokens[(dropped_response | dropped_word | (shown != mentions)) & (tokens > START)] = UNKNOWN
        shown[dropped_response] = 0
        arrays = tokens, shown, speakers, *memory, self.gold_states[batch], self.gold_topics[batch]
        return [torch.from_numpy(array).to(self.runtime.device, non_blocking=True) for array in arrays]

    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        self.model.train()
        self.random = np.random.default_rng([seed, epoch])
        torch.manual_seed(int(self.random.integers(1 << 62)) + self.workers.rank)
        size = self.settings.batch_size
        batches = [
            batch
            for pool in chunks(self.random.permutation(self.turns), _SORTED_BATCHES * size)
            for batch in chunks(pool[np.argsort(self.lengths[pool], kind="stable")], size)
        ]
        return [batches[index] for index in self.random.permutation(len(batches))]

    def learning_rate(self, progress: float) -> float:
        """A linear warm-up, then a line down to zero."""
        return self.settings.learning_rate * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))

    def validate(self) -> list[Validation]:
        counts = joint_goal_breakdown(
            self.held_out, self.tracker.follow(self.held_out), self.tracker.ontology
        )
        return [Validation(accuracy_of(counts.statistics.sum(0)), counts)]

    def save(self, folder: Path, trial: int = 0) -> None:
        self.tracker.save(folder)

    def restore(self, checkpoint: Path, state: Path, trial: int = 0) -> None:
        super().restore(checkpoint / FOLDER, state, trial)
