"""A trainable whose result shows that no step was lost or repeated, and that every rank took part."""

import itertools
import json
import os
import tempfile
import time
from pathlib import Path

from tcup.protocol.stage import Settings, Stage
from tcup.protocol.trainable import Data, Evaluation, Trainable


class Leg(Settings):
    steps: int = 4
    rate: float = 0.5
    pause: float = 0.0
    stall_at: int | None = None
    """On its first attempt it never finishes this step."""
    stall_on: int | None = None
    """On this node it never finishes its last step."""
    last_rank_fails_at: int | None = None


def run_many(pack, parent, contexts):
    print("a line of the stage's own", flush=True)
    legs = [steps(settings, parent, context) for settings, context in zip(pack, contexts, strict=True)]
    for _ in itertools.zip_longest(*legs):
        pass


def steps(settings, parent, context):
    start = context.resume.checkpoint if context.resume else parent
    total = json.loads((start / "scores.json").read_text())["total"] if start else 0
    own = int((context.resume.state / "rank").read_text()) if context.resume else context.rank
    stride = int((context.data / "stride").read_text())
    first = context.resume.step + 1 if context.resume else 1
    node = int(os.environ.get("RELAY_NODE", 0))
    for step in range(first, settings.steps + 1):
        stalls = step == settings.stall_at and not context.resume
        time.sleep(3600 if stalls or (node, step) == (settings.stall_on, settings.steps) else settings.pause)
        if step == settings.last_rank_fails_at and context.rank == context.world_size - 1:
            raise ValueError("dropped the baton")
        total += over_ranks(stride * (own + 1), context)
        scores = {"total": total, "success": total * settings.rate, "bleu": 100 - total * settings.rate}
        if not context.report(
            step,
            scores | {"first_step": first, "nodes": over_ranks(node, context), "process": os.getpid()},
            lambda folder, scores=scores: (folder / "scores.json").write_text(json.dumps(scores)),
            lambda folder: (folder / "rank").write_text(str(own)),
        ):
            return
        yield


def over_ranks(number, context):
    if context.world_size == 1:
        return number
    import torch

    tensor = torch.tensor(number)
    torch.distributed.all_reduce(tensor)
    return tensor.item()


class Relay(Trainable):
    name = "relay"
    stages = tuple(
        Stage(name, Leg, select="success", steps=lambda leg: leg.steps, distributed=True, run_many=run_many)
        for name in ("sl", "rl")
    )
    objectives = {"success": "max", "bleu": "max"}  # noqa: RUF012

    def prepare(self, source, settings):
        folder = Path(os.environ.get("TCUP_CACHE") or tempfile.gettempdir(), "relay")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "stride").write_text("2")
        return Data(folder, "2", "relay")

    def evaluate(self, checkpoint, data, split, references=None):
        return Evaluation(json.loads((checkpoint / "scores.json").read_text()))
