"""The whole system: for many conversations side by side, and as people and programs talk to it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tcup.data.multiwoz.context import check_names
from tcup.data.multiwoz.state import read_state
from tcup.dialogue.bookings import BookingService, SimulatedBookings
from tcup.dialogue.conversation import Context, Conversation, UserTurn
from tcup.dialogue.nlg import Response, Wording
from tcup.dialogue.tracker import Tracker, side_by_side
from tcup.errors import InputError
from tcup.latent.dataset import Dataset
from tcup.latent.inference import Responder
from tcup.latent.model import LatentActionModel, PriorHeads
from tcup.nets.checkpoint import DESCRIPTION
from tcup.nets.runtime import Workers

EAGERNESS = 2.0
"""A wish that the tracker misses costs a task, where one too many seldom does."""

Drafter = Callable[[Sequence[Conversation]], list[str]]
"""Gives a delexicalised response to the context of each conversation."""


class Turn(NamedTuple):
    context: Context
    draft: str
    response: Response


def policy_drafter(model: LatentActionModel, prior: PriorHeads | None = None) -> Drafter:
    """`prior` is one trial's, in place of the model's own."""
    heads, device = prior or PriorHeads.copies(model.prior), model.decoder.output.weight.device

    def draft(conversations: Sequence[Conversation]) -> list[str]:
        users = [each.context.user for each in conversations]
        features = np.stack([each.context.features for each in conversations])
        data = Dataset(
            users, [""] * len(users), features, np.arange(len(users) + 1), model.vocabulary, device
        )
        [[tokens]] = Responder(model, data).tokens(heads, Workers())
        return [" ".join(model.vocabulary.decode(row)) for row in tokens.tolist()]

    return draft


class System:
    def __init__(self, tracker: Tracker, draft: Drafter) -> None:
        self.tracker, self._draft, self._wording = tracker, draft, Wording(tracker.venues)

    @classmethod
    def load(cls, checkpoint: Path, data: Path | None = None) -> Self:
        """`data` is a prepared corpus whose database replaces the checkpoint's."""
        tracker = Tracker.load(checkpoint, data)
        if not has_policy(checkpoint):
            raise InputError(f"{checkpoint}: holds only the tracker; take a checkpoint of a later stage")
        return cls(tracker, policy_drafter(LatentActionModel.load(checkpoint)))

    def start(self, bookings: BookingService | None = None) -> Conversation:
        return Conversation(self.tracker, self._wording, bookings or SimulatedBookings())

    def answer(self, conversations: Sequence[Conversation], heard: Sequence[UserTurn]) -> list[Turn]:
        """The next turn of each conversation."""
        readings = [each.reading(turn) for each, turn in zip(conversations, heard, strict=True)]
        tracked = self.tracker.step(readings, EAGERNESS)
        for each, turn, reading, (state, topic) in zip(conversations, heard, readings, tracked, strict=True):
            each.listen(turn, reading, state, topic)
        drafts = zip(conversations, self._draft(conversations), strict=True)
        return [Turn(each.context, draft, each.say(draft)) for each, draft in drafts]

    def run(self, dialogues: Sequence[Sequence[UserTurn]]) -> list[list[Turn]]:
        """Answer recorded users, who say the same whatever the system says."""
        conversations = [self.start() for _ in dialogues]
        turns: list[list[Turn]] = [[] for _ in dialogues]
        for number, going in side_by_side([len(dialogue) for dialogue in dialogues]):
            heard = [dialogues[each][number] for each in going]
            for each, turn in zip(
                going, self.answer([conversations[each] for each in going], heard), strict=True
            ):
                turns[each].append(turn)
        return turns


def has_policy(checkpoint: Path) -> bool:
    return (checkpoint / DESCRIPTION).is_file()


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
        return self.answer(UserTurn(user))

    def answer(self, heard: UserTurn) -> dict[str, Any]:
        if len(heard.user) > _LONGEST_LINE:
            heard = heard._replace(
                user=f"{heard.user[: _LONGEST_LINE // 2]} {heard.user[-_LONGEST_LINE // 2 :]}"
            )
        [(_, self._draft, response)] = self._system.answer([self._conversation], [heard])
        manager = self._conversation.manager
        return {
            "response": response.text,
            "delexicalised": response.delexicalised,
            "state": {domain: dict(slots) for domain, slots in manager.state.items()},
            "offers": {domain: dict(row) for domain, row in manager.offers.items()},
            "bookings": {domain: booking.reference for domain, (_, booking) in manager.bookings.items()},
        }

    def explain(self) -> dict[str, str]:
        manager = self._conversation.manager
        state = [
            f"{domain} {slot}={value}"
            for domain, slots in manager.state.items()
            for slot, value in slots.items()
        ]
        bookings = [f"{domain} {booking.reference}" for domain, (_, booking) in manager.bookings.items()]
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


def _checked(turn: Any) -> UserTurn:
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
    return UserTurn(turn["user"], state, booked or None)
