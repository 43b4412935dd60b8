"""The whole system. It takes many conversations side by side, so that each network sees one batch a turn."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from tcup.dialogue.bookings import BookingService, SimulatedBookings
from tcup.dialogue.conversation import Context, Conversation, Heard
from tcup.dialogue.tracker import Tracker, side_by_side
from tcup.dialogue.wording import Response, Wording
from tcup.errors import InputError
from tcup.latent.dataset import Dataset
from tcup.latent.heads import PriorHeads
from tcup.latent.inference import Responder
from tcup.latent.model import LatentActionModel
from tcup.nets.checkpoint import DESCRIPTION
from tcup.nets.workers import Workers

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

    def answer(self, conversations: Sequence[Conversation], heard: Sequence[Heard]) -> list[Turn]:
        """The next turn of each conversation."""
        readings = [each.reading(turn) for each, turn in zip(conversations, heard, strict=True)]
        tracked = self.tracker.step(readings, EAGERNESS)
        for each, turn, reading, (state, topic) in zip(conversations, heard, readings, tracked, strict=True):
            each.listen(turn, reading, state, topic)
        drafts = zip(conversations, self._draft(conversations), strict=True)
        return [Turn(each.context, draft, each.say(draft)) for each, draft in drafts]

    def run(self, dialogues: Sequence[Sequence[Heard]]) -> list[list[Turn]]:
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
