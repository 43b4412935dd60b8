"""A checkpoint, loaded to answer live turns."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tcup.data.multiwoz import Corpus, Database, encode_turn
from tcup.errors import InputError
from tcup.latent.dataset import Dataset
from tcup.latent.inference import Responder
from tcup.latent.model import LatentActionModel

DATABASE = "database.json.gz"
BeliefState = Mapping[str, Mapping[str, Any]]


def save_policy(folder: Path, model: LatentActionModel, corpus: Corpus) -> None:
    """The database goes along, since a turn's features count its matches."""
    model.save(folder)
    shutil.copyfile(corpus.folder / DATABASE, folder / DATABASE)


class LatentPolicy:
    def __init__(self, checkpoint: Path) -> None:
        self.model = LatentActionModel.load(checkpoint)
        self.database = Database.load(checkpoint / DATABASE)

    def respond(
        self,
        user: str,
        state: BeliefState | None = None,
        booked: Collection[str] = (),
        history: Sequence[Mapping[str, Any]] = (),
        **unknown: Any,
    ) -> str:
        """The delexicalised response to `user`.

        `state` is the dialogue state after this turn, such as `{"hotel": {"area": "north"}}`, and
        `booked` names the domains that hold a booking. `history` has the earlier turns, each with its
        `user`, `state`, `booked` and delexicalised `response`.
        """
        if unknown:
            raise InputError(f"unknown context {min(unknown)!r}; a turn takes state, booked and history")
        turns = [*history, {"user": user, "state": state, "booked": booked}]
        states = [turn.get("state") or {} for turn in turns]
        bookings = [(), *(turn.get("booked") or () for turn in turns)]
        users, features = zip(
            *(
                encode_turn(
                    self.database, turn.get("user", ""), states[i], states[:i], bookings[i + 1], bookings[i]
                )
                for i, turn in enumerate(turns)
            ),
            strict=True,
        )
        responses = [turn.get("response", "").lower() for turn in turns]
        offsets = np.array([0, len(turns)])
        data = Dataset(
            users, responses, np.stack(features), offsets, self.model.vocabulary, torch.device("cpu")
        )
        return Responder(self.model, data).responses()[-1]
