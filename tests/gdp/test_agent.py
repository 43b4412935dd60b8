from tcup.data.acts.corpus import Dialogue, DialogueState, Item, Turn, ordered
from tcup.gdp.agent import Templates

OFFER, PHONE, FOOD = (
    Item("offer", "name", "[name]"),
    Item("inform", "phone", "[phone]"),
    Item("request", "food"),
)


def mined(*pairs):
    turns = tuple(Turn("Hello", "", DialogueState(), action, response) for action, response in pairs)
    return Templates.mine([Dialogue("a", turns)], ordered)


def test_the_most_typical_response_is_taken_even_when_each_is_said_once():
    said = [
        "any wishes",
        "what food would you like today",
        "what food would you like",
        "so what food would you eat",
    ]
    assert mined(*(((FOOD,), response) for response in said))[(FOOD,)] == "what food would you like"


def test_an_unseen_action_takes_the_nearest_and_then_the_commonest():
    templates = mined(
        ((OFFER,), "try it"), ((OFFER, PHONE), "call it"), ((FOOD,), "food?"), ((FOOD,), "food?")
    )
    assert templates[ordered([OFFER, PHONE, Item("inform", "addr", "[addr]")])] == "call it"
    assert templates[(Item("bye"),)] == templates[()] == "food?"
