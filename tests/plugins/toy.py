"""A two-stage trainable from outside the package, without torch, that fails in any way on request."""

import errno
import itertools
import json
import math
import os
import random
import signal
import time
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

import tcup


class Gaussian(tcup.Settings):
    kind: Literal["gaussian"] = "gaussian"
    size: int = Field(8, ge=1)


class Categorical(tcup.Settings):
    kind: Literal["categorical"] = "categorical"
    variables: int = Field(4, ge=1)
    classes: int = Field(2, ge=2)


class Shared(tcup.Settings):
    epochs: int = Field(3, ge=1)
    pause: float = 0
    """Seconds for each step."""
    fault: Literal[
        "none", "raise", "memory", "nan", "omit", "silent", "hang", "die", "die_once", "evicted", "disk"
    ] = "none"
    """What goes wrong at the second step."""

    def active(self):
        return self.model_dump(mode="json", exclude={"pause"})


class Supervised(Shared):
    latent: Annotated[Gaussian | Categorical, Field(discriminator="kind")] = Gaussian()


class Reinforce(Shared):
    kl_weight: float = Field(0.01, ge=0)
    replay_fraction: float = Field(0.3, ge=0, le=1)
    script: tuple[tuple[float, float], ...] = ()
    """The success and bleu to report at each step, in place of learning."""
    fits: int = 10_000
    """The largest pack that does not run out of memory."""

    def active(self):
        return self.model_dump(mode="json", exclude={"pause", "fits"})


class Corpus(tcup.Settings):
    dialogues: int = 10


def scores(weights):
    success, bleu = weights
    return {"success": success, "bleu": bleu, "combined": success + bleu}


def descend(settings, weights, target, context):
    """Noisy steps with momentum, so that resuming needs the optimiser's and the generator's state.

    It yields after each step, so that a pack's trials can take turns.
    """
    noise, velocity, done = random.Random(context.seed), [0.0, 0.0], 0
    if context.resume:
        done = context.resume.step
        weights = json.loads((context.resume.checkpoint / "weights.json").read_text())
        velocity, (version, words, gauss) = json.loads((context.resume.state / "state.json").read_text())
        noise.setstate((version, tuple(words), gauss))
    for step in range(done + 1, settings.epochs + 1):
        time.sleep(settings.pause)
        pulls = [
            0.3 * (goal - weight) + noise.gauss(0, 0.05) for goal, weight in zip(target, weights, strict=True)
        ]
        velocity = [0.2 * speed + pull for speed, pull in zip(velocity, pulls, strict=True)]
        weights = [weight + speed for weight, speed in zip(weights, velocity, strict=True)]
        if script := getattr(settings, "script", None):
            weights = list(script[step - 1])
        metrics = scores(weights) | {"turns_per_second": 100.0 * step}
        if step == 2:
            metrics = go_wrong(settings.fault, metrics, context)
        saved = json.dumps(weights), json.dumps([velocity, noise.getstate()])
        if not context.report(
            step, metrics, writer("weights.json", saved[0]), writer("state.json", saved[1])
        ):
            return
        yield


def in_turns(descents):
    for _ in itertools.zip_longest(*descents):
        pass


def writer(name, text):
    return lambda folder: (folder / name).write_text(text)


def go_wrong(fault, metrics, context):
    if fault == "raise":
        raise RuntimeError("the toy [bold]broke[/bold]")
    if fault == "memory":
        bytearray(2**60)
    if fault == "hang":
        time.sleep(3600)
    if fault == "die" or (fault == "die_once" and not context.resume):
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "evicted" and not context.resume:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(3600)
    if fault == "disk" and not context.resume:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if fault == "omit":
        del metrics["success"]
    return metrics | {"success": math.nan} if fault == "nan" else metrics


def supervise(settings, parent, context):
    latent = settings.latent
    capacity = latent.size if latent.kind == "gaussian" else latent.variables * latent.classes
    in_turns([descend(settings, [0.0, 0.0], [60.0, 15 + math.log2(capacity)], context)])


def reinforce(settings, parent, context):
    in_turns([reinforcement(settings, parent, context)])


def reinforce_many(pack, parent, contexts):
    assert len({(each.seed, each.resume and each.resume.step) for each in contexts}) == 1
    descents = [
        reinforcement(settings, parent, context) for settings, context in zip(pack, contexts, strict=True)
    ]
    in_turns([*descents, outgrow_memory(pack)])


def outgrow_memory(pack):
    """After the first step, as when an optimiser's state appears."""
    if len(pack) > pack[0].fits:
        raise MemoryError
    yield


def reinforcement(settings, parent, context):
    if settings.fault == "silent":
        return
    success, bleu = json.loads((parent / "weights.json").read_text())
    freedom = 1 / (1 + 100 * settings.kl_weight)
    waste = (settings.replay_fraction - 0.4) ** 2
    yield from descend(
        settings,
        [success, bleu],
        [success + 50 * freedom - 60 * waste, bleu - 8 * freedom**2 - 8 * waste],
        context,
    )


class Echo:
    def __init__(self, weights):
        self.weights = weights

    def respond(self, user, **context):
        return f"{user} {self.weights}"


class Toy(tcup.Trainable):
    name = "toy"
    stages = (
        tcup.Stage(
            "sl", Supervised, supervise, select="bleu", steps=lambda settings: settings.epochs, gpu_share=0.5
        ),
        tcup.Stage(
            "rl",
            Reinforce,
            reinforce,
            select="combined",
            steps=lambda settings: settings.epochs,
            run_many=reinforce_many,
            pack_key=lambda settings: settings.epochs if settings.epochs != 7 else None,
            pack_bytes=lambda settings, parent, data: 1000,
        ),
    )
    objectives = {"success": "max", "bleu": "max"}  # noqa: RUF012
    data_settings = Corpus

    def prepare(self, source, settings):
        content = source.read_text() if source else f"generated-{settings.dialogues}"
        return tcup.Data(Path(__file__).parent, content, "toy corpus", demo=source is None)

    def evaluate(self, checkpoint, data, split, references=None):
        success, bleu = self.load(checkpoint).weights
        return tcup.Evaluation(
            scores([success - (split == "test"), bleu]), predictions=lambda: {"split": split}
        )

    def load(self, checkpoint):
        return Echo(json.loads((checkpoint / "weights.json").read_text()))


TRAINABLE = Toy()
