import os
from contextlib import closing

import pytest

import tcup
from tcup.errors import TcupError


def test_a_new_postgresql_database_takes_a_sweep_and_its_model(postgres, toy, tmp_path, monkeypatch, caplog):
    import mlflow
    import psycopg2

    plain = postgres.replace("+psycopg2", "")
    with closing(psycopg2.connect(plain)) as connection:
        connection.autocommit = True
        connection.cursor().execute("CREATE DATABASE direct")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    tcup.train(toy, out="sweep")

    uri = plain.removesuffix("postgres") + "direct"
    with caplog.at_level("INFO", "tcup"):
        shown = tcup.sync("sweep", to=uri)["tracking_uri"]
    assert "tcup/mlflow-artifacts" in caplog.text
    with pytest.raises(TcupError, match="stores no user"):
        tcup.sync("sweep")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    tcup.pick("sweep", "best", register="bot", trainable="toy:TRAINABLE")
    assert sorted(os.listdir()) == ["best", "data", "sweep"]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", shown.replace("://", "://tcup@"))
    assert mlflow.pyfunc.load_model("models:/bot@champion").predict("hello")[0].startswith("hello")
