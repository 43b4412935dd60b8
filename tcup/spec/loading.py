"""Reads a spec from a file, a built-in space or a mapping, and applies the overrides."""

import os
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from tcup.credentials import without_credentials
from tcup.errors import InputError
from tcup.files import read_text
from tcup.spec import yaml_text
from tcup.spec.messages import suggestion
from tcup.spec.spec import Overrides, Spec, overridden, override_pairs


def built_in_spaces() -> dict[str, Path]:
    found = (Path(str(entry)) for entry in files("tcup_search_spaces").iterdir())
    return {path.stem: path for path in sorted(found) if path.suffix == ".yaml"}


def load_spec(source: str | os.PathLike[str] | Mapping[str, Any], overrides: Overrides = ()) -> Spec:
    """`source` is a YAML file, the name of a built-in space, or a spec's content."""
    if isinstance(source, Mapping):
        document, name, source_name, folders = source, "sweep", "spec", [Path.cwd()]
    else:
        path = _locate(os.fspath(source))
        document = yaml_text.parse_yaml(read_text(path, yaml_text.MAX_BYTES), str(source))
        name, source_name, folders = path.stem, str(source), [path.absolute().parent, Path.cwd()]
    if not isinstance(document, Mapping):
        raise InputError(
            f"{source_name}: {'the file is empty' if document is None else 'not a mapping of keys to values'}"
        )
    changes = override_pairs(overrides)
    try:
        # A dotted key in the file is an override too, wherever it stands.
        written = sorted(document.items(), key=lambda item: "." in str(item[0]))
        changed = overridden({}, [*written, *changes])
        spec = Spec.from_document(changed, name, [str(folder) for folder in folders])
        spec.refuse_untrained(dict(changes))
        # An override may rule out a variant, such as one of another branch, that no search runs.
        if not any(key.partition(".")[0] in spec.space for key, _ in changes):
            spec.check_variants()
        return spec
    except InputError as error:
        raise InputError(without_credentials(f"{source_name}: {error}")) from None


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if os.path.exists(path) and not path.is_dir():
        return path
    spaces = built_in_spaces()
    if source in spaces:
        return spaces[source]
    raise InputError(f"{source}: neither a spec file nor a built-in space{suggestion(source, spaces)}")
