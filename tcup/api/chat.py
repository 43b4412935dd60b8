"""Talks to a checkpoint."""

from tcup.protocol.trainable import Chat
from tcup.record.checkpoint import open_checkpoint
from tcup.record.locations import Location


def start_conversation(checkpoint: Location, data: Location | None = None) -> Chat:
    """The database is the one that the checkpoint was trained with, or that of the corpus at `data`."""
    with open_checkpoint(checkpoint) as opened:
        return opened.trainable.converse(opened.folder, None if data is None else opened.data(data).folder)
