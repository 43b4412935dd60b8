from hypothesis import given, settings
from hypothesis import strategies as st

from tcup.data.acts.corpus import DialogueState, Item, ordered, state_of
from tcup.gdp.inputs import Context, Lexicon, action_span, parse_action, parse_state, state_span
from tcup.nets.vocabulary import SPECIALS, UNKNOWN

slots = st.sampled_from(["food", "area", "n_adults"])
acts = st.sampled_from(["inform", "expl-conf", "canthelp.exception"])
items = acts.map(Item) | st.builds(Item.of, acts, slots, st.sampled_from([None, "dontcare", "thai"]))


@settings(max_examples=40)
@given(st.dictionaries(slots, st.text("ab1.,=?[] <>", max_size=12)), st.lists(slots))
def test_any_state_survives_its_span(constraints, requests):
    state = state_of(constraints, requests)
    assert parse_state(state_span(state)) == state


@settings(max_examples=40)
@given(st.lists(items))
def test_any_action_survives_its_span_in_one_order(action):
    assert parse_action(action_span(action)) == ordered(action)
    assert action_span(action) == action_span(action[::-1])


def test_tokens_out_of_place_are_passed_over():
    assert parse_action(["food", "[food]", "offer:", "[name]", "name"]) == (Item("offer", "name"),)
    assert parse_state(["thai", "food=", "area=", "north"]) == DialogueState((("area", "north"),))


def test_an_unknown_word_is_copied_only_from_the_context():
    lexicon = Lexicon([*SPECIALS, "food=", "<system>", "<user>"], writable=5)
    context = Context(DialogueState(), "", "some basque food")
    basque = state_of({"food": "basque"}, ())
    assert lexicon.decode_state(lexicon.encode_state(basque, context), context) == basque
    assert UNKNOWN in lexicon.encode_state(state_of({"food": "welsh"}, ()), context)
