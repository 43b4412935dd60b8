import os
import select
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tcup.errors import InputError
from tcup.storage import lease, outages, s3
from tcup.storage.locations import open_store
from tcup.storage.sweep import SweepStorage

FAULTS = {
    "dropped": b"",
    "busy": b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
    "gateway": b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
}


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.target) as s3:
            while True:
                for source in select.select([self.request, s3], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    if self.server.fault:
                        self.request.sendall(FAULTS[self.server.fault])
                        return
                    (self.request if source is s3 else s3).sendall(data)


@pytest.fixture
def link(s3, monkeypatch):
    """Stands between the clients and S3. While its `fault` is set, that is their answer."""
    monkeypatch.setattr(outages, "_has_answered", set())
    monkeypatch.setattr(outages, "_deadlines", {})
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads, server.fault = True, None
        server.target = "127.0.0.1", int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_address[1]}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_files_stay_whole_and_in_place_and_one_driver_writes_them(s3, tmp_path, monkeypatch):
    store = open_store(f"{s3}/ann@lab/é 1+1")
    store.put_folder("parent", lambda folder: (folder / "frozen").write_text("shared"))
    assert open_store(s3).names("ann@lab") == ["é 1+1"]
    a_linked_file_is_copied_on_the_server(store, tmp_path, monkeypatch)
    an_interrupted_write_leaves_the_old_content_or_the_new(store)
    one_of_two_drivers_runs(store.location, monkeypatch)


def a_linked_file_is_copied_on_the_server(store, tmp_path, monkeypatch):
    parent = store.fetch("parent", tmp_path / "parent")

    def child(folder):
        os.link(parent / "frozen", folder / "frozen")
        (folder / "head").write_text("own")

    def upload(folder, *arguments, **options):
        uploaded.extend(os.listdir(folder))
        copy_files(folder, *arguments, **options)

    uploaded, copy_files = [], s3.fs.copy_files
    with monkeypatch.context() as patch:
        patch.setattr(s3.fs, "copy_files", upload)
        store.put_folder("child", child)
    assert uploaded == ["head"]
    assert [store.read(f"child/{name}") for name in ("frozen", "head")] == [b"shared", b"own"]


def an_interrupted_write_leaves_the_old_content_or_the_new(store):
    store.write("file", b"old")
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for milliseconds in (1, 2, 4, 8, 16, 32):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, milliseconds / 1000)
                while True:
                    store.write("file", b"new")
            assert store.read("file") in (b"old", b"new")
    finally:
        signal.signal(signal.SIGALRM, earlier)


def one_of_two_drivers_runs(location, monkeypatch):
    def drive(store):
        start.wait()
        try:
            with lease.hold_lease(store):
                return refused.wait(60)
        except InputError:
            refused.set()
            return False

    monkeypatch.setattr(lease, "BEAT_SECONDS", 1)
    start, refused = threading.Barrier(2), threading.Event()
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(drive, [open_store(location), open_store(location)])) == [False, True]


@pytest.mark.ray
def test_a_sweep_rides_out_a_minute_without_s3(s3, link, toy, sweep_here, wait_until, monkeypatch):
    def curves(state):
        return {key: [report.metrics for report in run.reports] for key, run in state.stages.items()}

    def has_begun():
        storage = SweepStorage.find(open_store(out))
        return storage and any(run.reports for run in storage.read().stages.values())

    out = f"{s3}/sweep"
    # Without retries, any request that gives up fails its trial.
    settings = ["trials=2", "sampler=random", "retries=0", "tracking=false", "sl.pause=1", "rl.epochs=2"]
    command = [sys.executable, "-m", "tcup", "sweep", toy, "--out", out, *(f"--set={s}" for s in settings)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as sweep:
        try:
            wait_until(lambda: has_begun() or sweep.poll() is not None)
            assert sweep.poll() is None, sweep.stdout.read()
            link.fault = "dropped"
            with pytest.raises(InputError, match="cannot be read"):  # It has never answered, so no wait.
                SweepStorage.open(f"{s3}/mistyped")
            for link.fault in FAULTS:
                time.sleep(20)
            assert sweep.poll() is None, sweep.stdout.read()
            link.fault = None
            output = sweep.communicate(timeout=900)[0]
        finally:
            sweep.kill()
    assert sweep.returncode == 0, output
    assert output.count("does not answer; trying again") == 1, output
    state = SweepStorage.open(out).read()
    assert [state.status(trial) for trial in state.trials.values()] == ["complete"] * 2
    assert curves(state) == curves(sweep_here(*settings, "sl.pause=0"))
