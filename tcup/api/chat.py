"""Talks to a DSTC2 policy."""

import os
from typing import TYPE_CHECKING

from tcup.errors import InputError
from tcup.record.checkpoint import open_checkpoint

if TYPE_CHECKING:
    from tcup.gdp.conversation import Conversation


def start_conversation(
    checkpoint: str | os.PathLike[str], data: str | os.PathLike[str] | None = None
) -> "Conversation":
    """The restaurants are those that the checkpoint was trained with, or those of the corpus at `data`."""
    with open_checkpoint(checkpoint) as opened:
        made_by, corpus = opened.trainable.name, opened.provenance.data.name
        if (made_by, corpus) != ("gdp", "dstc2"):
            raise InputError(
                f"{checkpoint}: this is {made_by} on {corpus}; chat needs a gdp-dstc2 checkpoint"
            )

        from tcup.data.acts.prepared import load_corpus
        from tcup.data.acts.venues import Venues
        from tcup.gdp.conversation import Conversation
        from tcup.gdp.storage import load_agent

        agent = load_agent(opened.folder)
        if data is not None:
            agent.venues = Venues(load_corpus(opened.data(data).folder).venues)
            if not agent.venues.all:
                raise InputError(f"{data}: has neither restaurant_db.json nor training dialogues with offers")
    return Conversation(agent)
