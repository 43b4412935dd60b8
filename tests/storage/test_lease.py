import errno
import fcntl
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tcup.errors import InputError
from tcup.storage import lease
from tcup.storage.lease import driver_is_alive, hold_lease, stopped_by
from tcup.storage.locations import open_store


@pytest.fixture(params=[None, errno.ENOSYS, errno.ENOLCK], ids=["node-local", "lustre", "nfs"])
def shared(request, tmp_path, monkeypatch):
    """A folder on which `flock` keeps nobody out. Each thread is a host."""

    def flock(*_):
        if request.param:
            raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(socket, "gethostname", lambda: threading.current_thread().name)
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    return tmp_path


def beat_of(host, ago=0.0, pid=1):
    return {"host": host, "pid": pid, "active": True, "time": time.time() - ago, "seconds": 7.0}


def test_one_driver_at_a_time_and_its_clock_carries_over(tmp_path):
    store = open_store(tmp_path)
    with hold_lease(store) as first:
        assert driver_is_alive(store)
        with pytest.raises(InputError, match="another driver"), hold_lease(store):
            pass
        spent = first.seconds()
    assert not driver_is_alive(store)
    with hold_lease(store):
        assert store.read_json("driver.json")["seconds"] >= spent > 0


def test_of_drivers_that_start_together_on_several_hosts_one_runs(shared):
    start, refusals = threading.Barrier(4), threading.Semaphore(0)

    def drive(number):
        store = open_store(shared)
        start.wait()
        try:
            with hold_lease(store):
                store.write(f"written/{number}", b"")
                assert all(refusals.acquire(timeout=60) for _ in range(3))
        except InputError as error:
            refusals.release()
            assert "another driver is already running" in str(error)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(drive, range(4)))
    assert len(os.listdir(shared / "written")) == 1


@pytest.mark.parametrize("ago", [0, -3600], ids=["just now", "its clock is ahead"])
def test_a_driver_that_was_killed_on_another_host_is_waited_out(shared, monkeypatch, ago):
    monkeypatch.setattr(lease, "SILENT_SECONDS", 0.2)
    store, began = open_store(shared), time.monotonic()
    store.write_json("driver.json", beat_of("elsewhere", ago))
    with hold_lease(store) as held:
        assert time.monotonic() - began > 0.19
        assert held.seconds() >= 7


def test_a_driver_that_was_killed_on_this_host_is_not_waited_for(shared, caplog):
    store = open_store(shared)
    (shared / ".lock").touch()
    store.write_json("driver.json", beat_of(socket.gethostname(), pid=2**22 + 1))
    with hold_lease(store):
        assert store.read_json("driver.json")["pid"] == os.getpid()
    assert not caplog.records


def test_a_driver_that_wakes_after_a_takeover_changes_nothing(tmp_path, monkeypatch):
    store, successor = open_store(tmp_path), beat_of("elsewhere")
    with hold_lease(store):
        store.write("kept", b"old")
        open_store(tmp_path).write_json("driver.json", successor)
        monkeypatch.setattr(lease, "SILENT_SECONDS", 0)
        for change in (
            lambda: store.write_json("kept", "new"),
            lambda: store.delete("kept"),
            lambda: store.put_folder("kept", print),
        ):
            with pytest.raises(OSError, match=r"taken over this sweep \(process 1 on elsewhere"):
                change()
    assert (store.read("kept"), store.read_json("driver.json")) == (b"old", successor)


@pytest.mark.parametrize("content", [b"", b"[1]", b'{"active": true}', b'{"seconds": "x"}', b"\xff"])
def test_a_damaged_heartbeat_counts_as_none(tmp_path, content):
    store = open_store(tmp_path)
    store.write("driver.json", content)
    assert (driver_is_alive(store), stopped_by(store)) == (False, None)
    with hold_lease(store):
        assert driver_is_alive(store)
