"""A sweep's runs in one tracking store, brought up to date so that writing twice changes nothing.

The store itself says what it has: runs carry the sweep's id and a digest of their content. So neither a
kill between two calls nor a lost answer can double a run or a step.
"""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from mlflow.entities import Metric, Param, Run, RunTag

from tcup.record.entries import Header
from tcup.tracking.client import connect
from tcup.tracking.content import RunContent, safe_value
from tcup.tracking.database import artifact_root
from tcup.tracking.location import Destination

_SWEEP_TAG = "tcup.sweep"
_DIGEST_TAG = "tcup.digest"
_PARENT_TAG = "mlflow.parentRunId"


@dataclass
class _StoredRun:
    """What the store has of one run."""

    id: str
    status: str
    tags: dict[str, str]
    params: set[str]
    unread: list[str]
    """Metrics that it had when it was found, and whose steps have not been looked up."""
    steps: dict[str, set[int]] = field(default_factory=dict)

    @classmethod
    def of(cls, run: Run) -> "_StoredRun":
        return cls(
            run.info.run_id, run.info.status, run.data.tags, set(run.data.params), list(run.data.metrics)
        )


class Runs:
    """After any exception, make a new instance: it reads back what the store really received."""

    def __init__(self, destination: Destination, header: Header, experiment: str | None) -> None:
        self.client = connect(destination)
        self._sweep = header.id
        name = experiment or (header.spec.get("tracking") or {}).get("experiment") or header.name
        self.experiment = self._open_experiment(safe_value(name)[:200], destination)
        self._stored: dict[int | None, _StoredRun] = {}
        for run in self._search():
            trial = int(run.data.tags["trial"]) if _PARENT_TAG in run.data.tags else None
            if trial in self._stored:  # a request that had timed out was served after all
                self.client.delete_run(run.info.run_id)
            else:
                self._stored[trial] = _StoredRun.of(run)

    def run_id(self, trial: int | None) -> str | None:
        """None stands for the parent run, here and in `write`."""
        return self._stored[trial].id if trial in self._stored else None

    def ids(self) -> dict[str, Any]:
        trials = {str(trial): run.id for trial, run in self._stored.items() if trial is not None}
        return {"experiment": self.experiment, "parent": self.run_id(None), "trials": trials}

    def write(self, trial: int | None, content: RunContent) -> None:
        """Send what the run lacks. The parent must be written first."""
        tags = content.tags | {_SWEEP_TAG: self._sweep}
        if trial is not None:
            tags[_PARENT_TAG] = self._stored[None].id
        if trial not in self._stored:
            run = self.client.create_run(self.experiment, content.started, tags, content.name)
            self._stored[trial] = _StoredRun.of(run)
        stored = self._stored[trial]
        if "error" in stored.tags and "error" not in tags:  # a failed trial that is run again
            self.client.delete_tag(stored.id, "error")
            del stored.tags["error"]
        tags[_DIGEST_TAG] = content.digest()
        if not tags.items() <= stored.tags.items():
            self._log(stored, content, tags)
        if stored.status != content.status:
            if content.status == "RUNNING":
                self.client.update_run(stored.id, status="RUNNING")
            else:
                self.client.set_terminated(stored.id, content.status, content.ended)
            stored.status = content.status

    def upload(self, trial: int | None, folder: Path, path: str | None = None) -> str:
        """Copy a folder's files to the run's artifacts, and return the URI of those."""
        uri = self.client.get_run(self._stored[trial].id).info.artifact_uri
        if uri.startswith("file:"):  # `log_artifacts` would write to where a moved folder used to be
            shutil.copytree(folder, Path(url2pathname(urlparse(uri).path), path or ""), dirs_exist_ok=True)
        else:
            self.client.log_artifacts(self._stored[trial].id, str(folder), path)
        return uri

    def _log(self, stored: _StoredRun, content: RunContent, tags: dict[str, str]) -> None:
        while stored.unread:
            name = stored.unread.pop()
            stored.steps[name] = {metric.step for metric in self.client.get_metric_history(stored.id, name)}
        points = [point for point in content.points if point.step not in stored.steps.get(point.name, ())]
        metrics = [Metric(*point) for point in points]
        params = [Param(*item) for item in content.params.items() if item[0] not in stored.params]
        new_tags = [RunTag(*item) for item in tags.items() if stored.tags.get(item[0]) != item[1]]
        # The digest must arrive last, and MLflow splits a large batch with the tags in front.
        if len(metrics) > 500 or len(params) + len(new_tags) > 90:
            self.client.log_batch(stored.id, metrics, params, synchronous=True)
            metrics, params = [], []
        self.client.log_batch(stored.id, metrics, params, new_tags, synchronous=True)
        for point in points:
            stored.steps.setdefault(point.name, set()).add(point.step)
        stored.params.update(content.params)
        stored.tags |= tags

    def _open_experiment(self, name: str, destination: Destination) -> str:
        found = self.client.get_experiment_by_name(name)
        if found is None:
            location = f"{artifact_root(destination.database)}/runs" if destination.database else None
            return self.client.create_experiment(name, location)
        if found.lifecycle_stage == "deleted":  # which keeps its name taken
            return self._open_experiment(f"{name} (rebuilt)", destination)
        return found.experiment_id

    def _search(self) -> list[Run]:
        """The sweep's runs, those that were written to before empty ones."""
        runs: list[Run] = []
        token = None
        while True:
            page = self.client.search_runs(
                [self.experiment], f"tags.`{_SWEEP_TAG}` = '{self._sweep}'", page_token=token
            )
            runs += page
            if not (token := page.token):
                return sorted(runs, key=lambda run: _DIGEST_TAG not in run.data.tags)
