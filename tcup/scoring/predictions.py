"""Reads a file of a system's responses, in the form that the standard evaluator takes."""

from typing import Any

from tcup.data.multiwoz.layout import dialogue_id
from tcup.errors import InputError


def by_dialogue(document: Any, origin: str) -> dict[str, list[Any]]:
    """A JSON object with a list for each dialogue, under ids in one spelling."""
    if not isinstance(document, dict) or not document:
        raise InputError(f'{origin}: expected a list of turns for each dialogue, as in {{"sng0073": [...]}}')
    dialogues = {}
    for key, turns in document.items():
        if (name := dialogue_id(key)) in dialogues:
            raise InputError(f"{origin}: duplicate dialogue {key!r}: another key also means {name}")
        if not isinstance(turns, list):
            raise InputError(f"{origin}: dialogue {key!r} must be a list with an item for each system turn")
        dialogues[name] = turns
    return dialogues
