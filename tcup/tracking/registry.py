"""Registers a checkpoint as an MLflow model."""

import json
import re
import tempfile
from importlib.metadata import distribution, version
from pathlib import Path
from typing import TypedDict

from tcup.errors import InputError, TcupError
from tcup.files import short_hash
from tcup.patching import environment
from tcup.protocol.trainable import Reference
from tcup.storage.checkpoint import open_checkpoint
from tcup.storage.state import checkpoint_name
from tcup.storage.sweep import SweepStorage
from tcup.tracking import pyfunc
from tcup.tracking.client import connect, ignoring, mlflow_errors, upload
from tcup.tracking.content import MODEL_TAG, safe_name, safe_value
from tcup.tracking.database import exclusive, save_models
from tcup.tracking.location import destination, variable
from tcup.tracking.sync import sync_to


class Registered(TypedDict):
    name: str
    version: int
    alias: str
    model_uri: str
    tracking_uri: str
    registry_uri: str


def parse_model_name(text: str) -> tuple[str, str]:
    """`NAME` or `NAME@ALIAS`, as a name and an alias."""
    name, _, alias = (part.strip() for part in text.partition("@"))
    alias = alias or "champion"
    if not re.fullmatch(r"\w[\w.\- ]{0,249}", name):
        raise InputError(f"--register {text!r}: a model's name has letters, digits, spaces, '.', '-' and '_'")
    if not re.fullmatch(r"[\w\-]{1,255}", alias) or re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
        raise InputError(
            f"--register {text!r}: an alias has letters, digits, '-' and '_'; 'latest' and 'v1' are taken"
        )
    return name, alias


def register(
    storage: SweepStorage, checkpoint: Path, name: str, trial: int, trainable: Reference | None = None
) -> Registered:
    """Store `checkpoint` under its trial's run, as a new version of the model `NAME[@ALIAS]`."""
    name, alias = parse_model_name(name)
    with open_checkpoint(checkpoint, trainable) as opened:
        opened.trainable.load(opened.folder)  # refuse one that could never answer
        provenance = opened.provenance
    target = destination(storage)
    registry = destination(storage, variable("MLFLOW_REGISTRY_URI"))
    try:
        run = sync_to(storage, target)["trials"].get(str(trial))
        if run is None:
            raise TcupError(
                f"MLflow at {target} has no run for trial {trial} yet; try again when it has caught up"
            )
        with (
            mlflow_errors(target),
            exclusive(storage.config.id),
            tempfile.TemporaryDirectory(prefix="tcup-") as scratch,
        ):
            client = connect(target)
            # A stage that is trained again has the same key, and must not overwrite an earlier version.
            path = f"models/{provenance.key}-{provenance.step}-{short_hash(provenance.model_dump_json(), 8)}"
            _save_model(checkpoint, trainable, Path(scratch, "model"))
            source = f"{upload(client, target, run, Path(scratch, 'model'), path)}/{path}"
            client.set_tag(run, MODEL_TAG, name, synchronous=True)
        facts = {
            "checkpoint": checkpoint_name(provenance.key, provenance.step),
            "data": provenance.data.name,
            "demo": provenance.data.demo,
            "data_share": provenance.data_share,
            **{f"validation.{metric}": value for metric, value in provenance.validation.items()},
        }
        tags = {safe_name(key): safe_value(value) for key, value in facts.items()}
        with mlflow_errors(registry), exclusive(f"models:/{name}"):
            client = client if registry == target else connect(registry)
            with ignoring("RESOURCE_ALREADY_EXISTS"):
                client.create_registered_model(name)
            number = client.create_model_version(name, source, run, tags).version
            client.set_registered_model_alias(name, alias, number)
            if registry.own and registry.database:
                save_models(registry.database)
    except TcupError as error:
        raise type(error)(f"the checkpoint is in {checkpoint}, but is not registered. {error}") from None
    return {
        "name": name,
        "version": int(number),
        "alias": alias,
        "model_uri": f"models:/{name}@{alias}",
        "tracking_uri": str(target),
        "registry_uri": str(registry),
    }


def _save_model(checkpoint: Path, trainable: Reference | None, folder: Path) -> None:
    import mlflow
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema

    # Or the model would take along the pyproject.toml and uv.lock of whatever folder the command ran in.
    with environment({"MLFLOW_UV_AUTO_DETECT": "false"}):
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=pyfunc.__name__,
            data_path=str(checkpoint),
            model_config={"trainable": trainable} if trainable else None,
            # With an input schema, MLflow would refuse a bare string and drop keys that it does not list.
            signature=ModelSignature(outputs=Schema([ColSpec("string")])),
            input_example=[{"user": "hello"}],
            pip_requirements=_requirements(),
        )


def _requirements() -> list[str]:
    """tcup is listed only by its repository: its bare name would fetch whatever an index has under it."""
    requirements = [f"{name}=={version(name).partition('+')[0]}" for name in ("mlflow", "torch")]
    origin = json.loads(distribution("tcup").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin and not origin["url"].startswith("file:"):
        requirements.append(f"tcup @ git+{origin['url']}@{origin['vcs_info']['commit_id']}")
    return requirements
