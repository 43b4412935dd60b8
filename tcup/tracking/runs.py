"""A sweep's runs in one tracking store, brought up to date so that writing twice changes nothing.

The store itself says what it has: runs carry the sweep's id and a digest of their metrics. So neither a
kill between two calls nor a lost answer can double a run or a step. A run's status is written last, and
the digest of a run that is still RUNNING is not trusted. That lets a finished trial take three calls, which
is the least that MLflow allows: create the run, log a batch, end the run.
"""

import math
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, Run, RunTag

from tcup.storage.schema import SweepConfig
from tcup.tracking.artifacts import Unreachable, upload
from tcup.tracking.client import connect
from tcup.tracking.content import SWEEP_TAG, VARIANT_TAG, RunContent, RunKey, sweep_filter
from tcup.tracking.experiment import open_experiment
from tcup.tracking.location import Destination, warn

_DIGEST_TAG = "tcup.digest"
_PARENT_TAG = "mlflow.parentRunId"


@lru_cache(maxsize=256)
def _shared(names: frozenset[str]) -> frozenset[str]:
    """Thousands of runs have the same names, and one copy serves them all."""
    return names


@dataclass(slots=True)
class _StoredRun:
    """What the store has of one run."""

    id: str
    status: str
    tags: dict[str, str]
    params: frozenset[str]
    metrics: frozenset[str]
    steps: dict[str, set[int]] | None = None
    """The steps of each metric. They are looked up when needed, and let go when the run ends."""

    @classmethod
    def of(cls, run: Run) -> "_StoredRun":
        tags = {sys.intern(name): sys.intern(value) for name, value in run.data.tags.items()}
        params, metrics = (_shared(frozenset(names)) for names in (run.data.params, run.data.metrics))
        return cls(run.info.run_id, run.info.status, tags, params, metrics)


def _key(run: Run) -> RunKey:
    tags = run.data.tags
    return int(tags["trial"]) if "trial" in tags else tags.get(VARIANT_TAG)


class Runs:
    """After any exception, make a new instance: it reads back what the store really received."""

    def __init__(
        self,
        destination: Destination,
        config: SweepConfig,
        experiment: str | None,
        say: Callable[[str], None] = warn,
    ) -> None:
        self.client = connect(destination, say)
        self.experiment = open_experiment(self.client, destination, config, experiment, say)
        self._destination, self._sweep, self._say = destination, config.id, say
        self._view: str | None = None
        self._stored: dict[RunKey, _StoredRun] = {}
        # Runs that were written to come before empty ones.
        for key, run in sorted(self._search(), key=lambda found: not found[1].params):
            if key in self._stored:  # a request that had timed out was served after all
                self.client.delete_run(run.id)
            else:
                self._stored[key] = run

    def __len__(self) -> int:
        return len(self._stored)

    def run_id(self, key: RunKey) -> str | None:
        return self._stored[key].id if key in self._stored else None

    def ids(self) -> dict[str, Any]:
        trials = {str(key): run.id for key, run in self._stored.items() if isinstance(key, int)}
        return {
            "experiment": self.experiment,
            "parent": self.run_id(None),
            "view": self._view,
            "trials": trials,
        }

    def write(self, key: RunKey, content: RunContent) -> None:
        """Send what the run lacks. The run that it is nested in must be written first."""
        tags = content.tags | {SWEEP_TAG: self._sweep}
        if key is not None:
            tags[_PARENT_TAG] = self._stored[content.parent].id
        if content.status != "RUNNING":
            tags[_DIGEST_TAG] = content.digest()
        if key not in self._stored:
            run = self.client.create_run(self.experiment, content.started, tags, content.name)
            self._stored[key] = _StoredRun.of(run)
        stored = self._stored[key]
        if "error" in stored.tags and "error" not in tags:  # a failed trial that is run again
            self.client.delete_tag(stored.id, "error")
            del stored.tags["error"]
        if content.status == "RUNNING" != stored.status:
            self.client.update_run(stored.id, status="RUNNING")
            stored.status = "RUNNING"
        if stored.status == "RUNNING" or stored.tags.get(_DIGEST_TAG) != tags[_DIGEST_TAG]:
            self._log(stored, content, tags)
        else:
            self.tag(key, tags)
        if stored.status != content.status:
            self.client.set_terminated(stored.id, content.status, content.ended)
            stored.status = content.status
        if stored.status != "RUNNING":
            stored.steps = None

    def tag(self, key: RunKey, tags: Mapping[str, str]) -> None:
        stored = self._stored[key]
        if new := [RunTag(*item) for item in tags.items() if stored.tags.get(item[0]) != item[1]]:
            self.client.log_batch(stored.id, tags=new, synchronous=True)
            stored.tags |= tags

    def score(self, key: RunKey, scores: Mapping[str, float | None], step: int = 0) -> None:
        """Make these the values that MLflow shows. It cannot delete one, so None puts NaN in its place."""
        run = self._stored[key].id
        shown, now = self.client.get_run(run).data.metrics, round(time.time() * 1000)
        known = {name: value for name, value in shown.items() if not math.isnan(value)}
        metrics = [
            Metric(name, math.nan if value is None else value, now, step)
            for name, value in scores.items()
            if value != known.get(name)
        ]
        if metrics:
            self.client.log_batch(run, metrics, synchronous=True)

    def share_view(self, state: str) -> None:
        """Store the state of the runs table, as the Share button of MLflow's pages does."""
        self.client.set_experiment_tag(self.experiment, f"mlflow.sharedViewState.{self._sweep}", state)
        self._view = self._sweep

    def upload(self, key: RunKey, folder: Path, path: str | None = None) -> str:
        """Copy a folder's files to the run's artifacts, and return the URI of those."""
        return upload(self.client, self._destination, self._stored[key].id, folder, path)

    def attach(self, folder: Path) -> None:
        """Put files on the sweep's own run. The mirror is of use without them."""
        try:
            self.upload(None, folder)
        except Unreachable as error:
            self._say(f"The sweep's plots and tables are not in MLflow. {error}")

    def _log(self, stored: _StoredRun, content: RunContent, tags: dict[str, str]) -> None:
        if stored.steps is None:
            names = stored.metrics & {point.name for point in content.points}
            stored.steps = {
                name: {each.step for each in self.client.get_metric_history(stored.id, name)}
                for name in names
            }
        points = [point for point in content.points if point.step not in stored.steps.get(point.name, ())]
        metrics = [Metric(*point) for point in points]
        params = [Param(*item) for item in content.params.items() if item[0] not in stored.params]
        new_tags = [RunTag(*item) for item in tags.items() if stored.tags.get(item[0]) != item[1]]
        # The digest must arrive last, and MLflow splits a large batch with the tags in front.
        if new_tags and (len(metrics) > 500 or len(params) + len(new_tags) > 90):
            self.client.log_batch(stored.id, metrics, params, synchronous=True)
            metrics, params = [], []
        if metrics or params or new_tags:
            self.client.log_batch(stored.id, metrics, params, new_tags, synchronous=True)
        for point in points:
            stored.steps.setdefault(point.name, set()).add(point.step)
        stored.params = _shared(stored.params.union(content.params))
        stored.metrics = _shared(stored.metrics.union(stored.steps))
        stored.tags |= tags

    def _search(self) -> Iterable[tuple[RunKey, _StoredRun]]:
        token = None
        while True:
            page = self.client.search_runs([self.experiment], sweep_filter(self._sweep), page_token=token)
            yield from ((_key(run), _StoredRun.of(run)) for run in page)
            if not (token := page.token):
                return
