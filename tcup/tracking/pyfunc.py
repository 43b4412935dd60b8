"""What `mlflow.pyfunc.load_model` loads. Registered models name this module, so it must not move."""

from collections.abc import Mapping
from typing import Any

from tcup.errors import InputError
from tcup.protocol.trainable import Policy
from tcup.storage.checkpoint import open_checkpoint


class Responder:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> list[str]:
        """One response for each turn. A turn is the user's words, or `user` beside the policy's context."""
        return [self.policy.respond(**turn) for turn in _turns(model_input)]


def _turns(given: Any) -> list[dict[str, Any]]:
    if hasattr(given, "to_dict"):  # a data frame, in which a missing value is NaN
        given = [
            {key: value for key, value in row.items() if value == value} for row in given.to_dict("records")
        ]
    given = _plain(given)
    if isinstance(given, dict) and isinstance(given.get("user"), list):  # columns
        given = [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
    turns = [
        {"user": turn} if isinstance(turn, str) else turn
        for turn in (given if isinstance(given, list) else [given])
    ]
    for turn in turns:
        if not isinstance(turn, dict) or not isinstance(turn.get("user"), str):
            raise InputError(f"a turn is a string, or a mapping whose 'user' is one; got {turn!r:.200}")
    return [{key: value for key, value in turn.items() if value is not None} for turn in turns]


def _plain(value: Any) -> Any:
    """MLflow's scoring server turns JSON values into arrays."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> Responder:
    with open_checkpoint(path, (model_config or {}).get("trainable")) as opened:
        return Responder(opened.trainable.load(opened.folder))
