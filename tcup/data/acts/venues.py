"""DSTC2's knowledge base."""

from collections.abc import Iterable

from tcup.data.acts.corpus import DONT_CARE, DialogueState, state_of

SEARCHABLE = ("area", "food", "pricerange")
Venue = dict[str, str]


class Venues:
    """Restaurants, searched by a state's constraints."""

    def __init__(self, venues: Iterable[Venue]) -> None:
        self.all = list(venues)
        self._having: dict[tuple[str, str], set[int]] = {}
        for index, venue in enumerate(self.all):
            for fact in state_of(venue, ()).constraints:
                self._having.setdefault(fact, set()).add(index)

    def matching(self, state: DialogueState) -> list[Venue]:
        wanted = (self._having.get(fact, ()) for fact in state.constraints if fact[1] != DONT_CARE)
        return [self.all[index] for index in sorted(set(range(len(self.all))).intersection(*wanted))]
