from pathlib import Path

import pytest
import ray

from tcup.cluster import session as session_module
from tcup.cluster.session import ray_session
from tcup.cluster.train import _root_cause, run_on_train
from tcup.execution.capacity import Node
from tcup.execution.job import Job, StageFailure
from tcup.execution.workplace import StartFailure, Workplace
from tcup.spec.loading import load_spec
from tcup.storage.locations import open_store
from tcup.storage.opening import describe
from tcup.storage.sweep import SweepStorage


@pytest.mark.ray
def test_a_stage_that_is_stopped_early_frees_its_cpus_and_gpu_for_the_next(tmp_path, monkeypatch, wait_until):
    monkeypatch.setattr(session_module, "this_machine", lambda requests: Node(cpus=2, gpus=1))
    spec = load_spec(Path(__file__).with_name("relay.yaml"), ["resources.sl.gpus=0.5"])
    data = spec.method.prepare(None, None)
    storage = SweepStorage(open_store(tmp_path / "sweep"), describe(spec, data, None))
    storage.write_config()
    settings = {"sl": {"last_rank_fails_at": 3}}
    job = Job(
        storage.store.location,
        "sl",
        {"ab": settings},
        0,
        None,
        spec.resources_for("sl"),
        data.folder,
        spec.import_paths,
    )

    workplace = Workplace.of(spec, ())

    def everything_is_free():
        return [ray.available_resources().get(name) for name in ("CPU", "GPU")] == [2, 1]

    with ray_session(None, spec.stage_resources(), tmp_path / "ray.log", print):
        storage.set_stop_mark(True)
        run_on_train(job, workplace)
        assert [report.step for report in storage.read_stage("ab").reports] == [1]
        wait_until(everything_is_free, 60)

        storage.set_stop_mark(False)
        with pytest.raises(StageFailure, match="ValueError: dropped the baton") as caught:
            run_on_train(job, workplace)
        assert caught.value.kind == "error"
        assert [report.metrics["total"] for report in storage.read_stage("ab").reports] == [6, 12]
        wait_until(everything_is_free, 60)
    assert "GPUs are only logical" in (tmp_path / "ray.log").read_text()


def test_an_error_beside_a_dead_worker_is_taken_for_its_echo():
    error, echo = StageFailure("error", "NaN"), StageFailure("lost", "connection closed")
    assert _root_cause({0: echo, 1: error}, "") is error
    assert _root_cause({0: error, 1: ray.exceptions.ActorDiedError()}, "").kind == "lost"
    assert _root_cause({0: echo}, "").kind == _root_cause({}, "").kind == "lost"


def test_a_rank_that_never_reached_the_stage_is_not_lost():
    failure = _root_cause({0: StageFailure("lost", "connection closed"), 1: ImportError("libcuda")}, "")
    assert isinstance(failure, StartFailure) and str(failure) == "ImportError: libcuda"
