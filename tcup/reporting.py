"""Gathers what is known about sweeps into one HTML page."""

import dataclasses
import os
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

from tcup.analysis.charts import Figure, check_can_draw, save_figures
from tcup.analysis.evaluate import Scored
from tcup.analysis.formats import Table, pairs, scope, span
from tcup.analysis.front import described_front, dropped_note, knee, published_systems
from tcup.analysis.latents import Projection, latent_figures, origin, require_umap
from tcup.analysis.outputs import checked_file, checked_folder, write_file
from tcup.analysis.page import Choice, Section, page, rendered
from tcup.analysis.plots import Published, comparison_figures, front_figure, hypervolume_figure
from tcup.analysis.results import CheckpointRef, Sweep, SweepResults, open_sweeps
from tcup.analysis.tables import audit_table, comparison_tables, front_tables, points_table
from tcup.analysis.trial_plots import (
    branchings,
    curve_figures,
    fronts_by,
    grid_figures,
    groupings,
    importance_figures,
    setting_figures,
)
from tcup.analysis.variants import stored_comparison
from tcup.errors import InputError, Say, TcupError, saying
from tcup.protocol.trainable import Transcript
from tcup.spec.messages import suggestion
from tcup.storage import pace
from tcup.storage.lease import clock, driver_is_alive
from tcup.storage.locations import Location
from tcup.storage.state import SweepState
from tcup.tracking.sync import update_mirror

_DAMAGE_SHOWN = 10
_MOST_CHOICES = 200


class ReportResult(TypedDict):
    report: str
    figures: list[str]
    files: list[str]
    notes: list[str]


class Audits:
    """The points that a reader of a watched page has chosen: their scores, or why there are none."""

    def __init__(self) -> None:
        self.found: dict[str, Scored | str] = {}

    def run(self, sweeps: Sequence[Sweep], label: str) -> None:
        for sweep in sweeps:
            for each in SweepResults([sweep]).front:
                if each.label == label and label not in self.found:
                    try:
                        self.found[label] = sweep.evaluations.score(each, "validation")
                    except TcupError as error:
                        self.found[label] = f"It cannot be audited: {error}"


def report_sections(
    sweeps: Sequence[Sweep],
    by: str | None,
    audits: Audits | None = None,
    projection: Projection | None = None,
) -> tuple[list[Section], list[str]]:
    """The sections, and notes on what had to be left out.

    A watched page has `audits`. With a `projection` for its latents, the first sweep's knee is run.
    """
    known = {name: None for sweep in sweeps if by is not None for name in groupings(sweep.state)}
    if by is not None and known and by not in known:
        raise InputError(f"--by: no setting {by!r}{suggestion(by, known)}")
    sections: list[Section] = []
    notes: list[str] = []
    for index, sweep in enumerate(sweeps):
        results, overview = SweepResults([sweep]), _overview(sweep)
        published: Published = {}
        closer_look = []
        try:
            if results.front and not audits:
                published = published_systems(results)
                if projection and index == 0:
                    closer_look = _knee_sections(results, projection)
        except InputError as error:
            if sweep.evaluations.source or sweep.evaluations.trainable:
                raise
            notes.append(f"What needs the model or the corpus is left out: {error}")
            overview.blocks.append(notes[-1])
        if results.audit_changed:
            update_mirror(sweep.storage)
        found = [overview, *_sweep_sections(results, published, by, audits), *closer_look]
        sections += [_labelled(each, sweep.label) if sweeps[1:] else each for each in found if each.blocks]
    return sections, notes


def report_title(sweeps: Sequence[Sweep]) -> str:
    configs = [sweep.storage.config for sweep in sweeps]
    return " and ".join(dict.fromkeys(f"{each.name} on {each.data.name}" for each in configs))


def _labelled(section: Section, label: str) -> Section:
    """Tells one sweep's sections and files from another's."""
    blocks = [
        dataclasses.replace(block, name=f"{label}-{block.name}") if isinstance(block, Figure) else block
        for block in section.blocks
    ]
    return Section(f"{label}: {section.title}", blocks)


def _overview(sweep: Sweep) -> Section:
    state, config, store = sweep.state, sweep.state.config, sweep.storage.store
    progress = pace.counts(state)
    if driver_is_alive(store):
        left = pace.seconds_left(state, *clock(store))
        progress += ". It is running" + ("" if left is None else f", with about {span(left)} left")
    aims = ", ".join(f"{name} ({direction})" for name, direction in config.objectives.items())
    section = Section("Overview", [f"{progress}. Objectives: {aims}. Corpus: {config.data.name}."])
    if config.data.demo:
        section.blocks.append("The corpus is generated, so these scores compare with no published figure.")
    if config.data_share < 1:
        section.blocks.append(f"These models were trained on {100 * config.data_share:g}% of the data.")
    if errors := Counter(filter(None, map(state.error, state.trials.values()))):
        rows = [{"trials": count, "error": error} for error, count in errors.most_common(10)]
        section.blocks.append(Table("Failures", rows))
    return section


def _sweep_sections(
    results: SweepResults, published: Published, by: str | None, audits: Audits | None
) -> list[Section]:
    [sweep], config = results.sweeps, results.config
    state = sweep.state
    front, variants, search = Section("Front"), Section("Variants"), Section("Search")
    result = described_front(results)
    if result["front"]:
        front.blocks += [
            front_figure(results, result["front"], published),
            front_tables(result, _MOST_CHOICES)[0],
        ]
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
        search.blocks += setting_figures(state)
        if config.spec.get("sampler") == "grid":
            search.blocks += grid_figures(state)
    curves = curve_figures(state, by if by and by in groupings(state) else None)
    settings = dict.fromkeys([*branchings(state), *([by] if by and by in groupings(state) else [])])
    groups = [fronts_by(results, [name], f"front-by-{name}") for name in settings if result["front"]]
    choices = [_choice(row, each, audits) for row, each in enumerate(results.front[:_MOST_CHOICES], 1)]
    return [
        front,
        Section("Choose a point", [*choices]),
        Section("Fronts by setting", [*groups]),
        variants,
        search,
        Section("Learning curves", [*curves]),
    ]


def _choice(row: int, point: CheckpointRef, audits: Audits | None) -> Choice:
    state, evaluations, store = point.sweep.state, point.sweep.evaluations, point.sweep.storage.store
    folder = os.path.relpath(store.folder) if store.folder and not audits else store.location
    words = [
        "tcup",
        "pick",
        f"./{folder}" if folder.startswith("-") else folder,
        "--point",
        point.label,
        "--to",
        "policy",
    ]
    for option, value in (("--data", evaluations.source), ("--trainable", evaluations.trainable)):
        words += [option, str(value)] if value else []
    settings = [
        {"setting": name, "value": f"{value:.4g}" if isinstance(value, float) else value}
        for name, value in state.params(point).items()
    ]
    blocks: list[Table | Transcript | str] = [Table("Settings", settings)] if settings else []
    scored = (audits.found.get(point.label) if audits else None) or evaluations.known(point, "validation")
    if isinstance(scored, Scored):
        blocks += [*_audit_blocks(scored, state), *scored.samples]
    elif audits:
        blocks.append(scored or "Its audit and sample responses are on their way.")
    else:
        blocks.append("For its audit and sample responses, run `tcup pareto --evaluate` before the report.")
    scores = pairs({name: point.metrics[name] for name in state.config.objectives})
    summary = f"{row}. Trial {point.trial}, {point.name} step {point.step}: {scores}"
    return Choice(point.label, summary, shlex.join(words), blocks, scored is not None)


def _audit_blocks(scored: Scored, state: SweepState) -> list[Table | str]:
    audit = dataclasses.asdict(scored.audit) if scored.audit else None
    verdicts = [f"Flagged: {flag}" for flag in scored.flags] or (
        ["The audit raises no flag."] if audit else []
    )
    where = scope("validation", scored.demo, state.config.data_share)
    return [
        *verdicts,
        Table(f"Scores {where}", audit_table({"checkpoint (validation)": scored.metrics}, audit)),
    ]


def _knee_sections(results: SweepResults, projection: Projection) -> list[Section]:
    """The knee is the one that `pick` takes: if its audit flags it, the front changes and another is."""
    results.review_flags()
    chosen = knee(results.front, results.config)
    while results.audit(chosen):
        chosen = knee(results.front, results.config)
    state, evaluations = chosen.sweep.state, chosen.sweep.evaluations
    scored = evaluations.score(chosen, "validation")
    where = scope("validation", scored.demo, state.config.data_share)
    about = Section(
        "The knee",
        [f"Trial {chosen.trial}, {chosen.name} step {chosen.step}. {pairs(state.params(chosen))}"],
    )
    if not results.feasible:
        about.blocks.append("No checkpoint is feasible, so `tcup pick` would not take this one.")
    about.blocks += _audit_blocks(scored, state)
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
    """Write one HTML file that works offline, and each figure and its data in the folder `figures`.

    Unless `evaluate` is off, the knee of the first sweep is run for its audit, latents and dialogues.
    `by` is the setting to group learning curves and fronts by.
    """
    target = checked_file(to, (".html", ".htm"))
    folder = None if figures is None else checked_folder(figures, "--figures")
    check_can_draw()
    if umap:
        require_umap("--umap")
    with saying(say):
        sweeps = open_sweeps(folders, data, trainable)
        sections, notes = report_sections(sweeps, by, None, ("UMAP" if umap else "PCA") if evaluate else None)
    for sweep in sweeps:
        if found := [f"Damaged in {sweep.label}: {each}" for each in sweep.state.damage]:
            sections[0].blocks += found[:_DAMAGE_SHOWN]
            notes += found[:_DAMAGE_SHOWN]
    drawn = [block for section in sections for block in section.blocks if isinstance(block, Figure)]
    return {
        "report": write_file(
            target, page(report_title(sweeps), list(map(rendered, sections))).encode(errors="replace")
        ),
        "figures": [figure.name for figure in drawn],
        "files": save_figures(drawn, folder) if folder else [],
        "notes": notes,
    }
