from pathlib import Path

import pytest
import ray

import tcup
from tcup.cluster import backend
from tcup.cluster.train import root_cause
from tcup.execution.capacity import Node
from tcup.execution.job import StageFailure
from tcup.storage.sweep import SweepStorage


@pytest.mark.ray
def test_ten_stages_in_a_row_on_logical_gpus_start_their_workers_once(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "this_machine", lambda requests: Node(cpus=2, gpus=1))
    monkeypatch.setattr(backend, "check_machine", lambda requests: None)
    monkeypatch.setenv("RAY_TRAIN_V2_ENABLED", "0")
    rates = [{"rl.rate": number / 10} for number in (1, 2, 3, 4, 6, 7, 8, 9)]
    settings = {"resources": {"workers": 2, "gpus": 0.5, "pack": 1}, "tracking": False}
    settings["start"] = [*rates, {"rl.last_rank_fails_at": 3}, {"rl.rate": 1}]
    tcup.run_sweep(Path(__file__).with_name("relay.yaml"), out=tmp_path, trials=11, overrides=settings)

    *whole, broken, after = SweepStorage.open(tmp_path).read().stages.values()
    assert [run.state for run in whole] == ["complete"] * 10
    assert len({report.metrics["process"] for run in whole for report in run.reports}) == 1
    # One rank's error ends its run, whose CPUs and card then serve the next.
    assert (broken.state, broken.error) == ("failed", "ValueError: dropped the baton")
    assert [report.metrics["total"] for report in broken.reports] == [30, 36]
    assert [report.metrics["total"] for report in after.reports] == [30, 36, 42, 48]


def test_an_error_beside_a_dead_worker_is_taken_for_its_echo():
    error, echo = StageFailure("error", "NaN"), StageFailure("lost", "connection closed")
    assert root_cause({0: echo, 1: error}, "") is error
    assert root_cause({0: error, 1: ray.exceptions.ActorDiedError()}, "").kind == "lost"
    assert root_cause({0: echo}, "").kind == root_cause({}, "").kind == "lost"


def test_a_rank_that_never_reached_the_stage_stops_the_sweep():
    failure = root_cause({0: StageFailure("lost", "connection closed"), 1: ImportError("libcuda")}, "")
    assert (failure.kind, str(failure)) == ("fatal", "a worker cannot start: ImportError: libcuda")
