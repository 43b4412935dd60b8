"""The sweep's own mlflow.db is repaired. A database of the user's is left as it is."""

import errno
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import optuna
import pytest

from tcup.errors import InputError, TcupError
from tcup.files import cache_folder
from tcup.tracking.location import sqlite_uri, tracking_uri
from tcup.tracking.mirror import Mirror
from tcup.tracking.sync import sync


def query(file, statement):
    with closing(sqlite3.connect(file)) as connection, connection:
        return connection.execute(statement).fetchall()


def step_back(file):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    command.downgrade(_get_alembic_config(sqlite_uri(file)), "-1")


def step_ahead(file):
    query(file, "UPDATE alembic_version SET version_num = 'of next year'")


def cut_short(file):
    os.truncate(file, file.stat().st_size // 2)


def spoil_the_metrics(file):
    [(page,)] = query(file, "SELECT rootpage FROM sqlite_master WHERE name = 'metrics'")
    [(size,)] = query(file, "PRAGMA page_size")
    with file.open("r+b") as opened:
        opened.seek((page - 1) * size)
        opened.write(bytes(size))


def empty(file):
    file.write_bytes(b"")


def fill_with_text(file):
    file.write_text("version https://git-lfs.github.com/spec/v1\n")


def test_an_old_mirror_is_upgraded_with_all_that_the_user_added(folder, mirrored, said):
    uri = sync(folder)["tracking_uri"]
    client, _, before = mirrored(uri)
    client.set_tag(before[0].info.run_id, "verdict", "keep")
    client.create_registered_model("bot")
    step_back(folder / "mlflow.db")
    old = (folder / "mlflow.db").read_bytes()

    sync(folder)
    assert "is upgraded" in said()
    client, _, after = mirrored(uri)
    assert [run.info.run_id for run in after] == [run.info.run_id for run in before]
    assert after[0].data.tags["verdict"] == "keep"
    assert client.get_registered_model("bot").name == "bot"
    assert [file.read_bytes() for file in folder.glob("mlflow.db.*")] == [old]


@pytest.mark.parametrize("harm", [cut_short, spoil_the_metrics, empty, fill_with_text, step_ahead])
def test_a_sweep_sets_an_unusable_mirror_aside_and_keeps_its_models(harm, sweep, folder, mirrored, said):
    uri = sync(folder)["tracking_uri"]
    mirrored(uri)[0].create_registered_model("bot")
    sync(folder)
    harm(folder / "mlflow.db")
    old = (folder / "mlflow.db").read_bytes()

    Mirror(sweep.storage, None, None).close(sweep.storage.read())
    [aside] = folder.glob("mlflow.db.*")
    assert aside.read_bytes() == old
    assert "with 1 registered models" in said() and aside.name in said()
    assert mirrored(uri)[0].get_registered_model("bot").name == "bot"
    assert [run.data.metrics.get("success") for run in mirrored(uri)[2]] == [89, None]


def test_a_busy_mirror_is_not_taken_for_a_damaged_one(folder, monkeypatch):
    sync(folder)
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda file, **_: connect(file, timeout=0))
    with closing(connect(folder / "mlflow.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(TcupError, match="locked"):
            sync(folder)
    assert not list(folder.glob("mlflow.db.*"))


@pytest.mark.parametrize(
    ("harm", "advice"),
    [
        (step_back, r"run `mlflow db upgrade sqlite:///\S+/team.db`"),
        (step_ahead, "newer MLflow"),
        (cut_short, "damaged"),
        (fill_with_text, "not an MLflow database"),
    ],
)
def test_the_users_database_is_never_changed_to_suit(harm, advice, folder, another_sweep, tmp_path):
    file = tmp_path / "team.db"
    sync(another_sweep.storage.store.folder, to="sqlite:///team.db")
    harm(file)
    old = file.read_bytes()
    with pytest.raises(InputError, match=advice):
        sync(folder, to="sqlite:///team.db")
    (folder / "mlflow.db").symlink_to(file)
    with pytest.raises(InputError, match=advice):
        sync(folder)
    assert file.read_bytes() == old


def test_a_relative_uri_means_one_file_and_its_artifacts_lie_beside_it(sweep, folder, tmp_path, monkeypatch):
    sync(folder, to="sqlite:///shared/team.db")
    assert tracking_uri(sweep.storage) == f"sqlite:///{tmp_path}/shared/team.db"
    monkeypatch.chdir(tmp_path / "shared")
    sync(folder)
    assert sorted(os.listdir()) == ["mlflow-artifacts", "team.db"]
    assert len(list(Path("mlflow-artifacts").rglob("front.csv"))) == 1
    assert sorted(os.listdir(tmp_path)) == [folder.name, "shared"]


def test_the_sweeps_own_file_is_known_by_any_path(folder, monkeypatch):
    own = sync(folder)["tracking_uri"]
    monkeypatch.chdir(folder)
    assert sync(folder, to="sqlite:///mlflow.db")["tracking_uri"] == own
    with pytest.raises(InputError, match="--optuna"):
        sync(folder, optuna="mlflow.db")


def test_first_uses_at_once_make_each_run_and_each_study_once(folder, another_sweep, mirrored, tmp_path):
    script = """
import json, multiprocessing, sys
import tcup.tracking.runs, tcup.tracking.optuna_export, mlflow.store.tracking.sqlalchemy_workspace_store
import tcup.tracking.sync as module
module.summary_artifacts = lambda storage, state: {}
sync = module.sync
calls = [(folder, "sqlite:///team.db", "study.db") for folder in json.loads(sys.argv[1])]
with multiprocessing.get_context("fork").Pool(4) as pool:
    pool.starmap(sync, calls, chunksize=1)
"""
    folders = [str(folder), another_sweep.storage.store.location] * 2
    subprocess.run([sys.executable, "-c", script, json.dumps(folders)], check=True)
    _, parents, runs = mirrored(f"sqlite:///{tmp_path}/team.db")
    assert (len(parents), len(runs)) == (2, 3)
    assert query("team.db", "SELECT count(*) FROM runs") == [(8,)], "three are points of the fronts"
    assert sorted(each.n_trials for each in optuna.get_all_study_summaries("sqlite:///study.db")) == [1, 2]


def test_a_missing_driver_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    with pytest.raises(InputError, match="install psycopg2-binary") as raised:
        sync(folder, to="postgresql+psycopg2://ada:hunter2@127.0.0.1:9/mlflow")
    assert "hunter2" not in str(raised.value)


def test_a_folder_on_a_disk_without_locks_has_its_mirror_in_the_data_folder(
    sweep, folder, mirrored, monkeypatch
):
    def lockf(descriptor, *_):
        if os.readlink(f"/proc/self/fd/{descriptor}").startswith(str(folder.parent)):
            raise OSError(errno.ENOSYS, "as Lustre without its flock option")

    with monkeypatch.context() as patch:
        patch.setattr(os, "lockf", lockf)
        uri = sync(folder)["tracking_uri"]
        with pytest.raises(InputError, match="lacks the locks"):
            sync(folder, to="sqlite:///team.db")
    assert uri == f"sqlite:///{os.environ['XDG_DATA_HOME']}/tcup/mlflow/{sweep.storage.config.id}/mlflow.db"
    assert len(mirrored(uri)[2]) == 2
    assert tracking_uri(sweep.storage) == uri, "also from a machine whose mount has locks"


def test_the_cache_does_not_grow_with_each_sweep(folder, another_sweep):
    sync(folder)
    before = set(cache_folder().rglob("*"))
    sync(another_sweep.storage.store.folder, optuna="study.db")
    assert set(cache_folder().rglob("*")) == before
