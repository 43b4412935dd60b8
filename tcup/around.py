"""`ablate --around`: a spec whose baseline has the exact settings of a checkpoint."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from tcup.analysis.outputs import known_source, known_sweep
from tcup.errors import InputError
from tcup.protocol.source import functions_in
from tcup.protocol.trainable import named
from tcup.spec import space
from tcup.spec.spec import Overrides, Spec
from tcup.spec.stored import stored_spec
from tcup.storage.checkpoint import home_of, read_provenance
from tcup.storage.locations import Location
from tcup.storage.schema import BLEND, Provenance
from tcup.storage.sweep import SweepStorage

logger = logging.getLogger(__name__)

BASELINE = "pick"


class Around(NamedTuple):
    spec: Spec
    data: Location | None
    reuse: list[Location]


def spec_around(
    checkpoint: Location,
    spec: Spec | None,
    overrides: Overrides,
    data: Location | None,
    trainable: str | None,
) -> Around:
    """The variants are those of `spec`, or else of the checkpoint's sweep.

    If that has none, one leaves out the last stage, and each other puts a setting back to its default.
    """
    made, home = read_provenance(checkpoint), home_of(checkpoint)
    storage = home.storage if home else known_sweep(made.sweep)
    if made.stage == BLEND:
        raise InputError(f"--around {checkpoint}: a blend was not trained; name one of its two ends")
    if spec is None:
        if storage is None:
            raise InputError(f"--around {checkpoint}: its sweep is not known here; name a spec with variants")
        spec = stored_spec(storage.config.spec, storage.config.id, storage.config.name, trainable)
    elif spec.trainable != made.trainable:
        raise InputError(
            f"--around {checkpoint}: is from {named(made.trainable)}, not from {named(spec.trainable)}"
        )
    if strange := dict(functions_in(made.settings)).keys() - spec.functions().keys():
        raise InputError(f"--around {checkpoint}: calls {min(strange)}, which the spec does not name")
    if storage is None:
        logger.warning("The sweep of %s is not known here; give it with --reuse.", checkpoint)
    params, seed = _origin(made, storage)
    until = {} if len(made.settings) == len(spec.space) else {"until": made.stage}
    variants = {name: _resolved(spec, each or {}) for name, each in spec.variants.items() if each}
    variants = variants or _back_to_defaults(spec, params, made)
    document = spec.document() | made.settings
    document |= {
        "variants": {BASELINE: until, **{name: until | each for name, each in variants.items()}},
        "baseline": BASELINE,
        "data": made.data_settings,
        "seed": seed,
        "keep": "stage",
        **dict.fromkeys(
            ("seeds", "start", "trials", "sampler", "time_budget", "stop_after", "early_stopping")
        ),
    }
    exact = Spec.from_document(document, f"{spec.name}-ablation", spec.import_paths).changed(overrides)
    if len(exact.variants) < 2:
        raise InputError(f"--around {checkpoint}: it has the spec's defaults; name a spec with variants")
    own = storage.config.data.source if storage else None
    corpus = data or (made.data.source and (known_source(made.data.fingerprint) or own))
    return Around(exact, corpus, [storage.store.location] if storage else [])


def _origin(made: Provenance, storage: SweepStorage | None) -> tuple[Mapping[str, Any], int]:
    """What its trial searched, and its seed. For a repeat, that is the first trial's."""
    trials = storage.read().trials if storage else {}
    trial = next((each for each in trials.values() if made.key in each.stages), None)
    if trial is None:
        return {}, made.seed
    return trial.params, trials[trial.id if trial.repeats is None else trial.repeats].seed


def _resolved(spec: Spec, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The name of a branch becomes its settings, since the new spec has no branches."""
    flat = space.as_params(spec.space, overrides) | {"until": overrides.get("until")}
    values = {stage: each.stored() for stage, each in spec.point(overrides).settings.items()}
    for name, options, _ in space.ranges(spec.space):
        if isinstance(options, space.Choice) and options.branches and isinstance(flat.get(name), str):
            flat[name] = _at(values, name)
    return {name: value for name, value in flat.items() if name != "until" or value}


def _back_to_defaults(spec: Spec, params: Mapping[str, Any], made: Provenance) -> dict[str, dict[str, Any]]:
    variants: dict[str, dict[str, Any]] = {
        f"until {stage}": {"until": stage} for stage in list(made.settings)[-2:-1] if not spec.start_from
    }
    for name, options, needs in space.ranges(spec.space):
        if params.get(name, options.default) != options.default and name.partition(".")[0] in made.settings:
            plain = name
            for group, branch in reversed(needs.items()):
                plain = group + plain.removeprefix(f"{group}.{branch}")
            change = {plain: options.default} if needs else _resolved(spec, {name: options.default})
            variants[f"{name}={options.default}"] = change
    return variants


def _at(values: Any, name: str) -> Any:
    for key in name.split("."):
        values = values[key]
    return values
