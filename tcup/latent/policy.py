"""A checkpoint that answers live turns. It is what `tcup.load` gives."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tcup.data.corpus import DATABASE
from tcup.data.multiwoz import Database, encode_turn
from tcup.data.store import read_lines
from tcup.data.unified.ontology import Ontology
from tcup.errors import InputError
from tcup.latent.dataset import Dataset
from tcup.latent.inference import Responder
from tcup.latent.model import LatentActionModel
from tcup.latent.pretrained import FrozenEncoder

Turns = Sequence[Mapping[str, Any]]


class LatentPolicy:
    def __init__(self, checkpoint: Path) -> None:
        self.model = LatentActionModel.load(checkpoint)
        if isinstance(self.model.encoder, FrozenEncoder):  # The checkpoint's folder may be a temporary one.
            self.model.encoder.sentences(["hello"], torch.device("cpu"))
        [stored] = read_lines(checkpoint / DATABASE)
        self.database = Ontology(**stored) if "slots" in stored else Database(stored)

    def respond(
        self,
        user: str,
        state: Mapping[str, Mapping[str, Any]] | None = None,
        booked: Collection[str] = (),
        history: Turns = (),
        db_results: Mapping[str, Sequence[Any]] | None = None,
        **unknown: Any,
    ) -> str:
        """The delexicalised response to `user`.

        `state` is the dialogue state after this turn, such as `{"hotel": {"area": "north"}}`. For MultiWOZ,
        `booked` names the domains that hold a booking. For a corpus whose turns have `db_results`, give
        those. `history` has the earlier turns, each with the same keys and its delexicalised `response`.
        """
        if unknown:
            raise InputError(f"unknown context {min(unknown)!r}; a turn takes state, booked and history")
        turns = [*history, {"user": user, "state": state, "booked": booked, "db_results": db_results}]
        if isinstance(self.database, Ontology):
            encoded = _unified_turns(self.database, turns)
        else:
            encoded = _multiwoz_turns(self.database, turns)
        users, features = zip(*encoded, strict=True)
        responses, offsets = [turn.get("response", "").lower() for turn in turns], np.array([0, len(turns)])
        data = Dataset(
            users, responses, np.stack(features), offsets, self.model.vocabulary, torch.device("cpu")
        )
        return Responder(self.model, data).responses()[-1]


def _multiwoz_turns(database: Database, turns: Turns) -> list[tuple[str, np.ndarray]]:
    states = [turn.get("state") or {} for turn in turns]
    bookings = [(), *(turn.get("booked") or () for turn in turns)]
    return [
        encode_turn(database, turn.get("user", ""), states[i], states[:i], bookings[i + 1], bookings[i])
        for i, turn in enumerate(turns)
    ]


def _unified_turns(ontology: Ontology, turns: Turns) -> list[tuple[str, np.ndarray]]:
    states = [ontology.read_state(turn.get("state") or {}) for turn in turns]
    sizes = [{domain: len(rows) for domain, rows in (turn.get("db_results") or {}).items()} for turn in turns]
    users = (
        ontology.user_words(turn.get("user", ""), state) for turn, state in zip(turns, states, strict=True)
    )
    return list(zip(users, ontology.features(states, sizes), strict=True))
