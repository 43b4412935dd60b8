import pytest

from tcup.dialogue.bookings import Booking, BookingRequest, SimulatedBookings
from tcup.dialogue.manager import DialogueManager
from tcup.dialogue.ontology import TRACKED, Venues

TABLE = {"food": "italian", "day": "friday", "people": "2", "time": "19:00"}
JOURNEY = {"destination": "kings lynn", "day": "monday"}


class RecordingService:
    def __init__(self):
        self.calls = []

    def book(self, request, replaces):
        self.calls.append((request.venue["name"], request.details["time"], replaces))
        return None if request.details["time"] == "21:00" else Booking(f"R{len(self.calls)}")


WHEN = {"day": "friday", "people": "2", "time": "19:00"}


def offered(venues, service=None):
    """A manager whose user has been told of an Italian restaurant."""
    manager = DialogueManager(venues, service or SimulatedBookings(), TRACKED)
    manager.start_turn({"restaurant": {"food": "italian"}}, "italian food", "restaurant")
    manager.note_reply("restaurant", names_venue=True, offers_to_book=False)
    return manager


def turn(manager, user, slots=TABLE, stated=WHEN):
    """Whether a booking then stands for these slots, and whether the system reads one back."""
    manager.start_turn({"restaurant": slots}, user, "restaurant", stated)
    manager.note_reply("restaurant", False, offers_to_book=bool(manager.proposal))
    return bool(manager.booking("restaurant")), bool(manager.proposal)


BOOKED, ASKS, NOTHING = (True, False), (False, True), (False, False)


@pytest.mark.parametrize(
    ("user", "outcome"),
    [
        ("Book it for two on Friday at 7pm", BOOKED),
        ("Could you reserve that for us?", BOOKED),
        ("A table for 2, please", BOOKED),
        ("Excellent, I want to book that restaurant", BOOKED),
        ("Could you tell me if they take reservations?", NOTHING),
        ("i dont want to book", NOTHING),
        ("We are 2, on Friday at 7pm.", ASKS),
        ("How much would it be for 2 on Friday?", NOTHING),
        ("Do I need to book for 2 on Friday?", NOTHING),
        ("Can I book it later?", NOTHING),
        ("If I book, is there a deposit?", NOTHING),
        ("Two on Friday at 7pm, but don't book yet", NOTHING),
        ("No need for a reservation", NOTHING),
        ("I'll book it myself", NOTHING),
        ("We might book for Friday", ASKS),
        ("We had a table for 2 there on Friday", ASKS),
        ("I have a reservation for 2 on Friday", ASKS),
        ("My wife made a booking for Friday", ASKS),
        ("I was hoping to book for Friday", BOOKED),
    ],
)
def test_it_books_only_when_asked(venues, user, outcome):
    assert turn(offered(venues), user) == outcome


@pytest.mark.parametrize(
    ("answer", "booked"),
    [
        *((each, True) for each in ("Yes", "yes, please go ahead.", "That's right, thanks!", "OK")),
        *(
            (each, False)
            for each in (
                "No",
                "ok, how far is it?",
                "Yes, but wait",
                "Thanks",
                "Sure is expensive",
                "Yes, is it far?",
            )
        ),
    ],
)
def test_a_detail_that_was_not_said_is_read_back_and_needs_a_yes(venues, answer, booked):
    manager = offered(venues)
    assert turn(manager, "Book it for the same people", stated={"day": "friday", "time": "19:00"}) == ASKS
    assert turn(manager, answer, stated={})[0] == booked


def test_a_venue_that_the_user_has_not_heard_of_is_read_back(venues):
    manager = offered(venues)
    assert turn(manager, "Book a Chinese one", TABLE | {"food": "chinese"}) == ASKS
    assert turn(manager, "yes", TABLE | {"food": "chinese"}, {}) == BOOKED
    assert manager.bookings["restaurant"][0].venue["name"] == "golden wok"


def test_a_turn_about_two_domains_books_neither_without_reading_it_back(venues):
    manager = offered(venues)
    state = {"restaurant": TABLE, "train": JOURNEY}
    manager.start_turn(state, "Book it. I also need a train.", "train", JOURNEY, others=["restaurant"])
    assert (manager.bookings, manager.proposal.domain, manager.facts("train").wish) == (
        {},
        "restaurant",
        "none",
    )


def test_a_no_stands_until_the_user_asks_again(venues):
    manager = offered(venues)
    assert [turn(manager, "Two on Friday at 7pm"), turn(manager, "No thanks", stated={})] == [ASKS, NOTHING]
    assert turn(manager, "yes", stated={}) == NOTHING
    assert turn(manager, "We are three", TABLE | {"people": "3"}, {"people": "3"}) == NOTHING
    assert turn(manager, "Book it after all", TABLE | {"people": "3"}, {}) == BOOKED


def test_a_service_is_asked_once_for_each_request_and_told_what_it_replaces(venues):
    service = RecordingService()
    manager = offered(venues, service)
    for user, time in (
        ("Book it", "19:00"),
        ("Thanks", "19:00"),
        ("Make it 9pm", "21:00"),
        ("Oh", "21:00"),
        ("8pm instead", "20:00"),
    ):
        turn(manager, user, TABLE | {"time": time}, WHEN | {"time": time})
    name = "pizza hut city centre"
    assert service.calls == [
        (name, "19:00", None),
        (name, "21:00", Booking("R1")),
        (name, "20:00", Booking("R1")),
    ]


@pytest.mark.parametrize(
    ("service", "user", "outcome"),
    [
        (SimulatedBookings(), "Please cancel the table", "done"),
        (RecordingService(), "Please cancel the table", "impossible"),
        (SimulatedBookings(), "Cancel the hotel", None),
        (SimulatedBookings(), "Can I cancel it later?", None),
        (SimulatedBookings(), "Don't cancel it", None),
    ],
)
def test_a_booking_is_cancelled_if_the_service_can(venues, service, user, outcome):
    manager = offered(venues, service)
    turn(manager, "Book it")
    turn(manager, user, stated={})
    assert manager.facts("restaurant").cancellation == outcome
    assert turn(manager, "Thanks", stated={}) == (NOTHING if outcome == "done" else BOOKED)


def test_a_question_about_cancelling_cancels_only_after_a_yes(venues):
    manager = offered(venues)
    turn(manager, "Book it")
    outcomes = [
        turn(manager, user, stated={})
        for user in ("Can I cancel for free?", "No", "yes", "Could I cancel it?", "Yes")
    ]
    assert outcomes == [BOOKED] * 4 + [NOTHING]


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
def test_the_train_nearest_the_time_is_booked_from_the_only_possible_station(manager, time, train):
    time = time | {"people": "1"}
    manager.start_turn({"train": JOURNEY | time}, "book it", "train")
    assert not manager.bookings
    manager.note_reply("train", names_venue=True, offers_to_book=True)
    manager.start_turn({"train": JOURNEY | time}, "yes", "train")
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


@pytest.mark.parametrize(
    ("user", "price"),
    [("anything cheaper?", "moderate"), ("the previous one", "expensive"), ("an earlier one", "expensive")],
)
def test_only_a_wish_for_a_cheaper_venue_lowers_the_price(user, price):
    rows = [{"name": "cotto", "pricerange": "expensive"}, {"name": "prezzo", "pricerange": "moderate"}]
    priced = Venues(dict.fromkeys(("attraction", "hotel", "restaurant", "train"), rows))
    manager = DialogueManager(priced, SimulatedBookings(), TRACKED)
    manager.start_turn({"restaurant": {"pricerange": "expensive"}}, "an expensive restaurant", "restaurant")
    assert manager.reconciled(manager.state, user, "restaurant", ()) == {"restaurant": {"pricerange": price}}
