"""States and actions as sequences of tokens, and back."""

from collections.abc import Sequence
from itertools import groupby

from tcup.data.acts.corpus import DONT_CARE, Action, DialogueState, Item, ordered, state_of
from tcup.data.acts.text import PLACEHOLDER


def state_span(state: DialogueState) -> list[str]:
    """`food= asian oriental area= east phone? addr?`. No word of a user's has either form."""
    tokens = [token for slot, value in state.constraints for token in (f"{slot}=", *value.split())]
    return tokens + [f"{slot}?" for slot in state.requests]


def parse_state(tokens: Sequence[str]) -> DialogueState:
    values: dict[str, list[str]] = {}
    requests = []
    current: list[str] = []
    for token in tokens:
        if len(token) > 1 and token.endswith("="):
            current = values[token[:-1]] = []
        elif len(token) > 1 and token.endswith("?"):
            requests.append(token[:-1])
        else:
            current.append(token)
    return state_of({slot: " ".join(value) for slot, value in values.items()}, requests)


def is_act(token: str) -> bool:
    return token.endswith(":")


def action_span(action: Action) -> list[str]:
    """`inform: addr [addr] offer: name [name]`"""
    tokens = []
    for act, items in groupby(ordered(action), key=lambda item: item.act):
        tokens += [f"{act}:", *(token for item in items for token in (item.slot, item.value) if token)]
    return tokens


def parse_action(tokens: Sequence[str]) -> Action:
    """The inverse of `action_span`. It passes over tokens that have no place."""
    items: list[Item] = []
    for token in tokens:
        if is_act(token):
            items.append(Item(token[:-1]))
        elif items and token != DONT_CARE and not PLACEHOLDER.fullmatch(token):
            items.append(Item(items[-1].act, token))
        elif items and items[-1].slot:
            items[-1] = items[-1]._replace(value=token)
    return ordered(items)
