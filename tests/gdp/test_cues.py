from dataclasses import replace

from tcup.data.acts.corpus import Dialogue, Item, State, state_of
from tcup.data.acts.venues import Venues
from tcup.gdp.cues import Cues, facts
from tcup.gdp.inputs import Context, contexts_of


def test_facts_worked_by_hand():
    venues = Venues([{"food": "thai", "area": "north"}, {"food": "thai", "area": "south"}, {"food": "greek"}])
    earlier = ((Item("request", "food"),), (Item("expl-conf", "food", "[food]"),))
    context = Context(state_of({"food": "thai"}, ()), "Thai, right?", "yes, anywhere", earlier)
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
    }


def test_the_papers_k_is_one_of_twenty():
    k = Cues().vectors(
        facts(Context(State(), "", "", results=n), State(), None) for n in (0, 17, 18, 500, None)
    )
    assert k.shape == (5, 20)
    assert k.nonzero()[:, 1].tolist() == [0, 17, 18, 18, 19]


def test_a_context_holds_nothing_of_its_own_turns_labels(restaurant_corpus):
    dialogue = restaurant_corpus.splits["train"][0]
    *before, last = dialogue.turns
    blanked = Dialogue("", (*before, replace(last, state=State(), action=(), response="")))
    assert contexts_of([blanked], "transcript") == contexts_of([dialogue], "transcript")
    assert contexts_of([dialogue], "recognised")[-1].user == f"uh {last.user}"
