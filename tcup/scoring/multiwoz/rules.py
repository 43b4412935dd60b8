"""MultiWOZ's standard rules for Inform and Success."""

from collections.abc import Collection, Iterator, Sequence

from tcup.data.corpus import Goal, Labels, State
from tcup.data.multiwoz.database import DATABASE_DOMAINS, Database
from tcup.data.multiwoz.state import DomainTracker
from tcup.scoring.multiwoz import checks, normalisation
from tcup.scoring.multiwoz.normalisation import ADDRESS, NAME, PHONE, POST, REFERENCE, TRAINID
from tcup.scoring.rules import Finding, Rules, lies_within

_VENUE_REQUESTS = {"phone": PHONE, "address": ADDRESS, "postcode": POST}
_TRAIN_REQUESTS = {"trainid": TRAINID}
_REQUEST_NAMES = ("name", "train id", "phone number", "address", "postcode", "booking reference")


def estimated_domains(states: Sequence[State]) -> list[list[str]]:
    tracker = DomainTracker()
    return [[tracker.step(state)] for state in states]


class MultiwozRules(Rules):
    keys = ("[name]", "[trainid]", "[phone]", "[address]", "[postcode]", "[ref]")
    key_tags = normalisation.KEY_TAGS
    needs_every_key = True
    details = (ADDRESS, PHONE, POST)
    detail_domains = ("attraction", "hotel", "restaurant")

    def __init__(self, database: Database) -> None:
        self.database = database

    def normalise(self, response: str) -> str:
        return normalisation.normalise_response(response)

    def key_bits(self, text: str) -> int:
        return normalisation.key_bits(text)

    def findings(self, texts: Sequence[str], what: str) -> Iterator[Finding]:
        return checks.text_findings(texts, what)

    def active_domains(self, labels: Labels, states: Sequence[State]) -> list[list[str]]:
        return estimated_domains(states)

    def offering_bit(self, domain: str) -> int:
        return TRAINID if domain == "train" else NAME

    def requested_bits(self, domain: str, goal: Goal) -> int:
        scored = _TRAIN_REQUESTS if domain == "train" else _VENUE_REQUESTS
        return sum(bit for slot, bit in scored.items() if slot in goal.requests) | (
            REFERENCE if goal.book else 0
        )

    def counted_bits(self, domain: str, booked: Collection[str]) -> int:
        """A reference counts only while there is a booking."""
        return NAME | TRAINID | PHONE | ADDRESS | POST | (REFERENCE if domain in booked else 0)

    def offer_in(self, state: State, domain: str) -> int:
        return self.database.query(domain, state[domain]) if domain in state else 0

    def is_matched(self, offer: int, domain: str, goal: Goal) -> bool:
        if "name" in goal.constraints or domain not in DATABASE_DOMAINS:
            return True
        if domain == "train" and not offer:
            return not self.requested_bits(domain, goal) & TRAINID
        return lies_within(offer, self.database.query(domain, goal.constraints))

    def offered_thing(self, domain: str) -> str:
        return "train" if domain == "train" else "venue"

    def request_name(self, key: int) -> str:
        return _REQUEST_NAMES[key]
