"""Joint goal accuracy: the share of turns in which every slot has its gold value."""

from collections.abc import Sequence

import numpy as np

from tcup.data.multiwoz.dialogues import Dialogue
from tcup.data.multiwoz.state import BeliefState
from tcup.dialogue.ontology import Ontology
from tcup.protocol.trainable import Breakdown

JOINT_GOAL_ACCURACY = "joint_goal_accuracy"


def joint_goal_breakdown(
    dialogues: Sequence[Dialogue], states: Sequence[Sequence[BeliefState]], ontology: Ontology
) -> Breakdown:
    """As is usual, it counts don't-care as a value, and leaves the hospital out."""

    def scored(state: BeliefState) -> BeliefState:
        return ontology.spelt({domain: slots for domain, slots in state.items() if domain != "hospital"})

    counts = [
        (len(own), sum(scored(state) == scored(gold) for state, gold in zip(own, each.states, strict=True)))
        for each, own in zip(dialogues, states, strict=True)
    ]
    return Breakdown(np.array(counts), accuracy_of)


def accuracy_of(totals: np.ndarray) -> dict[str, float]:
    return {JOINT_GOAL_ACCURACY: float(100 * totals[1] / totals[0])}
