"""Runs the system through a split's dialogues, and scores what it says as the leaderboard does."""

from functools import cached_property
from pathlib import Path

import numpy as np

from tcup.data.multiwoz import Corpus
from tcup.data.multiwoz.dialogues import Dialogue, read_dialogues
from tcup.dialogue.conversation import UserTurn
from tcup.dialogue.system import System
from tcup.dialogue.tracker import accuracy_of, joint_goal_breakdown
from tcup.protocol.trainable import Breakdown
from tcup.scoring.multiwoz.assessment import Assessment
from tcup.scoring.multiwoz.scorer import Scorer, scores_from_counts


def _heard(dialogue: Dialogue, booked: list[list[str]], inputs: str) -> list[UserTurn]:
    """All that reaches the system. With `own`, that is the user's words."""
    return [
        UserTurn(
            user,
            dialogue.states[turn] if inputs in ("gold", "gold-state") else None,
            booked[turn] if inputs == "gold" else None,
            dialogue.responses[turn - 1] if inputs == "gold-responses" and turn else None,
        )
        for turn, user in enumerate(dialogue.users)
    ]


class CorpusEvaluation:
    def __init__(
        self, system: System, corpus: Corpus, split: str, inputs: str = "own", references: Path | None = None
    ) -> None:
        self.scorer = Scorer(corpus, split, references)
        self.dialogues = list(read_dialogues(corpus, split))
        pairs = zip(self.dialogues, self.scorer.labels, strict=True)
        self.turns = system.run([_heard(dialogue, labels.booked, inputs) for dialogue, labels in pairs])
        self._ontology = system.tracker.ontology
        self.tracks = inputs in ("own", "gold-responses")
        turns = [turn for dialogue in self.turns for turn in dialogue]
        states = [turn.context.scored_state for turn in turns] if self.tracks else None
        self.assessment = Assessment(self.scorer, [turn.response.delexicalised for turn in turns], states)

    @cached_property
    def _joint_goals(self) -> np.ndarray:
        states = [[turn.context.state for turn in dialogue] for dialogue in self.turns]
        return joint_goal_breakdown(self.dialogues, states, self._ontology).statistics

    def metrics(self) -> dict[str, float]:
        return self.assessment.metrics | (accuracy_of(self._joint_goals.sum(0)) if self.tracks else {})

    def breakdown(self) -> Breakdown:
        counts = self.scorer.counts(self.assessment.responses, self.assessment.results)
        if not self.tracks:
            return Breakdown(counts, scores_from_counts)
        return Breakdown(
            np.column_stack([counts, self._joint_goals]),
            lambda totals: scores_from_counts(totals[:-2]) | accuracy_of(totals[-2:]),
        )
