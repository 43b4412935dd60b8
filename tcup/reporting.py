"""Gathers what is known about sweeps into one HTML page."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import TypedDict

from tcup.analysis.charts import Figure, check_can_draw, save_figures, vega_lite
from tcup.analysis.formats import Table, columns_of, pairs, scope, to_html
from tcup.analysis.front import described_front, dropped_note, knee, published_systems
from tcup.analysis.latents import Projection, latent_figures, origin, require_umap
from tcup.analysis.outputs import checked_file, checked_folder, write_file
from tcup.analysis.plots import Published, comparison_figures, front_figure, hypervolume_figure
from tcup.analysis.results import Sweep, SweepResults, open_sweeps
from tcup.analysis.tables import audit_table, comparison_tables, front_tables, points_table
from tcup.analysis.trial_plots import curve_figures, grid_figures, groupings, importance_figures
from tcup.analysis.variants import stored_comparison
from tcup.errors import InputError, Say, saying
from tcup.protocol.trainable import Transcript
from tcup.spec.messages import suggestion
from tcup.storage.locations import Location
from tcup.storage.state import SweepState
from tcup.tracking.sync import update_mirror

_DAMAGE_SHOWN = 10


class ReportResult(TypedDict):
    report: str
    figures: list[str]
    files: list[str]
    notes: list[str]


@dataclass
class Section:
    title: str
    blocks: list[Figure | Table | Transcript | str] = field(default_factory=list)


def page(title: str, sections: Sequence[Section]) -> str:
    import vl_convert
    from jinja2 import Environment, StrictUndefined

    templates = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    templates.filters.update(
        spec=vega_lite, html=to_html, columns=columns_of, kind=lambda block: type(block).__name__
    )
    template = templates.from_string((files("tcup.analysis") / "page.html").read_text("utf-8"))
    vega = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    return template.render(title=title, sections=sections, vega=vega)


def report_sections(
    sweeps: Sequence[Sweep], by: str | None, evaluate: bool, projection: Projection
) -> tuple[list[Section], list[str]]:
    """The sections, and notes on what had to be left out."""
    known = {name: None for sweep in sweeps if by is not None for name in groupings(sweep.state)}
    if by is not None and by not in known:
        raise InputError(f"--by: no setting {by!r}{suggestion(by, known)}")
    sections: list[Section] = []
    notes: list[str] = []
    for index, sweep in enumerate(sweeps):
        results, overview = SweepResults([sweep]), _overview(sweep.state)
        published: Published = {}
        closer_look = []
        try:
            if results.front:
                published = published_systems(results)
                if evaluate and index == 0:
                    closer_look = _knee_sections(results, projection)
        except InputError as error:
            if sweep.evaluations.source or sweep.evaluations.trainable:
                raise
            notes.append(f"What needs the model or the corpus is left out: {error}")
            overview.blocks.append(notes[-1])
        if results.audit_changed:
            update_mirror(sweep.storage)
        found = [overview, *_sweep_sections(results, published, by), *closer_look]
        sections += [_labelled(each, sweep.label) if sweeps[1:] else each for each in found if each.blocks]
    return sections, notes


def _labelled(section: Section, label: str) -> Section:
    """Tells one sweep's sections and files from another's."""
    blocks = [
        dataclasses.replace(block, name=f"{label}-{block.name}") if isinstance(block, Figure) else block
        for block in section.blocks
    ]
    return Section(f"{label}: {section.title}", blocks)


def _overview(state: SweepState) -> Section:
    config = state.config
    states = Counter(map(state.status, state.trials.values()))
    counts = ", ".join(f"{count:,} {status}" for status, count in states.items()) or "none yet"
    aims = ", ".join(f"{name} ({direction})" for name, direction in config.objectives.items())
    section = Section("Overview", [f"Trials: {counts}. Objectives: {aims}. Corpus: {config.data.name}."])
    if config.data.demo:
        section.blocks.append("The corpus is generated, so these scores compare with no published figure.")
    if config.data_share < 1:
        section.blocks.append(f"These models were trained on {100 * config.data_share:g}% of the data.")
    if errors := Counter(filter(None, map(state.error, state.trials.values()))):
        rows = [{"trials": count, "error": error} for error, count in errors.most_common(10)]
        section.blocks.append(Table("Failures", rows))
    return section


def _sweep_sections(results: SweepResults, published: Published, by: str | None) -> list[Section]:
    [sweep], config = results.sweeps, results.config
    state = sweep.state
    front, variants, search = Section("Front"), Section("Variants"), Section("Search")
    result = described_front(results)
    if result["front"]:
        front.blocks += [front_figure(results, result["front"], published), *front_tables(result)]
        if result["flagged"]:
            front.blocks.append(points_table("Flagged, and so not on the front", result, "flagged"))
        front.blocks += filter(None, [dropped_note(results)])
    else:
        front.blocks.append("No checkpoint reports every objective yet.")
    if comparison := stored_comparison(sweep.storage):
        variants.blocks += comparison_figures(comparison)
        variants.blocks += [*comparison_tables(comparison), *comparison["problems"]]
    elif any(trial.variant for trial in state.trials.values()):
        variants.blocks.append("Run `tcup ablate` on this folder to compare its variants.")
    elif result["front"]:
        search.blocks += [hypervolume_figure(results), *importance_figures(state)]
        if config.spec.get("sampler") == "grid":
            search.blocks += grid_figures(state)
    curves = curve_figures(state, by if by and by in groupings(state) else None)
    return [front, variants, search, Section("Learning curves", [*curves])]


def _knee_sections(results: SweepResults, projection: Projection) -> list[Section]:
    """The knee is the one that `pick` takes: if its audit flags it, the front changes and another is."""
    results.review_flags()
    chosen = knee(results.front, results.config)
    while results.audit(chosen):
        chosen = knee(results.front, results.config)
    state, evaluations = chosen.sweep.state, chosen.sweep.evaluations
    scored = evaluations.score(chosen, "validation")
    where = scope("validation", scored.demo, state.config.data_share)
    audit = dataclasses.asdict(scored.audit) if scored.audit else None
    about = Section(
        "The knee",
        [f"Trial {chosen.trial}, {chosen.name} step {chosen.step}. {pairs(state.params(chosen))}"],
    )
    if not results.feasible:
        about.blocks.append("No checkpoint is feasible, so `tcup pick` would not take this one.")
    about.blocks += [f"Flagged: {flag}" for flag in scored.flags]
    if audit and not scored.flags:
        about.blocks.append("The audit raises no flag.")
    about.blocks.append(
        Table(f"Scores {where}", audit_table({"checkpoint (validation)": scored.metrics}, audit))
    )
    spaces = {}
    for checkpoint in filter(None, (origin(state, chosen.stage), chosen)):
        with evaluations.opened(checkpoint) as (opened, corpus):
            if found := opened.trainable.latents(opened.folder, corpus.folder, "validation"):
                spaces[f"{checkpoint.name} step {checkpoint.step}"] = found
    latents = latent_figures(spaces, projection, where) if spaces else []
    return [about, Section("Latent space", [*latents]), Section("Sample dialogues", [*scored.samples])]


def report(
    folders: Location | Sequence[Location],
    to: Location,
    *,
    figures: Location | None = None,
    by: str | None = None,
    umap: bool = False,
    evaluate: bool = True,
    data: Location | None = None,
    trainable: str | None = None,
    say: Say | None = None,
) -> ReportResult:
    """Write one HTML file that works offline, and each figure as PNG, SVG and PDF in the folder `figures`.

    Unless `evaluate` is off, the knee of the first sweep is run for its audit, latents and dialogues.
    `by` is the setting to group learning curves by.
    """
    target = checked_file(to, (".html", ".htm"))
    folder = None if figures is None else checked_folder(figures, "--figures")
    check_can_draw()
    if umap:
        require_umap("--umap")
    with saying(say):
        sweeps = open_sweeps(folders, data, trainable)
        sections, notes = report_sections(sweeps, by, evaluate, "UMAP" if umap else "PCA")
    for sweep in sweeps:
        if found := [f"Damaged in {sweep.label}: {each}" for each in sweep.state.damage]:
            sections[0].blocks += found[:_DAMAGE_SHOWN]
            notes += found[:_DAMAGE_SHOWN]
    configs = [sweep.storage.config for sweep in sweeps]
    title = " and ".join(dict.fromkeys(f"{each.name} on {each.data.name}" for each in configs))
    drawn = [block for section in sections for block in section.blocks if isinstance(block, Figure)]
    return {
        "report": write_file(target, page(title, sections).encode(errors="replace")),
        "figures": [figure.name for figure in drawn],
        "files": save_figures(drawn, folder) if folder else [],
        "notes": notes,
    }
