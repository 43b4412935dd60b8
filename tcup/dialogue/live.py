"""The system as people and programs talk to it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tcup.data.multiwoz.context import check_names
from tcup.data.multiwoz.state import read_state
from tcup.dialogue.bookings import BookingService
from tcup.dialogue.conversation import Heard
from tcup.dialogue.system import System
from tcup.errors import InputError

_LONGEST_LINE = 2000
"""In characters. Of a longer one, the start and the end are read."""


class LiveChat:
    """A conversation that remembers its turns."""

    greeting = "Hello. I can help with restaurants, hotels, attractions, trains and taxis. What do you need?"
    answers_blank_lines = True

    def __init__(self, system: System, bookings: BookingService | None = None) -> None:
        self._system, self._bookings = system, bookings
        self.restart()

    def restart(self) -> None:
        self._conversation = self._system.start(self._bookings)
        self._draft = ""

    def reply(self, user: str) -> dict[str, Any]:
        return self.answer(Heard(user))

    def answer(self, heard: Heard) -> dict[str, Any]:
        if len(heard.user) > _LONGEST_LINE:
            heard = heard._replace(
                user=f"{heard.user[: _LONGEST_LINE // 2]} {heard.user[-_LONGEST_LINE // 2 :]}"
            )
        [(_, self._draft, response)] = self._system.answer([self._conversation], [heard])
        desk = self._conversation.desk
        return {
            "response": response.text,
            "delexicalised": response.delexicalised,
            "state": {domain: dict(slots) for domain, slots in desk.state.items()},
            "offers": {domain: dict(row) for domain, row in desk.offers.items()},
            "bookings": {domain: booking.reference for domain, (_, booking) in desk.bookings.items()},
        }

    def explain(self) -> dict[str, str]:
        desk = self._conversation.desk
        state = [
            f"{domain} {slot}={value}"
            for domain, slots in desk.state.items()
            for slot, value in slots.items()
        ]
        bookings = [f"{domain} {booking.reference}" for domain, (_, booking) in desk.bookings.items()]
        return {
            "state": ", ".join(state) or "empty",
            "bookings": ", ".join(bookings) or "none",
            "draft": self._draft or "none",
        }


class SystemPolicy:
    """What `tcup.load` gives."""

    def __init__(self, system: System) -> None:
        self._system = system

    def converse(self, bookings: BookingService | None = None) -> LiveChat:
        """Start a conversation. Without `bookings`, they are simulated."""
        return LiveChat(self._system, bookings)

    def respond(
        self,
        user: str,
        state: Mapping[str, Any] | None = None,
        booked: Collection[str] = (),
        history: Sequence[str | Mapping[str, Any]] = (),
        **unknown: Any,
    ) -> str:
        """The response to `user`, in words. It keeps nothing, so one server can serve many users.

        `history` has the earlier turns, each the user's words or a mapping with `user` and perhaps
        `response`. They are played again, with simulated bookings. A `state` or `booked`, here or in an
        earlier turn, replaces the system's own.
        """
        if unknown:
            raise InputError(f"unknown context {min(unknown)!r}; a turn takes state, booked and history")
        if not isinstance(history, (list, tuple)):
            raise InputError("history must be a list of the earlier turns")
        chat, said = self.converse(), None
        for given in (*history, {"user": user, "state": state, "booked": booked}):
            turn: Any = {"user": given} if isinstance(given, str) else given
            answer = chat.answer(_checked(turn)._replace(previous_response=said))
            said = turn.get("response")
        return answer["response"]


def _checked(turn: Any) -> Heard:
    if not (
        isinstance(turn, Mapping)
        and isinstance(turn.get("user"), str)
        and isinstance(turn.get("response") or "", str)
        and isinstance(booked := turn.get("booked") or [], (list, tuple, set))
    ):
        raise InputError(
            f"a turn is text, or has text as user and response and a list as booked; got {turn!r:.200}"
        )
    state = None if turn.get("state") is None else read_state(turn["state"])
    check_names(state or {}, list(booked))
    return Heard(turn["user"], state, booked or None)
