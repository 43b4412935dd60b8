"""The facts that a policy gets beside the words: the paper's k and, as a setting, more of that kind."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile

import torch
from torch import Tensor

from tcup.data.acts.corpus import DONT_CARE, DialogueState
from tcup.data.acts.text import words
from tcup.data.acts.venues import SEARCHABLE, Venues
from tcup.gdp.inputs import Context, Exchange

_MOST_RESULTS = 18
COUNTS = (*(f"results {count}" for count in range(_MOST_RESULTS + 1)), "no search")
"""The 20 places of k."""
_MIN_TURNS = 20


def facts(context: Context, state: DialogueState, venues: Venues | None) -> Iterator[str]:
    """What holds in a turn whose state is `state`. Without `venues`, the search is the wizard's own."""
    results = context.results
    if venues is not None:
        matches = venues.matching(state)
        results = len(matches)
        for slot in SEARCHABLE:
            yield f"matches have {min(len({venue.get(slot) for venue in matches}), 3)} values of {slot}"
    yield COUNTS[-1 if results is None else min(results, _MOST_RESULTS)]

    for slot, value in state.constraints:
        yield f"{'any' if value == DONT_CARE else 'given'} {slot}"
        if _names(context.user, value):
            yield f"user named {slot}"
        if _names(context.prompt, value):
            yield f"system named {slot}"
        if any(_names(exchange.prompt, value) for exchange in context.earlier):
            yield f"system once named {slot}"
        if (slot, value) not in context.state.constraints:
            yield f"new {slot}"
        if venues is not None and not venues.matching(DialogueState(((slot, value),))):
            yield f"no match for {slot}"
    yield from (f"requested {slot}" for slot in state.requests)
    yield from _history(context.earlier[::-1], state, results)


def _history(latest_first: Sequence[Exchange], state: DialogueState, results: int | None) -> Iterator[str]:
    yield f"turn {min(len(latest_first), 8)}"
    for age, exchange in enumerate(latest_first):
        yield from (f"{'earlier' if age else 'last'} {' '.join(item)}" for item in exchange.action)

    on_this_search = list(takewhile(lambda each: each.state.constraints == state.constraints, latest_first))
    yield f"same search for {min(len(on_this_search), 5)} turns"
    yield from (f"on this search {' '.join(item)}" for each in on_this_search for item in each.action)
    offers = sum(any(item.act == "offer" for item in each.action) for each in on_this_search)
    if results and offers >= results:
        yield "as many offers as results"


def _names(text: str, value: str) -> bool:
    return f" {value} " in _spaced(text)


@lru_cache(maxsize=256)
def _spaced(text: str) -> str:
    return f" {' '.join(words(text))} "


class Cues:
    """The facts that a model knows, each with its place in a vector."""

    def __init__(self, names: Sequence[str] = COUNTS) -> None:
        self.names = list(names)
        self._places = {name: place for place, name in enumerate(names)}

    @classmethod
    def learn(cls, turns: Iterable[Iterable[str]]) -> "Cues":
        seen = Counter(fact for turn in turns for fact in set(turn))
        return cls(
            [*COUNTS, *sorted(f for f, count in seen.items() if count >= _MIN_TURNS and f not in COUNTS)]
        )

    def vectors(self, turns: Iterable[Iterable[str]]) -> Tensor:
        """[turns, names], ones and zeros."""
        places = [[self._places[fact] for fact in turn if fact in self._places] for turn in turns]
        rows = torch.zeros(len(places), len(self.names))
        rows[
            [row for row, own in enumerate(places) for _ in own], [place for own in places for place in own]
        ] = 1
        return rows
