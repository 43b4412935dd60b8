"""The GDP paper's metrics: per-response accuracy of the state (BPRA) and of the action (APRA), and BLEU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tcup.data.acts.corpus import Action, DialogueState, Turn, action_text, ordered, words
from tcup.scoring.bleu import bleu_counts, bleu_score


class Answer(NamedTuple):
    """A system's result for one turn."""

    state: DialogueState
    action: Action
    response: str

    def as_json(self) -> dict[str, Any]:
        state = {"constraints": dict(self.state.constraints), "requests": list(self.state.requests)}
        return {"response": self.response, "state": state, "action": action_text(self.action)}


def _checks(turn: Turn, answer: Answer) -> tuple[bool, bool, bool]:
    """Whether the state is right, the whole action, and the set of its acts."""
    same_acts = {item.act for item in answer.action} == {item.act for item in turn.action}
    return answer.state == turn.state, ordered(answer.action) == ordered(turn.action), same_acts


def mistakes(turns: Sequence[Turn], answers: Sequence[Answer], has_parameters: bool = True) -> list[str]:
    """A sentence for each wrong state and each wrong action of a dialogue."""
    found = []
    for number, (turn, answer) in enumerate(zip(turns, answers, strict=True), 1):
        state, action, acts = _checks(turn, answer)
        if not state:
            found.append(f"turn {number}: tracked {answer.state} instead of {turn.state}")
        if not (action if has_parameters else acts):
            found.append(
                f"turn {number}: chose {action_text(answer.action)} instead of {action_text(turn.action)}"
            )
    return found


def statistics(turns: Sequence[Turn], answers: Sequence[Answer]) -> np.ndarray:
    """A row of counts for each turn: a one, the three checks, and BLEU's counts."""
    checks = [(1, *_checks(turn, answer)) for turn, answer in zip(turns, answers, strict=True)]
    said, references = ([" ".join(words(one.response)) for one in side] for side in (answers, turns))
    return np.hstack([checks, bleu_counts(said, references)])


def metrics(counts: np.ndarray, has_parameters: bool = True) -> dict[str, float]:
    """Percentages from summed `statistics`. A policy without parameters has no `apra`."""
    bpra, apra, act_accuracy = (100 * counts[1:4] / max(counts[0], 1)).tolist()
    bleu = bleu_score(counts[4:])
    return {
        "bpra": bpra,
        **({"apra": apra} if has_parameters else {}),
        "bleu": bleu,
        "act_accuracy": act_accuracy,
        "combined": (bpra + (apra if has_parameters else act_accuracy) + bleu) / 3,
    }


# (BPRA, APRA, BLEU)
_TABLE: dict[str, dict[str, tuple[float, float | None, float]]] = {
    "dstc2": {
        "E2ECM": (96.89, None, 17.82),
        "CDM": (97.04, 27.91, 20.39),
        "GDP": (97.19, 57.32, 28.47),
        "E2ECM+RL": (96.89, None, 18.23),
        "CDM+RL": (97.04, 28.73, 20.88),
        "GDP+RL": (97.19, 57.66, 28.79),
    },
    "frames": {
        "E2ECM": (74.58, None, 7.97),
        "CDM": (67.71, 15.42, 7.04),
        "GDP": (75.00, 45.12, 11.56),
        "E2ECM+RL": (74.58, None, 7.99),
        "CDM+RL": (67.71, 16.25, 7.34),
        "GDP+RL": (75.00, 45.21, 12.26),
    },
}
# Neither is the split that is called test here, so the names say so.
_MEASURED_ON = {"dstc2": "paper, on the validation split", "frames": "paper, on its own split"}


def published_scores(corpus: str) -> dict[str, dict[str, float]]:
    return {
        f"{system} ({_MEASURED_ON[corpus]})": {
            name: score
            for name, score in zip(("bpra", "apra", "bleu"), row, strict=True)
            if score is not None
        }
        for system, row in _TABLE[corpus].items()
    }
