"""Operators and host waits in one RL step, by the size of the pack. It needs no GPU.

    python benchmarks/pack_operators.py

It decodes as a GPU does, and to the longest length, which some response of a large pack always reaches.
On a GPU there are somewhat fewer operators, as torch's LSTM cell is fused there.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from tcup.data.demo import demo_corpus
from tcup.latent.greedy import FusedGreedyDecoder
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.settings import GaussianLatent, ReinforceSettings, SupervisedSettings
from tcup.latent.supervised import SupervisedTrainer
from tcup.nets.runtime import Runtime, Workers
from tcup.nets.vocabulary import END

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from operators import Operators

REWARDS = ("overlap_weight", "detail_weight", "variety_weight", "placeholder_cost", "repetition_cost")
SETTINGS = ReinforceSettings(
    credit="turn", kl_to="supervised", replay_fraction=0.3, **dict.fromkeys(REWARDS, 0.1)
)


def main() -> None:
    corpus, runtime = demo_corpus(100), Runtime.start(precision="fp32")
    small = SupervisedSettings(latent=GaussianLatent(size=8), embedding=8, encoder=8, hidden=8, head=8)
    with tempfile.TemporaryDirectory() as parent:
        SupervisedTrainer(small, corpus, 0, runtime, Workers()).save(Path(parent))
        print("trials  operators  for a trial  waits")
        for size in (1, 16, 256):
            trainer = ReinforceTrainer([SETTINGS] * size, Path(parent), corpus, runtime, Workers())
            trainer.decode = FusedGreedyDecoder(trainer.model.decoder)
            trainer.decode.bias[END] = -torch.inf
            with Operators() as operators:
                trainer.step(np.arange(SETTINGS.batch_size))
            calls = len(operators.calls)
            print(f"{size:6} {calls:10,} {calls / size:12,.1f} {operators.waits:6}")


if __name__ == "__main__":
    main()
