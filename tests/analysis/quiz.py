"""A trainable with every optional part, whose results are known beforehand. It needs no torch.

A checkpoint is the pair (success, bleu). Of 200 questions, it gets the first `2 * success` right.
"""

import dataclasses
import json
import random
from pathlib import Path

import numpy as np

import tcup
from tcup import Audit, Breakdown, Latents, Transcript, write_resamples

QUESTIONS = 200
FAULTS = []
"""Whether each of the next RL stages fails."""
MARKUP = '</script><img src="picture.png" onerror="document.title=1"> <a href="page.html">$x^$</a> [/bold]'


class Study(tcup.Settings):
    script: tuple[tuple[float, float], ...] = ((50, 20),)
    """The checkpoint of each step."""
    resamples: bool = True
    luck: float = 0
    """How much of a seed's own luck is added to its success."""
    fails: bool = False


class Practice(Study):
    replay_fraction: float = 0
    kl_weight: float = 0
    note: str = ""
    adds: bool = False
    """Whether its success comes on top of its parent's."""


def rows(success, bleu):
    questions = np.arange(QUESTIONS)
    return np.column_stack([np.ones(QUESTIONS), questions < 2 * success, bleu + 5 * (-1) ** questions])


def scores(totals):
    success, bleu = 100 * totals[1] / totals[0], totals[2] / totals[0]
    return {"success": success, "bleu": bleu, "combined": success + bleu}


def learn(settings, parent, context):
    if settings.fails or (FAULTS and parent and FAULTS.pop(0)):
        raise RuntimeError(MARKUP)
    luck = settings.luck * random.Random(context.seed).random()
    for step, (success, bleu) in enumerate(settings.script, 1):
        if isinstance(settings, Practice):
            success, bleu = success + 20 * settings.replay_fraction, bleu + 10 * settings.kl_weight
            success += json.loads((parent / "pair.json").read_text())[0] if settings.adds else 0
        pair = [success + luck, bleu]

        def save(folder, pair=pair):
            (folder / "pair.json").write_text(json.dumps(pair))
            if settings.resamples:
                write_resamples(folder, Breakdown(rows(*pair), scores))

        context.report(step, scores(rows(*pair).sum(0)) | {"errors": 100 - pair[0]}, save)


class Quiz(tcup.Trainable):
    name = "quiz"
    stages = (tcup.Stage("sl", Study, learn, "bleu"), tcup.Stage("rl", Practice, learn, "combined"))
    objectives = {"success": "max", "bleu": "max"}  # noqa: RUF012

    def __init__(self):
        self.evaluated = []

    def prepare(self, source, settings):
        return tcup.Data(Path(__file__).parent, source.read_text() if source else "quiz", "quiz <corpus>")

    def evaluate(self, checkpoint, data, split, references=None):
        success, bleu = json.loads((checkpoint / "pair.json").read_text())
        self.evaluated.append((success, split))
        counts = rows(
            success - (split == "test"), bleu + (float(references.read_text()) if references else 0)
        )
        turns = [{"user": MARKUP, "response": "yes", "reference": "no"}]
        return tcup.Evaluation(
            scores(counts.sum(0)) | {"style": None if bleu > 19 else 1.0},
            {"cost": {"parameters": 2}},
            transcripts=lambda: [
                Transcript(f"q{n}", turns, [] if right else ["no phone"])
                for n, right in enumerate(counts[:, 1])
            ],
            breakdown=lambda: Breakdown(counts, scores),
            audit=lambda: Audit(
                {"noise": 20 - bleu}, ["It babbles."] * (bleu < 5), {"human": {"success": 91}}
            ),
        )

    def load(self, checkpoint):
        return Teller(json.loads((checkpoint / "pair.json").read_text())[0])

    def latents(self, checkpoint, data, split):
        """Two clusters, further apart the higher the success."""
        sides = np.arange(60) % 2
        points = (
            np.random.default_rng(0).normal(size=(60, 3))
            + sides[:, None] * self.load(checkpoint).success / 10
        )
        return Latents(
            points, {"domain": [("hotel", MARKUP)[side] for side in sides], "action": ["inform"] * 60}
        )

    def published(self, data):
        return {"Earlier <system>": {"success": 70, "bleu": 15}, "Other task": {"accuracy": 1}}


class Teller:
    def __init__(self, success):
        self.success = success

    def respond(self, user, **context):
        return f"{user}: {self.success:g}"


QUIZ = Quiz()


class Bare(Quiz):
    """Has none of the optional parts."""

    load, latents, published = tcup.Trainable.load, tcup.Trainable.latents, tcup.Trainable.published

    def evaluate(self, checkpoint, data, split, references=None):
        return tcup.Evaluation(super().evaluate(checkpoint, data, split).metrics)


class Whole(Quiz):
    """Gold inputs are worth 10 Success."""

    inputs = ("own", "gold")

    def evaluate(self, checkpoint, data, split, references=None, *, inputs="own"):
        success = super().evaluate(checkpoint, data, split).metrics["success"]
        return tcup.Evaluation({"success": success + 10 * (inputs == "gold")})


class Tenth(Quiz):
    def prepare(self, source, settings):
        return dataclasses.replace(super().prepare(source, settings), share=0.1)


class Blends(Quiz):
    """A blend lies on the line between its ends, with up to 1 more BLEU towards the middle."""

    def blender(self, parent, data):
        def blend(checkpoints, weights, into):
            ends = [json.loads((each / "pair.json").read_text()) for each in checkpoints]
            pair = (weights @ np.array(ends) + [0, 2 * min(weights)]).tolist()
            (into / "pair.json").write_text(json.dumps(pair))
            return scores(rows(*pair).sum(0))

        return blend


class Careless(Quiz):
    def blender(self, parent, data):
        return lambda checkpoints, weights, into: {"success": 1, "combined": 1}
