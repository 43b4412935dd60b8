import json
import shutil
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from act_corpora import write_dstc2, write_frames

from tcup.data.acts.corpus import DialogueState, Item, Turn, Venues, hold_out, state_of
from tcup.data.acts.prepared import load_corpus, prepare_corpus
from tcup.data.catalogue import data_info, download
from tcup.errors import InputError


def read(source, kind=None):
    return load_corpus(prepare_corpus(source, kind))


@pytest.fixture
def unpacked(tmp_path):
    return write_dstc2(tmp_path / "unpacked", dialogues=20)


@pytest.fixture
def packed(unpacked, tmp_path):
    folder = tmp_path / "packed"
    folder.mkdir()
    for archive, splits in {"traindev": ["train", "dev"], "test": ["test"]}.items():
        with tarfile.open(folder / f"dstc2_{archive}.tar.gz", "w:gz") as tar:
            for listing in (f"scripts/config/dstc2_{split}.flist" for split in splits):
                for name in [*(f"data/{line}" for line in (unpacked / listing).read_text().split()), listing]:
                    tar.add(unpacked / name, name)
    return folder


def test_a_turn_is_answered_by_the_next_output(unpacked):
    def logged(text, *acts):
        acts = [{"act": act, "slots": slots} for act, *slots in acts]
        return {"output": {"transcript": text, "dialog-acts": acts}, "input": {"live": {"asr-hyps": guesses}}}

    guesses = [{"asr-hyp": "tie"}, {"asr-hyp": "thai"}]
    offer = ("offer", ["name", "bangkok city"])
    log = [
        logged("Bangkok City serves thai food", offer, ("inform", ["food", "thai"])),
        logged("bangkok city is at C.B 2, 3 J.X", offer, ("inform", ["postcode", "c.b 2"])),
        logged(
            "3 in any area. Food?",
            ("conf", ["area", "dontcare"], ["count", 3]),
            ("request", ["slot", "food"]),
        ),
    ]
    label = {"transcription": "post code", "goal-labels": {"food": "thai"}, "requested-slots": ["postcode"]}
    for name, turns in {"log": log, "label": [label] * 3}.items():
        (unpacked / f"data/made_up/train-0/{name}.json").write_text(json.dumps({"turns": turns}))
    first, second = read(unpacked).split("train")[0].turns
    assert first == Turn(
        prompt="[name] serves thai food",
        user="post code",
        recognised="tie",
        state=DialogueState((("food", "thai"),), ("postcode",)),
        action=(Item("offer", "name", "[name]"), Item("inform", "postcode", "[postcode]")),
        response="[name] is at [postcode]",
    )
    assert second.action == (
        ("conf", "area", "dontcare"),
        ("conf", "count", "[count]"),
        ("request", "food", ""),
    )


def test_archives_and_their_unpacked_folder_are_one_corpus(packed, unpacked):
    shutil.copy(unpacked / "restaurant_db.json", packed)
    listing = unpacked / "scripts/config/dstc2_dev.flist"
    listing.write_text(listing.read_text().replace("/", "\\").replace("\n", "\r\n\r\n"), "utf-16")
    first, second = data_info(packed), data_info(unpacked)
    assert first["fingerprint"] == second["fingerprint"]
    assert {name: size["dialogues"] for name, size in first["splits"].items()} == {
        "train": 20,
        "validation": 4,
        "test": 4,
    }


def test_without_a_database_the_venues_are_those_offered_in_training(packed, unpacked):
    offered, database = read(packed), read(unpacked)
    assert (offered.database, database.database) == (False, True)
    said = "".join(path.read_text() for path in unpacked.glob("data/*/train-*/log.json"))
    expected = {venue["name"]: venue for venue in database.venues if venue["name"] in said}
    assert {venue["name"] for venue in offered.venues} == expected.keys()
    assert all(
        {"food", "area"} <= v.keys() and v.items() <= expected[v["name"]].items() for v in offered.venues
    )


def test_a_search_ignores_dontcare_and_case():
    venues = Venues([{"food": "Thai", "area": "north"}, {"food": "thai"}, {"food": "greek", "area": "north"}])
    wishes = [{}, {"food": "thai", "area": "dontcare"}, {"food": "thai", "area": "north"}, {"food": "welsh"}]
    assert [len(venues.matching(state_of(wish, ()))) for wish in wishes] == [3, 2, 1, 0]


def test_the_held_out_dialogues_are_a_tenth_of_train(unpacked):
    corpus = read(unpacked)
    learned, held_out = hold_out(corpus)
    assert len(held_out) == 2
    assert sorted(d.id for d in learned + held_out) == sorted(d.id for d in corpus.split("train"))


def test_one_archive_gives_its_own_splits(packed):
    corpus = read(packed / "dstc2_traindev.tar.gz")
    assert list(corpus.splits) == ["train", "validation"]
    with pytest.raises(InputError, match=r"the test split is in dstc2_test\.tar\.gz"):
        corpus.split("test")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "train-3/label.json: missing"),
        ('{"turns": [{"transcription": "hi"', "train-3/label.json: cut off"),
        ('{"turns": [{"transcription": "hi"}]}', "label.json: turns.0.goal-labels: field required"),
        ('{"turns": []}', "label.json: turns: has 0, but log.json has"),
    ],
)
def test_a_bad_label_file_is_named(unpacked, content, message):
    path = unpacked / "data/made_up/train-3/label.json"
    path.unlink()
    if content:
        path.write_text(content)
    with pytest.raises(InputError, match=message):
        read(unpacked)


def test_a_dialogue_in_two_splits_is_refused(unpacked):
    [listing] = unpacked.rglob("dstc2_dev.flist")
    listing.write_text(listing.read_text() + "\nmade_up/train-3")
    with pytest.raises(InputError, match=r"train-3 is in dstc2_train\.flist and in dstc2_dev\.flist"):
        read(unpacked)


def test_a_bad_database_is_named(unpacked):
    (unpacked / "restaurant_db.json").write_text('[{"name": "a"}, {"food": "thai"}]')
    with pytest.raises(InputError, match=r"restaurant_db\.json: 1\.name"):
        read(unpacked)


def test_a_cut_off_archive_is_named(packed):
    archive = packed / "dstc2_test.tar.gz"
    archive.write_bytes(archive.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"dstc2_test\.tar\.gz: the archive is cut off"):
        read(packed)


def test_the_wrong_corpus_is_named(unpacked, tmp_path):
    with pytest.raises(InputError, match="this is DSTC2, not Frames"):
        read(unpacked, "frames")
    frames = write_frames(tmp_path / "travel" / "frames.json")
    with pytest.raises(InputError, match=r"this is Frames, not DSTC2.*data download dstc2"):
        read(frames.parent, "dstc2")
    with pytest.raises(InputError, match="both DSTC2 and Frames"):
        read(tmp_path)
    frames.rename(frames.with_name("hotel_db.json"))
    with pytest.raises(InputError, match="this is MultiWOZ, not DSTC2 or Frames"):
        read(frames.parent)


def test_download_gets_both_archives(packed, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=packed)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        folder = download("dstc2", tmp_path / "new", mirror=f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    assert data_info(folder)["fingerprint"] == data_info(packed)["fingerprint"]


def test_the_real_corpus_has_its_published_sizes(real_data):
    # The challenge counts 11,677, 3,934 and 9,890 turns; each dialogue's last has no answer.
    published = {"train": (1612, 11677), "validation": (506, 3934), "test": (1117, 9890)}
    expected = {name: {"dialogues": n, "turns": turns - n} for name, (n, turns) in published.items()}
    assert data_info(real_data / "dstc2")["splits"] == expected
