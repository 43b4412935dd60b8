"""Corpora in ConvLab-3's unified format: what is understood, and what is refused."""

import json
import shutil
import unicodedata

import bikes
import pytest

import tcup
from tcup.data.loading import prepare_corpus
from tcup.errors import InputError


def content(source):
    corpus = prepare_corpus(source)
    turns = corpus.split("train")
    return turns.users, turns.responses, turns.features.tolist(), list(corpus.labels("test")), corpus.ontology


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return bikes.write(tmp_path_factory.mktemp("bikes"))


def test_what_is_understood(clean, invoke):
    info = tcup.data_info(clean)
    assert info["placeholders"]["[model]"] == 84
    assert info["placeholders"]["[price]"] + info["placeholders"]["[shop_phone]"] == 84
    assert info["spans"] == {"labelled": 168, "found": 168, "unlabelled": 0}
    assert info["databases"]["bikes"] == {
        "file": "bikes_db.json",
        "rows": 9,
        "columns": [*bikes.SLOTS],
        "name": "model",
    }
    assert (info["success_from"], info["human"]["test"]) == ("goals", {"inform": 100, "success": 100})
    assert "an offer is model" in invoke("data", "info", clean).output
    users, responses, *_ = content(clean)
    assert users[:2] == ["i need a [kind] bike .", "in the [part_of_town] , please ."]
    assert responses[1] in ("try the [model] .", "we have the [model] there .")


def test_a_zip_and_its_folder_are_one_corpus(clean, tmp_path):
    zipped = shutil.make_archive(tmp_path / "data", "zip", clean)
    assert {prepare_corpus(each).fingerprint for each in (zipped, tmp_path)} == {
        prepare_corpus(clean).fingerprint
    }


SAVED = {
    "plain": str.encode,
    "Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n  \n")).rstrip().encode(),
    "joined files": lambda text: text.replace("\n", "\n\ufeff").encode(),
    "accents apart": lambda text: unicodedata.normalize("NFD", text).encode(),
    "other names": lambda text: text.replace('"validation"', '"Dev"').replace('"user"', '"USER"').encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_json_lines_as_people_save_them_give_the_same_corpus(clean, tmp_path, way):
    file = bikes.write(tmp_path, lines=True) / "dialogues.jsonl"
    file.write_bytes(SAVED[way](file.read_text("utf-8")))
    assert content(file) == content(tmp_path) == content(clean)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda text: text.encode("cp1252"), r"line \d+ is neither UTF-8"),
        (lambda text: text[:-40].encode(), "line 84: not valid JSON"),
        (lambda text: text.replace("}\n", "},\n").encode(), "line 1: not valid JSON"),
        (lambda text: f"[{text.strip().replace(chr(10), ',')}]".encode(), "line 1: expected one dialogue"),
        (
            lambda text: text.replace("non-cat", "non_cat").encode(),
            "bikes-train-0: turns.0.dialogue_acts.non_cat",
        ),
    ],
)
def test_json_lines_that_are_ambiguous_are_refused(tmp_path, save, message):
    file = bikes.write(tmp_path, lines=True) / "dialogues.jsonl"
    file.write_bytes(save(file.read_text("utf-8")))
    with pytest.raises(InputError, match=message):
        prepare_corpus(file)


def first_span(dialogue):
    return dialogue["turns"][3]["dialogue_acts"]["non-categorical"][0]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda all: first_span(all[5]).update(end=99),
            "bikes-train-5, turn 3: the span .* is outside its text",
        ),
        (
            lambda all: first_span(all[5]).update(slot="bell"),
            "bikes-train-5: the ontology has no slot 'bell'",
        ),
        (lambda all: all[6]["goal"]["inform"].update(cars={"a": "b"}), "bikes-train-6: .* no domain 'cars'"),
        (lambda all: all.append(all[7] | {"data_split": "test"}), "bikes-train-7: is in two splits"),
        (lambda all: all.append(all[7]), "bikes-train-7: another dialogue has this id"),
        (lambda all: all[8].update(data_split="tain"), "bikes-train-8: data_split: 'tain'"),
        (lambda all: all.__delitem__(slice(60, 72)), "the validation split is empty"),
        (lambda all: all[9]["turns"][0].pop("utterance"), "bikes-train-9: turns.0.utterance"),
    ],
)
def test_a_fault_names_its_dialogue_and_its_cause(tmp_path, spoil, message):
    dialogues = bikes.dialogues()
    spoil(dialogues)
    with pytest.raises(InputError, match=message):
        prepare_corpus(bikes.write(tmp_path, dialogues))


def test_without_an_ontology_or_labels_the_slots_and_values_come_from_the_states_and_the_database(
    clean, tmp_path
):
    dialogues = bikes.dialogues()
    for turn in (turn for each in dialogues for turn in each["turns"]):
        turn["dialogue_acts"].pop("non-categorical")
        turn.get("state", {}).get("bikes", {}).setdefault("model", "")
    (bikes.write(tmp_path, dialogues) / "ontology.json").unlink()
    assert content(tmp_path)[1] == content(clean)[1]


@pytest.mark.parametrize(
    ("name", "judged_by", "sizes"),
    [("camrest", "goals", [406, 135, 135]), ("kvret", "requests", [2422, 302, 304])],
)
def test_the_real_corpora_are_read_and_nonsense_has_no_success(real_data, tmp_path, name, judged_by, sizes):
    source = real_data / "unified" / name / "data.zip"
    info = tcup.data_info(source)
    assert (info["success_from"], [each["dialogues"] for each in info["splits"].values()]) == (
        judged_by,
        sizes,
    )
    assert 75 < info["human"]["test"]["success"] < 95
    lengths = prepare_corpus(source).split("test").lengths()
    (tmp_path / "said.json").write_text(
        json.dumps({key: ["banana"] * turns for key, turns in lengths.items()})
    )
    scores = tcup.score(tmp_path / "said.json", source)
    assert scores["success"] == 0


@pytest.mark.parametrize("name", ["sgd", "multiwoz21"])
def test_samples_of_two_more_corpora_are_read(real_data, tmp_path, name):
    dialogues = json.loads((real_data / "unified/samples" / f"{name}.json").read_bytes())
    copies = [
        each | {"data_split": split, "dialogue_id": f"{split}-{number}", "original_id": None}
        for split in ("train", "validation", "test")
        for number, each in enumerate(dialogues)
    ]
    (tmp_path / "dialogues.json").write_text(json.dumps(copies))
    info = tcup.data_info(tmp_path)
    assert info["spans"]["found"] > 0.8 * info["spans"]["labelled"]
    assert info["human"]["test"]["success"] > 50
