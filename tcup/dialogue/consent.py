"""The rule that decides whether a booking may be made, for one domain of one dialogue."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from tcup.dialogue.acts import UserActs
from tcup.dialogue.bookings import BookingRequest

_PATIENCE = 2
YES = "yes"
"""What a reading back asks for, in place of a slot."""


class Details(NamedTuple):
    """What one turn says of one domain."""

    stated: Mapping[str, str]
    """In so many words."""
    for_booking: bool
    """Whether that holds a booking's detail, and not only wishes for a search."""
    new_search: bool


@dataclass(frozen=True)
class Consent:
    wish: Literal["none", "book", "declined"] = "none"
    stated: Mapping[str, str] = field(default_factory=dict)
    """What the user has said about this domain in so many words, or has been told of the train on offer."""
    venue: Mapping[str, str] | None = None
    """The one that the user knew of when they asked."""
    invited: bool = False
    """Whether the system's last reply offered to book."""
    unanswered: BookingRequest | None = None
    """What was last read back, however long ago."""
    asked: tuple[str, ...] = ()
    """The slot that each reply has asked for, since the user last gave a detail or asked to book."""

    @property
    def read_back(self) -> BookingRequest | None:
        """What the system's last reply asked a yes for."""
        return self.unanswered if self.invited else None

    def after(self, acts: UserActs, turn: Details, venue: Mapping[str, str] | None) -> "Consent":
        """After a turn about this domain. `venue` is the one on offer, if the user knows of it."""
        wish, known = self.wish, self.venue
        # "Yes, but in the west" is no yes to the venue on offer.
        answers = self.invited and (
            (acts.yes and not turn.new_search) or (turn.for_booking and not acts.asks)
        )
        corrects = turn.for_booking or acts.asks_to_book or (turn.new_search and self.read_back is not None)
        if acts.declines or (acts.no and self.invited and not corrects):
            wish = "declined"
        elif acts.asks_to_book or answers or (wish == "book" and turn.for_booking and not acts.asks):
            wish, known = "book", venue
        asked = () if turn.for_booking or acts.asks_to_book else self.asked
        if acts.shrugs:
            asked += asked[-1:] * _PATIENCE
        return replace(self, wish=wish, stated={**self.stated, **turn.stated}, venue=known, asked=asked)

    def has_tried(self, slot: str) -> bool:
        """Whether asking for it again would be a loop."""
        return self.asked.count(slot) >= _PATIENCE

    def allows(
        self, request: BookingRequest, details: Mapping[str, str], acts: UserActs, held: BookingRequest | None
    ) -> bool:
        """`details` are all that the user must have given, and `held` is the booking that stands."""
        if self.wish == "declined" or acts.hesitates:
            return False
        if request == self.read_back and (acts.yes or acts.asks_to_book) and not acts.no:
            return True
        if held and not acts.changes:  # They may want both, and the new one would replace the old.
            return False
        if held and held.venue == request.venue:
            return request.details.items() - held.details.items() <= self.stated.items()
        return self.wish == "book" and request.venue == self.venue and details.items() <= self.stated.items()
