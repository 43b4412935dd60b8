"""What the tests of old releases measure. It uses only tcup's public names, so it runs on every release."""

import dataclasses
import inspect
import json
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace

import typer

import tcup
from tcup.cli import build_app

PROJECT = Path(__file__).parents[2]
LAYERS = dict.fromkeys(("embedding", "encoder", "hidden", "head"), 16)
TCUP = {
    "trainable": "tcup",
    "data": {"demo_dialogues": 100},
    "concurrency": 1,
    "sl": LAYERS
    | {"latent": {"kind": "gaussian", "size": 6}, "vocabulary": 150, "history": 1, "precision": "fp32"}
    | {"epochs": 12, "validate_every": 12, "batch_size": 32, "optimiser": "muon", "learning_rate": 0.03},
    "rl": {"epochs": 2, "batch_size": 16, "learning_rate": 0.003, "precision": "fp32", "credit": "turn"}
    | {"kl_weight": {"log_uniform": [1e-4, 1e-1]}, "replay_fraction": 0.3, "variety_weight": 0.1},
}
ABLATION = TCUP | {"seeds": 2, "variants": {"supervised": {"until": "sl"}, "both": {"rl.epochs": 1}}}
PACKED = TCUP | {
    "trials": 4,
    "keep": "front",
    "tracking": False,
    "resources": {"launcher": "local", "pack": 4},
}
SYSTEM = {
    "trainable": "end-to-end",
    "data": {"demo_dialogues": 100},
    "concurrency": 1,
    "tracking": False,
    "resources": {"launcher": "local"},
    "tracker": {"width": 16, "rounds": 1, "epochs": 8, "validate_every": 8, "batch_size": 32}
    | {"learning_rate": 0.02, "precision": "fp32"},
    "sl": {name: value for name, value in TCUP["sl"].items() if name != "history"},
    "rl": TCUP["rl"] | {"epochs": 1},
}
GDP_LAYERS = {"embedding": 8, "hidden": 16, "policy_hidden": 16, "learning_rate": 0.02}
GDP = {"trainable": "gdp", "sl": GDP_LAYERS | {"epochs": 4, "optimiser": "muon"}, "rl": {"epochs": 2}}
TURN = "i need a cheap restaurant in the north"

_SL = TCUP["sl"] | {"epochs": 3, "validate_every": 1, "learning_rate": 0.01}
_RL = {"epochs": 3, "batch_size": 16, "learning_rate": 0.003, "precision": "fp32", "replay_fraction": 0.3}
_LANGUAGE = {"overlap_weight": 0.3, "detail_weight": 0.05, "variety_weight": 0.2, "placeholder_cost": 0.01}
CURVES = {
    "sl gaussian": ("tcup", "sl", _SL),
    "sl categorical": (
        "tcup",
        "sl",
        _SL | {"latent": {"kind": "categorical", "variables": 4, "classes": 3}, "attention": True},
    ),
    "sl lite": ("tcup", "sl", _SL | {"elbo": "lite", "optimiser": "adamw"}),
    "rl turn": ("tcup", "rl", _RL | _LANGUAGE | {"credit": "turn", "kl_to": "supervised", "decay": True}),
    "rl dialogue": ("tcup", "rl", _RL | {"samples": 2, "length_cost": 0.01, "repetition_cost": 0.01}),
    "rl encoder": ("tcup", "rl", _RL | {"train": "encoder"}),
    "gdp sl": ("gdp", "sl", GDP["sl"]),
    "gdp classifier": ("gdp", "sl", GDP_LAYERS | {"epochs": 3, "policy": "cdm"}),
    "gdp rl": ("gdp", "rl", {"epochs": 3}),
}


def trainable(name):
    return entry_points(group="tcup.trainables")[name].load()


def loss_curve(name, folder):
    """The losses of one of CURVES, by epoch. `folder` holds a release's fixtures."""
    method_name, stage_name, given = CURVES[name]
    method = trainable(method_name)
    stage = next(stage for stage in method.stages if stage.name == stage_name)
    if method_name == "tcup":
        data = method.prepare(None, method.data_settings(**TCUP["data"]))
    else:
        data = method.prepare(folder / "dstc2", method.data_settings())
    if "precision" in stage.settings.model_fields:
        given = given | {"precision": "fp32"}
    curve = []

    def report(step, metrics, checkpoint=None, state=None):
        curve.append({key: value for key, value in metrics.items() if key.endswith(("loss", "kl"))})
        return True

    context = SimpleNamespace(
        data=data.folder,
        seed=7,
        rank=0,
        world_size=1,
        device="cpu",
        threads=1,
        resume=None,
        report=report,
        progress=lambda position: None,
    )
    parent = folder / f"{method_name}-checkpoint" if stage_name == "rl" else None
    stage.run(stage.settings(**given), parent, context)
    return curve


def signatures():
    """For each exported function, class and method: its parameters' names, kinds and defaults."""
    found = {}
    for name in tcup.__all__:
        exported = getattr(tcup, name)
        if inspect.isfunction(exported) or dataclasses.is_dataclass(exported):
            found[name] = _parameters(exported)
        else:
            members = vars(exported).keys() | getattr(exported, "__annotations__", {}).keys()
            found[name] = []
            for member in sorted(each for each in members if not each.startswith(("_", "model_"))):
                value = getattr(exported, member, None)
                found[f"{name}.{member}"] = _parameters(value) if inspect.isfunction(value) else []
    return found


def _parameters(function):
    return [
        [each.name, each.kind.name, _default(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def _default(value):
    if value is inspect.Parameter.empty:
        return "required"
    return repr(value) if isinstance(value, str | int | float | tuple | None) else "optional"


def commands(command=None, path="tcup"):
    """The flags of each command, and the names of its arguments in order."""
    command = command or typer.main.get_command(build_app())
    found = {path: [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{path} {name}")
    return found


def default_settings():
    """A stored spec that leaves a setting out relies on its default."""
    return {
        f"{name}.{stage.name}": stage.settings().model_dump(mode="json")
        for name in ("tcup", "gdp")
        for stage in trainable(name).stages
    }


def json_keys(folder, scratch):
    """The keys in what each command prints with --json, as dotted paths."""
    from tcup.data.demo import write_demo_archive

    sweep, checkpoint = folder / "finished", folder / "tcup-checkpoint"
    archive, said = scratch / "demo.zip", scratch / "said.json"
    write_demo_archive(archive, 100)
    results = {
        "status": tcup.status(sweep),
        "sweep": tcup.run_sweep(TCUP, out=sweep, trials=2),
        "dry run": tcup.plan_sweep(TCUP, out=sweep, trials=2),
        "train": tcup.train(TCUP, out=sweep),
        "pareto": tcup.pareto(sweep),
        "pick": tcup.pick(sweep, scratch / "picked", allow_flagged=True),
        "ablate": tcup.ablate(ABLATION, out=folder / "ablation"),
        "latents": tcup.latents(checkpoint),
        "report": tcup.report(sweep, scratch / "report.html", evaluate=False),
        "evaluate": tcup.evaluate(checkpoint, data=archive, predictions=said, failures=True),
        "evaluate gdp": tcup.evaluate(folder / "gdp-checkpoint", data=folder / "dstc2"),
        "score": tcup.score(said, archive),
        "data info": tcup.data_info(archive),
        "sync": tcup.sync(sweep),
        "cluster check": tcup.check_cluster(PROJECT / "examples" / "cluster.yaml", "demo"),
    }
    return {name: sorted(set(_paths(json.loads(json.dumps(result))))) for name, result in results.items()}


def _paths(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key != "params":  # Which settings a front's points differ in is data.
                yield from _paths(item, f"{path}.{key}")
