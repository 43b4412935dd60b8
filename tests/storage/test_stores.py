import pytest

from tcup.credentials import without_credentials
from tcup.errors import InputError
from tcup.storage.locations import open_store


def test_a_writer_that_fails_leaves_the_old_folder_and_no_litter(tmp_path):
    def half(folder):
        (folder / "weights").write_text("half")
        raise OSError("full")

    store = open_store(tmp_path)
    store.put_folder("checkpoint", lambda folder: (folder / "weights").write_text("whole"))
    with pytest.raises(OSError, match="full"):
        store.put_folder("checkpoint", half)
    assert store.names() == ["checkpoint"]
    assert store.read("checkpoint/weights") == b"whole"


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
