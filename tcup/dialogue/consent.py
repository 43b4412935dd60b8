"""The rule that decides whether a booking may be made, for one domain of one dialogue."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from tcup.dialogue.acts import UserActs
from tcup.dialogue.bookings import BookingRequest


class Details(NamedTuple):
    """What one turn says of one domain."""

    stated: Mapping[str, str]
    """In so many words."""
    for_booking: bool
    """Whether that holds a booking's detail, and not only wishes for a search."""
    changed: bool


@dataclass(frozen=True)
class Consent:
    wish: Literal["none", "book", "declined"] = "none"
    stated: Mapping[str, str] = field(default_factory=dict)
    """What the user has said about this domain in so many words."""
    venue: Mapping[str, str] | None = None
    """The one that the user knew of when they asked."""
    invited: bool = False
    """Whether the system's last reply offered to book."""
    read_back: BookingRequest | None = None
    """What that reply asked a yes for."""
    unanswered: BookingRequest | None = None
    """What was last read back, however long ago."""

    def after(self, acts: UserActs, turn: Details, venue: Mapping[str, str] | None) -> "Consent":
        """After a turn about this domain. `venue` is the one on offer, if the user knows of it."""
        wish, known = self.wish, self.venue
        answers = self.invited and (acts.yes or (turn.for_booking and not acts.asks))
        corrects = turn.for_booking or acts.asks_to_book or (turn.changed and self.read_back is not None)
        if acts.declines or (acts.no and self.invited and not corrects):
            wish = "declined"
        elif acts.asks_to_book or answers:
            wish, known = "book", venue
        return replace(self, wish=wish, stated={**self.stated, **turn.stated}, venue=known)

    def allows(
        self, request: BookingRequest, details: Mapping[str, str], acts: UserActs, held: BookingRequest | None
    ) -> bool:
        """`details` are all that the user must have given, and `held` is the booking that stands."""
        if self.wish == "declined":
            return False
        if request == self.read_back and (acts.yes or acts.asks_to_book) and not acts.no:
            return True
        if held and not acts.changes:  # They may want both, and the new one would replace the old.
            return False
        if held and held.venue == request.venue:
            return request.details.items() - held.details.items() <= self.stated.items()
        return self.wish == "book" and request.venue == self.venue and details.items() <= self.stated.items()
