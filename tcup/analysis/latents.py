"""How well latent actions cluster by label, and pictures of them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tcup.analysis.evaluate import check_split
from tcup.analysis.figures.figure import COLOURS, GREY, Figure, Plot, Series, require, scores_on
from tcup.analysis.figures.files import save_figures
from tcup.analysis.figures.umap_process import MOST_POINTS, umap_planes
from tcup.analysis.outputs import checked_folder
from tcup.analysis.tables import number
from tcup.errors import InputError
from tcup.protocol.trainable import Data, Latents, Split
from tcup.storage.checkpoint import home_of, open_checkpoint
from tcup.storage.locations import Location, open_store
from tcup.storage.state import Checkpoint, SweepState

Projection = Literal["UMAP", "PCA"]


def cluster_scores(latents: Latents) -> dict[str, float | None]:
    """The Caliński-Harabasz score of each labelling, over the turns that have a label.

    It is None where the ratio has no value: with one label, or with no spread inside any.
    """
    from sklearn.metrics import calinski_harabasz_score

    scores: dict[str, float | None] = {}
    for name, labels in latents.labels.items():
        labelled = np.array([bool(label) for label in labels], bool)
        points, kept = np.asarray(latents.points, float)[labelled], np.array(labels)[labelled]
        _, first, group = np.unique(kept, return_index=True, return_inverse=True)
        defined = len(first) > 1 and (points != points[first][group]).any()
        scores[name] = float(calinski_harabasz_score(points, group)) if defined else None
    return scores


def origin(state: SweepState, stage: str) -> Checkpoint | None:
    """The checkpoint that the stage with this key started from."""
    trial = next((trial for trial in state.entries.values() if stage in trial.stages[1:]), None)
    if trial is None:
        return None
    run = state.stages[trial.stages[trial.stages.index(stage) - 1]]
    best = run.best()
    return Checkpoint(trial.id, run.key, run.name, best.step, best.metrics, best.time) if best else None


def latent_figures(spaces: Mapping[str, Latents], projection: Projection, where: str) -> list[Figure]:
    """A figure for each labelling, with a panel for each of `spaces`. All hold the same turns."""
    first = next(iter(spaces.values()))
    turns = np.random.default_rng(0).permutation(len(first.points))[:MOST_POINTS]
    planes = _project({title: np.asarray(each.points)[turns] for title, each in spaces.items()}, projection)
    scores = {title: cluster_scores(each) for title, each in spaces.items()}
    caption = (
        f"{len(turns):,} of {len(first.points):,} turns, with a projection for each panel. "
        "CH is the Caliński-Harabasz score of all labelled turns, before projection."
    )
    figures = []
    for name, labels in first.labels.items():
        panels = [
            Plot(f"{title}, CH {number(scores[title][name])}", "", "", _by_label(plane, labels, turns), False)
            for title, plane in planes.items()
        ]
        title = f"Latent actions by {name}, {projection} {where}"
        figures.append(Figure(f"latents-{name}", title, panels, 3, caption))
    return figures


def _project(spaces: Mapping[str, np.ndarray], projection: Projection) -> dict[str, np.ndarray]:
    """[turns, 2] for each. A latent that has collapsed to a few points gives UMAP nothing to work on."""
    planes = {title: _principal_plane(points) for title, points in spaces.items()}
    varied = [title for title, points in spaces.items() if len(np.unique(points, axis=0)) > 3]
    if projection == "UMAP" and varied:
        planes.update(zip(varied, umap_planes([spaces[title] for title in varied]), strict=True))
    # An axis has no direction of its own, so each is turned to agree with the first panel's.
    first = next(iter(planes.values()))
    first = first - first.mean(axis=0)
    return {title: plane * np.copysign(1, (plane * first).sum(axis=0)) for title, plane in planes.items()}


def _principal_plane(points: np.ndarray) -> np.ndarray:
    from sklearn.decomposition import PCA

    axes = min(2, *points.shape)
    with np.errstate(invalid="ignore"):  # a collapsed latent has no variance to explain
        return np.pad(PCA(axes, svd_solver="full").fit_transform(points), [(0, 0), (0, 2 - axes)])


def _by_label(plane: np.ndarray, labels: Sequence[str], turns: np.ndarray) -> list[Series]:
    """The commonest labels get a colour each."""
    common = [label for label, _ in Counter(filter(None, labels)).most_common(len(COLOURS))]
    drawn = np.array(labels)[turns]
    groups = [("other or none", GREY, ~np.isin(drawn, common))]
    groups += [(label, colour, drawn == label) for label, colour in zip(common, COLOURS, strict=False)]
    return [
        Series(
            name,
            plane[rows, 0].tolist(),
            plane[rows, 1].tolist(),
            colour,
            "dust",
            details=drawn[rows].tolist(),
        )
        for name, colour, rows in groups
        if rows.any()
    ]


def compare_latents(
    checkpoint: Location,
    beside: Sequence[Location],
    data: Location | None,
    split: Split,
    trainable: str | None,
) -> tuple[dict[str, Any], dict[str, Latents], Data]:
    """The cluster scores, each checkpoint's latents under a title, and the corpus."""
    with open_checkpoint(checkpoint, trainable) as opened:
        corpus, method = opened.data(data), opened.trainable
    spaces: dict[str, Latents] = {}

    def measured(location: Location) -> dict[str, Any]:
        with open_checkpoint(location, trainable) as each:
            if each.trainable.name != method.name:
                raise InputError(
                    f"--beside {location}: was made by {each.trainable.name!r}, not {method.name!r}"
                )
            found, made = method.latents(each.folder, corpus.folder, split), each.provenance
        if found is None:
            raise InputError(f"{location}: the trainable {method.name!r} has no latent actions")
        spaces[f"{len(spaces) + 1}: {made.stage} step {made.step}"] = found
        where = {"checkpoint": open_store(location).location, "stage": made.stage, "step": made.step}
        return where | {"calinski_harabasz": cluster_scores(found)}

    earlier = _started_from(checkpoint)
    before = measured(earlier) if earlier else None
    result = measured(checkpoint) | {"before": before, "beside": [measured(each) for each in beside]}
    return result, spaces, corpus


def _started_from(checkpoint: Location) -> str | None:
    home = home_of(checkpoint)
    earlier = home and origin(home.storage.read(), home.key)
    return home.storage.store.uri(earlier.path) if home and earlier else None


def latents(
    checkpoint: Location,
    *,
    data: Location | None = None,
    split: Split = "validation",
    to: Location | None = None,
    beside: Sequence[Location] = (),
    trainable: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """Caliński-Harabasz scores of the latent actions by each label, and UMAP plots in the folder `to`.

    A checkpoint inside a sweep's folder is shown after the one that its stage started from.
    `beside` names more to compare it with.
    """
    check_split(split)
    folder = None if to is None else checked_folder(to)
    if folder:
        require("umap", "--to")
    result, spaces, corpus = compare_latents(checkpoint, beside, data, split, trainable)
    plots, pdfs = [], []
    if folder:
        say("Running UMAP, which first takes a while to compile")
        figures = latent_figures(spaces, "UMAP", scores_on(split, corpus.demo))
        plots, pdfs = save_figures(figures, folder), save_figures(figures, folder, ["pdf"])
    return result | {"split": split, "data": corpus.name, "demo": corpus.demo, "plots": plots, "pdfs": pdfs}
