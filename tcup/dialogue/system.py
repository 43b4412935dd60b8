"""The whole system: it answers many recorded dialogues as one batch, or one user in a chat."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch

from tcup.data.multiwoz.context import check_names
from tcup.data.multiwoz.state import read_state
from tcup.dialogue.bookings import BookingService, SimulatedBookings
from tcup.dialogue.conversation import Context, Conversation, UserTurn
from tcup.dialogue.nlg import Response, ResponseGenerator
from tcup.dialogue.tracker import Tracker, in_lockstep
from tcup.errors import InputError
from tcup.latent.dataset import Dataset
from tcup.latent.greedy import greedy_decoder
from tcup.latent.model import Decoder, LatentActionModel, PriorHeads
from tcup.nets.checkpoint import DESCRIPTION
from tcup.nets.runtime import repeatable

EAGERNESS = 2.0
"""The tracker favours a value over an empty slot by this factor, since a missed wish costs more."""
_LONGEST_LINE = 2000
"""In characters. Of a longer one, the start and the end are read."""

Drafter = Callable[[Sequence[Sequence[Conversation]]], list[list[str]]]
"""Given each trial's conversations, it gives that trial's delexicalised response to each of them."""


class Turn(NamedTuple):
    """One turn of the system."""

    context: Context
    draft: str
    response: Response


class PolicyDrafter:
    """Drafts with a TCUP model. The trials of a pack differ only in their `priors`."""

    def __init__(self, model: LatentActionModel, priors: PriorHeads | None = None) -> None:
        priors = priors or PriorHeads.copies(model.prior)
        self._priors = [priors.only(slice(trial, trial + 1)) for trial in range(len(priors))]
        self._model, self._decode = model, greedy_decoder(cast(Decoder, model.decoder))

    @torch.no_grad()
    def __call__(self, pack: Sequence[Sequence[Conversation]]) -> list[list[str]]:
        model, vocabulary = self._model, self._model.vocabulary
        rows = {each: row for row, each in enumerate(dict.fromkeys(chain.from_iterable(pack)))}
        users = [each.context.user for each in rows]
        features = np.stack([each.context.features for each in rows])
        device = model.decoder.output.weight.device
        data = Dataset(users, [""] * len(rows), features, np.arange(len(rows) + 1), vocabulary, device)
        rows_by_trial = data.on_device(np.array([[rows[each] for each in own] for own in pack]))
        with repeatable():
            contexts = model.read_context(data, np.arange(len(rows)))
            policies = [
                prior(contexts[own], data.features[own])
                for prior, own in zip(self._priors, rows_by_trial, strict=True)
            ]
            tokens = self._decode(model.family.mode(torch.cat(policies)))
        return [[" ".join(vocabulary.decode(row)) for row in own] for own in tokens.tolist()]


class System:
    """A tracker, a policy and NLG. During training it can hold the policies of several `trials`."""

    def __init__(self, tracker: Tracker, draft: Drafter, trials: int = 1) -> None:
        self.tracker, self._draft, self._trials = tracker, draft, trials
        self._generator = ResponseGenerator(tracker.venues)

    @classmethod
    def load(cls, checkpoint: Path, data: Path | None = None) -> Self:
        """`data` is a prepared corpus whose database replaces the checkpoint's."""
        tracker = Tracker.load(checkpoint, data)
        if not has_policy(checkpoint):
            raise InputError(f"{checkpoint}: holds only the tracker; take a checkpoint of a later stage")
        return cls(tracker, PolicyDrafter(LatentActionModel.load(checkpoint)))

    def start(self, bookings: BookingService | None = None) -> Conversation:
        return Conversation(self.tracker, self._generator, bookings or SimulatedBookings())

    def answer(self, conversation: Conversation, turn: UserTurn) -> Turn:
        self._listen({conversation: turn})
        [[draft]] = self._draft([[conversation]])
        return Turn(conversation.context, draft, conversation.say(draft))

    def replies(self, users: Mapping[Conversation, str]) -> dict[Conversation, str]:
        """One turn of many live conversations, in words alone."""
        if not users:
            return {}
        self._listen({conversation: UserTurn(words) for conversation, words in users.items()})
        [drafts] = self._draft([list(users)])
        return {each: each.say(draft).text for each, draft in zip(users, drafts, strict=True)}

    def run(self, dialogues: Sequence[Sequence[UserTurn]]) -> list[list[list[Turn]]]:
        """Answer recorded users, who say the same whatever the system says: [trial][dialogue][turn].

        Trials share a conversation for as long as they have drafted the same responses in it.
        """
        self.tracker.expect(turn.user for dialogue in dialogues for turn in dialogue)
        first = [self.start() for _ in dialogues]
        held = [list(first) for _ in range(self._trials)]
        turns: list[list[list[Turn]]] = [[[] for _ in dialogues] for _ in held]
        for number, going in in_lockstep([len(dialogue) for dialogue in dialogues]):
            self._listen({own[each]: dialogues[each][number] for own in held for each in going})
            drafts = self._draft([[own[each] for each in going] for own in held])
            for place, each in enumerate(going):
                said = _say([(own[each], drafted[place]) for own, drafted in zip(held, drafts, strict=True)])
                for trial, (conversation, turn) in enumerate(said):
                    held[trial][each] = conversation
                    turns[trial][each].append(turn)
        return turns

    def _listen(self, turns: Mapping[Conversation, UserTurn]) -> None:
        readings = [conversation.reading(turn) for conversation, turn in turns.items()]
        tracked = self.tracker.step(readings, EAGERNESS)
        for conversation, reading, (state, topic) in zip(turns, readings, tracked, strict=True):
            conversation.listen(turns[conversation], reading, state, topic)


def _say(drafts: Sequence[tuple[Conversation, str]]) -> list[tuple[Conversation, Turn]]:
    """Say each draft in its conversation. A conversation with several different drafts is forked."""
    distinct = dict.fromkeys(drafts)
    last_draft = dict(distinct.keys())
    said = {}
    for conversation, draft in distinct:
        branch = conversation if draft == last_draft[conversation] else conversation.fork()
        said[conversation, draft] = branch, Turn(branch.context, draft, branch.say(draft))
    return [said[each] for each in drafts]


def has_policy(checkpoint: Path) -> bool:
    """Whether it holds a whole system, and not only the tracker."""
    return (checkpoint / DESCRIPTION).is_file()


class LiveChat:
    """A conversation with one user, as `tcup chat` and `converse` hold it."""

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

    def answer(self, turn: UserTurn) -> dict[str, Any]:
        if len(turn.user) > _LONGEST_LINE:
            half = _LONGEST_LINE // 2
            turn = turn._replace(user=f"{turn.user[:half]} {turn.user[-half:]}")
        _, self._draft, response = self._system.answer(self._conversation, turn)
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
        and isinstance(turn.get("booked") or [], (list, tuple, set))
    ):
        raise InputError(
            f"a turn is text, or has text as user and response and a list as booked; got {turn!r:.200}"
        )
    booked = turn.get("booked") or []
    state = None if turn.get("state") is None else read_state(turn["state"])
    check_names(state or {}, list(booked))
    return UserTurn(turn["user"], state, booked or None)
