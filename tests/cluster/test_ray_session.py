import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import tcup
from tcup.cluster.backend import cluster_address
from tcup.errors import InputError

# Every Python process of the run loads this. It stops a call to the outside before it leaves, and notes it.
GUARD = """
import os, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in (None, "localhost", "::1", "127.0.0.1"):
        with open(os.environ["CALLS"], "a") as calls:
            print("tried", host, sys.argv[0], file=calls)
        raise OSError("outside the machine")

sys.addaudithook(guard)
with open(os.environ["CALLS"], "a") as calls:
    print("guarded", os.getpid(), file=calls)
"""


@pytest.mark.ray
def test_a_local_sweep_keeps_to_its_machine_and_its_folders_and_says_when_ray_dies(tmp_path, wait_until):
    for name in ("home", "work", "guard"):
        (tmp_path / name).mkdir()
    (tmp_path / "guard/sitecustomize.py").write_text(GUARD)
    # As a user has it: none of the switches that the test suite sets.
    environment = {name: os.environ[name] for name in ("PATH", "TCUP_CACHE")}
    environment |= {"HOME": tmp_path / "home", "PYTHONPATH": tmp_path / "guard", "CALLS": tmp_path / "calls"}
    out = tmp_path / "sweep"
    command = [sys.executable, "-m", "tcup", "sweep", Path(__file__).with_name("relay.yaml"), "--out", out]
    command += ["--set", "resources.sl={workers: 1, gpus: 0}", "--set", "sl.stall_at=2"]
    command += ["--set", "sl.steps=10000", "--set", "sl.pause=0.2"]

    def mirrored():
        return (out / "tracking.json").exists() and '"0"' in (out / "tracking.json").read_text()

    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environment, cwd=tmp_path / "work", **pipes) as driver:
        try:
            wait_until(lambda: mirrored() or driver.poll() is not None)
            assert driver.poll() is None, driver.stdout.read()
            wait_until(lambda: tcup.status(out)["stages"][0]["step"])
            family = psutil.Process(driver.pid).children(recursive=True)
            sockets = [each for process in family for each in process.net_connections("inet")]
            next(process for process in family if process.name() == "raylet").terminate()
            driver.wait(300)
        finally:
            driver.kill()
        wait_until(lambda: not any(map(alive, family)), 120)
        output = driver.stdout.read()

    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}
    calls = (tmp_path / "calls").read_text()
    assert calls.count("guarded") > 3
    assert "tried" not in calls
    assert os.listdir(tmp_path / "home") == os.listdir(tmp_path / "work") == []
    assert "a line of the stage's own" in (out / "logs/ray.log").read_text()
    assert driver.returncode == 1 and "Traceback" not in output
    assert "error: Ray's raylet on 127.0.0.1 has died" in output, output
    assert tcup.status(out)["stages"][0]["state"] == "pending"


def test_a_ray_job_joins_the_cluster_that_runs_it(monkeypatch):
    assert cluster_address(None) is None
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    assert (cluster_address(None), cluster_address("local")) == ("auto", None)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("http://127.0.0.1:8265", "ray job submit"),
        ("head", "HOST:PORT"),
        ("127.0.0.1:{port}", "no Ray cluster"),
    ],
)
def test_a_wrong_address_is_refused_without_waiting_for_ray(address, message):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=message):
            cluster_address(address.format(port=unheard.getsockname()[1]))


def test_a_driver_that_ray_holds_up_after_a_signal_ends_with_the_signal_s_code():
    program = """
import os, signal, time
from tcup.cluster import backend
from tcup.execution.signals import catch_signals
backend._HUNG_SECONDS = 0.1
with catch_signals(False) as signals, backend._ended_if_ray_hangs(signals):
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(600)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
    assert done.returncode == 143 and "the same command resumes" in done.stderr
