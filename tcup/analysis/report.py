"""The sections of a report: what is known about each sweep."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePath

from tcup.analysis.choice import eligible, knee
from tcup.analysis.comparison import stored_comparison
from tcup.analysis.evaluations import Evaluations
from tcup.analysis.figures.comparison import comparison_figures
from tcup.analysis.figures.figure import Figure, scores_on
from tcup.analysis.figures.front import Published, front_figure, hypervolume_figure
from tcup.analysis.figures.trials import curve_figures, grid_figures, groupings, importance_figures
from tcup.analysis.front import described_front, published_systems
from tcup.analysis.latent_space import Projection, latent_figures, origin
from tcup.analysis.page import Section, Table
from tcup.analysis.sheets import audit_table, comparison_tables, front_table, pairs
from tcup.errors import InputError
from tcup.record.locations import Location
from tcup.record.record import Record
from tcup.record.snapshot import Snapshot
from tcup.spec.messages import suggestion


def report_sections(
    records: Sequence[Record],
    by: str | None,
    evaluate: bool,
    projection: Projection,
    data: Location | None,
    trainable: str | None,
    say: Callable[[str], None],
) -> tuple[list[Section], list[str]]:
    """The sections, and notes on what had to be left out."""
    snapshots = [record.snapshot() for record in records]
    known = [name for snapshot in snapshots for name in groupings(snapshot)]
    if by is not None and by not in known:
        raise InputError(f"--by: no setting {by!r}{suggestion(by, dict.fromkeys(known))}")
    names = [PurePath(record.store.location.partition("?")[0]).name for record in records]
    if len(set(names)) < len(names):
        names = [f"{name}-{place}" for place, name in enumerate(names, 1)]
    sections: list[Section] = []
    notes: list[str] = []
    for index, (record, snapshot) in enumerate(zip(records, snapshots, strict=True)):
        evaluations = Evaluations(record, data, trainable, say=say)
        overview = _overview(snapshot)
        published: Published = {}
        closer_look = []
        try:
            if snapshot.front():
                published = published_systems(snapshot, evaluations)
                if evaluate and index == 0:
                    closer_look = _knee_sections(snapshot, evaluations, projection)
        except InputError as error:
            if data or trainable:
                raise
            notes.append(f"What needs the model or the corpus is left out: {error}")
            overview.blocks.append(notes[-1])
        found = [overview, *_sweep_sections(snapshot, evaluations, published, by), *closer_look]
        sections += [_labelled(each, names[index]) if records[1:] else each for each in found if each.blocks]
    return sections, notes


def _labelled(section: Section, label: str) -> Section:
    """Tells one sweep's sections and files from another's."""
    blocks = [
        dataclasses.replace(block, name=f"{label}-{block.name}") if isinstance(block, Figure) else block
        for block in section.blocks
    ]
    return Section(f"{label}: {section.title}", blocks)


def _overview(snapshot: Snapshot) -> Section:
    header = snapshot.header
    states = Counter(map(snapshot.state, snapshot.trials.values()))
    counts = ", ".join(f"{count:,} {state}" for state, count in states.items()) or "none yet"
    aims = ", ".join(f"{name} ({direction})" for name, direction in header.objectives.items())
    section = Section("Overview", [f"Trials: {counts}. Objectives: {aims}. Corpus: {header.data.name}."])
    if header.data.demo:
        section.blocks.append("The corpus is generated, so these scores compare with no published figure.")
    if errors := Counter(filter(None, map(snapshot.error, snapshot.trials.values()))):
        rows = [{"trials": count, "error": error} for error, count in errors.most_common(10)]
        section.blocks.append(Table("Failures", rows))
    return section


def _sweep_sections(
    snapshot: Snapshot, evaluations: Evaluations, published: Published, by: str | None
) -> list[Section]:
    header = snapshot.header
    front, variants, search = Section("Front"), Section("Variants"), Section("Search")
    result = described_front(snapshot, evaluations)
    if result["front"]:
        title = f"Its checkpoints {scores_on(header.reports_on, header.data.demo)}"
        front.blocks += [
            front_figure(snapshot, result["front"], published),
            Table(title, front_table(result)),
        ]
    else:
        front.blocks.append("No checkpoint reports every objective yet.")
    if comparison := stored_comparison(evaluations.record):
        variants.blocks += comparison_figures(comparison)
        variants.blocks += [Table(title, rows) for title, rows in comparison_tables(comparison).items()]
    elif any(trial.variant for trial in snapshot.trials.values()):
        variants.blocks.append("Run `tcup ablate` on this folder to compare its variants.")
    elif result["front"]:
        search.blocks += [hypervolume_figure(snapshot), *importance_figures(snapshot)]
        search.blocks += grid_figures(snapshot) if header.spec.get("sampler") == "grid" else []
    curves = curve_figures(snapshot, by if by in groupings(snapshot) else None)
    return [front, variants, search, Section("Learning curves", [*curves])]


def _knee_sections(snapshot: Snapshot, evaluations: Evaluations, projection: Projection) -> list[Section]:
    chosen = knee(eligible(snapshot, {}, {}, None), snapshot.header)
    scored = evaluations.score(chosen, "validation")
    where = scores_on("validation", evaluations.data(chosen).demo)
    audit = dataclasses.asdict(scored.audit) if scored.audit else None
    about = Section(
        "The knee",
        [f"Trial {chosen.trial}, {chosen.name} step {chosen.step}. {pairs(snapshot.params(chosen))}"],
    )
    about.blocks += [f"Flagged: {flag}" for flag in scored.flags] or (
        ["The audit raises no flag."] if audit else []
    )
    about.blocks.append(Table(f"Scores {where}", audit_table({"checkpoint": scored.metrics}, audit)))
    spaces = {}
    for checkpoint in filter(None, (origin(snapshot, chosen.stage), chosen)):
        with evaluations.opened(checkpoint) as (opened, corpus):
            if found := opened.trainable.latents(opened.folder, corpus.folder, "validation"):
                spaces[f"{checkpoint.name} step {checkpoint.step}"] = found
    latents = latent_figures(spaces, projection, where) if spaces else []
    return [about, Section("Latent space", [*latents]), Section("Sample dialogues", [*scored.samples])]
