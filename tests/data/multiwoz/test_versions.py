"""Versions 2.2 and 2.4, as copies of the demo corpus in their layouts."""

import json
import shutil

import pytest

from tcup import data_info
from tcup.data.corpus import SPLITS
from tcup.data.demo import demo_corpus, demo_files, write_demo_archive
from tcup.data.multiwoz import prepare_corpus
from tcup.data.multiwoz.dialogues import prepare_dialogues, read_dialogues
from tcup.errors import InputError

FILES = demo_files(40)
SLOTS = {"Addr": "address", "Post": "postcode", "Id": "trainid", "Leave": "leaveat", "Arrive": "arriveby"}
SLOTS |= {"Car": "type", "People": "bookpeople"}


def frames(metadata):
    for domain, parts in metadata.items():
        slots = parts["semi"] | {
            f"book{slot}": value for slot, value in parts["book"].items() if slot != "booked"
        }
        values = {f"{domain}-{slot.lower()}": [value, "another spelling"] for slot, value in slots.items()}
        yield {"service": domain, "state": {"slot_values": values}}


@pytest.fixture
def version_2_2(tmp_path):
    folder, acts, splits = tmp_path / "MultiWOZ_2.2", {}, {"train": [], "dev": [], "test": []}
    for name, dialogue in json.loads(FILES["data.json"]).items():
        turns, acts[name] = [], {}
        for user, system in zip(dialogue["log"][::2], dialogue["log"][1::2], strict=True):
            text = system["text"]
            turns += [
                {"utterance": user["text"], "frames": [*frames(system["metadata"])]},
                {"utterance": text},
            ]
            spans = [
                [act, SLOTS.get(slot, slot.lower()), value, text.index(value), text.index(value) + len(value)]
                for act, slot, value, _, _ in system["span_info"]
            ]
            acts[name][str(len(turns) - 1)] = {"dialog_act": system["dialog_act"], "span_info": spans}
        split = (
            "dev"
            if name in FILES["valListFile.txt"]
            else "test"
            if name in FILES["testListFile.txt"]
            else "train"
        )
        splits[split].append({"dialogue_id": name, "turns": turns})
    for split, dialogues in splits.items():
        (folder / split).mkdir(parents=True)
        (folder / split / "dialogues_001.json").write_text(json.dumps(dialogues[:4]))
        (folder / split / "dialogues_002.json").write_text(json.dumps(dialogues[4:]))
    (folder / "dialog_acts.json").write_text(json.dumps(acts))
    return folder


def content(corpus):
    return [
        ([*corpus.labels(split)], corpus.split(split).responses, corpus.split(split).users)
        for split in SPLITS
    ]


def test_version_2_2_needs_2_1_and_then_reads_as_it_does(version_2_2, tmp_path):
    with pytest.raises(InputError, match=r"2\.2 has no goals.*Put MultiWOZ_2\.1\.zip beside it"):
        data_info(version_2_2)
    write_demo_archive(tmp_path / "MultiWOZ_2.1.zip", 40)
    zipped = shutil.make_archive(tmp_path / "newer", "zip", version_2_2)
    assert content(prepare_corpus(version_2_2)) == content(prepare_corpus(zipped)) == content(demo_corpus(40))


def test_version_2_2_without_its_acts_or_beside_another_version_is_refused(version_2_2, tmp_path):
    (tmp_path / "older").mkdir()
    (tmp_path / "older/data.json").write_text(FILES["data.json"])
    with pytest.raises(InputError, match=r"two versions, older and MultiWOZ_2\.2"):
        data_info(tmp_path)
    (tmp_path / "older").rename(version_2_2 / "older")
    (version_2_2 / "dialog_acts.json").unlink()
    with pytest.raises(InputError, match=r"lacks dialog_acts\.json"):
        data_info(version_2_2)


def test_version_2_2_s_own_text_and_states_count(version_2_2, tmp_path):
    write_demo_archive(version_2_2 / "MultiWOZ_2.1.zip", 40)
    file = version_2_2 / "test/dialogues_001.json"
    dialogues = json.loads(file.read_text())
    state = {"slot_values": {"hotel-bookstay": ["9"]}}
    dialogues[0]["turns"][0] = {"utterance": "Corrected.", "frames": [{"state": state}]}
    file.write_text(json.dumps(dialogues))
    first = next(read_dialogues(prepare_dialogues(version_2_2), "test"))
    assert (first.users[0], first.states[0]) == ("Corrected.", {"hotel": {"stay": "9"}})

    dialogues[0]["dialogue_id"] = "NEW1.json"
    file.write_text(json.dumps(dialogues))
    with pytest.raises(InputError, match=r"dialogues_001\.json: dialogue new1 has no goal"):
        prepare_corpus(version_2_2)


def test_version_2_2_is_read_although_2_1_is_unpacked_inside_it(version_2_2):
    (older := version_2_2 / "MultiWOZ_2.1").mkdir()
    for name, text in FILES.items():
        (older / name).write_text(text)
    (version_2_2 / "train/dialogues_002.json").unlink()
    assert data_info(version_2_2)["splits"]["train"]["dialogues"] == 4

    (version_2_2 / "test/dialogues_002.json").unlink()
    with pytest.raises(InputError, match="dev and test lack 2 of the dialogues"):
        data_info(version_2_2)


def test_version_2_2_s_domains_keep_their_order_after_a_booking(version_2_2, tmp_path):
    write_demo_archive(tmp_path / "MultiWOZ_2.1.zip", 40)
    for file in version_2_2.glob("*/dialogues_*.json"):
        dialogues = json.loads(file.read_text())
        for turn in (turn for dialogue in dialogues for turn in dialogue["turns"][::2]):
            turn["frames"].insert(0, {"state": {"slot_values": {"hospital-department": ["neurology"]}}})
        file.write_text(json.dumps(dialogues))
    labels = list(prepare_corpus(version_2_2).labels("train"))
    assert any(booked for each in labels for booked in each.booked)
    assert {next(iter(state)) for each in labels for state in each.states} == {"hospital"}


@pytest.mark.parametrize("has_databases", [True, False])
def test_version_2_4(tmp_path, has_databases):
    folder = tmp_path / "unpacked/MULTIWOZ2.4"
    folder.mkdir(parents=True)
    for name, text in (FILES | {"dialogue_acts.json": "{}", "ontology.json": "{}"}).items():
        if has_databases or not name.endswith("_db.json"):
            (folder / name.replace(".txt", ".json")).write_text(text)
    zipped = shutil.make_archive(tmp_path / "MULTIWOZ2.4", "zip", folder.parent)
    if not has_databases:
        with pytest.raises(InputError, match=r"databases\. Put MultiWOZ_2\.1\.zip beside it"):
            prepare_corpus(zipped)
        write_demo_archive(tmp_path / "MultiWOZ_2.1.zip", 40)
    assert content(prepare_corpus(zipped)) == content(demo_corpus(40))
