"""The state tracker: its part of a checkpoint, its joint goal accuracy, and the stage that trains it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor
from torch.nn import functional

from tcup.data.multiwoz import Corpus
from tcup.data.multiwoz.dialogues import Dialogue, read_dialogues
from tcup.data.multiwoz.state import BeliefState
from tcup.dialogue.augmentation import Augmenter, recorded_turns
from tcup.dialogue.examples import LONGEST_INPUT, RESPONSE, TOPICS, Examples, Memory, MentionFinder, Reading
from tcup.dialogue.network import TrackerNetwork, likeliest, state_loss
from tcup.dialogue.ontology import TRACKED, Learned, Ontology, Venues
from tcup.dialogue.plain_forms import plain_form
from tcup.dialogue.settings import TrackerSettings, TrackerSizes
from tcup.errors import InputError
from tcup.latent.dataset import chunks
from tcup.nets.checkpoint import DESCRIPTION, load_description, load_weights, save_model
from tcup.nets.optimisers import Muon
from tcup.nets.packed_sequence import Packing
from tcup.nets.runtime import Graphed, Runtime, Workers, repeatable
from tcup.nets.sentences import ENCODER, SentenceEncoder, copy_encoder
from tcup.nets.training import Trainer, Validation
from tcup.nets.vocabulary import PAD, START, UNKNOWN
from tcup.protocol.trainable import Breakdown

FOLDER = "tracker"
"""The tracker's folder inside a checkpoint."""
_KIND = "multiwoz-tracker"
_KEPT_VECTORS = 500_000


class Tracker:
    """Predicts the dialogue state and the topic from the words and the previous state."""

    def __init__(
        self, sizes: TrackerSizes, learned: Learned, venues: Venues, encoder: SentenceEncoder | None = None
    ) -> None:
        self.sizes, self.learned, self.venues, self.encoder = sizes, learned, venues, encoder
        self.ontology = Ontology(learned, venues.rows)
        self.read = MentionFinder(self.ontology).read
        self.network = TrackerNetwork(sizes, learned, encoder.width if encoder else 0)
        self._vectors: dict[str, Tensor] = {}

    def expect(self, users: Iterable[str]) -> None:
        """Encode these turns now. A whole split at once comes from the machine's cache the next time."""
        if self.encoder:
            self.vectors(list(map(plain_form, users)))

    def vectors(self, users: Sequence[str]) -> list[np.ndarray]:
        """The network's last input, if it has a pretrained encoder. `users` are in their plain form."""
        if not self.encoder:
            return []
        if len(self._vectors) > _KEPT_VECTORS:
            self._vectors = {}
        if new := list({*users} - self._vectors.keys()):
            self._vectors |= zip(new, self.encoder(new, self.network.kinds.device).cpu(), strict=True)
        return [torch.stack([self._vectors[each] for each in users]).numpy()]

    def reading(self, memory: Memory, response: str, user: str) -> Reading:
        return Reading(memory, self.read(response), self.read(user))

    @torch.no_grad()
    def step(self, readings: Sequence[Reading], eagerness: float = 1.0) -> list[tuple[BeliefState, str]]:
        """The state and the topic after each of these turns. `likeliest` explains `eagerness`."""
        self.network.eval()
        device = self.network.kinds.device
        found: list[tuple[BeliefState, str]] = []
        size = 128 if device.type == "cpu" else 1024
        for start in range(0, len(readings), size):
            some = readings[start : start + size]
            examples, vectors = Examples(some, self.learned), self.vectors([each.user.text for each in some])
            arrays = examples.meanings, *examples.inputs(np.arange(len(some))), *vectors
            with repeatable():
                packing = Packing.of((examples.tokens != PAD).sum(1), device)
                tensors = [torch.from_numpy(array).to(device, non_blocking=True) for array in arrays]
                options = self.network(packing, *tensors)
            states = examples.decode(likeliest(options, eagerness).cpu().numpy())
            found += zip(states, (TOPICS[topic] for topic in options.topics.argmax(-1).tolist()), strict=True)
        return found

    def follow(self, dialogues: Sequence[Dialogue]) -> list[list[BeliefState]]:
        """Each turn's state, from its own last state and the human response, as trackers are scored."""
        self.expect(user for dialogue in dialogues for user in dialogue.users)
        memories = [Memory() for _ in dialogues]
        states: list[list[BeliefState]] = [[] for _ in dialogues]
        for turn, going in in_lockstep([len(dialogue.users) for dialogue in dialogues]):
            readings = [self.corpus_reading(memories[each], dialogues[each], turn) for each in going]
            for each, reading, (state, topic) in zip(going, readings, self.step(readings), strict=True):
                memories[each] = reading.memory.after(reading.response, reading.user, state, topic)
                states[each].append(state)
        return states

    def corpus_reading(self, memory: Memory, dialogue: Dialogue, turn: int) -> Reading:
        """The input for a recorded turn, with the human response before it."""
        response = dialogue.responses[turn - 1] if turn else ""
        return self.reading(memory, response, plain_form(dialogue.users[turn]))

    def save(self, checkpoint: Path) -> None:
        folder = checkpoint / FOLDER
        folder.mkdir()
        description = {"sizes": self.sizes.model_dump(), "learned": self.learned.model_dump()}
        save_model(folder, _KIND, self.network, description)
        self.venues.save(folder)
        if self.encoder:
            copy_encoder(self.encoder.folder, folder)

    @classmethod
    def load(cls, checkpoint: Path, data: Path | None = None) -> Self:
        """`data` is a prepared corpus whose database replaces the checkpoint's."""
        folder = checkpoint / FOLDER
        description = load_description(folder, _KIND)
        try:
            sizes, learned = TrackerSizes(**description["sizes"]), Learned(**description["learned"])
        except (KeyError, TypeError, ValidationError) as error:
            raise InputError(f"{folder / DESCRIPTION}: damaged ({error})") from error
        source = sizes.pretrained_encoder
        encoder = SentenceEncoder(folder / ENCODER, source.revision) if source else None
        tracker = cls(sizes, learned, Venues.load(data or folder), encoder)
        load_weights(folder, tracker.network)
        return tracker


def in_lockstep(lengths: Sequence[int]) -> Iterator[tuple[int, list[int]]]:
    """Each turn's number, with the dialogues that reach it, so that a network can take them as one batch."""
    for turn in range(max(lengths)):
        yield turn, [dialogue for dialogue, length in enumerate(lengths) if turn < length]


def joint_goal_breakdown(
    dialogues: Sequence[Dialogue], states: Sequence[Sequence[BeliefState]], ontology: Ontology
) -> Breakdown:
    """Each dialogue's turns, and how many have the whole state right.

    As is usual, don't-care counts as a value, and the hospital is left out.
    """

    def scored(state: BeliefState) -> BeliefState:
        return ontology.spelt({domain: slots for domain, slots in state.items() if domain != "hospital"})

    counts = [
        (len(own), sum(scored(state) == scored(gold) for state, gold in zip(own, each.states, strict=True)))
        for each, own in zip(dialogues, states, strict=True)
    ]
    return Breakdown(np.array(counts), accuracy_of)


def accuracy_of(totals: np.ndarray) -> dict[str, float]:
    return {"joint_goal_accuracy": float(100 * totals[1] / totals[0])}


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
        source = settings.pretrained_encoder
        encoder = SentenceEncoder(source.within(corpus.folder), source.revision) if source else None
        torch.manual_seed(seed)
        self.tracker = tracker = Tracker(
            settings.sizes(), Learned.of(dialogues, venues.rows), venues, encoder
        )
        self.model = tracker.network.to(runtime.device)

        read = cache(tracker.read)  # The split outgrows the tracker's own cache.
        turns = list(recorded_turns(dialogues, tracker.ontology, read))
        turns += list(Augmenter(turns, seed).turns(round(settings.augmentation * len(turns))))
        readings = [Reading(turn.memory, read(turn.response), read(turn.user)) for turn in turns]
        self.examples, self.turns = Examples(readings, tracker.learned), len(turns)
        tracker.expect(user for dialogue in dialogues for user in dialogue.users)
        self.vectors = tracker.vectors([turn.user for turn in turns])
        self.gold_states = self.examples.encode(turn.state for turn in turns)
        self.gold_topics = np.array([TOPICS.index(turn.topic) for turn in turns])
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
        vectors = [each[batch] for each in self.vectors]
        arrays = tokens, shown, speakers, *memory, *vectors, self.gold_states[batch], self.gold_topics[batch]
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
