from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from tcup.data.acts.corpus import Dialogue, DialogueState, Item, Venues, ordered, state_of
from tcup.gdp.inputs import (
    Context,
    Cues,
    Exchange,
    Lexicon,
    action_span,
    contexts_of,
    facts,
    parse_action,
    parse_state,
    state_span,
)
from tcup.nets.vocabulary import SPECIALS, UNKNOWN


def test_facts_worked_by_hand():
    venues = Venues([{"food": "thai", "area": "north"}, {"food": "thai", "area": "south"}, {"food": "greek"}])
    thai = state_of({"food": "thai"}, ())
    earlier = (
        Exchange("Hello.", DialogueState(), (Item("request", "food"),)),
        Exchange("What food?", thai, (Item("expl-conf", "food", "[food]"),)),
    )
    context = Context(thai, "Thai, right?", "yes, anywhere", earlier)
    assert set(facts(context, state_of({"food": "thai", "area": "dontcare"}, ["phone"]), venues)) == {
        "results 2",
        "matches have 2 values of area",
        "matches have 1 values of food",
        "matches have 1 values of pricerange",
        "given food",
        "system named food",
        "any area",
        "new area",
        "requested phone",
        "turn 2",
        "last expl-conf food [food]",
        "earlier request food ",
        "same search for 0 turns",
    }


def test_facts_about_the_search_go_back_to_its_last_change():
    thai, greek = (state_of({"food": food}, ()) for food in ("thai", "greek"))
    offer, ask = (Item("offer", "name", "[name]"),), (Item("request", "area"),)
    earlier = (
        Exchange("Hello.", thai, ask),
        Exchange("Thai food, and where?", greek, ask),
        Exchange("Where?", thai, offer),
    )

    def seen(results):
        found = facts(Context(thai, "[name] is nice.", "anything else", earlier, results), thai, None)
        return {fact for fact in found if any(word in fact for word in ("search", "named", "offers"))}

    always = {"same search for 1 turns", "on this search offer name [name]", "system once named food"}
    assert seen(2) == always
    assert seen(1) == always | {"as many offers as results"}


def test_the_papers_k_is_one_of_twenty():
    k = Cues().vectors(
        facts(Context(DialogueState(), "", "", results=n), DialogueState(), None)
        for n in (0, 17, 18, 500, None)
    )
    assert k.shape == (5, 20)
    assert k.nonzero()[:, 1].tolist() == [0, 17, 18, 18, 19]


def test_a_context_holds_nothing_of_its_own_turns_labels(restaurant_corpus):
    dialogue = restaurant_corpus.splits["train"][0]
    *before, last = dialogue.turns
    blanked = Dialogue("", (*before, replace(last, state=DialogueState(), action=(), response="")))
    assert contexts_of([blanked], "transcript") == contexts_of([dialogue], "transcript")
    assert contexts_of([dialogue], "recognised")[-1].user == f"uh {last.user}"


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
