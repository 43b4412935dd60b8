"""A sweep's runs in one tracking store, brought up to date so that writing twice changes nothing.

The store itself says what it has: runs carry the sweep's id and a digest of their content. So neither a
kill between two calls nor a lost answer can double a run or a step.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, Run, RunStatus, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from tcup.record.entries import Header
from tcup.tracking.client import connect
from tcup.tracking.content import RunContent, safe_value
from tcup.tracking.database import artifact_root
from tcup.tracking.location import Destination

_SWEEP_TAG = "tcup.sweep"
_DIGEST_TAG = "tcup.digest"
_PARENT_TAG = "mlflow.parentRunId"


@dataclass
class _Known:
    """What the store has of one run."""

    id: str
    status: str
    tags: dict[str, str]
    params: set[str]
    unread: list[str]
    """Metrics that it had when it was found, and whose steps have not been looked up."""
    steps: dict[str, set[int]] = field(default_factory=dict)

    @classmethod
    def of(cls, run: Run) -> "_Known":
        return cls(
            run.info.run_id, run.info.status, run.data.tags, set(run.data.params), list(run.data.metrics)
        )


class Runs:
    """After any exception, make a new one, which finds out what really arrived."""

    def __init__(self, destination: Destination, header: Header, experiment: str | None) -> None:
        self.client = connect(destination)
        self._sweep = header.id
        name = experiment or (header.spec.get("tracking") or {}).get("experiment") or header.name
        self.experiment = self._open_experiment(safe_value(name)[:200], destination)
        self._known: dict[int | None, _Known] = {}
        for run in self._search():
            trial = int(run.data.tags["trial"]) if _PARENT_TAG in run.data.tags else None
            if trial in self._known:  # a request that had timed out was served after all
                self.client.delete_run(run.info.run_id)
            else:
                self._known[trial] = _Known.of(run)

    def run_id(self, trial: int | None) -> str | None:
        """None stands for the parent run, here and in `write`."""
        return self._known[trial].id if trial in self._known else None

    def ids(self) -> dict[str, Any]:
        trials = {str(trial): run.id for trial, run in self._known.items() if trial is not None}
        return {"experiment": self.experiment, "parent": self.run_id(None), "trials": trials}

    def write(self, trial: int | None, content: RunContent) -> None:
        """Send what the run lacks. The parent must be written first."""
        tags = content.tags | {_SWEEP_TAG: self._sweep}
        if trial is not None:
            tags[_PARENT_TAG] = self._known[None].id
        if trial not in self._known:
            run = self.client.create_run(self.experiment, content.started, tags, content.name)
            self._known[trial] = _Known.of(run)
        known = self._known[trial]
        if "error" in known.tags and "error" not in tags:  # a failed trial that is run again
            self.client.delete_tag(known.id, "error")
            del known.tags["error"]
        tags[_DIGEST_TAG] = content.digest()
        if not tags.items() <= known.tags.items():
            self._log(known, content, tags)
        if known.status != content.status:
            if content.status == "RUNNING":
                self.client.update_run(known.id, status="RUNNING")
            else:
                # Not `client.set_terminated`, which prints the server's address on stdout.
                self.client._tracking_client.store.update_run_info(
                    known.id, RunStatus.from_string(content.status), content.ended, None
                )
            known.status = content.status

    def upload(self, trial: int | None, folder: Path, path: str | None = None) -> str:
        """Copy a folder's files to the run's artifacts, and return the URI of those."""
        uri = self.client.get_run(self._known[trial].id).info.artifact_uri
        # Not `client.log_artifacts`, which remembers where a run's files were before its folder moved.
        get_artifact_repository(uri, tracking_uri=self.client.tracking_uri).log_artifacts(str(folder), path)
        return uri

    def _log(self, known: _Known, content: RunContent, tags: dict[str, str]) -> None:
        while known.unread:
            name = known.unread.pop()
            known.steps[name] = {metric.step for metric in self.client.get_metric_history(known.id, name)}
        points = [point for point in content.points if point.step not in known.steps.get(point.name, ())]
        metrics = [Metric(*point) for point in points]
        params = [Param(*item) for item in content.params.items() if item[0] not in known.params]
        new_tags = [RunTag(*item) for item in tags.items() if known.tags.get(item[0]) != item[1]]
        # The digest must arrive last, and MLflow splits a large batch with the tags in front.
        if len(metrics) > 500 or len(params) + len(new_tags) > 90:
            self.client.log_batch(known.id, metrics, params, synchronous=True)
            metrics, params = [], []
        self.client.log_batch(known.id, metrics, params, new_tags, synchronous=True)
        for point in points:
            known.steps.setdefault(point.name, set()).add(point.step)
        known.params.update(content.params)
        known.tags |= tags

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
