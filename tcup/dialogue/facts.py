"""What the dialogue manager tells NLG."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from tcup.dialogue.bookings import Booking, BookingRequest
from tcup.dialogue.ontology import Row

Cancellation = Literal["done", "impossible", "nothing", "offered"]


@dataclass(frozen=True)
class Facts:
    """All that a response about one domain may say."""

    domain: str
    slots: Mapping[str, str]
    matches: list[Row]
    """The venue on offer comes first."""
    searchable: bool
    """Whether the domain has a database."""
    new_search: bool
    settled: bool
    """Whether there is one venue, train or taxi that a question can be about."""
    booking: Booking | None
    """For this very venue and these details."""
    attempted: bool
    """Whether a booking was tried in this turn."""
    missing: list[str]
    """The slots that a booking still needs."""
    wish: str = "none"
    """`book` while the user waits for a booking, and `declined` after a no."""
    proposal: BookingRequest | None = None
    """The booking to read back, since it needs a yes."""
    cancellation: Cancellation | None = None
    """What came of a request to cancel in this turn."""
    unchanged: bool = False
    """Whether the user asked to change a booking, and nothing new was heard."""
    given_up: Collection[str] = ()
    """The missing slots that the user has been asked for in vain."""
    replaces: Booking | None = None
    """The booking whose place the proposal would take."""
    route_is_known: bool = True
    """Whether the user has given or heard the day and both ends of the train on offer."""
    stands_in: bool = False
    """Whether guesthouses are on offer because no hotel fits."""
