import json
import zipfile

import pytest
from act_corpora import write_frames

from tcup.data.acts.corpus import DialogueState
from tcup.data.acts.frames import parse_frames
from tcup.data.catalogue import data_info, download
from tcup.errors import InputError


def turn(author, text, *acts, results=()):
    acts = [{"name": name, "args": [{"key": k, "val": v} for k, v in args.items()]} for name, args in acts]
    return {"author": author, "text": text, "labels": {"acts": acts}, "db": {"result": list(results)}}


def test_a_dialogue_worked_by_hand():
    reference = [{"frame": 1, "annotations": [{"key": "dst_city", "val": "Lima"}]}]
    turns = [
        turn("user", "To Lima, any price", ("inform", {"dst_city": "Lima", "budget": "-1"})),
        turn(
            "wizard",
            "Nothing to Lima. Book Oslo, with wifi?",
            ("no_result", {"ref": reference}),
            ("offer", {"dst_city": "Oslo", "wifi": True, "id": 2}),
            ("suggest", {"action": "book"}),
            results=[[], [{}, {}]],
        ),
        turn(
            "user", "San Juan? How much?", ("inform", {"dst_city": "San Juan"}), ("request", {"price": None})
        ),
        turn("wizard", "Hm"),
        turn("user", "Unanswered"),
    ]
    [dialogue] = parse_frames(json.dumps([{"id": "a", "turns": turns}]), "f").splits["validation"]
    first, second = dialogue.turns
    assert first.state == DialogueState((("budget", "dontcare"), ("dst_city", "lima")))
    assert first.action == (
        ("no_result", "dst_city", "[dst_city]"),
        ("offer", "dst_city", "[dst_city]"),
        ("offer", "wifi", "[wifi]"),
        ("suggest", "action", "[action]"),
    )
    assert first.response == second.prompt == "Nothing to [dst_city]. Book [dst_city], with wifi?"
    assert second.state == DialogueState((("budget", "dontcare"), ("dst_city", "san juan")), ("price",))
    assert (first.results, second.results, second.action) == (2, None, (("none", "", ""),))


def test_duplicate_and_oversized_dialogues_are_refused():
    with pytest.raises(InputError, match=r"1\.id: duplicate dialogue 'a'"):
        parse_frames(json.dumps([{"id": "a", "turns": []}] * 2), "f")
    with pytest.raises(InputError, match=r"0\.turns: list should have at most 1000 items"):
        parse_frames(json.dumps([{"id": "a", "turns": [turn("user", "")] * 1001}]), "f")


def test_the_zip_and_the_file_in_any_order_give_the_same_splits(tmp_path):
    plain = write_frames(tmp_path / "frames.json")
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
        archive.writestr("Frames-dataset/frames.json", json.dumps(json.loads(plain.read_text())[::-1]))
    first, second = data_info(plain), data_info(tmp_path / "download.zip")
    assert first["fingerprint"] == second["fingerprint"]
    assert [size["dialogues"] for size in first["splits"].values()] == [89, 6, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"SNG01.json": {}}', "not Frames"),
        ('[{"id": "a", "turns": [', "cut off"),
        ('[{"id": "a", "turns": [{"author": "user", "text": "hi"}]}]', "0.turns.0.labels: field required"),
        (
            json.dumps([{"id": "a", "turns": [turn("wizard", "hi")]}]),
            "0.turns.0.author: it is the user's turn",
        ),
    ],
)
def test_a_bad_file_is_explained(text, message):
    with pytest.raises(InputError, match=f"frames.json: {message}"):
        parse_frames(text, "frames.json")


def test_download_says_where_to_get_it():
    with pytest.raises(InputError, match="Microsoft Research"):
        download("frames")


def test_the_real_corpus_is_split_as_in_the_paper(real_data):
    splits = data_info(real_data / "frames" / "frames.zip")["splits"]
    assert [sum(size[unit] for size in splits.values()) for unit in ("dialogues", "turns")] == [1369, 9579]
    assert [size["turns"] for size in splits.values()] == pytest.approx([8621, 480, 478], abs=10)
