"""The sections of a report: what is known about each sweep."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from tcup.analysis.choice import eligible, knee
from tcup.analysis.comparison import stored_comparison
from tcup.analysis.figures.comparison import comparison_figures
from tcup.analysis.figures.figure import Figure, scores_on
from tcup.analysis.figures.front import Published, front_figure, hypervolume_figure
from tcup.analysis.figures.trials import curve_figures, grid_figures, groupings, importance_figures
from tcup.analysis.front import described_front, dropped_note, published_systems
from tcup.analysis.latent_space import Projection, latent_figures, origin
from tcup.analysis.page import Section
from tcup.analysis.pool import Pool, Sweep
from tcup.analysis.sheets import audit_table, comparison_tables, front_tables, pairs
from tcup.analysis.tables import Table
from tcup.errors import InputError
from tcup.record.snapshot import Snapshot
from tcup.spec.messages import suggestion


def report_sections(
    sweeps: Sequence[Sweep], by: str | None, evaluate: bool, projection: Projection
) -> tuple[list[Section], list[str]]:
    """The sections, and notes on what had to be left out."""
    known = {name: None for sweep in sweeps if by is not None for name in groupings(sweep.snapshot)}
    if by is not None and by not in known:
        raise InputError(f"--by: no setting {by!r}{suggestion(by, known)}")
    sections: list[Section] = []
    notes: list[str] = []
    for index, sweep in enumerate(sweeps):
        pool, overview = Pool([sweep]), _overview(sweep.snapshot)
        published: Published = {}
        closer_look = []
        try:
            if pool.front:
                published = published_systems(pool)
                if evaluate and index == 0:
                    closer_look = _knee_sections(pool, projection)
        except InputError as error:
            if sweep.evaluations.source or sweep.evaluations.trainable:
                raise
            notes.append(f"What needs the model or the corpus is left out: {error}")
            overview.blocks.append(notes[-1])
        found = [overview, *_sweep_sections(pool, published, by), *closer_look]
        sections += [_labelled(each, sweep.label) if sweeps[1:] else each for each in found if each.blocks]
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


def _sweep_sections(pool: Pool, published: Published, by: str | None) -> list[Section]:
    [sweep], header = pool.sweeps, pool.header
    snapshot = sweep.snapshot
    front, variants, search = Section("Front"), Section("Variants"), Section("Search")
    result = described_front(pool)
    if result["front"]:
        front.blocks += [front_figure(pool, result["front"], published), *front_tables(result)]
        front.blocks += filter(None, [dropped_note(pool)])
    else:
        front.blocks.append("No checkpoint reports every objective yet.")
    if comparison := stored_comparison(sweep.record):
        variants.blocks += comparison_figures(comparison)
        variants.blocks += comparison_tables(comparison)
    elif any(trial.variant for trial in snapshot.trials.values()):
        variants.blocks.append("Run `tcup ablate` on this folder to compare its variants.")
    elif result["front"]:
        search.blocks += [hypervolume_figure(pool), *importance_figures(snapshot)]
        search.blocks += grid_figures(snapshot) if header.spec.get("sampler") == "grid" else []
    curves = curve_figures(snapshot, by if by and by in groupings(snapshot) else None)
    return [front, variants, search, Section("Learning curves", [*curves])]


def _knee_sections(pool: Pool, projection: Projection) -> list[Section]:
    chosen = knee(eligible(pool, {}, {}, None), pool.header)
    snapshot, evaluations = chosen.sweep.snapshot, chosen.sweep.evaluations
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
    about.blocks.append(
        Table(f"Scores {where}", audit_table({"checkpoint (validation)": scored.metrics}, audit))
    )
    spaces = {}
    for checkpoint in filter(None, (origin(snapshot, chosen.stage), chosen)):
        with evaluations.opened(checkpoint) as (opened, corpus):
            if found := opened.trainable.latents(opened.folder, corpus.folder, "validation"):
                spaces[f"{checkpoint.name} step {checkpoint.step}"] = found
    latents = latent_figures(spaces, projection, where) if spaces else []
    return [about, Section("Latent space", [*latents]), Section("Sample dialogues", [*scored.samples])]
