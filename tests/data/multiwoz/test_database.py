import pytest

from tcup.data.multiwoz import Database
from tcup.data.multiwoz.database import DATABASE_DOMAINS
from tcup.data.multiwoz.state import spell_state


@pytest.mark.parametrize(
    ("domain", "constraints", "venues"),
    [
        ("hotel", {"area": "East", "type": "guest house"}, 0b101),
        ("hotel", {"area": "don't care", "parking": "free", "people": 3}, 0b001),
        ("hotel", {"name": "A&B guest house"}, 0b001),
        ("hotel", {"name": "gonvile hotel"}, 0b010),
        ("hotel", {"name": "hilton"}, 0),
        ("attraction", {"area": "north", "type": "multiple sports"}, 0b10),
        ("attraction", {"name": "christ college"}, 0b01),
        ("restaurant", {"food": "european"}, 0b10),
        ("train", {"day": "monday", "leaveAt": "2:30 pm"}, 0b10),
        ("train", {"day": "monday", "leave at": "14:31"}, 0),
        ("train", {"arriveBy": "1000"}, 0b01),
        ("train", {"arrive": "whenever"}, 0),
        ("train", {"destination": "king's lynn"}, 0b01),
        ("taxi", {"destination": "ely"}, 0),
    ],
)
def test_queries_worked_by_hand(database, domain, constraints, venues):
    assert database.query(domain, spell_state({domain: constraints})[domain]) == venues


def test_a_name_does_not_match_by_its_ending_alone():
    rows = [{"name": "acorn guest house"}, {"name": "alpha-milton guest house"}]
    database = Database.from_rows(dict.fromkeys(DATABASE_DOMAINS, rows))
    assert database.query("hotel", {"name": "acorn guest house"}) == 0b01


def test_a_saved_database_answers_the_same(database, tmp_path):
    database.save(tmp_path / "db")
    assert Database.load(tmp_path / "db").query("hotel", {"area": "east"}) == 0b101
