"""Sets checkpoints beside the first of them: on the same dialogues, and on the same resamples of those."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tcup.analysis.evaluate import Scored, check_same_inputs, chosen_inputs, score_checkpoint
from tcup.analysis.formats import DOCUMENTS, to_json
from tcup.analysis.layout import Layout
from tcup.analysis.outputs import checked_file, with_relative_paths, write_file
from tcup.analysis.results import check_same_corpus, labels, listed, meant_for
from tcup.analysis.schema import Comparison, Interval
from tcup.analysis.statistics import intervals, paired_intervals
from tcup.analysis.tables import system_tables
from tcup.analysis.variants import minus
from tcup.errors import InputError, Say, saying
from tcup.protocol.trainable import Split, named
from tcup.spec.plugins import stored_trainable
from tcup.spec.space import flatten
from tcup.storage.checkpoint import read_provenance
from tcup.storage.locations import Location, open_store
from tcup.storage.schema import BLEND, DataInfo, Provenance


def compare(
    checkpoints: Sequence[Location],
    *,
    split: Split = "test",
    to: Sequence[Location] | Location = (),
    examples: int = 0,
    columns: Sequence[str] = (),
    caption: str | None = None,
    label: str | None = None,
    data: Location | None = None,
    references: Location | None = None,
    trainable: str | None = None,
    inputs: str | None = None,
    say: Say | None = None,
) -> Comparison:
    """Score checkpoints on the same dialogues, and give each one's difference from the first.

    `to` names files for the tables: LaTeX, Markdown or JSON. Of the dialogues that one solves and the
    other fails, the first `examples` come with their turns. `inputs` is what every checkpoint is given.
    """
    layout = Layout(columns, caption, label)
    targets = [checked_file(name, (".tex", ".md", ".json")) for name in listed(to)]
    places = [open_store(each).location for each in listed(checkpoints)]
    if len(places) < 2:
        raise InputError("name at least two checkpoints to compare")
    made = list(map(read_provenance, places))
    # Every checkpoint of a sweep is called by its step alone, so those take their stage's key too.
    names = labels([re.sub(r"/stages/(\w{1,6})\w*/checkpoints/(\d+)", r" \1:\2", each) for each in places])
    if data is None:
        corpora = zip(places, (each.data for each in made), strict=True)
        check_same_corpus(corpora, "; to score them on one, pass --data PATH")
    given = meant_for(trainable, [each.trainable for each in made])
    methods = [
        stored_trainable(each.trainable, each.sweep, place, own)
        for each, place, own in zip(made, places, given, strict=True)
    ]
    _check_inputs(names, [chosen_inputs(method, inputs) for method in methods])
    with saying(say):
        scores = [
            score_checkpoint(
                place, split, data=data, references=references, trainable=own, inputs=inputs, afresh=True
            )
            for place, own in zip(places, given, strict=True)
        ]
    # Only scoring shows what a trainable has made of `data`, and what it gave a checkpoint.
    used = (DataInfo(name=each.data, fingerprint=each.fingerprint) for each in scores)
    check_same_corpus(zip(places, used, strict=True))
    _check_inputs(names, [each.inputs for each in scores])
    base = scores[0]
    result: Comparison = {
        "data": base.data,
        "demo": base.demo,
        "inputs": base.inputs,
        "split": split,
        "references": None if references is None else Path(references).name,
        "objectives": dict(methods[0].objectives),
        "baseline": names[0],
        "systems": [
            {
                "name": names[index],
                "checkpoint": places[index],
                "data_share": made[index].data_share,
                "settings": settings,
                "metrics": own.metrics,
                "intervals": intervals(own.resamples) if own.resamples else None,
                "difference": _difference(own, base),
                "solves": _solved_by_one(own, base, examples),
                "fails": _solved_by_one(base, own, examples),
                "flags": own.flags if own.audit else None,
            }
            for index, (own, settings) in enumerate(zip(scores, _differing(made), strict=True))
        ],
    }
    for target in targets:
        write = DOCUMENTS.get(target.suffix.lower()[1:])
        text = (
            write(layout.titled(system_tables(result, layout)))
            if write
            else to_json(with_relative_paths(result, places))
        )
        write_file(target, text.encode())
    return result


def _check_inputs(names: Sequence[str], inputs: Sequence[str | None]) -> None:
    check_same_inputs(zip(names, inputs, strict=True), "; to give them the same, pass --inputs")


def _difference(own: Scored, base: Scored) -> dict[str, Interval]:
    ends = paired_intervals(own.resamples, base.resamples) if own.resamples and base.resamples else {}
    found: dict[str, Interval] = {}
    for name, mean in minus(own.metrics, base.metrics).items():
        found[name] = {"mean": mean, "low": None, "high": None}
        if mean is not None and name in ends:
            found[name].update({"low": ends[name]["low"], "high": ends[name]["high"]})
    return found


def _solved_by_one(solver: Scored, other: Scored, examples: int) -> list[dict[str, Any]] | None:
    """The dialogues that `solver` gets right and `other` fails. The first few come with their turns."""
    if solver.transcripts is None or other.transcripts is None:
        return None
    failures = {each.id: each for each in other.transcripts if each.failures}
    pairs = [
        (each, failures[each.id]) for each in solver.transcripts if each.id in failures and not each.failures
    ]
    return [
        {"id": failed.id, "failures": list(failed.failures)}
        | ({"solved": list(solved.turns), "failed": list(failed.turns)} if index < examples else {})
        for index, (solved, failed) in enumerate(pairs)
    ]


def _differing(made: Sequence[Provenance]) -> list[dict[str, Any]]:
    """For each, its values of the settings that differ. A stage that only some have is told by `stage`."""
    found: list[Mapping[str, Any]] = [
        {"trainable": named(each.trainable), "corpus": each.data.name, "stage": each.stage, "step": each.step}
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
