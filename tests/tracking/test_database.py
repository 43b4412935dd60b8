"""The sweep's own mlflow.db is repaired. A database of the user's is left as it is."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tcup.errors import InputError, TcupError
from tcup.tracking import database
from tcup.tracking.database import sqlite_uri
from tcup.tracking.location import tracking_uri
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


def test_an_old_mirror_is_upgraded_with_all_that_the_user_added(folder, mirrored):
    uri = sync(folder)["tracking_uri"]
    client, _, before = mirrored(uri)
    client.set_tag(before[0].info.run_id, "verdict", "keep")
    client.create_registered_model("bot")
    step_back(folder / "mlflow.db")
    old = (folder / "mlflow.db").read_bytes()

    with pytest.warns(match="is upgraded"):
        sync(folder)
    client, _, after = mirrored(uri)
    assert [run.info.run_id for run in after] == [run.info.run_id for run in before]
    assert after[0].data.tags["verdict"] == "keep"
    assert client.get_registered_model("bot").name == "bot"
    assert [file.read_bytes() for file in folder.glob("mlflow.db.*")] == [old]


@pytest.mark.parametrize("harm", [cut_short, spoil_the_metrics, empty, fill_with_text, step_ahead])
def test_a_sweep_sets_an_unusable_mirror_aside_and_says_what_stays_in_it(harm, sweep, folder, mirrored):
    uri = sync(folder)["tracking_uri"]
    harm(folder / "mlflow.db")
    old, said = (folder / "mlflow.db").read_bytes(), []

    Mirror(sweep.storage, None, None, said.append).close(sweep.storage.read())
    [aside] = folder.glob("mlflow.db.*")
    assert aside.read_bytes() == old
    assert "Registered models" in said[0] and aside.name in said[0]
    assert [run.data.metrics.get("success") for run in mirrored(uri)[2]] == [89, None]


def test_an_upgrade_that_fails_gives_way_to_a_rebuild_unless_the_disk_is_full(folder, monkeypatch):
    def migrate(uri):
        raise errors.pop()

    errors = [ValueError("duplicate column"), OSError("No space left on device")]
    sync(folder)
    step_back(folder / "mlflow.db")
    old = (folder / "mlflow.db").read_bytes()
    monkeypatch.setattr(database, "migrate", migrate)
    with pytest.raises(TcupError, match="No space"):
        sync(folder)
    assert [(file.name, file.read_bytes()) for file in folder.glob("*mlflow.db*")] == [("mlflow.db", old)]
    with pytest.warns(match="older MLflow, so it is rebuilt"):
        assert sync(folder)["runs"] == 2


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
def test_the_users_database_is_never_changed_to_suit(harm, advice, folder, tmp_path):
    file = tmp_path / "team.db"
    database.create_database(file)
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


def test_first_uses_at_once_make_each_run_once(folder, another_sweep, mirrored, tmp_path):
    script = """
import json, multiprocessing, sys
import tcup.tracking.writer, mlflow.store.tracking.sqlalchemy_workspace_store
from tcup.tracking.findings import nothing
from tcup.tracking.sync import sync
calls = [(folder, "sqlite:///team.db", None, nothing) for folder in json.loads(sys.argv[1])]
with multiprocessing.get_context("fork").Pool(4) as pool:
    pool.starmap(sync, calls, chunksize=1)
"""
    folders = [str(folder), another_sweep.storage.store.location] * 2
    subprocess.run([sys.executable, "-c", script, json.dumps(folders)], check=True)
    _, parents, runs = mirrored(f"sqlite:///{tmp_path}/team.db")
    assert (len(parents), len(runs)) == (2, 3)
    assert query("team.db", "SELECT count(*) FROM runs") == [(5,)]


def test_a_missing_driver_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    with pytest.raises(InputError, match="install psycopg2-binary") as raised:
        sync(folder, to="postgresql+psycopg2://ada:hunter2@127.0.0.1:9/mlflow")
    assert "hunter2" not in str(raised.value)
