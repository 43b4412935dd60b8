import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tcup.errors import InputError
from tcup.storage.lease import hold_lease
from tcup.storage.sweep import SweepStorage
from tcup.tracking.location import tracking_uri
from tcup.tracking.sync import attach, sync


def test_a_moved_folder_keeps_its_runs_and_their_files(sweep, folder, mirrored, tmp_path):
    attach(sweep.storage, {"table.csv": b"variant,success\n"})
    before = [run.info.run_id for run in mirrored(tracking_uri(sweep.storage))[2]]
    moved = folder.rename(tmp_path / "moved")

    client, [parent], runs = mirrored(sync(moved)["tracking_uri"])
    assert [run.info.run_id for run in runs] == before
    assert Path(client.download_artifacts(parent.info.run_id, "table.csv")).read_text() == "variant,success\n"
    assert tracking_uri(SweepStorage.open(moved)) == f"sqlite:///{moved}/mlflow.db"
    assert not folder.exists()


def test_what_was_deleted_in_mlflow_comes_back(folder, mirrored):
    uri = sync(folder)["tracking_uri"]
    client, _, runs = mirrored(uri)
    client.delete_run(runs[0].info.run_id)
    sync(folder)
    assert [run.data.metrics.get("success") for run in mirrored(uri)[2]] == [89, None]
    client.delete_experiment(runs[0].info.experiment_id)
    with pytest.warns(match="'by hand' was deleted"):
        sync(folder)
    assert [run.data.metrics.get("success") for run in mirrored(uri)[2]] == [89, None]


def test_a_second_run_of_one_trial_is_removed(folder, mirrored):
    uri = sync(folder)["tracking_uri"]
    client, _, runs = mirrored(uri)
    tags = {name: value for name, value in runs[0].data.tags.items() if name != "tcup.digest"}
    client.create_run(runs[0].info.experiment_id, tags=tags)
    sync(folder)
    assert [run.info.run_id for run in mirrored(uri)[2]] == [run.info.run_id for run in runs]


def test_a_copy_elsewhere_leaves_the_mirror_where_it_is(sweep, folder, mirrored, tmp_path):
    own = sync(folder)["tracking_uri"]
    shutil.copyfile(folder / "mlflow.db", tmp_path / "other.db")
    other = f"sqlite:///{tmp_path}/other.db"
    sweep.trial(2, "complete", [(95, 2)])
    assert sync(folder, to=other)["runs"] == 3
    assert (len(mirrored(other)[2]), len(mirrored(own)[2])) == (3, 2)
    assert tracking_uri(sweep.storage) == own


def test_the_study_is_exported_for_optuna(folder, tmp_path):
    import optuna

    for _ in range(2):
        storage = sync(folder, optuna=tmp_path / "study.db")["optuna_storage"]
    trials = optuna.load_study(study_name=None, storage=storage).trials
    assert [(trial.state.name, trial.values) for trial in trials] == [("COMPLETE", [89, 6]), ("FAIL", None)]


def test_a_running_sweep_is_left_to_its_driver(sweep, folder):
    with hold_lease(sweep.storage.store), pytest.raises(InputError, match="is running"):
        sync(folder)


def test_a_deleted_database_is_rebuilt(folder):
    sync(folder)
    (folder / "mlflow.db").unlink()
    sync(folder)
    with closing(sqlite3.connect(folder / "mlflow.db")) as database:
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (3,)
