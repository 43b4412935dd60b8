"""What a whole RL trial of `multiwoz-cpu` costs, alone and in packs, beside plain PyTorch.

    python benchmarks/training.py [--data PATH] [--device cuda] [--packs 4 8] [--quick]

Without --data it uses the demo corpus. On a CPU it runs one thread and counts CPU seconds. A trial includes
its validations and checkpoints, but not the start of Python. The first trial of a parent also prepares what
the later ones share. Plain PyTorch takes --plain-steps, scaled to a whole trial's, and does not validate.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from plain_pytorch import PlainReinforce, PlainSupervised

from tcup.data.demo import demo_corpus
from tcup.data.multiwoz import Corpus, prepare_corpus
from tcup.latent.model import LatentActionModel
from tcup.latent.settings import ReinforceSettings, SupervisedSettings
from tcup.latent.supervised import SupervisedTrainer
from tcup.nets.runtime import Runtime, Workers
from tcup.scoring.audit import reference_rows
from tcup.scoring.scorer import Scorer
from tcup.scoring.success import success_tables
from tcup.spec.loading import load_spec
from tcup_trainables.latent_action import reinforce

FAMILIES = ["gaussian", "categorical"]
QUICK = {"epochs": 1, "parent_epochs": 1, "packs": [2], "plain_steps": 1}
QUICK_SIZES = {"embedding": 16, "encoder": 16, "hidden": 32, "head": 32}


def seconds(work: Callable[[], object], device: str) -> float:
    def now() -> float:
        if device == "cpu":
            return time.process_time()
        torch.cuda.synchronize(device)
        return time.perf_counter()

    started = now()
    work()
    return now() - started


def seconds_per_step(step: Callable[[np.ndarray], object], batches: list[np.ndarray], device: str) -> float:
    step(batches[0])  # Libraries set themselves up in it.
    return float(np.mean([seconds(partial(step, batch), device) for batch in batches]))


def train_parent(settings: SupervisedSettings, corpus: Corpus, options: Any, folder: Path) -> None:
    """Train it into `folder`, and print the speed of the supervised stage."""
    runtime = Runtime.start(options.device, 1, options.precision)
    trainer = SupervisedTrainer(settings, corpus, 0, runtime, Workers())
    for epoch in range(1, settings.epochs + 1):
        last_epoch = seconds(partial(trainer.run_epoch, 0, epoch), options.device)
    trainer.save(folder)
    plain = PlainSupervised(LatentActionModel.load(folder), trainer.data)
    step = seconds_per_step(plain.step, trainer.batches(0, 1)[: options.plain_steps], options.device)
    ours, theirs = trainer.turns / last_epoch, settings.batch_size / step
    print(f"Supervised turns a second: {ours:,.0f}, and {theirs:,.0f} in plain PyTorch", flush=True)


def trial_settings(default: dict[str, Any], trial: int) -> ReinforceSettings:
    """The default trial, and after it random points of the spec's ranges."""
    kl, replay, overlap, detail = np.random.default_rng(trial).random(4).tolist()
    drawn = {"kl_weight": 3e-5 * 100**kl, "replay_fraction": 0.6 * replay}
    drawn |= {"overlap_weight": 0.6 * overlap, "detail_weight": 0.1 * detail}
    return ReinforceSettings(**(default | drawn if trial else default))


def run_pack(
    default: dict[str, Any], size: int, seed: int, parent: Path, corpus: Corpus, device: str
) -> float:
    """Run the stage as a worker does, and give the seconds for each trial."""
    with tempfile.TemporaryDirectory() as out:

        def report(step: int, metrics: object, *writers: Callable[[Path], None]) -> bool:
            for write in writers:
                with tempfile.TemporaryDirectory(dir=out) as folder:
                    write(Path(folder))
            return True

        worker = {"rank": 0, "world_size": 1, "device": device, "threads": 1}
        context: Any = SimpleNamespace(
            data=corpus.folder,
            seed=seed,
            resume=None,
            report=report,
            progress=lambda position: None,
            **worker,
        )
        settings = [trial_settings(default, trial) for trial in range(size)]
        return seconds(partial(reinforce, settings, parent, [context] * size), device) / size


def compare(default: dict[str, Any], parent: Path, corpus: Corpus, options: Any) -> None:
    settings, dialogues = trial_settings(default, 0), corpus.sizes["train"]["dialogues"]
    trainer = PlainReinforce(LatentActionModel.load(parent), corpus, settings, torch.device(options.device))
    random = np.random.default_rng(0)
    batches = [random.permutation(dialogues)[: settings.batch_size] for _ in range(options.plain_steps)]
    steps = settings.epochs * math.ceil(dialogues / settings.batch_size)
    plain = steps * seconds_per_step(trainer.step, batches, options.device)

    def show(name: str, each: float) -> None:
        print(f"{name:22} {each:13.2f} {3600 / each:14,.0f} {plain / each:8.1f}", flush=True)

    print(f"{f'RL, {steps} steps':22} seconds/trial trials an hour  x plain")
    show("plain PyTorch", plain)
    runs = [("alone, first trial", 1), ("alone, later trial", 1)]
    runs += [(f"in a pack of {size}", size) for size in options.packs]
    # Each has its own seed. A trial that repeated an earlier one would find all its responses cached.
    for seed, (name, size) in enumerate(runs):
        show(name, run_pack(default, size, seed, parent, corpus, options.device))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="auto", choices=["auto", "fp32", "bf16"])
    parser.add_argument("--families", nargs="+", default=FAMILIES, choices=FAMILIES)
    parser.add_argument("--parents", nargs="+", type=Path, help="a supervised checkpoint for each family")
    parser.add_argument("--parent-epochs", type=int, default=2, help="without --parents")
    parser.add_argument("--epochs", type=int, default=6, help="of each RL trial")
    parser.add_argument("--packs", type=int, nargs="*", default=[4])
    parser.add_argument("--plain-steps", type=int, default=10)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    options = parser.parse_args()
    if options.parents and len(options.parents) != len(options.families):
        parser.error("--parents needs one checkpoint for each of --families")
    if options.quick:
        vars(options).update(QUICK)
    corpus = prepare_corpus(options.data) if options.data else demo_corpus(100 if options.quick else 2000)
    # These are built once for a corpus, and then read from the cache.
    success_tables(corpus, "train")
    reference_rows(Scorer(corpus, "validation"))
    Runtime.start(options.device, 1, options.precision)

    for index, family in enumerate(options.families):
        print(f"\n{family} latent, {corpus.name}, {options.device}, precision {options.precision}")
        recipe = load_spec("multiwoz-cpu").point({"sl.latent": family}).settings
        with tempfile.TemporaryDirectory() as folder:
            parent = options.parents[index] if options.parents else Path(folder)
            if not options.parents:
                changes = {"epochs": options.parent_epochs} | (QUICK_SIZES if options.quick else {})
                train_parent(SupervisedSettings(**dict(recipe["sl"]) | changes), corpus, options, parent)
            default = dict(recipe["rl"]) | {"epochs": options.epochs, "precision": options.precision}
            compare(default, parent, corpus, options)


if __name__ == "__main__":
    main()
