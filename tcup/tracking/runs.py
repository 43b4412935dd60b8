"""A sweep's runs in one tracking store, written so that writing twice changes nothing.

The store itself says what it has: runs carry the sweep's id and a digest of their content. So neither a kill
between two calls nor a lost answer can double a run or a step. A run's status is written last, and the
digest of a run that is still RUNNING is not trusted. That lets a finished trial take three calls, which is
the least that MLflow allows: create the run, log a batch, end the run.

MLflow can neither change a parameter nor take back a metric. A run that holds one that the sweep no longer
has, as after a retry or a revision, is therefore replaced by a new run.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from tcup.errors import InputError
from tcup.files import short_hash
from tcup.storage.state import SweepState
from tcup.storage.sweep import SweepStorage
from tcup.tracking.client import connect, ignoring, open_experiment
from tcup.tracking.content import (
    MODEL_TAG,
    POINT_TAG,
    SWEEP_TAG,
    VARIANT_TAG,
    RunContent,
    RunKey,
    sweep_filter,
)
from tcup.tracking.location import Destination, Links, links

_DIGEST_TAG = "tcup.digest"
_SYNCED_TAG = "tcup.synced"
_MOST_DELETED = 50_000
_PARENT_TAG = "mlflow.parentRunId"
_NOT_INHERITED = (
    _DIGEST_TAG,
    _SYNCED_TAG,
    MODEL_TAG,
    "mlflow.runName",
    "error",
    "checkpoint",
    "flagged",
    "picked",
)


@dataclass
class _Logged:
    params: dict[str, str]
    points: set[tuple[str, float, int]]
    """Each one's name, value and step."""


@dataclass(slots=True)
class _StoredRun:
    id: str
    experiment: str
    status: str
    started: int
    tags: dict[str, str]
    is_empty: bool
    logged: _Logged | None = None
    """Read when it is needed, and let go when the run ends."""

    @classmethod
    def of(cls, run: Run) -> "_StoredRun":
        info, tags = run.info, {sys.intern(name): sys.intern(value) for name, value in run.data.tags.items()}
        return cls(info.run_id, info.experiment_id, info.status, info.start_time, tags, not run.data.params)

    @property
    def key(self) -> RunKey:
        if POINT_TAG in self.tags:
            return (self.tags[POINT_TAG],)
        return int(self.tags["trial"]) if "trial" in self.tags else self.tags.get(VARIANT_TAG)


class Runs:
    """After any exception, make a new instance: it reads back what the store really received."""

    def __init__(
        self, storage: SweepStorage, target: Destination, experiment: str | None, state: SweepState | None
    ) -> None:
        """Without a `state`, it is only for looking up the runs that a driver is writing."""
        last = links(storage, target)
        self.client, self._target = connect(target), target
        self.experiment = open_experiment(self.client, target, storage.config, experiment, last)
        self.sweep = last.get("sweep", storage.config.id)
        found = self._search()
        # A copy of the folder has the original's id, and must not write to the original's runs.
        is_copy = _is_still_at(storage, last.get("folder"))
        while state and (is_copy or any(_is_foreign(run, state) for run in found)):
            self.sweep = short_hash(self.sweep + storage.store.location, 32)
            found, is_copy = self._search(), False
        self._shown: dict[tuple[str, str], Metric | None] = {}
        self._stored: dict[RunKey, _StoredRun] = {}
        for run in sorted(found, key=lambda run: run.is_empty):
            if self._stored.setdefault(run.key, run) is not run and state:
                self._retire(run)

    def run_id(self, key: RunKey) -> str | None:
        return self._stored[key].id if key in self._stored else None

    def marked(self) -> set[int]:
        """The trials whose runs say that they have a part in the front."""
        return {
            key
            for key, run in self._stored.items()
            if isinstance(key, int)
            and (run.tags.get("pareto") == "true" or run.tags.get("front_points") != "0")
        }

    def unfinished(self) -> set[int]:
        return {key for key, run in self._stored.items() if isinstance(key, int) and run.status == "RUNNING"}

    def keep_points(self, paths: Container[str]) -> None:
        """Delete the runs of other points."""
        for key in [key for key in self._stored if isinstance(key, tuple) and key[0] not in paths]:
            self._retire(self._stored.pop(key))

    def links(self) -> Links:
        trials = {str(key): run.id for key, run in self._stored.items() if isinstance(key, int)}
        return Links(sweep=self.sweep, experiment=self.experiment, parent=self.run_id(None), trials=trials)

    def write(self, key: RunKey, content: RunContent) -> None:
        """Send what the run lacks. The run that it is nested in must be written first."""
        tags = content.tags | {SWEEP_TAG: self.sweep}
        if key is not None:
            tags[_PARENT_TAG] = self._stored[content.parent].id
        digest = content.digest() if content.status != "RUNNING" else None
        if digest:
            tags[_DIGEST_TAG] = digest
        stored = self._stored.get(key)
        is_here = stored is not None and stored.experiment == self.experiment
        if (
            stored
            and is_here
            and stored.status == content.status
            and stored.tags.get(_DIGEST_TAG, "") == digest
        ):
            self._log(stored, [], [], tags)
            return
        if not (stored and is_here and self._can_grow_into(stored, content)):
            stored = self._create(key, content, tags)
        if stored.status != "RUNNING":
            self.client.update_run(stored.id, status="RUNNING")
            stored.status = "RUNNING"
        for name in {"error", "picked"} & stored.tags.keys() - tags.keys():  # a trial that is run again
            self.client.delete_tag(stored.id, name)
            del stored.tags[name]
        logged = stored.logged
        assert logged is not None
        metrics = [
            Metric(name, value, _milliseconds(seconds), step)
            for name, value, step, seconds in content.points
            if (name, value, step) not in logged.points
        ]
        params = [Param(name, value) for name, value in content.params.items() if name not in logged.params]
        self._log(stored, metrics, params, tags)
        if digest:
            self.client.set_terminated(stored.id, content.status, _milliseconds(content.ended))
            stored.status, stored.logged = content.status, None
        else:
            stored.logged = _Logged(content.params, {point[:3] for point in content.points})

    def show(self, name: str, history: Callable[[bool], Sequence[tuple[int, float]]]) -> None:
        """Make the last of some steps and values the one that the sweep's run shows for a metric.

        MLflow shows the latest at the highest step. `history` is told whether to give earlier steps too.
        """
        run = self._stored[None].id
        if (run, name) not in self._shown:
            logged = self.client.get_metric_history(run, name)
            self._shown[run, name] = max(
                logged, key=lambda point: (point.step, point.timestamp), default=None
            )
        shown = self._shown[run, name]
        *earlier, (step, value) = history(shown is None) or [(0, math.nan)]
        if step and (shown is None or shown.value != value or shown.step < step):
            now = max(_milliseconds(time.time()), shown.timestamp + 1 if shown else 0)
            latest = Metric(name, value, now, max(step, shown.step if shown else 0))
            before = [Metric(name, value, now, step) for step, value in earlier]
            self.client.log_batch(run, [*before, latest], synchronous=True)
            self._shown[run, name] = latest

    def note_synced(self, digest: str) -> None:
        receipt = _receipt(self.client, self.experiment, self.sweep, digest)
        self._log(self._stored[None], [], [], {_SYNCED_TAG: receipt})

    def remove_doubles(self) -> None:
        """MLflow's client repeats a request whose answer is lost, which can make a second, empty run."""
        for run in self._search(" AND attributes.status = 'RUNNING'"):
            if run.is_empty and self.run_id(run.key) not in (None, run.id):
                self._retire(run)

    def _can_grow_into(self, stored: _StoredRun, content: RunContent) -> bool:
        """Whether `content` has all that was logged to the run, apart from what users added."""
        if stored.logged is None:
            data, names = self.client.get_run(stored.id).data, {point.name for point in content.points}
            points = {
                (name, point.value, point.step)
                for name in data.metrics
                if name in names or name.startswith(content.prefixes)
                for point in self.client.get_metric_history(stored.id, name)
            }
            stored.logged = _Logged(data.params, points)
        params_agree = all(content.params.get(name, old) == old for name, old in stored.logged.params.items())
        return params_agree and stored.logged.points <= {point[:3] for point in content.points}

    def _create(self, key: RunKey, content: RunContent, tags: dict[str, str]) -> _StoredRun:
        """A run that replaces another inherits the tags and the description that users gave it."""
        old = self._stored.get(key)
        if old:
            tags = {name: value for name, value in old.tags.items() if name not in _NOT_INHERITED} | tags
        run = self.client.create_run(self.experiment, _milliseconds(content.started), tags, content.name)
        stored = self._stored[key] = _StoredRun.of(run)
        stored.logged = _Logged({}, set())
        if old:
            self._retire(old)
        return stored

    def _retire(self, run: _StoredRun) -> None:
        """Delete it, unless it holds a registered model, whose files `mlflow gc` would then remove."""
        holds_model = MODEL_TAG in run.tags
        with ignoring("ENDPOINT_NOT_FOUND", "INVALID_PARAMETER_VALUE"):  # a store without a registry
            holds_model = holds_model or bool(self.client.search_model_versions(f"run_id = '{run.id}'"))
        if not holds_model:
            self.client.delete_run(run.id)
            return
        self._log(run, [], [], {"state": "replaced", "pareto": "false"})
        for name in (SWEEP_TAG, "trial"):
            self.client.delete_tag(run.id, name)

    def _log(self, run: _StoredRun, metrics: list[Metric], params: list[Param], tags: dict[str, str]) -> None:
        new_tags = [RunTag(name, value) for name, value in tags.items() if run.tags.get(name) != value]
        if metrics or params or new_tags:
            self.client.log_batch(run.id, metrics, params, new_tags, synchronous=True)
            run.tags |= tags

    def _search(self, condition: str = "") -> list[_StoredRun]:
        experiments = [self.experiment]
        if self._target.own:  # After a move, its runs are in the experiment of the old place.
            experiments = [each.experiment_id for each in self.client.search_experiments()]
        found: list[_StoredRun] = []
        token = None
        while True:
            page = self.client.search_runs(
                experiments, sweep_filter(self.sweep) + condition, page_token=token
            )
            found += map(_StoredRun.of, page)
            token = page.token
            if not token:
                return found


def _is_foreign(run: _StoredRun, state: SweepState) -> bool:
    """Whether it is the run of a trial that another copy of the folder has added."""
    if not isinstance(run.key, int):
        return False
    trial = state.entries.get(run.key)
    return trial is None or _milliseconds(trial.created) != run.started


def _is_still_at(storage: SweepStorage, folder: str | None) -> bool:
    """Whether the same sweep is in another `folder` too, so that it was copied from there and not moved."""
    with suppress(OSError, InputError):
        if folder and not os.path.samefile(folder, storage.store.location):
            return SweepStorage.open(folder).config.id == storage.config.id
    return False


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def unchanged_since_sync(storage: SweepStorage, target: Destination, digest: str) -> bool:
    """Whether the last whole sync was of a folder with this digest, and no run has been deleted since."""
    last = links(storage, target)
    if last.get("parent"):
        client = connect(target)
        with ignoring("RESOURCE_DOES_NOT_EXIST"):
            run = client.get_run(str(last["parent"]))
            is_whole = (run.info.lifecycle_stage, run.info.status != "RUNNING") == ("active", True)
            return is_whole and run.data.tags.get(_SYNCED_TAG) == _receipt(
                client, run.info.experiment_id, last["sweep"], digest
            )
    return False


def _receipt(client: MlflowClient, experiment: str, sweep: str, digest: str) -> str:
    shown = f"{sweep_filter(sweep)} and tags.trial LIKE '%'"
    deleted = client.search_runs([experiment], shown, ViewType.DELETED_ONLY, max_results=_MOST_DELETED)
    return short_hash(digest + "".join(run.info.run_id for run in deleted))
