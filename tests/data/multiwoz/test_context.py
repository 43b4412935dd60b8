import json

import pytest

from tcup.data.demo import demo_corpus, demo_files
from tcup.data.multiwoz import FEATURE_NAMES, encode_turn
from tcup.errors import InputError


def test_the_features_of_a_turn_worked_by_hand(database):
    train = {"train": {"day": "friday"}}
    state = train | {"hotel": {"area": "east", "stars": "dontcare"}}
    _, features = encode_turn(
        database, "", state, [train], booked=["train", "hotel"], previously_booked=["train"]
    )
    assert {name for name, on in zip(FEATURE_NAMES, features, strict=True) if on} == {
        *("train.day.filled", "hotel.area.filled", "hotel.stars.dontcare"),
        *("hotel.area.changed", "hotel.stars.changed", "state.changed"),
        *("active.hotel", "previous.train", "active.switched", "turn.1"),
        *("train.matches.1", "hotel.matches.2", "active.matches.2", "active.matches.changed"),
        *("train.booked", "hotel.booked", "hotel.just_booked", "active.booked", "active.just_booked"),
    }


def test_a_live_turn_is_encoded_as_the_corpus_is():
    corpus = demo_corpus(40)
    turns, raw = corpus.split("train"), json.loads(demo_files(40)["data.json"])
    for labels, start in zip(corpus.labels("train"), turns.offsets, strict=False):
        log = raw[f"{labels.id.upper()}.json"]["log"]
        for turn, state in enumerate(labels.states):
            before = labels.booked[turn - 1] if turn else []
            user, features = encode_turn(
                corpus.database,
                log[2 * turn]["text"],
                state,
                labels.states[:turn],
                labels.booked[turn],
                before,
            )
            assert user == turns.users[start + turn]
            assert (features == turns.features[start + turn]).all()


@pytest.mark.parametrize(
    ("context", "cause"),
    [
        ({"state": {"hotl": {"area": "east"}}}, "unknown domain 'hotl'"),
        ({"state": {"hotel": {"aera": "east"}}}, "unknown slot 'aera'"),
        ({"state": {}, "booked": "hotel"}, "must be lists"),
        ({"state": {}, "previous_states": None}, "must be lists"),
    ],
)
def test_a_mistyped_context_is_refused(database, context, cause):
    with pytest.raises(InputError, match=cause):
        encode_turn(database, "hello", **context)
