import json
import shutil
import zipfile

import pytest

from tcup.data.corpus import SPLITS
from tcup.data.demo import demo_corpus, demo_files
from tcup.data.multiwoz import load_corpus, prepare_corpus
from tcup.errors import InputError

DIALOGUES = 40


@pytest.fixture
def folder(tmp_path):
    """The demo corpus, unpacked."""
    (tmp_path / "corpus").mkdir()
    for name, text in demo_files(DIALOGUES).items():
        (tmp_path / "corpus" / name).write_text(text)
    return tmp_path / "corpus"


@pytest.fixture
def dialogues(folder):
    return json.loads((folder / "data.json").read_text())


def content(corpus):
    return [
        (
            vars(corpus.split(split)) | {"offsets": None, "features": corpus.split(split).features.tobytes()},
            [*corpus.labels(split)],
        )
        for split in SPLITS
    ]


def test_a_folder_is_the_same_corpus_as_its_archive(folder):
    assert prepare_corpus(folder) == prepare_corpus(folder / "data.json") == demo_corpus(DIALOGUES)


def test_only_a_generated_corpus_is_a_demo(folder):
    (folder / "tcup-demo.json").unlink()
    assert (prepare_corpus(folder).name, prepare_corpus(folder).demo) == ("multiwoz", False)


def test_indentation_windows_line_ends_and_extra_goal_keys_change_nothing(folder, dialogues):
    for dialogue in dialogues.values():
        dialogue["goal"] |= {"message": ["text"], "topic": {"taxi": False}, "police": {}}
    (folder / "data.json").write_text(json.dumps(dialogues, indent=4), "utf-8-sig", newline="\r\n")
    (folder / "valListFile.txt").write_text(
        (folder / "valListFile.txt").read_text(), "utf-16", newline="\r\n"
    )
    assert content(prepare_corpus(folder)) == content(demo_corpus(DIALOGUES))


def test_convlab_layout(folder, dialogues):
    expected = demo_corpus(DIALOGUES)
    for split, stem in zip(SPLITS, ("train", "val", "test"), strict=True):
        part = {
            name.upper(): dialogues[f"{name.upper()}.json"] for name in expected.split(split).dialogue_ids
        }
        with zipfile.ZipFile(folder / f"{stem}.json.zip", "w") as zipped:
            zipped.writestr(f"{stem}.json", json.dumps(part))
    (folder / "db").mkdir()
    for path in folder.glob("*_db.json"):
        path.rename(folder / "db" / path.name)
    for name in ("data.json", "valListFile.txt", "testListFile.txt"):
        (folder / name).unlink()
    assert content(prepare_corpus(folder)) == content(expected)

    (folder / "train.json.zip").unlink()
    with pytest.raises(InputError, match="no train dialogues"):
        prepare_corpus(folder).split("train")


def test_version_2_0_takes_its_values_from_the_acts(folder, dialogues):
    acts = {}
    for name, dialogue in dialogues.items():
        system = dialogue["log"][1::2]
        acts[name.removesuffix(".json")] = {
            str(n): turn.pop("dialog_act") for n, turn in enumerate(system, 1)
        }
        for turn in system:
            del turn["span_info"]
    (folder / "dialogue_acts.json").write_text(json.dumps(acts))
    (folder / "data.json").write_text(json.dumps(dialogues))
    for path in folder.glob("*ListFile.txt"):
        path.rename(path.with_suffix(".json"))
    assert content(prepare_corpus(folder)) == content(demo_corpus(DIALOGUES))


def test_a_dialogue_without_labels_is_still_delexicalised(folder, dialogues):
    for dialogue in dialogues.values():
        for turn in dialogue["log"][1::2]:
            del turn["span_info"], turn["dialog_act"]
    (folder / "data.json").write_text(json.dumps(dialogues))
    counts = [
        [
            " ".join(corpus.split("train").responses).count(key)
            for key in ("[name]", "[phone]", "[ref]", "[trainid]")
        ]
        for corpus in (prepare_corpus(folder), demo_corpus(DIALOGUES))
    ]
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("file", "spoil", "cause"),
    [
        ("data.json", lambda text: text[:-100], "data.json: cut off"),
        ("data.json", lambda text: f"[{text}]", "object of dialogues"),
        ("data.json", lambda text: '{"a": ' + r'["\"]", ' * 5000, "nested too deeply"),
        ("data.json", lambda text: "{}", "holds no dialogue"),
        ("data.json", lambda text: text.replace("DEMO0001.json", "demo0000"), "duplicate dialogue"),
        (
            "data.json",
            lambda text: text.replace('"semi"', '"s"', 1),
            "dialogue demo0000 lacks the key 'semi'",
        ),
        (
            "data.json",
            lambda text: text.replace('"goal": ', '"goal": 1, "g": ', 1),
            "not in MultiWOZ's format",
        ),
        ("hotel_db.json", lambda text: "[]", "database"),
        ("hotel_db.json", None, "lacks hotel_db.json"),
        ("testListFile.txt", None, "lacks testListFile.txt"),
        ("testListFile.txt", lambda text: f"{text}\nDEMO0028.json", "in two splits"),
        (
            "testListFile.txt",
            lambda text: text.replace("DEMO003", "XDEMO003"),
            "6 of its ids match no dialogue",
        ),
        ("valListFile.txt", lambda text: f"id\n{text}", "valListFile.txt: 1 of its ids .* such as 'id'"),
        (
            "data.json",
            lambda text: text.replace('"log": [', '"log": [' + "{}," * 1000, 1),
            "limit of 1,000 turns",
        ),
        ("data.json", lambda text: text.replace('"log": [', '"log": [' + "{}," * 200_000, 1), "too large"),
        (
            "data.json",
            lambda text: text.replace('"text": "', '"text": "' + "a" * 5000, 1),
            "demo0000: .*longer",
        ),
        ("testListFile.txt", lambda text: "\n", "testListFile.txt: names no dialogue"),
        ("data.json", None, "not a MultiWOZ corpus"),
    ],
)
def test_a_bad_corpus_is_refused_with_its_cause(folder, file, spoil, cause):
    if spoil:
        (folder / file).write_text(spoil((folder / file).read_text()))
    else:
        (folder / file).unlink()
    with pytest.raises(InputError, match=cause):
        prepare_corpus(folder)


@pytest.mark.parametrize("line", ["{};\r\n", '"{}",,\r\n', "{}\t\n\n", "'{}', "])
def test_a_split_list_from_a_spreadsheet(folder, line):
    names = (folder / "testListFile.txt").read_text().split()
    (folder / "testListFile.txt").write_text("".join(map(line.format, names)), "utf-8-sig")
    assert prepare_corpus(folder).sizes == demo_corpus(DIALOGUES).sizes


@pytest.mark.parametrize(
    ("goal", "cause"),
    [
        ({"pharmacy": {"info": {"drug": "aspirin"}}}, "unknown domain 'pharmacy'"),
        ({"taxi": {"info": {}}, "Hotel": {"reqt": ["phone"]}}, "unknown domain 'Hotel'"),
        ({"message": ["text"], "hotel": {}}, "names none of the domains"),
        ({"hotel": {"area": "north"}}, "unknown key 'area' under hotel"),
        ({"hotel": {"info": {"district": "north"}}}, "unknown key 'district'"),
        ({"hotel": {"info": {}, "reqt": ["telephone"]}}, "unknown key 'telephone'"),
    ],
)
def test_a_goal_that_any_response_would_meet_is_refused(folder, dialogues, goal, cause):
    dialogues["DEMO0039.json"]["goal"] = goal
    (folder / "data.json").write_text(json.dumps(dialogues))
    with pytest.raises(InputError, match=f"goal of demo0039 .*{cause}.* 1 of the test split's"):
        prepare_corpus(folder)


def test_a_corpus_keeps_its_fingerprint():
    assert demo_corpus(DIALOGUES).fingerprint == "5aa4739cbcb7a563347c"


def test_a_prepared_folder_stands_alone_and_has_a_version(tmp_path):
    original = demo_corpus(DIALOGUES)
    copy = shutil.copytree(original.folder, tmp_path / "copy")
    assert content(load_corpus(copy)) == content(prepare_corpus(copy)) == content(original)
    (copy / "corpus.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99 needs a newer tcup"):
        load_corpus(copy)
