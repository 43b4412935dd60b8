"""The speed-up of two one-thread workers over one, and the size of each step's gradient message.

    python benchmarks/data_parallel.py CHECKPOINT [--data PATH] [--steps 20]

It uses the paper's sizes and gloo on loopback, and needs two idle cores.
"""

import argparse
import os
import socket
import tempfile
import time
from pathlib import Path

import torch
from torch import distributed
from training import PAPER

from tcup.data.demo import demo_corpus
from tcup.data.multiwoz import load_corpus, prepare_corpus
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.settings import ReinforceSettings
from tcup.latent.supervised import SupervisedTrainer
from tcup.latent.trainer import LatentTrainer
from tcup.nets.runtime import Runtime, Workers


def seconds_per_step(trainer: LatentTrainer, workers: Workers, steps: int) -> float:
    trainer.workers = workers
    batches = (trainer.batches(0, 1) * steps)[:steps]
    for batch in batches:  # Compiles the kernels.
        trainer.step(batch)
    started = time.perf_counter()
    for batch in batches:
        trainer.step(batch)
    return (time.perf_counter() - started) / steps


def work(rank: int, data: Path, parent: Path, meeting: Path, steps: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # loopback
    distributed.init_process_group("gloo", init_method=meeting.as_uri(), rank=rank, world_size=2)
    corpus, runtime, both = load_corpus(data), Runtime.start(), Workers(rank, 2)
    trainers = {"SL": SupervisedTrainer(PAPER, corpus, 0, runtime, both)}
    for train in ("heads", "encoder"):
        trainer = ReinforceTrainer([ReinforceSettings(train=train)], parent, corpus, runtime, both)
        trainers[f"RL, {train}"] = trainer
    for name, trainer in trainers.items():
        distributed.barrier()
        two = seconds_per_step(trainer, both, steps)
        if rank == 0:
            one = seconds_per_step(trainer, Workers(), steps)
            megabytes = 4e-6 * sum(
                parameter.numel() for parameter in trainer.optimiser.param_groups[0]["params"]
            )
            print(f"{name}: {one:.3f} s on one, {two:.3f} s on two, {one / two:.2f}x, {megabytes:.1f} MB")
    distributed.barrier()
    distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkpoint", type=Path, help="a `multiwoz-paper` checkpoint for RL to start from")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    corpus = prepare_corpus(options.data) if options.data else demo_corpus(2000)
    with tempfile.TemporaryDirectory() as folder:
        arguments = (corpus.folder, options.checkpoint, Path(folder) / "meeting", options.steps)
        torch.multiprocessing.spawn(work, arguments, nprocs=2)


if __name__ == "__main__":
    main()
