import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcup.data.multiwoz.state import DOMAINS, PLACEHOLDERS
from tcup.dialogue.bookings import SimulatedBookings
from tcup.dialogue.manager import DialogueManager
from tcup.dialogue.nlg import Response, ResponseGenerator, said_anew
from tcup.dialogue.ontology import TRACKED, Venues

ITALIAN = {"food": "italian"}
TABLE = ITALIAN | {"day": "friday", "people": "2", "time": "19:00"}
TICKETS = {"destination": "kings lynn", "day": "monday", "people": "3"}


def agree(manager, domain, slots):
    """A turn with these slots, and a yes if the system then reads a booking back."""
    manager.start_turn({domain: slots}, "", domain)
    if manager.proposal:
        manager.note_reply(domain, names_venue=True, offers_to_book=True)
        manager.start_turn({domain: slots}, "yes", domain)


def said(venues, domain, slots, draft):
    manager = DialogueManager(venues, SimulatedBookings(), TRACKED)
    agree(manager, domain, slots)
    text = ResponseGenerator(venues).response(draft, manager.facts(domain)).text
    return text.replace(booking.reference, "REF") if (booking := manager.booking(domain)) else text


@pytest.mark.parametrize(
    ("domain", "slots", "draft", "text"),
    [
        (
            "restaurant",
            ITALIAN,
            "there are [choice] . [name] is in the [area] and [name] in the [area] .",
            "There are 2. Pizza Hut City Centre is in the centre and La Margherita in the west.",
        ),
        ("restaurant", ITALIAN, "i have [choice] in the [area] . any area ?", "Any area?"),
        ("restaurant", ITALIAN, "[name] is in the north .", "I recommend Pizza Hut City Centre."),
        (
            "restaurant",
            ITALIAN,
            "it is held for 15 minutes . call [phone] .",
            "I recommend Pizza Hut City Centre. Call 0444.",
        ),
        ("restaurant", ITALIAN, "sorry , there are no matches .", "I recommend Pizza Hut City Centre."),
        ("restaurant", ITALIAN, "i have booked it . it is [ref] .", "What day would you like?"),
        ("restaurant", ITALIAN, "i have booked it . enjoy !", "What day would you like?"),
        (
            "hotel",
            {"area": "north"},
            "yes , it has free parking .",
            "I recommend Acorn Guest House. It does not have parking.",
        ),
        (
            "restaurant",
            ITALIAN | {"day": "friday"},
            "what day would you like ?",
            "I recommend Pizza Hut City Centre. How many people is it for?",
        ),
        ("hotel", {}, "[name] is at [address] .", "What are you looking for?"),
        ("hotel", {}, "the hospital is at [address] .", "What are you looking for?"),
        ("attraction", {}, "it costs [entrancefee] .", "I am sorry, I do not have that information."),
        (
            "train",
            TICKETS,
            "the total fee is [price] . it is [ref] .",
            "The total fee is 4.40 pounds per ticket. It is REF.",
        ),
    ],
)
def test_only_what_is_true_is_said(venues, domain, slots, draft, text):
    assert said(venues, domain, slots, draft) == text


@pytest.mark.parametrize(
    ("slots", "draft", "start"),
    [
        (
            TABLE,
            "sorry , the booking was unsuccessful .",
            "Booking was successful. Your reference number is REF.",
        ),
        (
            TABLE | {"people": "30"},
            "you are booked ! it is [ref] .",
            "I am sorry, the booking was unsuccessful.",
        ),
        (
            {"name": "blue dragon"},
            "[name] is at [address] .",
            "I am sorry, I cannot find a place by that name.",
        ),
        ({"food": "thai"}, "what area would you like ?", "I am sorry, I have nothing that matches."),
        ({"food": "thai"}, "there are no [food] places .", "There are no Thai places."),
    ],
)
def test_the_user_hears_how_a_search_or_booking_went(venues, slots, draft, start):
    assert said(venues, "restaurant", slots, draft).startswith(start)


def test_a_detail_that_was_asked_for_is_given_with_its_venue(venues, manager):
    manager.start_turn({"hotel": {"area": "east"}}, "", "hotel")
    response = ResponseGenerator(venues).response(
        "shall i book it ?", manager.facts("hotel"), "And the Phone number?"
    )
    assert response.text == "I recommend Warkworth House. The phone number is 0222. Shall I book it?"


@pytest.mark.parametrize(
    ("user", "answer"),
    [
        ("What area is it in?", "It is in the north. "),
        ("What kind of food do they serve?", "It serves Chinese food. "),
        ("Any area will do", ""),
    ],
)
def test_a_question_about_the_venue_is_answered(venues, manager, user, answer):
    manager.start_turn({"restaurant": {"name": "golden wok"}}, "", "restaurant")
    response = ResponseGenerator(venues).response("shall i book it ?", manager.facts("restaurant"), user)
    assert response.text == f"{answer}Shall I book it?"


def test_a_hospital_department_s_number_stands_in_for_the_address_that_is_not_on_record(venues):
    venues = Venues({**venues.rows, "hospital": [{"department": "neurology", "phone": "0777"}]})
    assert said(venues, "hospital", {"department": "neurology"}, "it is at [address] .") == (
        "The phone number is 0777."
    )


def test_a_train_s_times_are_given_when_asked_for(venues, manager):
    manager.start_turn({"train": {"destination": "kings lynn", "day": "monday"}}, "", "train")
    response = ResponseGenerator(venues).response(
        "it is [trainid] .", manager.facts("train"), "When does it arrive?"
    )
    assert response.text == "It is TR1. It arrives at 10:00. It goes from Cambridge to Kings Lynn on Monday."


def test_a_change_that_was_not_heard_is_not_confirmed(venues, manager):
    agree(manager, "restaurant", TABLE)
    manager.start_turn({"restaurant": TABLE}, "Sorry, make that three", "restaurant")
    draft = "booking was successful . it is [ref] ."
    response = ResponseGenerator(venues).response(
        draft, manager.facts("restaurant"), "Sorry, make that three"
    )
    assert response.text.startswith(
        "I have not changed the booking, which is for 2 on Friday. Your reference"
    )


def test_a_booking_is_read_back_in_place_of_the_draft_s_question(venues, manager):
    manager.start_turn({"restaurant": TABLE}, "", "restaurant")
    response = ResponseGenerator(venues).response(
        "it is booked , ref [ref] . anything else ?", manager.facts("restaurant")
    )
    assert response.text.endswith("Shall I book Pizza Hut City Centre for 2 on Friday at 19:00?")
    assert "booked" not in response.text and "else" not in response.text


def test_after_a_no_the_draft_s_offer_to_book_is_left_out(venues, manager):
    manager.start_turn({"restaurant": {"name": "golden wok"}}, "Don't book it", "restaurant")
    response = ResponseGenerator(venues).response(
        "call [phone] . shall i book it ?", manager.facts("restaurant")
    )
    assert "0666" in response.text and "book" not in response.text


def test_nothing_is_said_three_times():
    said = []
    for _ in range(10):
        said.append(said_anew(Response("call [phone] .", "Call 0666."), said).text)
    assert max(map(said.count, said)) == 2 and all(each.endswith("Call 0666.") for each in said)


@given(
    st.sampled_from(["", *DOMAINS]),
    st.sampled_from([{}, ITALIAN, TABLE, TICKETS, {"name": "nowhere"}]),
    st.lists(st.sampled_from([*sorted(PLACEHOLDERS), ".", "?", "[", "parking", "is"]), max_size=12),
)
def test_any_draft_becomes_words_without_a_bracket(venues, domain, slots, words):
    text = said(venues, domain, slots, " ".join(words))
    assert text
    assert not {"[", "]"} & set(text)
