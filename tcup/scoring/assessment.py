"""One system's scores, details and audit, and `score`, which gives them for a predictions file."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NotRequired, TypedDict, cast

from tcup.data import catalogue
from tcup.data.corpus import Labels, State
from tcup.data.loading import prepare_corpus
from tcup.data.unified.ontology import SuccessFrom
from tcup.errors import InputError
from tcup.scoring.audit import MEASURES, gaming_flags, reference_rows
from tcup.scoring.checks import response_findings
from tcup.scoring.multiwoz.checks import domain_findings, state_findings
from tcup.scoring.multiwoz.rules import MultiwozRules
from tcup.scoring.predictions import align, read_dialogues
from tcup.scoring.rules import Finding
from tcup.scoring.scorer import Scorer
from tcup.scoring.success import DialogueResult

log = logging.getLogger(__name__)


class DomainScores(TypedDict):
    inform: NotRequired[float]
    success: float
    dialogues: int


class Details(TypedDict):
    """What was scored and how, and the scores by domain."""

    demo: bool
    dialogues: int
    turns: int
    states: Literal["gold", "predicted"]
    active_domains: Literal["estimated", "predicted"]
    success_from: SuccessFrom
    judged_dialogues: int
    """Those that have a goal or a request, and so count for Inform and Success."""
    unmeasured: dict[str, str]
    """The metrics that the corpus cannot give, and why. The result lacks them."""
    domains: dict[str, DomainScores]


class AuditResult(TypedDict):
    measures: dict[str, float]
    flags: list[str]
    references: dict[str, dict[str, float]]
    """The scores of fixed systems, to read the system's own against."""


class Scores(Details):
    """What `score` returns. The glossary defines the metrics."""

    inform: NotRequired[float]
    success: NotRequired[float]
    bleu: float
    combined: float
    avg_length: float
    entropy: float
    cond_entropy: float
    msttr: float
    unigrams: int
    bigrams: int
    trigrams: int
    key_placeholders: float
    repetition: float
    effective_responses: float
    split: str
    missing_dialogues: int
    partial: bool
    """Whether the scores leave out a part of the split, and so cannot be compared with published ones."""
    audit: AuditResult
    warnings: list[str]


@dataclass(frozen=True)
class Assessment:
    """A response for each of the scorer's turns. Each result is computed when it is first needed."""

    scorer: Scorer
    responses: Sequence[str]
    states: Sequence[State] | None = None
    """The system's own, in place of the gold ones."""
    active_domains: Sequence[Sequence[str]] | None = None
    """The system's own, in place of the estimate."""
    unanswered: Sequence[Labels] = ()
    """Further dialogues, which count as failed."""

    @cached_property
    def results(self) -> list[DialogueResult]:
        return self.scorer.judge(self.responses, self.states, self.active_domains)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return self.scorer.score(self.responses, self.results, self.unanswered)

    def details(self) -> Details:
        return {
            "demo": self.scorer.corpus.demo,
            "dialogues": len(self.results),
            "turns": len(self.responses),
            "states": "gold" if self.states is None else "predicted",
            "active_domains": "estimated" if self.active_domains is None else "predicted",
            "success_from": self.scorer.rules.success_from,
            "judged_dialogues": sum(bool(each.domains) for each in self.results),
            "unmeasured": dict(self.scorer.rules.unmeasured),
            "domains": self._by_domain(),
        }

    def audit(self, more_measures: Mapping[str, float] | None = None) -> AuditResult:
        rows = reference_rows(self.scorer)
        measures = {name: self.metrics[name] for name in MEASURES}
        measures |= {"human_key_placeholders": rows["human"]["key_placeholders"], **(more_measures or {})}
        return {"measures": measures, "flags": gaming_flags(measures, rows["human"]), "references": rows}

    def findings(self) -> Iterator[Finding]:
        """The signs that a file was misread. A checkpoint's own output is not checked, as no file is read."""
        rules = self.scorer.rules
        yield from response_findings(self.responses, self.scorer.human, rules)
        if not isinstance(rules, MultiwozRules):
            if self.states is not None or self.active_domains is not None:
                yield Finding(
                    "This corpus is scored with its gold states: remove 'state' and 'active_domains'."
                )
            return
        if self.states is not None:
            yield from state_findings(self.states, self.scorer.labels, rules.database)
        if self.active_domains is not None:
            yield from domain_findings(self.active_domains, self.scorer.labels)

    def _by_domain(self) -> dict[str, DomainScores]:
        goals = Counter(domain for labels in self.unanswered for domain in labels.goals)
        matched, served = Counter[str](), Counter[str]()
        for dialogue in self.results:
            for domain, result in dialogue.domains.items():
                goals[domain] += 1
                matched[domain] += result.matched
                served[domain] += dialogue.inform and not result.missing
        scores = {
            domain: DomainScores(
                inform=100 * matched[domain] / n, success=100 * served[domain] / n, dialogues=n
            )
            for domain, n in sorted(goals.items())
        }
        if "inform" in self.scorer.rules.unmeasured:
            for each in scores.values():
                del each["inform"]
        return scores


def score(
    predictions: Path | str,
    data: Path | str,
    split: str = "test",
    references: Path | str | None = None,
    *,
    allow_short: bool = False,
    partial: bool = False,
) -> Scores:
    """Score a predictions file against the corpus at `data`, and return what `tcup score --json` prints.

    Without `references`, BLEU is against the corpus's own responses. A dialogue that the file lacks counts as
    failed, unless `partial` leaves it out. With `allow_short`, a dialogue may lack its last turns. A file
    whose scores would mislead raises an `InputError`.
    """
    dialogues = read_dialogues(Path(predictions).expanduser())
    corpus = prepare_corpus(Path(data))
    system = align(dialogues, str(predictions), corpus, split, allow_short)
    scorer = Scorer(corpus, split, Path(references).expanduser() if references else None, only=system.lengths)
    missing = [labels for labels in corpus.labels(split) if labels.id not in system.lengths]
    assessment = Assessment(
        scorer, system.responses, system.states, system.active_domains, () if partial else missing
    )

    findings = list(assessment.findings())
    if faults := [finding.text for finding in findings if finding.misleads]:
        raise InputError(f"{predictions}: its scores would mislead. {' '.join(faults)}")
    warnings = [*system.warnings, *(finding.text for finding in findings)]
    if missing:
        lack = (
            f"The file lacks {len(missing):,} of the {corpus.sizes[split]['dialogues']:,} {split} dialogues"
        )
        treated = (
            "the scores are of the others alone"
            if partial
            else "they count as failed, unless you give --partial"
        )
        warnings.insert(0, f"{lack}, such as {missing[0].id}; {treated}.")
    for warning in warnings:
        log.warning("%s", warning)

    scored_turns = len(system.responses) + sum(len(labels.states) for labels in assessment.unanswered)
    result = {
        **assessment.metrics,
        "split": split,
        **assessment.details(),
        "missing_dialogues": len(missing),
        "partial": scored_turns < corpus.sizes[split]["turns"],
        "audit": assessment.audit(),
        "warnings": warnings,
    }
    return cast(Scores, result)


def data_info(path: Path | str) -> catalogue.DataInfo:
    """Read a corpus as downloaded, and give its `name` and the `dialogues` and `turns` of its `splits`.

    For the unified format it also says what was understood, and what the `human` responses score.
    """
    info = catalogue.data_info(path)
    if "success_from" in info:
        corpus = prepare_corpus(Path(path))
        rows = {split: reference_rows(Scorer(corpus, split))["human"] for split in ("validation", "test")}
        info["human"] = {
            split: {name: row[name] for name in ("inform", "success") if name in row}
            for split, row in rows.items()
        }
    return info
