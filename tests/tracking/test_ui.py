"""MLflow's pages and its model server, as a user meets them."""

import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.metadata import files
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

import pytest

import tcup
from tcup.errors import TcupError
from tcup.tracking.location import Destination
from tcup.tracking.ui import allowed_names, free_port, shown_name

VARIANTS = {"full": {}, "no KL": {"rl.kl_weight": 0}, "supervised": {"until": "sl"}}
LOCAL = {"resources.launcher": "local"}


@contextmanager
def running(*arguments, **environment):
    process = subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def wait_for(address, process):
    deadline = time.monotonic() + 300
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return urlopen(address).close()
        except URLError:
            time.sleep(0.2)
    pytest.fail(f"{address} did not answer")


@pytest.fixture(scope="module")
def pages(toy, tmp_path_factory):
    """An ablation's folder, and the link that `tcup ui` prints for it."""
    folder = tmp_path_factory.mktemp("pages") / "ablation"
    tcup.ablate(toy, out=folder, seeds=3, split="test", overrides=LOCAL | {"variants": VARIANTS})
    inherited = {"MLFLOW_WORKSPACE": "team", "MLFLOW_REGISTRY_STORE_URI": f"sqlite:///{folder}/sweep.json"}
    # On loopback, but by a name that MLflow takes for a stranger's.
    command = ["tcup", "ui", folder, "--host", "127.0.0.2", "--port", 0]
    with running(*command, PYTHONUNBUFFERED="1", **inherited) as server:
        link = server.stdout.readline().strip()
        wait_for(f"{link.partition('/#')[0]}/health", server)
        yield folder, link


def test_two_variants_compared_in_a_browser_show_the_numbers_of_the_table(pages, browser_page):
    (folder, link), page = pages, browser_page
    origin = link.partition("/#")[0]
    page.route(lambda url: not url.startswith(origin), lambda route: route.abort())
    page.set_viewport_size({"width": 2800, "height": 900})
    page.set_default_timeout(120_000)
    page.goto(link)
    for name in ("full", "no KL"):
        row = page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))
        row.get_by_role("checkbox").check()
    headers = {text.strip() for text in page.get_by_role("columnheader").all_inner_texts()}
    assert {"test/success", "success vs baseline", "rl.kl_weight"} <= headers
    assert page.get_by_text("seed 0").count() == 0, "a row for each variant"
    if shots := os.environ.get("TCUP_SCREENSHOTS"):
        page.set_viewport_size({"width": 1280, "height": 700})
        page.screenshot(path=f"{shots}/ablation.png")
        page.goto(f"{link}&compareRunsMode=CHART")
        page.wait_for_timeout(8000)
        page.screenshot(path=f"{shots}/charts.png")
        return
    page.get_by_role("button", name="Compare", exact=True).click()
    page.get_by_text("test/bleu_margin", exact=True).wait_for()
    # The grid lists the names of its visible rows, and then their cells.
    lines = page.inner_text("body").partition("\nflagged\n")[2].splitlines()
    names = ["flagged", *itertools.takewhile(lambda line: line[0].isalpha(), lines)]
    shown = dict(zip(names, lines[len(names) :: 2], strict=False))
    table = (folder / "ablation.md").read_text()
    means, _, differences = (re.findall(r"[-+\d.]+", row) for row in table.splitlines() if "no KL" in row)
    for name, figure in zip(
        ("", "_margin", "_difference", "_difference_margin"), [*means[3:5], *differences[2:4]], strict=True
    ):
        assert float(shown[f"test/bleu{name}"]) == pytest.approx(float(figure), abs=0.006)


def test_a_name_that_the_server_refuses_is_explained(pages):
    with pytest.raises(HTTPError) as refusal:
        urlopen(Request(pages[1], headers={"Host": "other.example"}))
    with refusal.value as answer:
        explained = Destination("http://ada:pw@other.example:5000").explain(OSError(answer.read().decode()))
    assert explained == "the server refuses the name other.example:5000; add it to its --allowed-hosts"


def test_a_server_without_the_artifact_proxy_gets_files_only_on_a_shared_disk(
    pages, toy, tmp_path, monkeypatch, invoke, said
):
    from mlflow import MlflowClient

    server = pages[1].partition("/#")[0]
    client = MlflowClient(server)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    for name in ("shared", "private"):
        tcup.train(toy, out=name)

    tcup.pick("shared", "best", register="bot", trainable="toy:TRAINABLE")
    with urlopen(f"{server}/model-versions/get-artifact?name=bot&version=1&path=MLmodel") as answer:
        assert b"tcup.tracking.pyfunc" in answer.read()

    # This path is one folder for the server, and another for us.
    experiment = client.create_experiment("private", "/proc/self/cwd/files")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment)
    assert f"/experiments/{experiment}/runs" in invoke("ui", "private").stdout
    assert "plots and tables are not in MLflow" in said()
    with pytest.raises(TcupError, match=r"not registered.*--serve-artifacts"):
        tcup.pick("private", "best", force=True, register="bot", trainable="toy:TRAINABLE")
    assert len(client.search_runs([experiment], "tags.trial = '0'")) == 1
    assert int(client.get_model_version_by_alias("bot", "champion").version) == 1
    assert sorted(os.listdir()) == ["best", "private", "shared"]


def test_a_registered_model_answers_over_http(toy, tmp_path):
    status = tcup.run_sweep(toy, out=tmp_path / "sweep", trials=1, overrides=LOCAL)
    picked = tcup.pick(status["folder"], tmp_path / "best", register="bot", trainable="toy:TRAINABLE")
    weights = json.loads((tmp_path / "best" / "weights.json").read_text())
    port, uri = free_port("127.0.0.1", 0), picked["registered"]["model_uri"]
    # MLflow starts it by name, and the environment may not be activated.
    uvicorn = next(file.locate() for file in files("uvicorn") if file.name == "uvicorn")
    with running(
        *("mlflow", "models", "serve", "-m", uri, "--env-manager", "local", "--port", port),
        MLFLOW_TRACKING_URI=status["tracking_uri"],
        PYTHONPATH=str(toy.parent),
        PATH=os.pathsep.join([str(uvicorn.parent), os.environ["PATH"]]),
    ) as server:
        wait_for(f"http://127.0.0.1:{port}/ping", server)
        turn = {"user": "a cheap hotel", "state": {"hotel": {"pricerange": "cheap"}}}
        for body in ({"inputs": [turn]}, {"inputs": ["a cheap hotel"]}, {"dataframe_records": [turn]}):
            request = Request(
                f"http://127.0.0.1:{port}/invocations",
                json.dumps(body).encode(),
                {"Content-Type": "application/json"},
            )
            with urlopen(request) as answer:
                assert json.load(answer) == {"predictions": [f"a cheap hotel {weights}"]}


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "GPU7")
    monkeypatch.setattr(socket, "getfqdn", lambda: "gpu7.lab.example")
    monkeypatch.setattr(socket, "gethostbyname_ex", lambda name: (name, ["trainer"], ["192.0.2.7"]))


def verdict(listening, name):
    """By MLflow's own rules: whether a browser gets the pages at `name`, and whether they may POST."""
    from mlflow.server.security_utils import is_allowed_host_header, should_block_cors_request

    hosts, origins = (value.split(",") for value in allowed_names(listening, 5000).values())
    return is_allowed_host_header(hosts, name), not should_block_cors_request(
        f"http://{name}", "POST", origins
    )


@pytest.mark.parametrize("name", ["gpu7", "gpu7.lab.example", "gpu7.local", "trainer", "192.0.2.7", "[::1]"])
def test_the_machines_names_are_served(name, machine):
    assert verdict("0.0.0.0", f"{name}:5000") == (True, True)


@pytest.mark.parametrize("name", ["other.example", "gpu7.other.example", "10.other.example"])
def test_other_names_are_not(name, machine, monkeypatch):
    monkeypatch.setenv("MLFLOW_SERVER_ALLOWED_HOSTS", "10.*,192.168.*:*")
    assert verdict("0.0.0.0", f"{name}:5000") == (False, False)


def test_the_users_lists_are_added(machine, monkeypatch):
    monkeypatch.setenv("MLFLOW_SERVER_ALLOWED_HOSTS", "pages.example, proxy.example:8443")
    monkeypatch.setenv("MLFLOW_SERVER_CORS_ALLOWED_ORIGINS", "http://notebook.example")
    for name in ("pages.example", "pages.example:5000", "proxy.example:8443", "localhost:8080"):
        assert verdict("127.0.0.1", name) == (True, True)
    assert verdict("127.0.0.1", "notebook.example") == (False, True)


def test_the_link_has_a_name_that_a_colleague_can_open(machine):
    assert [shown_name(host) for host in ("0.0.0.0", "::", "::1")] == ["gpu7", "gpu7", "[::1]"]
