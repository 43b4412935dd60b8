"""The state tracker, its part of a checkpoint, and its joint goal accuracy."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from pydantic import ValidationError

from tcup.data.multiwoz.dialogues import Dialogue
from tcup.data.multiwoz.state import BeliefState
from tcup.dialogue.examples import TOPICS, Examples, Memory, MentionFinder, Reading
from tcup.dialogue.network import TrackerNetwork, likeliest
from tcup.dialogue.ontology import Learned, Ontology, Venues
from tcup.dialogue.settings import TrackerSizes
from tcup.errors import InputError
from tcup.nets.checkpoint import DESCRIPTION, load_description, load_weights, save_model
from tcup.nets.packed_sequence import Packing
from tcup.nets.runtime import repeatable
from tcup.nets.vocabulary import PAD
from tcup.protocol.trainable import Breakdown

FOLDER = "tracker"
"""The tracker's folder inside a checkpoint."""
_KIND = "multiwoz-tracker"


class Tracker:
    """Predicts the dialogue state and the topic from the words and the previous state."""

    def __init__(self, sizes: TrackerSizes, learned: Learned, venues: Venues) -> None:
        self.sizes, self.learned, self.venues = sizes, learned, venues
        self.ontology = Ontology(learned, venues.rows)
        self.read = MentionFinder(self.ontology).read
        self.network = TrackerNetwork(sizes, learned)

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
            examples = Examples(readings[start : start + size], self.learned)
            arrays = examples.meanings, *examples.inputs(np.arange(len(examples.tokens)))
            with repeatable():
                packing = Packing.of((examples.tokens != PAD).sum(1), device)
                tensors = [torch.from_numpy(array).to(device, non_blocking=True) for array in arrays]
                options = self.network(packing, *tensors)
            states = examples.decode(likeliest(options, eagerness).cpu().numpy())
            found += zip(states, (TOPICS[topic] for topic in options.topics.argmax(-1).tolist()), strict=True)
        return found

    def follow(self, dialogues: Sequence[Dialogue]) -> list[list[BeliefState]]:
        """Each turn's state, from its own last state and the human response, as trackers are scored."""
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
        return self.reading(memory, dialogue.responses[turn - 1] if turn else "", dialogue.users[turn])

    def save(self, checkpoint: Path) -> None:
        folder = checkpoint / FOLDER
        folder.mkdir()
        description = {"sizes": self.sizes.model_dump(), "learned": self.learned.model_dump()}
        save_model(folder, _KIND, self.network, description)
        self.venues.save(folder)

    @classmethod
    def load(cls, checkpoint: Path, data: Path | None = None) -> Self:
        """`data` is a prepared corpus whose database replaces the checkpoint's."""
        folder = checkpoint / FOLDER
        description = load_description(folder, _KIND)
        try:
            sizes, learned = TrackerSizes(**description["sizes"]), Learned(**description["learned"])
        except (KeyError, TypeError, ValidationError) as error:
            raise InputError(f"{folder / DESCRIPTION}: damaged ({error})") from error
        tracker = cls(sizes, learned, Venues.load(data or folder))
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
