"""A trainable whose true score is known. The first stage's time and the second's noise are settings."""

import json
import random
import time

import tcup


class Parent(tcup.Settings):
    width: float = 0.5
    pause: float = 0


class Child(tcup.Settings):
    x: float = 0.5
    noise: float = 0
    jackpot: float = -1
    """With the sweep's own seed, a trial at this `x` scores far more than it should."""


def true_score(width, x):
    return -((x - 0.7) ** 2) - (width - 0.5) ** 2 / 10


def report(context, score, **content):
    context.report(1, {"score": score}, lambda folder: (folder / "it.json").write_text(json.dumps(content)))


def first(settings, parent, context):
    time.sleep(settings.pause)
    report(context, -9, width=settings.width)


def second(settings, parent, context):
    true = true_score(json.loads((parent / "it.json").read_text())["width"], settings.x)
    luck = random.Random(f"{context.seed} {settings.x}").gauss(0, settings.noise)
    luck += 0.5 * (settings.x == settings.jackpot and context.seed == FIRST_SEED.setdefault(0, context.seed))
    report(context, true + luck, true=true)


FIRST_SEED = {}


class Noisy(tcup.Trainable):
    name = "noisy"
    stages = (tcup.Stage("a", Parent, first, select="score"), tcup.Stage("b", Child, second, select="score"))
    objectives = {"score": "max"}  # noqa: RUF012

    def prepare(self, source, settings):
        return tcup.Data(tcup.__path__[0], "none", "none")

    def evaluate(self, checkpoint, data, split, references=None):
        return tcup.Evaluation({"score": json.loads((checkpoint / "it.json").read_text())["true"]})


TRAINABLE = Noisy()
