"""Makes a spec to train with from the one that a sweep has stored."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tcup.errors import InputError
from tcup.protocol.script import Script
from tcup.protocol.trainable import Reference
from tcup.spec.plugins import stored_trainable
from tcup.spec.spec import Spec


def stored_spec(document: Mapping[str, Any], sweep: str, name: str, trainable: Reference | None) -> Spec:
    """A stored file cannot have code run. The user vouches for its modules by naming the `trainable`."""
    method = stored_trainable(document["trainable"], sweep, f"the sweep {name}", trainable)
    if isinstance(method, Script):
        return Spec.from_document(
            {**document, "trainable": method.commands.model_dump()}, name, method.trusted_folders()
        )
    if not trainable and (
        functions := sorted(
            set(_functions([each for key, each in document.items() if key not in ("trainable", "tracking")]))
        )
    ):
        raise InputError(
            f"the sweep {name} calls {', '.join(functions)}, and a stored name is never imported. "
            f"If you trust that module, pass --trainable {document['trainable']}"
        )
    return Spec.from_document(
        {**document, "trainable": trainable or document["trainable"]}, name, [os.getcwd()]
    )


def _functions(value: Any) -> Iterator[str]:
    """Every text that a `Function` would take for `module:name`."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _functions(each)
    elif isinstance(value, str) and re.fullmatch(r"\s*[^\W\d][\w.]*:\w+\s*", value):
        yield value
