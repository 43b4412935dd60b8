"""Turns per second of each stage at the paper's sizes, beside plain PyTorch and the machine's matrix rate.

    python benchmarks/training.py [--data PATH] [--device cuda] [--precision fp32]

Without --data it uses the demo corpus. On a CPU it runs one thread and counts CPU time.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from plain_pytorch import PlainTrainer
from torch.utils.flop_counter import FlopCounterMode

from tcup.data.demo import demo_corpus
from tcup.data.multiwoz import prepare_corpus
from tcup.latent.model import LatentActionModel
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.settings import GaussianLatent, ReinforceSettings, SupervisedSettings
from tcup.latent.supervised import SupervisedTrainer
from tcup.latent.trainer import LatentTrainer
from tcup.nets.runtime import Runtime, Workers
from tcup.nets.training import Trainer

PAPER = SupervisedSettings(latent=GaussianLatent(size=200), encoder=300, hidden=300, head=300, attention=True)
WARM_UP_STEPS = 300
"""Of supervised training, so that RL decodes responses of a natural length."""


def seconds(work: Callable[[], Any], device: torch.device) -> float:
    def now() -> float:
        if device.type == "cpu":
            return time.process_time()
        torch.cuda.synchronize(device)
        return time.perf_counter()

    started = now()
    work()
    return now() - started


def matrix_rate(runtime: Runtime) -> float:
    """Operations per second in the product of two large square matrices."""
    side = 1024 if runtime.device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=runtime.device, dtype=runtime.dtype)
    return (
        2
        * side**3
        / min(seconds(lambda: [matrix @ matrix for _ in range(4)], runtime.device) / 4 for _ in range(5))
    )


def operations(work: Callable[[], Any]) -> int:
    in_place = {torch.ops.aten.addmm_: lambda _, a, b, **__: 2 * a[0] * a[1] * b[1]}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        work()
    return counter.get_total_flops()


def compare(
    name: str,
    ours: LatentTrainer,
    plain: Callable[..., None],
    turns_in: Callable[[np.ndarray], int],
    steps: int,
) -> None:
    """The two take the same batches in turn, so a busy spell slows both."""
    device = ours.runtime.device
    batches: Sequence[np.ndarray] = (ours.batches(0, 1) * 3 * steps)[: 3 * steps]
    for batch in batches[steps:]:  # Compiles the kernels.
        ours.step(batch)
    plain(batches[-1])
    times = np.array(
        [
            [seconds(lambda step=step, batch=batch: step(batch), device) for step in (ours.step, plain)]
            for batch in batches[:steps]
        ]
    )
    fast, slow = sum(map(turns_in, batches[:steps])) / times.sum(0)
    per_turn = operations(lambda: Trainer.step(ours, batches[0])) / turns_in(batches[0])
    share = fast * per_turn / matrix_rate(ours.runtime)
    print(f"{name:12} {fast:9,.0f} {slow:9,.0f} {fast / slow:7.1f} {share:12.0%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="auto", choices=["auto", "fp32", "bf16"])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--checkpoint", type=Path, help="a `multiwoz-paper` checkpoint, to skip the warm-up")
    options = parser.parse_args()
    corpus = prepare_corpus(options.data) if options.data else demo_corpus(2000)
    runtime = Runtime.start(options.device, 1, options.precision)
    print(f"{corpus.name}, {runtime.device}, {runtime.dtype}: {matrix_rate(runtime) / 1e9:,.0f} GFLOP/s")

    supervised = SupervisedTrainer(PAPER, corpus, 0, runtime, Workers())
    supervised.set_learning_rate(PAPER.learning_rate)
    with tempfile.TemporaryDirectory() as folder:
        parent = options.checkpoint or Path(folder)
        if not options.checkpoint:
            for batch in (supervised.batches(0, 0) * WARM_UP_STEPS)[:WARM_UP_STEPS]:
                supervised.step(batch)
            supervised.model.save(parent)

        print(f"{'turns/s':12} {'tcup':>9} {'plain':>9} {'ratio':>7} {'matrix rate':>12}")
        data, model = supervised.data, deepcopy(supervised.model).to(runtime.device)
        compare(
            "SL", supervised, PlainTrainer(model, data, corpus, [model]).supervised_step, len, options.steps
        )
        for train in ("heads", "encoder"):
            settings = ReinforceSettings(train=train, replay_fraction=0.3, learning_rate=1e-5)
            ours = ReinforceTrainer([settings], parent, corpus, runtime, Workers())
            ours.set_learning_rate(settings.learning_rate)
            model = LatentActionModel.load(parent).to(runtime.device)
            plain = PlainTrainer(model, data, corpus, [model.prior] + [model.encoder] * (train == "encoder"))
            compare(
                f"RL, {train}", ours, plain.reinforce_step, lambda b: data.sizes_of(b).sum(), options.steps
            )


if __name__ == "__main__":
    main()
