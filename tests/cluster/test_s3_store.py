import os

from tcup.record import s3_store
from tcup.record.locations import open_store


def test_a_file_linked_from_a_fetched_folder_is_copied_on_the_server(s3, tmp_path, monkeypatch):
    store = open_store(f"{s3}/sweep")
    store.put_folder("parent", lambda folder: (folder / "frozen").write_text("shared"))
    parent = store.fetch("parent", tmp_path / "parent")

    def child(folder):
        os.link(parent / "frozen", folder / "frozen")
        (folder / "head").write_text("own")

    def upload(folder, *arguments, **options):
        uploaded.extend(os.listdir(folder))
        copy_files(folder, *arguments, **options)

    uploaded, copy_files = [], s3_store.fs.copy_files
    monkeypatch.setattr(s3_store.fs, "copy_files", upload)
    store.put_folder("child", child)
    assert uploaded == ["head"]
    assert [store.read(f"child/{name}") for name in ("frozen", "head")] == [b"shared", b"own"]
