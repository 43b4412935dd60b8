import gzip
import shutil
import tarfile
import zipfile
from pathlib import Path
from random import Random

import pytest

from tcup.data import archive as module
from tcup.data.archive import Archive
from tcup.errors import InputError

PACKED = ["zip", "tar", "gztar", "bztar", "xztar"]


@pytest.fixture
def folder(tmp_path):
    top = tmp_path / "files"
    (top / "corpus" / "old").mkdir(parents=True)
    (top / "corpus" / "Data.json").write_text('{"a": 1}')
    (top / "corpus" / "old" / "data.json").write_text('{"a": 0}')
    (top / "corpus" / "._data.json").write_text("what macOS adds")
    (top / "corpus" / "noise").write_bytes(Random(0).randbytes(50_000))
    return top


def packed(folder, form):
    return Path(shutil.make_archive(str(folder), form, folder))


def read_all(source):
    with Archive(source) as archive:
        return {name: archive.read(name) for name in archive.names}


@pytest.mark.parametrize("form", PACKED)
def test_every_form_reads_like_the_folder(folder, form):
    source = packed(folder, form)
    assert read_all(source) == read_all(folder)
    with Archive(source) as archive:
        assert sorted(archive.names) == ["corpus/Data.json", "corpus/noise", "corpus/old/data.json"]
        assert archive.json(archive.find("absent", "data.json")) == {"a": 1}


@pytest.mark.parametrize("form", PACKED)
def test_a_cut_off_archive_is_named(folder, form):
    source = packed(folder, form)
    source.write_bytes(source.read_bytes()[:25_000])
    with pytest.raises(InputError, match=f"{source.name}: the archive is cut off"):
        read_all(source)


def test_a_flipped_byte_is_noticed(folder):
    source = packed(folder, "zip")
    content = bytearray(source.read_bytes())
    content[25_000] ^= 0xFF
    source.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_all(source)


def test_a_saved_web_page_is_not_an_archive(tmp_path):
    (tmp_path / "corpus.zip").write_text("<html>")
    with pytest.raises(InputError, match="not a zip archive"):
        Archive(tmp_path / "corpus.zip")


def test_a_member_that_points_outside_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        zipped.writestr("../outside.json", "{}")
    with pytest.raises(InputError, match="points outside"):
        Archive(tmp_path / "a.zip")


def test_a_link_inside_an_archive_is_named_when_it_is_needed(folder, tmp_path):
    (tmp_path / "link").symlink_to(folder / "corpus" / "noise")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(tmp_path / "link", "link")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        info = zipfile.ZipInfo("link")
        info.external_attr = (tmp_path / "link").lstat().st_mode << 16
        zipped.writestr(info, "corpus/noise")
    for name in ("a.tar", "a.zip"):
        with Archive(tmp_path / name) as archive, pytest.raises(InputError, match="link: a link inside"):
            archive.read("link")


def test_links_in_a_folder_are_followed_but_not_in_circles(folder, tmp_path):
    (top := tmp_path / "top").mkdir()
    (tmp_path / "neighbour").touch()
    links = {"db": "../files/corpus/old", "db2": "db", "self": ".", "up": "..", "file": "db/data.json"}
    for name, target in (links | {".#editor": "gone"}).items():
        (top / name).symlink_to(target)
    assert read_all(top) == {"file": b'{"a": 0}', "db/data.json": b'{"a": 0}'}

    (top / "train.json.zip").symlink_to("gone")
    with pytest.raises(InputError, match=r"train\.json\.zip: a link to gone, which is not there"):
        read_all(top)


@pytest.mark.parametrize(
    "limit", ["MAX_FILE_BYTES", "MAX_UNPACKED_BYTES", "MAX_ENTRIES", "_MAX_ZIP_INDEX_BYTES"]
)
def test_limits(folder, monkeypatch, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match="limit of 2 "):
        read_all(packed(folder, "zip"))


@pytest.mark.parametrize("form", ["folder", "zip", "tar"])
def test_empty_folders_count_towards_the_limit(tmp_path, monkeypatch, form):
    monkeypatch.setattr(module, "MAX_ENTRIES", 5)
    for number in range(6):
        (tmp_path / "top" / str(number)).mkdir(parents=True)
    with pytest.raises(InputError, match="limit of 5 files and folders"):
        Archive(tmp_path / "top" if form == "folder" else packed(tmp_path / "top", form))


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE, b"?"])
def test_a_tar_header_that_claims_gigabytes_is_refused_before_they_are_read(tmp_path, kind):
    header = tarfile.TarInfo("data.json")
    header.type, header.size = kind, 3 * 2**30
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(header.tobuf()))
    with pytest.raises(InputError, match="larger than the limit"):
        Archive(tmp_path / "a.tar.gz")


def test_two_corpora_side_by_side_are_not_guessed_between(folder):
    shutil.copytree(folder / "corpus", folder / "copy")
    with Archive(folder) as archive, pytest.raises(InputError, match="holds both"):
        archive.find("data.json")
