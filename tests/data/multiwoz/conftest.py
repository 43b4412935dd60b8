import pytest

from tcup.data.multiwoz import Database


@pytest.fixture(scope="module")
def database():
    def rows(columns, *values):
        return [dict(zip(columns.split(), row, strict=True)) for row in values]

    return Database.from_rows(
        {
            "attraction": rows(
                "name area type",
                ("christ's college", "centre", "college"),
                ("the place", "?", "mutliple sports"),
            ),
            "hotel": rows(
                "name area type parking address",
                ("a and b guest house", "east", "guesthouse", "yes", "124 tenison road"),
                ("gonville hotel", "centre", "hotel", "no", "gonville place"),
                ("acorn guest house", "east", "guesthouse", "no", "154 chesterton road"),
            ),
            "restaurant": rows(
                "name food", ("pizza hut city centre", "italian"), ("eraina", "modern european")
            ),
            "train": rows(
                "trainID day destination leaveAt arriveBy",
                ("TR1", "monday", "ely", "09:00", "10:00"),
                ("TR2", "monday", "ely", "14:30", "15:30"),
                ("TR1", "friday", "kings lynn", "20:00", "21:00"),
            ),
        }
    )
