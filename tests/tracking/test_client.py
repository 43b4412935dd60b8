import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tcup.errors import TcupError
from tcup.tracking.client import connect, mlflow_errors
from tcup.tracking.location import Destination, destination
from tcup.tracking.mirror import Mirror
from tcup.tracking.sync import sync, sync_to


def experiment_of(sweep, uri=None):
    target = destination(sweep.storage, uri)
    experiment = sync_to(sweep.storage, target)["experiment"]
    return connect(target).get_experiment(experiment).name


def test_the_environment_names_a_new_sweeps_experiment_and_the_sweep_stays_there(
    sweep, mirrored, monkeypatch
):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "dialogue")
    assert experiment_of(sweep) == "dialogue"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "another project")
    client, [parent], _ = mirrored(destination(sweep.storage).uri)
    client.rename_experiment(parent.info.experiment_id, "renamed")
    assert experiment_of(sweep) == "renamed"

    Mirror(sweep.storage, None, "of the spec").close(sweep.storage.read())
    assert experiment_of(sweep) == "of the spec"


def test_an_experiment_id_counts_only_in_a_store_that_has_it(sweep, another_sweep, monkeypatch, said):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")
    assert experiment_of(sweep) == "by hand"
    assert experiment_of(sweep, "sqlite:///team.db") == "Default"
    for number in ("4711", "none"):
        monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", number)
        assert experiment_of(another_sweep, f"sqlite:///{number}.db") == "by hand"
        assert f"has no active experiment '{number}'" in said()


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


def test_a_server_that_says_too_many_requests_is_asked_again():
    refusals = [429]

    class Busy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(refusals.pop() if refusals and self.path != "/health" else 200)
            self.end_headers()
            self.wfile.write(b'{"experiment": {"experiment_id": "1", "name": "found"}}')

    with ThreadingHTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever).start()
        target = Destination(f"http://127.0.0.1:{server.server_port}")
        try:
            with mlflow_errors(target):
                assert connect(target).get_experiment("1").name == "found"
        finally:
            server.shutdown()
    assert not refusals


def test_a_dead_server_is_not_asked_again_and_again(folder):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(TcupError, match=r"/health.*refused"):
            sync(folder, to=f"http://127.0.0.1:{unheard.getsockname()[1]}")
