"""How the system makes a booking. Give it a `BookingService` of your own to make real ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from string import ascii_uppercase, digits
from typing import Protocol

_CARS = ("black toyota", "blue ford", "grey volvo", "red skoda", "white honda")


@dataclass(frozen=True)
class BookingRequest:
    domain: str
    """`hotel`, `restaurant`, `taxi` or `train`."""
    venue: Mapping[str, str]
    """The database's row of the hotel, restaurant or train. It is empty for a taxi."""
    details: Mapping[str, str]
    """Such as `{"day": "friday", "people": "2", "time": "19:00"}`."""


@dataclass(frozen=True)
class Booking:
    reference: str
    car: str = ""
    """`car` and `phone` are for a taxi only."""
    phone: str = ""


class BookingService(Protocol):
    """It may also have `cancel(request, booking)`, which answers whether the booking was cancelled."""

    def book(self, request: BookingRequest, replaces: Booking | None) -> Booking | None:
        """Make the booking, or answer None to refuse it.

        `replaces` is the user's earlier booking in this domain. Cancel it if the new one is made.
        """


@dataclass(frozen=True)
class SimulatedBookings:
    """Books nothing, and makes up references. The same request always gets the same answer."""

    failure_rate: float = 0.0
    """The share of requests that it refuses."""
    largest_party: int = 20

    def book(self, request: BookingRequest, replaces: Booking | None) -> Booking | None:
        seed = repr((request.domain, sorted(request.venue.items()), sorted(request.details.items())))
        random = Random(seed)
        people = request.details.get("people", "")
        if random.random() < self.failure_rate or (people.isdecimal() and int(people) > self.largest_party):
            return None
        reference = "".join(random.choices(ascii_uppercase + digits, k=8))
        if request.domain != "taxi":
            return Booking(reference)
        car = random.choice(_CARS)
        # These numbers are reserved for fiction.
        phone = f"07700900{random.randrange(1000):03}"
        return Booking(reference, car, phone)

    def cancel(self, request: BookingRequest, booking: Booking) -> bool:
        return True
