"""Chooses the MLflow experiment of a sweep, and makes it if it is new."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tcup.credentials import without_credentials
from tcup.storage.schema import SweepConfig
from tcup.tracking.client import ignoring
from tcup.tracking.content import safe_value, sweep_filter
from tcup.tracking.database import artifact_root
from tcup.tracking.location import Destination, variable

if TYPE_CHECKING:
    from mlflow import MlflowClient


def open_experiment(
    client: "MlflowClient",
    store: Destination,
    config: SweepConfig,
    name: str | None,
    say: Callable[[str], None],
) -> str:
    """Its id. The spec decides, then where the sweep's runs already are, then the environment."""
    name = name or (config.spec.get("tracking") or {}).get("experiment")
    if not name and store.experiment and _has_runs(client, store.experiment, config.id):
        return store.experiment
    name = name or variable("MLFLOW_EXPERIMENT_NAME")
    # An id belongs to some store of the user's, never to the sweep's own file.
    if not name and not store.own and (number := variable("MLFLOW_EXPERIMENT_ID")):
        if _is_active(client, number):
            return number
        say(f"MLFLOW_EXPERIMENT_ID is ignored: MLflow at {store} has no active experiment {number!r}.")
    return _by_name(client, store, safe_value(name or config.name)[:200], say)


def _has_runs(client: "MlflowClient", experiment: str, sweep: str) -> bool:
    return _is_active(client, experiment) and bool(
        client.search_runs([experiment], sweep_filter(sweep), max_results=1)
    )


def _is_active(client: "MlflowClient", experiment: str) -> bool:
    with ignoring("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
        return client.get_experiment(experiment).lifecycle_stage == "active"
    return False


def _by_name(
    client: "MlflowClient",
    store: Destination,
    name: str,
    say: Callable[[str], None],
    notes: tuple[str, ...] = (),
) -> str:
    found = client.get_experiment_by_name(name)
    if found is None:
        location = _artifact_location(store)
        if location and not store.database:
            shown = without_credentials(location)
            notes += (f"MLflow at {store} keeps the files of the new experiment {name!r} in {shown}.",)
        with ignoring("RESOURCE_ALREADY_EXISTS"):
            made = client.create_experiment(name, location)
            for note in notes:
                say(note)
            return made
        found = client.get_experiment_by_name(name)
        assert found is not None, "another command has just made it"
    if found.lifecycle_stage == "deleted":  # which keeps its name taken
        note = f"The MLflow experiment {name!r} was deleted, so the runs go to {name + ' (rebuilt)'!r}."
        return _by_name(client, store, f"{name} (rebuilt)", say, (note,))
    return found.experiment_id


def _artifact_location(store: Destination) -> str | None:
    """A server has its own. For a database, MLflow would use `./mlruns`, wherever the command ran."""
    if not store.is_database:
        return None
    if not store.own and (root := variable("MLFLOW_DEFAULT_ARTIFACT_ROOT")):
        return root
    if store.database:
        return f"{artifact_root(store.database)}/runs"
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share").absolute()
    return (data / "tcup/mlflow-artifacts").as_uri()
