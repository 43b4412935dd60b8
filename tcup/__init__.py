"""Train latent-action dialogue policies and trade task success against language quality."""

import importlib
from typing import Any

# Each name is imported when it is first used, so that `import tcup` and `tcup --help` stay quick.
_EXPORTS = {
    "tcup.api.ablation": ["ablate"],
    "tcup.api.checkpoints": ["evaluate", "load"],
    "tcup.api.cluster": ["check_cluster"],
    "tcup.api.data": ["data_info", "download"],
    "tcup.api.front": ["pareto"],
    "tcup.api.latents": ["latents"],
    "tcup.api.picking": ["pick"],
    "tcup.api.report": ["report"],
    "tcup.api.results": ["status"],
    "tcup.api.score": ["score"],
    "tcup.api.sweeps": ["plan_sweep", "run_sweep", "train"],
    "tcup.api.tracking": ["sync"],
    "tcup.cache": ["cache_folder"],
    "tcup.protocol.resamples": ["write_resamples"],
    "tcup.protocol.stage": ["Context", "Stage"],
    "tcup.protocol.trainable": [
        "Audit",
        "Breakdown",
        "Data",
        "Evaluation",
        "Latents",
        "Trainable",
        "Transcript",
    ],
    "tcup.errors": ["InputError", "TcupError"],
    "tcup.protocol.settings": ["Settings"],
    "tcup.execution.interrupts": ["Interrupted"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tcup' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
