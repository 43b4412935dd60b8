import pytest

from tcup.errors import InputError
from tcup.files import MAX_DEPTH, read_json, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "f").write_bytes(f"a: café{line_end}b: 2{line_end}".encode(encoding))
    assert read_text(tmp_path / "f") == "a: café\nb: 2\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "empty"),
        (b'{"a": 1,\n"b": }', "line 2"),
        (b"// note\n{}", "at '// note"),
        (b'{"a": {"b": 1, "c": 2, "b": 3}}', "duplicate key 'b'"),
        (b'{\n"a": "caf\xe9"}', "line 2 is neither UTF-8"),
        (b"[" * (MAX_DEPTH + 1) + b"]" * (MAX_DEPTH + 1), "nested deeper"),
        (b"[" * 100_000, "nested deeper"),
        (b"1" * 10_000, "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_json_is_refused_with_file_and_cause(tmp_path, content, cause):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.json: .*{cause}"):
        read_json(tmp_path / "bad.json")


def test_the_limits_themselves_are_allowed(tmp_path):
    (tmp_path / "f").write_text("[" * MAX_DEPTH + "]" * MAX_DEPTH)
    assert len(read_json(tmp_path / "f", limit=2 * MAX_DEPTH)) == 1
    with pytest.raises(InputError, match="larger than the limit"):
        read_json(tmp_path / "f", limit=2 * MAX_DEPTH - 1)


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), (".", "directory")])
def test_an_unreadable_path_is_an_input_error(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path / name)
