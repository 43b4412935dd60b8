"""What a policy knows when it answers: the user's words, and features of the state, database and bookings."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tcup.data.multiwoz.database import DATABASE_DOMAINS, Database, Venues
from tcup.data.multiwoz.delexicalise import delexicalise_user
from tcup.data.multiwoz.state import (
    DOMAINS,
    DONT_CARE,
    SLOTS,
    BeliefState,
    DomainTracker,
    read_state,
    without_dont_care,
)
from tcup.errors import InputError

# The upper end of each bucket but the last.
_MATCH_BUCKETS = (0, 1, 3, 5, 10)
_TURN_BUCKETS = (0, 1, 2, 3, 5, 7, 10)

FEATURE_NAMES = (
    *(
        f"{domain}.{slot}.{fact}"
        for domain, slots in SLOTS.items()
        for slot in slots
        for fact in ("filled", "dontcare", "changed")
    ),
    "state.changed",
    *(f"{role}.{domain}" for role in ("active", "previous") for domain in DOMAINS),
    "active.switched",
    *(
        f"{domain}.matches.{bucket}"
        for domain in (*DATABASE_DOMAINS, "active")
        for bucket in range(len(_MATCH_BUCKETS) + 1)
    ),
    "active.matches.changed",
    *(f"{domain}.{fact}" for domain in (*DOMAINS, "active") for fact in ("booked", "just_booked")),
    *(f"turn.{bucket}" for bucket in range(len(_TURN_BUCKETS) + 1)),
)
FEATURES = len(FEATURE_NAMES)
_COLUMNS = {name: column for column, name in enumerate(FEATURE_NAMES)}


class ContextEncoder:
    """Follows one dialogue and gives each turn's features."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._domains = DomainTracker()
        self._turn = 0
        self._state: BeliefState = {}
        self._matches: dict[str, Venues] = {}
        self._booked: Collection[str] = ()

    @property
    def active_domain(self) -> str:
        return self._domains.active

    def step(self, state: BeliefState, booked: Collection[str], rebooked: Collection[str] = ()) -> np.ndarray:
        """[FEATURES] uint8 for the next turn. `booked` names the domains that hold a booking by its end.

        `rebooked` names those whose booking is new in this turn even if they held one before.
        """
        self._booked = [domain for domain in self._booked if domain not in rebooked]
        matches = {
            domain: self._database.query(domain, state[domain])
            for domain in DATABASE_DOMAINS
            if domain in state
        }
        previous, active = self._domains.active, self._domains.step(without_dont_care(state))
        facts = [
            *self._state_facts(state),
            *(f"active.{active}", f"previous.{previous}"),
            *(["active.switched"] if active != previous else []),
            *self._match_facts(matches, active),
            *self._booking_facts(booked, active),
            f"turn.{bisect_left(_TURN_BUCKETS, self._turn)}",
        ]
        self._turn, self._state, self._matches, self._booked = self._turn + 1, state, matches, booked
        features = np.zeros(FEATURES, np.uint8)
        features[[_COLUMNS[fact] for fact in facts if fact in _COLUMNS]] = 1
        return features

    def _state_facts(self, state: BeliefState) -> Iterator[str]:
        for domain, slots in state.items():
            before = self._state.get(domain, {})
            for slot, value in slots.items():
                yield f"{domain}.{slot}.{'dontcare' if value == DONT_CARE else 'filled'}"
                if value != before.get(slot):
                    yield from (f"{domain}.{slot}.changed", "state.changed")

    def _match_facts(self, matches: dict[str, Venues], active: str) -> Iterator[str]:
        for domain, venues in matches.items():
            bucket = bisect_left(_MATCH_BUCKETS, venues.bit_count())
            yield f"{domain}.matches.{bucket}"
            if domain == active:
                yield f"active.matches.{bucket}"
                if venues != self._matches.get(domain):
                    yield "active.matches.changed"

    def _booking_facts(self, booked: Collection[str], active: str) -> Iterator[str]:
        for domain in booked:
            for subject in (domain, "active") if domain == active else (domain,):
                yield f"{subject}.booked"
                if domain not in self._booked:
                    yield f"{subject}.just_booked"


def encode_turn(
    database: Database,
    user: str,
    state: Mapping[str, Any],
    previous_states: Sequence[Mapping[str, Any]] = (),
    booked: Collection[str] = (),
    previously_booked: Collection[str] = (),
) -> tuple[str, np.ndarray]:
    """A live turn as the corpus would hold it: the delexicalised text and the [FEATURES] features.

    States look like `{"hotel": {"area": "north"}}`; `previous_states` has one for each earlier turn.
    `booked` names the domains that hold a booking now, and `previously_booked` those that did a turn ago.
    """
    if not all(
        isinstance(given, (list, tuple, set)) for given in (previous_states, booked, previously_booked)
    ):
        raise InputError("previous_states, booked and previously_booked must be lists")
    *earlier, current = map(read_state, [*previous_states, state])
    check_names(current, [*booked, *previously_booked])
    encoder = ContextEncoder(database)
    for past in earlier:
        encoder.step(past, previously_booked)
    return delexicalise_user(user, current, database.lexicon), encoder.step(current, booked)


def check_names(state: BeliefState, domains: list[str]) -> None:
    """Refuse unknown domains and slots, which the features would ignore."""
    for domain in [*state, *domains]:
        if domain not in DOMAINS:
            raise InputError(f"unknown domain {domain!r}; the domains are {', '.join(DOMAINS)}")
        for slot in state.get(domain, {}).keys() - SLOTS[domain]:
            raise InputError(f"unknown slot {slot!r} of {domain}; its slots are {', '.join(SLOTS[domain])}")
