import hashlib
import json
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tcup.data.catalogue import CORPORA, Remote, data_info, download
from tcup.data.demo import write_demo_archive
from tcup.errors import InputError, TcupError


@pytest.fixture
def served(tmp_path):
    """The file that the loopback server offers as MultiWOZ."""
    (tmp_path / "web").mkdir()
    write_demo_archive(tmp_path / "web" / "MultiWOZ_2.1.zip", dialogues=20)
    return tmp_path / "web" / "MultiWOZ_2.1.zip"


@pytest.fixture
def url(served, monkeypatch):
    """Points the catalogue at a server on loopback, with the checksum of what that serves."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        remote = Remote(f"{url}/{served.name}", hashlib.sha256(served.read_bytes()).hexdigest())
        monkeypatch.setitem(CORPORA, "multiwoz", replace(CORPORA["multiwoz"], files=(remote,)))
        yield url
        server.shutdown()


def test_a_download_shows_progress_and_is_fetched_once(url, served, tmp_path, capsys):
    path = download("MultiWOZ", tmp_path / "to", progress=True)
    assert path.read_bytes() == served.read_bytes()
    assert path.stat().st_mode == served.stat().st_mode
    assert "100%" in capsys.readouterr().err
    assert data_info(path)["splits"]["train"]["dialogues"] == 14
    served.unlink()
    assert download("multiwoz", tmp_path / "to") == path


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: write_demo_archive(file, dialogues=21), "wrong checksum"),
        (lambda file: file.write_bytes(file.read_bytes()[:500]), "not a whole archive"),
        (lambda file: file.unlink(), "404"),
    ],
)
def test_a_bad_download_leaves_nothing(url, served, tmp_path, spoil, cause):
    spoil(served)
    with pytest.raises(TcupError, match=cause):
        download("multiwoz", tmp_path / "to")
    assert not list((tmp_path / "to").iterdir())


def test_a_users_file_is_not_overwritten(url, served, tmp_path):
    (tmp_path / served.name).write_text("mine")
    with pytest.raises(InputError, match="in the way"):
        download("multiwoz", tmp_path)
    assert (tmp_path / served.name).read_text() == "mine"


def test_a_mirror_must_pass_the_official_checksum(url, tmp_path, tcup_cli):
    result = tcup_cli("data", "download", "multiwoz", "--mirror", url, "--to", tmp_path / "to")
    assert result.returncode == 1
    assert "not 8db3f6afe591" in result.stderr and "Traceback" not in result.stderr


def test_the_demo_archive_is_marked_as_such(tmp_path, tcup_cli):
    path = tcup_cli("data", "download", "demo", "--to", tmp_path).stdout.strip()
    summary = json.loads(tcup_cli("data", "info", path, "--json").stdout)
    assert summary["demo"] is True
    assert [size["dialogues"] for size in summary["splits"].values()] == [700, 150, 150]


def test_unknown_names_and_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match="did you mean multiwoz"):
        download("mutliwoz")
    with pytest.raises(InputError, match="none of the corpora"):
        data_info(tmp_path)
