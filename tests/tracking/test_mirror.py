import itertools
import json
import os
import socket
import time

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tcup.errors import InputError, TcupError
from tcup.storage.lease import hold_lease
from tcup.storage.schema import DataInfo, Environment, Report
from tcup.tracking import mirror as mirror_module
from tcup.tracking.content import safe_name
from tcup.tracking.location import Destination, destination, tracking_uri
from tcup.tracking.mirror import Mirror
from tcup.tracking.sync import sync_to


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(mirror_module, "_INTERVAL_SECONDS", 0.02)


def mirror_once(storage, uri=None):
    Mirror(storage, uri, None).close(storage.read())


def curve(client, run, name):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, name))


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_each_trial_is_a_child_run_with_its_curves_and_its_chosen_scores(sweep, mirrored, monkeypatch):
    monkeypatch.setenv("MLFLOW_RUN_ID", "0" * 32)
    sweep.trial(0, "complete", [(49, 8), (89, 6), (19, 7)], variant="no replay")
    made_by = [Environment(tcup="0.7", commit="abc123", device="cpu", changed_code=True)]
    sweep.trial(1, "pruned", [(30, 4)], made_by=made_by)
    sweep.revise(inputs="gold", data=DataInfo(name="none", fingerprint="0", share=0.1))
    sweep.trial(2, "failed", [(99, 99)], error="loss is NaN")
    environment = dict(os.environ)
    mirror_once(sweep.storage)

    client, [parent], runs = mirrored(tracking_uri(sweep.storage))
    assert [run.info.status for run in (parent, *runs)] == ["FINISHED", "FINISHED", "FINISHED", "FAILED"]
    assert [run.data.tags["state"] for run in runs] == ["complete", "pruned", "failed"]
    assert [run.data.tags["pareto"] for run in runs] == ["true", "false", "false"]
    variant, *others = [client.get_run(run.data.tags["mlflow.parentRunId"]) for run in runs]
    assert (variant.info.run_name, variant.info.status) == ("no replay", "FINISHED")
    assert {variant.data.tags["mlflow.parentRunId"], *(run.info.run_id for run in others)} == {
        parent.info.run_id
    }
    best, _, failed = runs
    assert best.data.params == {"sl.size": "8", "rl.rate": "0.0"}
    assert (best.data.tags["variant"], best.data.tags["seed"]) == ("no replay", "7")
    assert curve(client, best, "sl/success") == [(1, 10), (2, 20)]
    assert curve(client, best, "rl/success") == [(1, 49), (2, 89), (3, 19)]
    assert (best.data.metrics["success"], best.data.metrics["bleu"]) == (89, 6)
    assert (best.data.metrics["validation/success"], best.data.metrics["validation/bleu"]) == (89, 6)
    assert (best.data.tags["checkpoint"], best.data.tags["chosen_by"]) == (
        "stages/b0/checkpoints/2",
        "random",
    )
    assert [run.data.tags["changed_code"] for run in (parent, *runs)] == ["true", "false", "true", "false"]
    assert {(run.data.tags["data_share"], run.data.tags["inputs"]) for run in (parent, *runs)} == {
        ("0.1", "gold")
    }
    assert failed.data.tags["error"] == "rl: loss is NaN"
    for run in (parent, runs[1]):
        assert (run.data.tags["tcup.version"], run.data.tags["mlflow.source.git.commit"]) == ("0.7", "abc123")
    assert "success" not in failed.data.metrics
    assert parent.data.metrics["hypervolume"] == 20 * 9 + (49 - 20) * 8 + (89 - 49) * 6
    ids = sweep.storage.store.read_json("tracking.json")["trials"]
    assert ids == {str(number): run.info.run_id for number, run in enumerate(runs)}
    assert os.listdir() == [sweep.storage.store.folder.name]
    assert dict(os.environ) == environment


def test_it_follows_a_live_sweep_and_moves_the_pareto_tag(sweep, mirrored):
    def tags():
        if not sweep.storage.store.read_json("tracking.json").get("trials"):
            return []
        return [
            (run.info.status, run.data.tags["pareto"]) for run in mirrored(tracking_uri(sweep.storage))[2]
        ]

    with hold_lease(sweep.storage.store):
        mirror = Mirror(sweep.storage, None, None)
        sweep.trial(0, "complete", [(30, 8)])
        mirror.update(sweep.trial(1, "running", [(25, 7)]), {0, 1})
        eventually(lambda: tags() == [("FINISHED", "true"), ("RUNNING", "false")])
        mirror.update(sweep.trial(1, "running", [(25, 7), (60, 9.5)]), {1})
        eventually(lambda: tags() == [("FINISHED", "false"), ("RUNNING", "false")])
        mirror.update(sweep.trial(1, "failed", [(25, 7), (60, 9.5)]), {1})
        eventually(lambda: tags() == [("FINISHED", "true"), ("FAILED", "false")])
        mirror.update(sweep.trial(2, "running", [(5, 5)]), {2})
        assert "MLFLOW_HTTP_REQUEST_MAX_RETRIES" not in os.environ, "which a plug-in's own calls would follow"
    mirror.close(sweep.storage.read())
    assert tags() == [("FINISHED", "true"), ("FAILED", "false"), ("KILLED", "false")]


def test_a_step_that_is_run_again_after_a_crash_is_not_doubled(sweep, mirrored):
    sweep.trial(0, "failed", [(30, 8), (40, 7)], error="its worker died")
    mirror_once(sweep.storage)
    run = sweep.storage.read_stage("b0")
    again = [Report(step=step, metrics={"success": 40, "bleu": 7}, time=5000.0, seconds=9) for step in (2, 3)]
    sweep.storage.write_stage(run.changed(state="complete", error=None, reports=[run.reports[0], *again]))
    sweep.storage.store.write("tracking.json", b'{"cut of')
    mirror_once(sweep.storage)

    client, [parent], [child] = mirrored(tracking_uri(sweep.storage))
    assert curve(client, child, "rl/success") == [(1, 30), (2, 40), (3, 40)]
    assert parent.info.status == child.info.status == "FINISHED"
    assert "error" not in child.data.tags


def test_answers_that_are_lost_after_the_write_double_nothing(sweep, mirrored, monkeypatch, said):
    from mlflow import MlflowClient

    calls = itertools.count()

    def losing(method):
        def call(*arguments, **options):
            result = method(*arguments, **options)
            if next(calls) % 2 == 0:
                raise ConnectionError("the answer was lost")
            return result

        return call

    for number in range(3):
        sweep.trial(number, "complete", [(30 + step, 8) for step in range(300 * number + 1)])
    for name in ("create_run", "log_batch"):
        monkeypatch.setattr(MlflowClient, name, losing(getattr(MlflowClient, name)))
    mirror_once(sweep.storage)

    client, [_], runs = mirrored(tracking_uri(sweep.storage))
    assert [len(curve(client, run, "rl/bleu")) for run in runs] == [1, 301, 601]
    assert [len(curve(client, run, "success")) for run in runs] == [1, 1, 1]
    assert "has caught up" in said().splitlines()[-1]


def test_a_kill_before_a_runs_metrics_arrive_loses_none(sweep, mirrored, monkeypatch):
    from mlflow import MlflowClient

    mirror_once(sweep.storage)
    sweep.trial(0, "complete", [(30, 8)])
    log_batch = MlflowClient.log_batch

    def dying(client, run, metrics=(), params=(), *rest, **options):
        if params:
            raise ConnectionError
        log_batch(client, run, metrics, params, *rest, **options)

    with monkeypatch.context() as patch, pytest.raises(TcupError):
        patch.setattr(MlflowClient, "log_batch", dying)
        sync_to(sweep.storage, destination(sweep.storage))
    assert [run.data.metrics for run in mirrored(tracking_uri(sweep.storage))[2]] == [{}]
    mirror_once(sweep.storage)
    [run] = mirrored(tracking_uri(sweep.storage))[2]
    assert (run.info.status, run.data.metrics["success"]) == ("FINISHED", 30)


def test_odd_names_and_long_values_arrive(sweep, mirrored):
    settings = {"a+b": 1, "a*b": 2, "../up": "x" * 10_000, "n" * 300: "nul\0", "größe": [1, 2]}
    sweep.trial(0, "complete", [(30, 8)], settings=settings, variant="it's `odd` [b]")
    mirror_once(sweep.storage)

    [run] = mirrored(tracking_uri(sweep.storage))[2]
    assert {"1", "2", "[1, 2]", "nul\\0"} <= set(run.data.params.values())
    assert len(run.data.params) == len(settings) + 2
    assert run.data.tags["variant"] == "it's `odd` [b]"


@given(st.text(alphabet="ab./ :%é\n\\", max_size=8))
@example("x" * 251)
def test_mlflow_accepts_every_name(name):
    from mlflow.utils.validation import _validate_metric

    _validate_metric(safe_name(name), 1.0, 0, 0)
    assert safe_name(name) != safe_name(name + "%")


def test_a_dead_server_is_reported_without_its_credentials(sweep, monkeypatch, capfd, said):
    monkeypatch.setattr(mirror_module, "_HURRY_SECONDS", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:s3cr%40t@{address}")
        sweep.trial(0, "complete", [(30, 8)])
        mirror_once(sweep.storage)

    assert "cannot be written" in said()
    assert "tcup sync" in said().splitlines()[-1]
    assert tracking_uri(sweep.storage) == f"http://{address}"
    stored = [path.read_text() for path in sweep.storage.store.folder.rglob("*.json")]
    assert "s3cr" not in json.dumps([said(), stored, capfd.readouterr()])


@pytest.mark.parametrize(
    "uri", ["postgresql://ada:pa%2Fss@db/mlflow", "postgresql://db/mlflow?user=ada&password=pa%2Fss"]
)
def test_an_error_that_quotes_only_the_password_is_cleaned(uri):
    assert Destination(uri).explain(OSError("bad 'pa/ss' or pa%2Fss")) == "bad '***' or ***"


@pytest.mark.parametrize("name", ["MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD"])
def test_a_secret_from_the_environment_is_cleaned_too(name, monkeypatch):
    monkeypatch.setenv(name, "open  sesame\r")
    error = ValueError("invalid header 'Bearer open  sesame\\r'")
    assert Destination("http://lab").explain(error) == "invalid header 'Bearer ***\\r'"


@pytest.mark.parametrize("uri", ["./mlruns", "file:///tmp/mlruns", "localhost:5000", "sqlite://team.db"])
def test_what_mlflow_cannot_track_into_is_refused_at_once(sweep, uri):
    with pytest.raises(InputError, match="expected a server"):
        Mirror(sweep.storage, uri, None)


def test_an_interrupted_sweep_writes_its_front_and_says_how_far_behind_the_rest_is(
    sweep, mirrored, monkeypatch, said
):
    monkeypatch.setattr(mirror_module, "_INTERVAL_SECONDS", 0)
    for number in range(30):
        state = sweep.trial(number, "complete", [(30 + number, 10)])
    Mirror(sweep.storage, None, None, interrupted=lambda: True).close(state)
    client, [parent], runs = mirrored(tracking_uri(sweep.storage))
    assert [run.data.tags["trial"] for run in runs if run.data.tags["pareto"] == "true"] == ["29"]
    assert int(parent.data.tags["trials_behind"]) == 30 - len(runs) > 0
    assert parent.data.tags["trials.complete"] == "30" and "`tcup sync`" in said()
    assert curve(client, parent, "hypervolume") == [(count, 10 * (29 + count)) for count in range(1, 31)]
    sync_to(sweep.storage, destination(sweep.storage))
    _, [parent], runs = mirrored(tracking_uri(sweep.storage))
    assert (parent.data.tags["trials_behind"], len(runs)) == ("0", 30)
