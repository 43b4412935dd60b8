import pytest

import tcup
from tcup.dialogue.bookings import SimulatedBookings
from tcup.dialogue.manager import DialogueManager
from tcup.dialogue.ontology import TRACKED, Venues


@pytest.fixture(scope="session")
def venues():
    def rows(columns, *values):
        return [dict(zip(columns.split(), row, strict=True)) for row in values]

    return Venues(
        {
            "attraction": rows("name area type entrancefee", ("christ's college", "centre", "college", "?")),
            "hotel": rows(
                "name area type parking phone",
                ("acorn guest house", "north", "guesthouse", "no", "0111"),
                ("warkworth house", "east", "guesthouse", "yes", "0222"),
                ("gonville hotel", "centre", "hotel", "yes", "0333"),
            ),
            "restaurant": rows(
                "name food area phone",
                ("pizza hut city centre", "italian", "centre", "0444"),
                ("la margherita", "italian", "west", "0555"),
                ("golden wok", "chinese", "north", "0666"),
            ),
            "train": rows(
                "trainid day departure destination leave arrive price",
                ("TR1", "monday", "cambridge", "kings lynn", "09:00", "10:00", "4.40 pounds"),
                ("TR2", "monday", "cambridge", "kings lynn", "14:30", "15:30", "4.40 pounds"),
                ("TR3", "monday", "cambridge", "kings lynn", "23:50", "00:50", "4.40 pounds"),
            ),
        }
    )


@pytest.fixture
def manager(venues):
    return DialogueManager(venues, SimulatedBookings(), TRACKED)


@pytest.fixture(scope="session")
def small_system():
    """Overrides for a system that learns the demo corpus in seconds."""
    tracker = {"width": 32, "rounds": 1, "epochs": 10, "batch_size": 32, "learning_rate": 0.02, "dropout": 0}
    policy = {
        "embedding": 32,
        "encoder": 32,
        "hidden": 64,
        "head": 64,
        "batch_size": 32,
        "learning_rate": 0.02,
    }
    return {
        "data.demo_dialogues": 300,
        **{f"tracker.{name}": value for name, value in (tracker | {"validate_every": 10}).items()},
        **{f"sl.{name}": value for name, value in (policy | {"validate_every": 6}).items()},
        "rl.epochs": 2,
    }


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("system") / "run"


@pytest.fixture(scope="session")
def trained(run_folder, small_system):
    return tcup.train("multiwoz-end-to-end", out=run_folder, overrides=small_system)


@pytest.fixture(scope="session")
def checkpoints(trained, run_folder):
    """The last checkpoint of each stage, by the stage's name."""
    return {
        stage["name"]: max((run_folder / "stages" / stage["key"] / "checkpoints").iterdir())
        for stage in trained["stages"]
    }
