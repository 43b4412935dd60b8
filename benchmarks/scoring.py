"""The scorer's fast paths beside their plain forms, in CPU seconds.

    python benchmarks/scoring.py PREDICTIONS --data PATH [--references FILE] [--beside COMMAND]
    python benchmarks/scoring.py --quick

PREDICTIONS must cover the test split. COMMAND is another evaluator; it gets that file as its last argument.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import sacrebleu

from tcup.data.demo import demo_archive
from tcup.data.multiwoz import prepare_corpus
from tcup.scoring.bleu import bleu_counts, bleu_tokens
from tcup.scoring.multiwoz.normalisation import evenly_spaced, normalise_response, through_moses
from tcup.scoring.predictions import align, read_dialogues
from tcup.scoring.scorer import Scorer


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The mean CPU time of this process and of those that it waits for."""

    def now() -> float:
        return time.process_time() + os.times().children_user + os.times().children_system

    started = now()
    for _ in range(repeats):
        work()
    return (now() - started) / repeats


def show(what: str, fast: float, plain: float | None = None) -> None:
    beside = f"{1000 * plain:10.1f} ms {plain / fast:6.1f}x" if plain else ""
    print(f"{what:58}{1000 * fast:9.2f} ms{beside}")


def measure(options: argparse.Namespace) -> None:
    corpus = prepare_corpus(options.data)
    responses = align(
        read_dialogues(options.predictions), str(options.predictions), corpus, "test", False
    ).responses
    scorer = Scorer(corpus, "test", options.references)
    through_moses("Loads Moses.")
    show("Every metric of a split, responses not seen before", cpu_seconds(lambda: scorer.score(responses)))
    show("Every metric of a split, again", cpu_seconds(lambda: scorer.score(responses), 3))
    show(
        f"Inform and Success of {len(scorer.lengths):,} dialogues",
        cpu_seconds(lambda: scorer.judge(responses), 3),
    )

    said, human = (
        [normalise_response(text) for text in texts] for texts in (responses, corpus.split("test").responses)
    )
    distinct = set(said)
    show(
        f"Spacing of {len(distinct):,} distinct responses: shortcut, Moses",
        cpu_seconds(lambda: [evenly_spaced(text) for text in distinct]),
        cpu_seconds(lambda: [through_moses(text) for text in distinct]),
    )
    tokens = [[bleu_tokens(text) for text in texts] for texts in (said, human)]
    show(
        "BLEU: prepared references, sacreBLEU",
        cpu_seconds(lambda: bleu_counts(*tokens), 3),
        cpu_seconds(lambda: sacrebleu.corpus_bleu(said, [human])),
    )

    def run(*command: object) -> float:
        return cpu_seconds(lambda: subprocess.run([*map(str, command)], check=True, capture_output=True))

    ours = [sys.executable, "-m", "tcup", "score", options.predictions, "--data", options.data]
    ours += ["--references", options.references] if options.references else []
    run(*ours)  # fills the cache
    show(
        "tcup score, start-up included",
        run(*ours),
        options.beside and run(*options.beside, options.predictions),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions", type=Path, nargs="?")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--references", type=Path)
    parser.add_argument("--beside", type=shlex.split)
    parser.add_argument("--quick", action="store_true", help="score the humans of a small generated corpus")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.quick:
            options.data, options.predictions = demo_archive(100), Path(scratch, "human.json")
            human = {labels.id: labels.references for labels in prepare_corpus(options.data).labels("test")}
            options.predictions.write_text(json.dumps(human))
        elif not (options.predictions and options.data):
            parser.error("give PREDICTIONS and --data, or --quick")
        measure(options)


if __name__ == "__main__":
    main()
