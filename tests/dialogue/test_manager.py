import pytest

from tcup.dialogue.bookings import Booking, BookingRequest, SimulatedBookings
from tcup.dialogue.manager import DialogueManager
from tcup.dialogue.ontology import TRACKED

TABLE = {"food": "italian", "day": "friday", "people": "2", "time": "19:00"}
JOURNEY = {"destination": "kings lynn", "day": "monday"}


class RecordingService:
    def __init__(self):
        self.calls = []

    def book(self, request, replaces):
        self.calls.append((request.venue["name"], request.details["time"], replaces))
        return None if request.details["time"] == "21:00" else Booking(f"R{len(self.calls)}")


def test_a_service_is_asked_once_for_each_complete_request(venues):
    service = RecordingService()
    manager, references = DialogueManager(venues, service, TRACKED), []
    for changes in ({"time": "dontcare"}, {}, {}, {"time": "21:00"}, {"time": "21:00"}, {"time": "20:00"}):
        manager.start_turn({"restaurant": TABLE | changes}, "", "restaurant")
        references.append((booking := manager.booking("restaurant")) and booking.reference)
    assert references == [None, "R1", "R1", None, None, "R3"]
    name = "pizza hut city centre"
    assert service.calls == [
        (name, "19:00", None),
        (name, "21:00", Booking("R1")),
        (name, "20:00", Booking("R1")),
    ]


def test_a_new_venue_is_booked_only_with_the_user_s_consent(manager):
    manager.start_turn({"restaurant": TABLE}, "", "restaurant")
    for user, booked in (("chinese instead", False), ("don't book it yet", False), ("yes please", True)):
        manager.start_turn({"restaurant": TABLE | {"food": "chinese"}}, user, "restaurant")
        manager.book_if_agreed("restaurant")
        assert bool(manager.booking("restaurant")) == booked
    assert manager.bookings["restaurant"][0].venue["name"] == "golden wok"


def test_the_venue_stays_until_it_no_longer_fits_or_the_user_wants_another(manager):
    offers = []
    for slots, user in (
        ({"area": "east"}, ""),
        ({"type": "guesthouse", "name": "warkworth house"}, ""),
        ({"type": "guesthouse"}, "is there another one?"),
        ({"type": "guesthouse"}, "what is the phone number?"),
        ({"type": "hotel"}, ""),
    ):
        manager.start_turn({"hotel": slots}, user, "hotel")
        offers.append(manager.facts("hotel").matches[0]["phone"])
    assert offers == ["0222", "0222", "0111", "0111", "0333"]


@pytest.mark.parametrize(
    ("time", "train"), [({}, "TR1"), ({"leave": "10:00"}, "TR2"), ({"arrive": "16:00"}, "TR2")]
)
def test_the_train_nearest_the_time_is_booked_for_one_from_the_only_possible_station(manager, time, train):
    manager.start_turn({"train": JOURNEY | time}, "book it", "train")
    assert not manager.bookings
    manager.book_if_agreed("train")
    request, _ = manager.bookings["train"]
    assert (request.venue["trainid"], request.details) == (train, {"people": "1"})


def test_of_a_name_and_a_wish_that_clash_the_newer_stands(manager):
    manager.start_turn({"restaurant": {"name": "golden wok", "food": "chinese"}}, "", "restaurant")
    state = {"restaurant": {"name": "golden wok", "food": "italian"}}
    assert manager.reconciled(state, "", "restaurant", {"italian"}) == {"restaurant": {"food": "italian"}}
    state = {"restaurant": {"name": "la margherita", "food": "chinese"}}
    assert manager.reconciled(state, "", "restaurant", {"la margherita"}) == {
        "restaurant": {"name": "la margherita"}
    }


def test_a_question_can_go_back_to_an_earlier_venue(manager):
    for _ in range(2):
        manager.start_turn({"attraction": {"area": "centre"}, "hotel": {"area": "east"}}, "", "hotel")
    assert manager.referred_to("the phone number of the college?", "hotel") == "attraction"
    assert manager.referred_to("is it near the college?", "hotel") is None


def test_simulated_bookings_repeat_and_can_fail():
    requests = [BookingRequest("hotel", {"name": str(number)}, {"people": "2"}) for number in range(200)]
    answers = [SimulatedBookings(failure_rate=0.25).book(request, None) for request in requests]
    assert 30 < answers.count(None) < 70
    assert answers == [SimulatedBookings(failure_rate=0.25).book(request, None) for request in requests]
    assert SimulatedBookings().book(BookingRequest("hotel", {}, {"people": "21"}), None) is None
