from tcup.execution.capacity import Node
from tcup.scheduler import local
from tcup.spec.options import Resources


def test_train_takes_every_cpu_unless_it_is_told_otherwise(monkeypatch):
    monkeypatch.setattr(local, "this_machine", lambda requests: Node(cpus=8))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert local.local_worker(Resources()).threads == 8
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert local.local_worker(Resources()).threads == 2
    assert local.local_worker(Resources(cpus=4)).threads == 4
