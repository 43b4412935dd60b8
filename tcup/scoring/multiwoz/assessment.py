"""Everything that can be said about one set of responses, each part computed when it is first needed."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tcup.data.multiwoz import prepare_corpus
from tcup.data.multiwoz.state import BeliefState
from tcup.scoring.multiwoz.audit import audit_measures, gaming_flags, reference_rows
from tcup.scoring.multiwoz.checks import domain_warnings, state_warnings, text_warnings
from tcup.scoring.multiwoz.predictions import align, read_dialogues
from tcup.scoring.multiwoz.scorer import Scorer
from tcup.scoring.multiwoz.success import DialogueResult


@dataclass(frozen=True)
class Assessment:
    scorer: Scorer
    responses: Sequence[str]
    states: Sequence[BeliefState] | None = None
    """The system's own, in place of the gold ones."""
    active_domains: Sequence[Sequence[str]] | None = None
    """The system's own, in place of the estimate."""

    @cached_property
    def results(self) -> list[DialogueResult]:
        return self.scorer.judge(self.responses, self.states, self.active_domains)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return self.scorer.score(self.responses, self.results)

    def details(self) -> dict[str, Any]:
        """What was scored and how, and the scores by domain, as JSON."""
        return {
            "demo": self.scorer.corpus.demo,
            "dialogues": len(self.results),
            "turns": len(self.responses),
            "states": "gold" if self.states is None else "predicted",
            "active_domains": "estimated" if self.active_domains is None else "predicted",
            "domains": self._by_domain(),
        }

    def audit(self, more_measures: Mapping[str, float] | None = None) -> dict[str, Any]:
        """The `measures`, the `flags` that they raise, and the `references` to read the scores against."""
        rows = reference_rows(self.scorer)
        measures = {**audit_measures(self.responses, self.metrics, rows["human"]), **(more_measures or {})}
        return {"measures": measures, "flags": gaming_flags(measures, rows["human"]), "references": rows}

    def warnings(self) -> Iterator[str]:
        """One sentence for each sign that the input is not what the scorer takes it for."""
        scorer = self.scorer
        yield from text_warnings(self.responses, scorer.human, "responses")
        yield from scorer.reference_warnings()
        if self.states is not None:
            yield from state_warnings(self.states, scorer.labels, scorer.corpus.database)
        if self.active_domains is not None:
            yield from domain_warnings(self.active_domains, scorer.labels)

    def _by_domain(self) -> dict[str, dict[str, float]]:
        goals, matched, served = Counter[str](), Counter[str](), Counter[str]()
        for dialogue in self.results:
            for domain, result in dialogue.domains.items():
                goals[domain] += 1
                matched[domain] += result.matched
                served[domain] += dialogue.inform and not result.missing
        return {
            domain: {"inform": 100 * matched[domain] / n, "success": 100 * served[domain] / n, "dialogues": n}
            for domain, n in sorted(goals.items())
        }


def assess_file(
    predictions: Path | str, data: Path | str, split: str, references: Path | str | None, allow_short: bool
) -> dict[str, Any]:
    """The scores, details and audit of a predictions file, as JSON."""
    dialogues = read_dialogues(Path(predictions).expanduser())
    corpus = prepare_corpus(Path(data))
    system = align(dialogues, str(predictions), corpus, split, allow_short)
    scorer = Scorer(corpus, split, Path(references).expanduser() if references else None, only=system.lengths)
    assessment = Assessment(scorer, system.responses, system.states, system.active_domains)
    return {
        **assessment.metrics,
        "split": split,
        **assessment.details(),
        "missing_dialogues": corpus.sizes[split]["dialogues"] - len(system.lengths),
        "audit": assessment.audit(),
        "warnings": [*system.warnings, *assessment.warnings()],
    }


def score(
    predictions: Path | str,
    data: Path | str,
    split: str = "test",
    references: Path | str | None = None,
    *,
    allow_short: bool = False,
) -> dict[str, Any]:
    """Score a predictions file against the corpus at `data`, and return what `tcup score --json` prints.

    Without `references`, BLEU is against the corpus's own responses. With `allow_short`, a dialogue may lack
    its last turns.
    """

    return assess_file(predictions, data, split, references, allow_short)
