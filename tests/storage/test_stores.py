import errno

import pytest

from tcup.credentials import without_credentials
from tcup.errors import InputError
from tcup.storage.locations import open_store
from tcup.storage.manifest import verify, with_checksums
from tcup.storage.stores import StorageError, copy_of, files_in


def test_a_writer_that_fails_leaves_the_old_folder_and_no_litter(tmp_path):
    def half(folder):
        (folder / "weights").write_text("half")
        raise OSError("full")

    store = open_store(tmp_path)
    store.put_folder("checkpoint", lambda folder: (folder / "weights").write_text("whole"))
    with pytest.raises(OSError, match="full") as raised:
        store.put_folder("checkpoint", half)
    assert not isinstance(raised.value, StorageError)
    assert store.names() == ["checkpoint"]
    assert store.read("checkpoint/weights") == b"whole"


def test_a_stores_own_failure_is_a_storage_error_with_its_number(tmp_path):
    store = open_store(tmp_path)
    store.write("folder/file", b"")
    for request, number in (
        (lambda: store.read("folder"), errno.EISDIR),
        (lambda: store.write("folder/file/inner", b""), errno.EEXIST),
        (lambda: store.put_folder("folder/file/inner", print), errno.EEXIST),
    ):
        with pytest.raises(StorageError, match="folder") as raised:
            request()
        assert raised.value.errno == number


def test_links_are_stored_as_the_files_that_they_name(tmp_path):
    def write(folder):
        (folder / "epoch").mkdir()
        (folder / "epoch/weights").write_text("weights")
        (folder / "epoch/vocabulary").symlink_to(outside)
        (folder / "absolute").symlink_to(folder / "epoch/weights")
        (folder / "relative").symlink_to("absolute")
        (folder / "latest").symlink_to("epoch")

    outside, stored = tmp_path / "outside", tmp_path / "checkpoint"
    outside.write_text("words")
    open_store(tmp_path).put_folder("checkpoint", with_checksums(write))
    outside.unlink()
    verify(stored, "checkpoint", checkpoint=False)
    assert not any(path.is_symlink() for path in stored.rglob("*"))
    assert {name: (stored / name).read_text() for name in files_in(stored) if name[0] != "."} == {
        **dict.fromkeys(["absolute", "relative", "epoch/weights", "latest/weights"], "weights"),
        **dict.fromkeys(["epoch/vocabulary", "latest/vocabulary"], "words"),
    }


@pytest.mark.parametrize(
    "links", [{"a/last": "gone"}, {"a/last": "last"}, {"a/last": ".."}, {"a/last": "../b", "b/last": "../a"}]
)
def test_a_link_to_nothing_or_in_a_circle_is_refused_by_name(tmp_path, links):
    def write(folder):
        for name, target in links.items():
            (folder / name).parent.mkdir(parents=True)
            (folder / name).symlink_to(target)

    write(tmp_path / "corpus")
    for writer in (with_checksums(write), copy_of(tmp_path / "corpus")):
        with pytest.raises(InputError, match="last: is a link"):
            open_store(tmp_path).put_folder("stored", writer)


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://ann:p@ss/word@host:5000/path", "https://host:5000/path"),
        (
            "postgresql://host/db?sslmode=require&password=x",
            "postgresql://host/db?sslmode=require&password=***",
        ),
        ("sqlite:////home/ann@lab/mlflow.db", "sqlite:////home/ann@lab/mlflow.db"),
        ("s3://bucket/ann@lab/v@2", "s3://bucket/ann@lab/v@2"),
        ("s3://key:se/cret@bucket/sweep", "s3://bucket/sweep"),
        ("s3://bucket/a?endpoint_override=http://ann:x@host", "s3://bucket/a?endpoint_override=http://host"),
    ],
)
def test_credentials_are_taken_out_of_a_uri(uri, shown):
    assert without_credentials(f"cannot reach {uri} now") == f"cannot reach {shown} now"


@pytest.mark.parametrize(
    "location", ["s3://key:hunter2@bucket/sweep", "s3://bucket/sweep#2", "ftp://ann:hunter2@host/sweep"]
)
def test_a_refused_location_is_named_without_its_secret(location):
    with pytest.raises(InputError, match="/sweep") as refusal:
        open_store(location)
    assert "hunter2" not in str(refusal.value)
