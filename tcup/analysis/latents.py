"""How well latent actions cluster by label, and pictures of them."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Literal, TypedDict

import numpy as np

from tcup.analysis.charts import COLOURS, GREY, Figure, Marker, save_figures, scatter
from tcup.analysis.evaluate import check_split, corpus_of
from tcup.analysis.formats import number, scope
from tcup.analysis.outputs import checked_folder
from tcup.errors import InputError, Say, TcupError, saying
from tcup.protocol.trainable import Latents, Split
from tcup.storage.checkpoint import home_of, open_checkpoint
from tcup.storage.locations import Location, open_store
from tcup.storage.state import Checkpoint, SweepState

logger = logging.getLogger(__name__)

Projection = Literal["UMAP", "PCA"]

_MOST_TURNS = 2000
_OTHER = "other or none"


class LatentScores(TypedDict):
    checkpoint: str
    stage: str
    step: int
    data_share: float
    calinski_harabasz: dict[str, float | None]


class LatentsResult(LatentScores):
    before: LatentScores | None
    beside: list[LatentScores]
    split: str
    data: str
    demo: bool
    plots: list[str]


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
    return state.checkpoint(trial, run, best) if best else None


def require_umap(option: str) -> None:
    if find_spec("umap") is None:
        raise TcupError(f'{option} needs UMAP; in tcup\'s folder, run: pip install ".[analysis]"')


def latent_figures(spaces: Mapping[str, Latents], projection: Projection, where: str) -> list[Figure]:
    """A figure for each labelling, with a panel for each of `spaces`. All hold the same turns."""
    first = next(iter(spaces.values()))
    turns = np.random.default_rng(0).permutation(len(first.points))[:_MOST_TURNS]
    planes = _project({title: np.asarray(each.points)[turns] for title, each in spaces.items()}, projection)
    scores = {title: cluster_scores(each) for title, each in spaces.items()}
    caption = (
        f"{len(turns):,} of {len(first.points):,} turns, with a projection for each panel. "
        "CH is the Caliński-Harabasz score of all labelled turns, before projection."
    )
    figures = []
    for name, labels in first.labels.items():
        # The commonest labels get a colour each.
        common = [label for label, _ in Counter(filter(None, labels)).most_common(len(COLOURS))]
        markers = {label: Marker(colour) for label, colour in zip(common, COLOURS, strict=False)}
        groups = [labels[turn] if labels[turn] in markers else _OTHER for turn in turns]
        if _OTHER in groups:
            markers[_OTHER] = Marker(GREY)
        panels = []
        for title, plane in planes.items():
            rows = [
                {"x": x, "y": y, "group": group, "details": labels[turn]}
                for turn, group, (x, y) in zip(turns, groups, plane.tolist(), strict=True)
            ]
            rows.sort(key=lambda row: row["group"] != _OTHER)
            heading = f"{title}, CH {number(scores[title][name])}"
            panels.append(scatter(rows, markers, None, None).properties(title=heading))
        heading = f"Latent actions by {name}, {projection} {where}"
        figures.append(
            Figure(
                f"latents-{name}",
                heading,
                panels,
                caption,
                columns=3,
                height=320,
                margin=20,
                key=f"{projection} {where}",
            )
        )
    return figures


def _project(spaces: Mapping[str, np.ndarray], projection: Projection) -> dict[str, np.ndarray]:
    """[turns, 2] for each. A latent that has collapsed to a few points gives UMAP nothing to work on."""
    if projection == "UMAP":
        logger.info("Running UMAP, which first takes a while to compile")
    planes = {}
    for title, points in spaces.items():
        by_umap = projection == "UMAP" and len(np.unique(points, axis=0)) > 3 and points.shape[1] > 1
        planes[title] = _umap_plane(points) if by_umap else _principal_plane(points)
    # An axis has no direction of its own, so each is turned to agree with the first panel's.
    first = next(iter(planes.values()))
    first = first - first.mean(axis=0)
    return {title: plane * np.copysign(1, (plane * first).sum(axis=0)) for title, plane in planes.items()}


def _umap_plane(points: np.ndarray) -> np.ndarray:
    from umap import UMAP

    umap = UMAP(min(15, len(points) - 1), init="pca", compatibility_layout=True, random_state=0, n_jobs=1)
    return umap.fit_transform(points)


def _principal_plane(points: np.ndarray) -> np.ndarray:
    from sklearn.decomposition import PCA

    axes = min(2, *points.shape)
    with np.errstate(invalid="ignore"):  # a collapsed latent has no variance to explain
        return np.pad(PCA(axes, svd_solver="full").fit_transform(points), [(0, 0), (0, 2 - axes)])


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
    say: Say | None = None,
) -> LatentsResult:
    """Caliński-Harabasz scores of the latent actions by each label, and UMAP plots in the folder `to`.

    A checkpoint inside a sweep's folder is shown after the one that its stage started from.
    `beside` names more to compare it with.
    """
    check_split(split)
    folder = None if to is None else checked_folder(to)
    if folder:
        require_umap("--to")
    spaces: dict[str, Latents] = {}

    def measured(location: Location) -> LatentScores:
        with open_checkpoint(location, trainable) as each:
            if each.trainable.name != method.name:
                raise InputError(
                    f"--beside {location}: was made by {each.trainable.name!r}, not {method.name!r}"
                )
            found, made = method.latents(each.folder, corpus.folder, split), each.provenance
        if found is None:
            raise InputError(f"{location}: the trainable {method.name!r} has no latent actions")
        share = f", trained on {100 * made.data_share:g}% of the data" if made.data_share < 1 else ""
        spaces[f"{len(spaces) + 1}: {made.stage} step {made.step}{share}"] = found
        return LatentScores(
            checkpoint=open_store(location).location,
            stage=made.stage,
            step=made.step,
            data_share=made.data_share,
            calinski_harabasz=cluster_scores(found),
        )

    with saying(say):
        with open_checkpoint(checkpoint, trainable) as opened:
            corpus, method = corpus_of(opened, data), opened.trainable
        earlier = _started_from(checkpoint)
        before = measured(earlier) if earlier else None
        own, others = measured(checkpoint), [measured(each) for each in beside]
        where = scope(split, corpus.demo)
        saved = save_figures(latent_figures(spaces, "UMAP", where), folder) if folder else []
        plots = [path for path in saved if not path.endswith(".csv")]
    return LatentsResult(
        **own, before=before, beside=others, split=split, data=corpus.name, demo=corpus.demo, plots=plots
    )
