import os
import re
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
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import boto3
import pytest
from botocore.awsrequest import AWSResponse

import tcup
from tcup.errors import InputError
from tcup.storage import lease, stores
from tcup.storage.locations import open_store
from tcup.storage.manifest import verify, with_checksums
from tcup.storage.stores import StorageError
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
    monkeypatch.setattr(stores, "_has_answered", set())
    monkeypatch.setattr(stores, "_deadlines", {})
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads, server.fault = True, None
        server.target = "127.0.0.1", int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_address[1]}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def requests(s3):
    """The method and key of each request that stores send. Only keys under `ann/` are allowed.

    As S3 does for someone who may not list the whole bucket, a missing key is "forbidden" too.
    """

    def police(request, **_):
        url = urlsplit(request.url)
        query, key = (
            parse_qs(url.query, keep_blank_values=True),
            unquote(url.path).partition("/bucket")[2][1:],
        )
        keys = re.findall("<Key>(.*?)</Key>", request.body.decode()) if "delete" in query else None
        keys = keys or query.get("prefix", [key])
        # The driver's heartbeats and its looks at a stage's progress go by the clock, not by the step.
        is_own = threading.current_thread() is threading.main_thread()
        if is_own or not keys[0].endswith(("driver.json", "stage.json")):
            sent.append((request.method, keys[0]))
        is_missing = (
            request.method == "GET"
            and key
            and not admin.list_objects_v2(Bucket="bucket", Prefix=key)["KeyCount"]
        )
        if is_missing or not all(each.startswith("ann/") for each in keys):
            body = SimpleNamespace(stream=lambda: [b"<Error><Code>AccessDenied</Code></Error>"])
            return AWSResponse(request.url, 403, {}, body)
        return None

    sent, admin, events = [], boto3.Session().client("s3"), open_store(s3)._s3.meta.events
    events.register("before-send.s3", police)
    yield sent
    events.unregister("before-send.s3", police)


def test_a_sweep_needs_only_its_own_prefix_and_few_requests_a_step(s3, requests, toy, tmp_path, monkeypatch):
    def train(name, steps):
        requests.clear()
        return tcup.train(toy, out=f"{s3}/ann/{name}", until="sl", overrides={"sl.epochs": steps})

    def count(name, steps):
        train(name, steps)
        return len(requests)

    monkeypatch.setattr(lease, "_SETTLE_SECONDS", 0)
    monkeypatch.setenv("TCUP_CACHE", str(tmp_path / "cache"))
    assert (count("long", 6) - count("short", 2)) / 4 <= 12
    with pytest.raises(StorageError, match="AccessDenied"):
        open_store(f"{s3}/bob").read("sweep.json")

    first = train("short", 2)
    open_store(first["checkpoint"]).delete("weights.json")
    assert train("short", 2)["validation"] == first["validation"]
    assert (
        tcup.evaluate(first["checkpoint"], trainable="toy:TRAINABLE")["bleu"] == first["validation"]["bleu"]
    )

    storage = SweepStorage.open(f"{s3}/ann/short")
    for number in range(30):
        folder = SweepStorage(storage.store, storage.config.model_copy(update={"id": str(number)})).logs()
    assert folder.is_dir() and len(os.listdir(tmp_path / "cache/logs")) == 20


def test_files_stay_whole_and_in_place_and_one_driver_writes_them(s3, tmp_path, monkeypatch):
    store = open_store(f"{s3}/ann@lab/é 1+1%23")
    store.put_folder("parent", lambda folder: (folder / "frozen").write_text("shared"))
    assert open_store(s3).names("ann@lab") == ["é 1+1#"]
    the_uri_can_name_the_server(store, monkeypatch)
    a_linked_file_is_copied_on_the_server(store, tmp_path, monkeypatch)
    a_folder_comes_back_as_it_was_written(store, tmp_path)
    an_interrupted_write_leaves_the_old_content_or_the_new(store)
    one_of_two_drivers_runs(store.location, monkeypatch)


def the_uri_can_name_the_server(store, monkeypatch):
    server = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "https://" + server)
        uri = f"{store.location}?endpoint_override={server}&scheme=http&region=eu-west-1"
        assert open_store(open_store(uri).uri("parent")).read("frozen") == b"shared"
    with pytest.raises(InputError, match="regoin is not an option"):
        open_store(f"{store.location}?regoin=eu-west-1")


def a_linked_file_is_copied_on_the_server(store, tmp_path, monkeypatch):
    parent = store.fetch("parent", tmp_path / "parent")

    def child(folder):
        os.link(parent / "frozen", folder / "frozen")
        (folder / "head").write_text("own")

    def upload(file, bucket, key):
        uploaded.append(os.path.basename(key))
        plain(file, bucket, key)

    uploaded, plain = [], store._s3.upload_fileobj
    with monkeypatch.context() as patch:
        patch.setattr(store._s3, "upload_fileobj", upload)
        store.put_folder("child", child)
    assert uploaded == ["head"]
    assert [store.read(f"child/{name}") for name in ("frozen", "head")] == [b"shared", b"own"]


def a_folder_comes_back_as_it_was_written(store, tmp_path):
    def write(folder):
        (folder / "empty").mkdir()
        (folder / "large").write_bytes(large)
        (folder / "last").symlink_to(folder / "large")

    large = os.urandom(9 << 20)  # It goes in parts.
    store.write("steps/10/other", b"")
    store.put_folder("steps/1", with_checksums(write))
    folder = store.fetch("steps/1", tmp_path / "fetched")
    verify(folder, "fetched", checkpoint=False)
    assert sorted(os.listdir(folder)) == [".checksums.json", "empty", "large", "last"]
    assert (folder / "last").read_bytes() == large
    store.delete("steps/1")
    assert store.names("steps") == ["10"]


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
