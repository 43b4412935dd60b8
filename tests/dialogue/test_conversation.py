"""Whole turns, with each of the tracker's guesses and the policy's drafts written by the test."""

import pytest

from tcup.dialogue.bookings import Booking
from tcup.dialogue.conversation import Conversation, UserTurn
from tcup.dialogue.nlg import ResponseGenerator
from tcup.dialogue.ontology import TRACKED, Learned
from tcup.dialogue.settings import TrackerSizes
from tcup.dialogue.tracker import Tracker
from tcup.nets.vocabulary import SPECIALS

WORDS = """a also an and another any anything are at be between book both can care do don't earlier flight
food for from have hello hotel how i in instead is it later leave make me my need nights no number of on one
only or other people phone place places please pm restaurant same taxi that the there they tickets to train
two want what yes cheaper"""
OFFER = "i recommend [name] . shall i book it ?"
TABLE = {"day": "friday", "people": "2", "time": "19:00"}
ROOM = {"day": "friday", "people": "2", "stay": "3"}
JOURNEY = {"destination": "kings lynn", "day": "monday"}


class Chat:
    def __init__(self, tracker):
        self.conversation = Conversation(tracker, ResponseGenerator(tracker.venues), self)
        self.booked = []

    def book(self, request, replaces):
        self.booked.append(
            {"name": request.venue.get("name", request.venue.get("trainid")), **request.details}
        )
        return Booking(f"REF{len(self.booked)}", "grey volvo", "0770")

    def cancel(self, request, booking):
        return True

    def __call__(self, user, topic, draft="", **guesses):
        """`guesses` are the slots that the tracker adds, by domain."""
        conversation, turn = self.conversation, UserTurn(user)
        state = conversation.manager.state
        tracked = state | {domain: state.get(domain, {}) | slots for domain, slots in guesses.items()}
        conversation.listen(turn, conversation.reading(turn), tracked, topic)
        return conversation.say(draft).text


@pytest.fixture
def chat(venues):
    learned = Learned(
        words=[*SPECIALS, *WORDS.split()],
        values={"day": ["friday", "sunday"], "food": ["north italian"]},
        slots=TRACKED,
    )
    return Chat(Tracker(TrackerSizes(width=4), learned, venues))


@pytest.fixture
def two_venues(chat):
    chat("a hotel in the east", "hotel", OFFER, hotel={"area": "east"})
    chat("also chinese food", "restaurant", OFFER, restaurant={"food": "chinese"})
    return chat


TAXI = {"name": None, "departure": "warkworth house", "destination": "golden wok", "leave": "18:00"}


@pytest.mark.parametrize(
    "user",
    [
        "I need a taxi from the hotel to the restaurant, leaving at 6pm",
        "A taxi between the two places. I want to leave my guest house at 18:00",
    ],
)
def test_a_taxi_s_ends_may_be_given_by_the_venues_that_the_user_knows(two_venues, user):
    assert "0770" in two_venues(user, "taxi", taxi={"departure": "golden wok", "destination": "golden wok"})
    assert two_venues.booked == [TAXI]


def test_an_inferred_route_is_read_back_and_a_question_is_no_yes(two_venues):
    guess = {"departure": "warkworth house", "destination": "golden wok"}
    assert "Shall I order a taxi" in two_venues("I need a taxi, to leave at 6pm", "taxi", taxi=guess)
    reply = two_venues("Can I get the phone number of the taxi?", "taxi", "the number is [phone] .")
    assert reply == "I have not ordered a taxi yet. Where will you be departing from?"
    assert two_venues("the hotel", "hotel") == "Where would you like to go?"
    assert not two_venues.booked
    two_venues("to the restaurant", "restaurant")
    assert two_venues.booked == [TAXI]


def test_a_taxi_goes_to_a_place_that_no_list_has_and_a_no_with_a_time_corrects_it(chat):
    chat("I need a taxi to the Golden Wok, to leave at 3pm", "taxi")
    assert "from the Station to Golden Wok leaving at 15:00?" in chat("from the station", "taxi")
    assert "leaving at 16:00?" in chat("no, 4pm", "taxi")
    chat("yes", "taxi")
    assert chat.booked == [TAXI | {"departure": "the station", "leave": "16:00"}]


def test_a_taxi_never_ends_where_it_starts(two_venues):
    guess = {"departure": "golden wok", "destination": "golden wok", "leave": "18:00"}
    assert two_venues("I need a taxi", "taxi", taxi=guess) == "Where will you be departing from?"


@pytest.mark.parametrize(("again", "booked"), [("Make it Sunday instead", 2), ("Also book it for Sunday", 1)])
def test_a_booking_is_replaced_only_if_the_user_means_that(two_venues, again, booked):
    two_venues("Book it for 2 on Friday at 7pm", "restaurant")
    reply = two_venues(again, "restaurant")
    assert (len(two_venues.booked), "in place of booking REF1?" in reply) == (booked, booked == 1)


def test_two_bookings_in_a_turn_are_read_back_one_after_the_other(chat):
    guesses = {"restaurant": TABLE | {"name": "golden wok"}, "hotel": ROOM | {"name": "gonville hotel"}}
    replies = [chat("Book the Golden Wok and the Gonville Hotel", "hotel", **guesses), chat("yes", "hotel")]
    assert "Shall I book Gonville Hotel" in replies[0] and "Shall I book Golden Wok" in replies[1]
    chat("yes", "hotel")
    assert chat.booked == [guesses["hotel"], guesses["restaurant"]]


@pytest.mark.parametrize(
    ("opening", "booked"),
    [
        ("Book it for 2 on Friday at 7pm.", [TABLE | {"name": "golden wok"}]),
        ("I need to make a booking.", []),
    ],
)
def test_a_turn_may_finish_one_domain_and_open_another(two_venues, opening, booked):
    two_venues("How much is it for 2 on Friday at 7pm?", "restaurant")
    reply = two_venues(f"{opening} I also need a train.", "train", "it is [trainid] .", train=JOURNEY)
    assert (two_venues.booked, "TR1" in reply) == (booked, True)


def test_a_train_s_unsaid_route_is_told_before_it_can_be_booked(chat):
    reply = chat(
        "a train to Kings Lynn on Monday", "train", "[trainid] fits . shall i book it ?", train=JOURNEY
    )
    assert "It goes from Cambridge to Kings Lynn on Monday." in reply
    chat("yes, 2 tickets", "train")
    assert chat.booked == [{"name": "TR1", "people": "2"}]


def test_an_earlier_or_later_train_is_found(chat):
    chat("a train", "train", "it is [trainid] .", train=JOURNEY | {"leave": "10:00"})
    turns = ["a later one", "an earlier one", "anything earlier?", "an earlier train"]
    replies = [chat(user, "train") for user in turns]
    assert [each[:3] for each in replies[:3]] == ["TR3", "TR2", "TR1"] and "nothing" in replies[3]


@pytest.mark.parametrize("user", ["anything cheaper?", "a cheaper train", "is there a cheaper one"])
def test_a_cheaper_train_is_not_an_earlier_one(chat, user):
    chat("a train", "train", "it is [trainid] .", train=JOURNEY | {"leave": "10:00"})
    offer = chat.conversation.manager.offers["train"]
    assert offer["price"] in chat(user, "train")
    assert chat.conversation.manager.offers["train"] == offer


@pytest.mark.parametrize(("answer", "asked"), [("I don't care", 1), ("what is the price?", 2)])
def test_a_question_that_gets_no_answer_is_not_asked_for_ever(chat, answer, asked):
    draft = "how many people is it for ?"
    replies = [
        chat("book a train", "train", draft, train=JOURNEY),
        *(chat(answer, "train", draft) for _ in range(4)),
    ]
    assert (sum("How many" in each for each in replies), chat.booked) == (asked, [])


@pytest.mark.parametrize(
    ("user", "reply"),
    [
        ("Is it in the north?", "Yes, it is in the north."),
        ("Do they serve Italian food?", "No, it serves Chinese food."),
        ("Is it Italian?", "No, it serves Chinese food."),
        ("Do they do takeaway?", "I am sorry, I do not have that information. You can ask them on 0666."),
        ("Is it booked?", "Nothing is booked at the moment."),
    ],
)
def test_a_question_gets_the_database_s_answer_and_not_the_draft_s_yes(two_venues, user, reply):
    assert two_venues(user, "restaurant", "yes , it does .", restaurant={"food": "italian"}) == reply


def test_two_requests_about_two_venues_both_get_an_answer(two_venues):
    reply = two_venues("The phone number of the hotel and the phone number of the restaurant", "restaurant")
    assert "0222" in reply and "0666" in reply


def test_the_user_is_told_of_a_booking_that_stands_whatever_they_have_looked_at_since(two_venues):
    two_venues("Book it for 2 on Friday at 7pm", "restaurant")
    two_venues("any Italian food?", "restaurant", OFFER, restaurant={"food": "italian"})
    assert two_venues("What bookings do I have?", "restaurant") == (
        "I have booked Golden Wok for 2 on Friday at 19:00. Your reference number is REF1."
    )


@pytest.mark.parametrize(
    ("user", "guess"), [("North Italian food", {"food": "italian"}), ("Is there a Peruvian place?", {})]
)
def test_a_food_that_the_database_lacks_is_not_swapped_for_a_near_one(chat, user, guess):
    assert "nothing that matches" in chat(user, "restaurant", OFFER, restaurant=guess)


def test_a_guesthouse_stands_in_for_a_hotel_openly_and_only_once(chat):
    first = chat("a hotel in the east", "hotel", OFFER, hotel={"area": "east", "type": "hotel"})
    assert first.startswith("No hotel fits that, but a guesthouse does.")
    assert "nothing that matches" in chat("I want a hotel", "hotel", OFFER, hotel={"type": "hotel"})


def test_a_request_outside_the_domains_is_refused_and_books_nothing(two_venues):
    two_venues("How much is it for 2 on Friday at 7pm?", "restaurant")
    assert "I can only" in two_venues("Book me a flight", "", OFFER)
    assert not two_venues.booked


@pytest.mark.parametrize(
    "rest",
    ["Actually no, don't.", "Wait.", "Hmm, I am not sure.", "Only if it has a garden.", "Scratch that."],
)
def test_a_request_that_the_same_turn_takes_back_books_nothing(two_venues, rest):
    two_venues(f"Book it for 2 on Friday at 7pm. {rest}", "restaurant")
    assert not two_venues.booked


def test_a_bare_answer_goes_to_the_slot_that_was_asked_for(two_venues):
    assert "What time" in two_venues("Book it for me and my wife on Fri", "restaurant")
    assert two_venues("7", "restaurant", restaurant={"people": "7"}).endswith("for 2 on Friday at 19:00?")


def test_the_wishes_of_two_clauses_are_kept_apart(chat):
    guesses = {"hotel": {"type": "guesthouse", "area": "west"}, "restaurant": {"food": "italian"}}
    reply = chat(
        "a guesthouse in the east and an Italian restaurant in the west", "restaurant", OFFER, **guesses
    )
    assert "Warkworth House" in reply and "La Margherita" in reply


def test_the_details_of_a_past_booking_are_read_back_before_a_new_one(two_venues):
    two_venues("We had a table for 2 on Friday at 7pm. Is it good?", "restaurant", OFFER, restaurant=TABLE)
    assert two_venues("yes", "restaurant").endswith("for 2 on Friday at 19:00?")
    assert not two_venues.booked


def test_a_station_that_no_list_has_is_said_to_be_missing(chat):
    assert "nothing that matches" in chat("a train to Edinburgh", "", "where are you departing from ?")


def test_a_day_that_the_system_cannot_name_is_asked_for_first(two_venues):
    reply = two_venues(
        "Book it for 2 tomorrow", "restaurant", "what time would you like ?", restaurant={"day": "friday"}
    )
    assert reply.endswith("What day would you like?")
