import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tcup.errors import InputError
from tcup.storage import lease
from tcup.storage.lease import driver_is_alive, hold_lease, stopped_by
from tcup.storage.locations import open_store
from tcup.storage.stores import StorageError
from tcup.storage.sweep import SweepStorage


@pytest.fixture
def shared(tmp_path, monkeypatch):
    """A folder that several hosts share. Each thread is a host."""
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


HOLD = """
import sys
from tcup.storage.lease import hold_lease
from tcup.storage.locations import open_store
with hold_lease(open_store(sys.argv[1])):
    print(flush=True)
    input()
"""


def test_a_driver_that_was_killed_on_this_host_is_not_waited_for(tmp_path, caplog):
    store, command = open_store(tmp_path), [sys.executable, "-c", HOLD, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        assert driver.stdout.readline()
        with pytest.raises(InputError, match=f"process {driver.pid}"), hold_lease(store):
            pass
        driver.kill()
        os.waitid(os.P_PID, driver.pid, os.WEXITED | os.WNOWAIT)  # Its parent has not collected it yet.
        with hold_lease(store):
            assert store.read_json("driver.json")["pid"] == os.getpid()
    assert not caplog.records


def test_a_process_that_has_inherited_a_dead_drivers_id_is_no_driver(tmp_path):
    store = open_store(tmp_path)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as heir:
        store.write_json("driver.json", beat_of(socket.gethostname(), ago=20, pid=heir.pid))
        assert not driver_is_alive(store)


def test_a_driver_in_another_container_of_this_host_is_not_taken_for_dead(tmp_path):
    store, beat = open_store(tmp_path), beat_of(socket.gethostname(), pid=2**22 + 1)
    store.write_json("driver.json", beat)
    assert not driver_is_alive(store)
    store.write_json("driver.json", beat | {"namespace": "pid:[1]"})
    assert driver_is_alive(store)


def test_a_driver_that_wakes_after_a_takeover_changes_nothing(sweep_here, tmp_path, monkeypatch):
    state = sweep_here("trials=1", "sl.epochs=1", "rl.epochs=1")
    store, successor, [run, _] = open_store(tmp_path / "sweep"), beat_of("elsewhere"), state.stages.values()
    with hold_lease(store) as held:
        storage = SweepStorage(store, state.config, held)
        store.write_json("driver.json", successor)
        monkeypatch.setattr(lease, "SILENT_SECONDS", 0)
        for change in (
            lambda: storage.write_trial(state.trials[0].model_copy(update={"seed": 9})),
            lambda: storage.write_stage(run.changed(state="failed")),
            lambda: storage.tidy_stage(run.changed(kept=[])),
            lambda: storage.set_stop_mark(True),
        ):
            with pytest.raises(StorageError, match=r"taken over this sweep \(process 1 on elsewhere"):
                change()
    assert (storage.read(), store.read_json("driver.json")) == (state, successor)
    assert store.names(f"stages/{run.key}/checkpoints") == ["1"] and not storage.has_stop_mark()


@pytest.mark.parametrize("content", [b"", b"[1]", b'{"active": true}', b'{"seconds": "x"}', b"\xff"])
def test_a_damaged_heartbeat_counts_as_none(tmp_path, content):
    store = open_store(tmp_path)
    store.write("driver.json", content)
    assert (driver_is_alive(store), stopped_by(store)) == (False, None)
    with hold_lease(store):
        assert driver_is_alive(store)
