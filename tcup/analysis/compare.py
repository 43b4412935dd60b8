"""Checkpoints beside the first of them: on the same dialogues, and on the same resamples of those."""

import dataclasses
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tcup.analysis.evaluate import check_split, finite
from tcup.analysis.formats import DOCUMENTS
from tcup.analysis.outputs import checked_file, write_file
from tcup.analysis.results import check_same_corpus, labels, listed, meant_for, note_mixture
from tcup.analysis.statistics import intervals, paired_intervals
from tcup.analysis.tables import system_tables
from tcup.errors import InputError
from tcup.protocol.resamples import Resamples, resample
from tcup.protocol.trainable import Evaluation, Split, Transcript
from tcup.spec.space import flatten
from tcup.storage.checkpoint import open_checkpoint, read_provenance
from tcup.storage.locations import Location, open_store
from tcup.storage.schema import BLEND, DataInfo, Provenance


@dataclasses.dataclass(frozen=True)
class _Result:
    metrics: dict[str, float | None]
    resamples: Resamples | None
    transcripts: dict[str, Transcript] | None
    flags: list[str] | None

    @classmethod
    def of(cls, found: Evaluation) -> "_Result":
        return cls(
            finite(found.metrics),
            resample(found.breakdown()) if found.breakdown else None,
            {each.id: each for each in found.transcripts()} if found.transcripts else None,
            list(found.audit().flags) if found.audit else None,
        )


def side_by_side(
    checkpoints: Sequence[Location],
    split: Split,
    data: Location | None,
    references: Path | None,
    trainable: str | None,
    examples: int,
    say: Callable[[str], None],
) -> dict[str, Any]:
    if len(checkpoints) < 2:
        raise InputError("name at least two checkpoints to compare")
    made = [read_provenance(each) for each in checkpoints]
    places = [open_store(each).location for each in checkpoints]
    # Every checkpoint of a sweep is called by its step alone, so those take their stage's key too.
    names = labels([re.sub(r"/stages/(\w{1,6})\w*/checkpoints/(\d+)", r" \1:\2", each) for each in places])
    if data is None:
        advice = "; to score them on one, pass --data PATH"
        check_same_corpus({place: each.data for place, each in zip(places, made, strict=True)}, advice)
    with ExitStack() as stack:
        trainables = meant_for(trainable, [each.trainable for each in made])
        opened = [
            stack.enter_context(open_checkpoint(*each)) for each in zip(checkpoints, trainables, strict=True)
        ]
        corpora = [each.data(data) for each in opened]
        check_same_corpus(
            {
                place: DataInfo(name=corpus.name, fingerprint=corpus.fingerprint)
                for place, corpus in zip(places, corpora, strict=True)
            }
        )
        note_mixture([each.trainable.name for each in opened], say)
        results = []
        for name, each, corpus in zip(names, opened, corpora, strict=True):
            say(f"Scoring {name} on {split}")
            results.append(_Result.of(each.trainable.evaluate(each.folder, corpus.folder, split, references)))
    base = results[0]
    return {
        "data": corpora[0].name,
        "demo": corpora[0].demo,
        "split": split,
        "references": references and references.name,
        "objectives": dict(opened[0].trainable.objectives),
        "baseline": names[0],
        "systems": [
            {
                "name": name,
                "checkpoint": place,
                "settings": settings,
                "metrics": own.metrics,
                "intervals": intervals(own.resamples) if own.resamples else None,
                "difference": _difference(own, base),
                "solves": _solved_by_one(own, base, examples),
                "fails": _solved_by_one(base, own, examples),
                "flags": own.flags,
            }
            for name, place, settings, own in zip(names, places, _differing(made), results, strict=True)
        ],
    }


def _difference(own: _Result, base: _Result) -> dict[str, dict[str, float | None]]:
    ends = paired_intervals(own.resamples, base.resamples) if own.resamples and base.resamples else {}
    return {
        name: {"mean": None, "low": None, "high": None}
        if value is None or (other := base.metrics.get(name)) is None
        else {"mean": value - other, "low": None, "high": None, **ends.get(name, {})}
        for name, value in own.metrics.items()
    }


def _solved_by_one(solver: _Result, other: _Result, examples: int) -> list[dict[str, Any]] | None:
    """The dialogues that `solver` gets right and `other` fails. The first few come with their turns."""
    if solver.transcripts is None or other.transcripts is None:
        return None
    pairs = [
        (solved, failed)
        for solved in solver.transcripts.values()
        if not solved.failures and (failed := other.transcripts.get(solved.id)) and failed.failures
    ]
    return [
        {"id": failed.id, "failures": list(failed.failures)}
        | ({"solved": list(solved.turns), "failed": list(failed.turns)} if index < examples else {})
        for index, (solved, failed) in enumerate(pairs)
    ]


def _differing(made: Sequence[Provenance]) -> list[dict[str, Any]]:
    """For each, its values of the settings that differ. A stage that only some have is told by `stage`."""
    found: list[Mapping[str, Any]] = [
        {"trainable": each.trainable, "corpus": each.data.name, "stage": each.stage, "step": each.step}
        | {"seed": each.seed}
        | flatten({"data": each.data_settings, **each.settings})
        for each in made
    ]
    values: dict[str, set[str]] = {}
    for settings in found:
        for name, value in settings.items():
            values.setdefault(name, set()).add(json.dumps(value))
    # Of a blend's recipe, these only repeat the trials and steps at length.
    recipe = {f"{BLEND}.{part}" for part in ("of", "settings")}
    shown = [name for name in values if len(values[name]) > 1 and name not in recipe]
    return [{name: each.get(name) for name in shown} for each in found]


def compare(
    checkpoints: Sequence[Location],
    *,
    split: Split = "test",
    to: Sequence[Location] | Location = (),
    examples: int = 0,
    data: Location | None = None,
    references: Location | None = None,
    trainable: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """Score checkpoints on the same dialogues, and give each one's difference from the first.

    `to` names files for the tables: LaTeX, Markdown or JSON. Of the dialogues that one solves and the
    other fails, the first `examples` come with their turns.
    """
    check_split(split)
    targets = [checked_file(name, (".tex", ".md", ".json")) for name in listed(to)]
    file = None if references is None else Path(references).expanduser()
    result = side_by_side(listed(checkpoints), split, data, file, trainable, examples, say)
    for target in targets:
        kind = target.suffix.lower()[1:]
        text = json.dumps(result, indent=2) if kind == "json" else DOCUMENTS[kind](system_tables(result))
        write_file(target, text.encode(errors="replace"))
    return result
