import pytest

from tcup.tracking.location import destination
from tcup.tracking.mirror import Mirror
from tcup.tracking.sync import rebuild


def experiment_of(sweep, uri=None):
    runs = rebuild(sweep.storage, destination(sweep.storage, uri))
    return runs.client.get_experiment(runs.experiment).name


def test_the_environment_names_a_new_sweeps_experiment_and_the_sweep_stays_there(
    sweep, mirrored, monkeypatch
):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "dialogue")
    assert experiment_of(sweep) == "dialogue"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "another project")
    client, [parent], _ = mirrored(destination(sweep.storage).uri)
    client.rename_experiment(parent.info.experiment_id, "renamed")
    assert experiment_of(sweep) == "renamed"

    Mirror(sweep.storage, None, "of the spec", print).close(sweep.storage.read())
    assert experiment_of(sweep) == "of the spec"


def test_an_experiment_id_counts_only_in_a_store_that_has_it(sweep, another_sweep, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")
    assert experiment_of(sweep) == "by hand"
    assert experiment_of(sweep, "sqlite:///team.db") == "Default"
    for number in ("4711", "none"):
        monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", number)
        with pytest.warns(match="MLFLOW_EXPERIMENT_ID is ignored"):
            assert experiment_of(another_sweep, f"sqlite:///{number}.db") == "by hand"


def test_blank_variables_count_as_unset(sweep, monkeypatch):
    for name in ("TRACKING_URI", "EXPERIMENT_NAME", "EXPERIMENT_ID"):
        monkeypatch.setenv(f"MLFLOW_{name}", " ")
    assert experiment_of(sweep) == "by hand"


def test_an_experiment_that_another_command_has_just_made_is_used(sweep, another_sweep, monkeypatch):
    from mlflow import MlflowClient

    experiment_of(another_sweep, "sqlite:///team.db")
    look_up, stale = MlflowClient.get_experiment_by_name, [None]
    monkeypatch.setattr(
        MlflowClient, "get_experiment_by_name", lambda *given: stale.pop() if stale else look_up(*given)
    )
    assert experiment_of(sweep, "sqlite:///team.db") == "by hand"
