"""Scores one response for each turn of a split: Inform, Success, BLEU and richness."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tcup.data.corpus import Corpus, Labels, State
from tcup.data.store import cached
from tcup.errors import InputError
from tcup.scoring.bleu import ORDERS, bleu_counts, bleu_score, bleu_scores
from tcup.scoring.checks import reference_faults
from tcup.scoring.predictions import prepared_references, read_references
from tcup.scoring.success import DialogueResult, judge_dialogue, rules_of

_MSTTR_WINDOW = 50
_MARKS = re.compile(r"``|['.,?!)(%/\-_:;]")
_SPACES = re.compile(r"\s+")


class Richness:
    """Measures the variety of normalised responses. Each is added once, however many systems then say it."""

    def __init__(self, key_tags: Sequence[str]) -> None:
        self._key_tag = re.compile("|".join(key_tags) or "(?!)")
        self._numbers: dict[str, int] = {}
        self._words: list[np.ndarray] = []
        self._first_with_text: dict[str, int] = {}
        self._texts: list[int] = []
        self._key_tags: list[int] = []
        self._repeating: list[bool] = []

    def add(self, response: str) -> int:
        """Returns the response's number for `measure`. The numbers count up from 0."""
        # A space at either end leaves an empty word, which the standard evaluator counts.
        words = _SPACES.sub(" ", _MARKS.sub("", response)).lower().split(" ")
        triples = set(zip(words, words[1:], words[2:], strict=False))
        numbers = [self._numbers.setdefault(word, len(self._numbers)) for word in words]
        self._texts.append(self._first_with_text.setdefault(response, len(self._words)))
        self._words.append(np.array(numbers, np.int32))
        self._key_tags.append(len(self._key_tag.findall(response)))
        self._repeating.append(len(triples) < len(words) - 2 or any(a == b != "" for a, b in pairwise(words)))
        return len(self._words) - 1

    def measure(self, said: np.ndarray) -> dict[str, float]:
        """The standard evaluator's measures and the audit's, from the number of each turn's response.

        `repetition` is the percentage of responses with a word twice in a row, or a trigram twice.
        `effective_responses` is how many equally common responses would have the same entropy.
        """
        text = np.concatenate([self._words[number] for number in said.tolist()])
        unigrams, size = np.bincount(text), len(self._numbers)

        numbers, times = np.unique(said, return_counts=True)
        distinct = numbers.tolist()
        rows = [self._words[number] for number in distinct]
        words = np.concatenate(rows).astype(np.int64)
        owner = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
        pairs, within = words[:-1] * size + words[1:], owner[:-1] == owner[1:]
        bigrams, which = np.unique(pairs[within], return_inverse=True)
        uses = np.bincount(which, times[owner[1:][within]])
        trigrams = np.sort((pairs[:-1] * size + words[2:])[owner[:-2] == owner[2:]])
        by_text = np.bincount([self._texts[number] for number in distinct], times)
        return {
            "avg_length": len(text) / len(said),
            "entropy": _information(unigrams[unigrams > 0], len(text)) / len(text),
            "cond_entropy": _information(uses, unigrams[bigrams // size]) / len(text),
            "msttr": _msttr(text),
            "unigrams": int(np.count_nonzero(unigrams)),
            "bigrams": len(bigrams),
            "trigrams": int(np.count_nonzero(np.diff(trigrams, prepend=-1))),
            "key_placeholders": int(times @ [self._key_tags[number] for number in distinct]) / len(said),
            "repetition": 100 * int(times @ [self._repeating[number] for number in distinct]) / len(said),
            "effective_responses": 2 ** (_information(by_text[by_text > 0], len(said)) / len(said)),
        }


def richness(responses: Sequence[str], key_tags: Sequence[str]) -> dict[str, float]:
    reader = Richness(key_tags)
    numbers = {response: reader.add(response) for response in dict.fromkeys(responses)}
    return reader.measure(np.array([numbers[response] for response in responses]))


def _information(counts: np.ndarray, out_of: np.ndarray | int) -> float:
    """In bits. The sum is exact, so it does not depend on how the words were numbered."""
    return math.fsum(map(operator.mul, counts.tolist(), map(math.log2, (out_of / counts).tolist())))


def _msttr(text: np.ndarray) -> float:
    """The mean share of distinct words in consecutive windows."""
    window = min(_MSTTR_WINDOW, len(text))
    windows = np.sort(text[: len(text) // window * window].reshape(-1, window))
    return (int(np.count_nonzero(np.diff(windows))) + len(windows)) / windows.size


class Scorer:
    """Scores responses to one split. The references and labels are read once, for any number of calls."""

    def __init__(
        self,
        corpus: Corpus,
        split: str,
        references: Path | None = None,
        only: Mapping[str, int] | None = None,
    ) -> None:
        """`only` limits it to some dialogues, and each of those to a number of its first turns."""
        self.corpus, self.split, self.rules = corpus, split, rules_of(corpus)
        whole = corpus.split(split).lengths()
        self.lengths = {name: (only or whole)[name] for name in whole if name in (only or whole)}
        """The number of turns of each dialogue, in the order that responses must have."""
        self._offsets = np.cumsum([0, *self.lengths.values()])
        self.references_key, prepared = prepared_references(corpus, split, references, self.rules.tokens)
        self.references: list[str] = []
        """Each turn's, as BLEU's tokens."""
        for name, length in self.lengths.items():
            if (found := len(prepared.get(name, ()))) != whole[name]:
                raise InputError(
                    f"{references}: has {found} references for {name} of the {split} split, "
                    f"which has {whole[name]} system turns"
                )
            self.references += prepared[name][:length]
        if references:
            self._check_references(references)

    def _check_references(self, path: Path) -> None:
        def faults() -> list[str]:
            dialogues = read_references(path)
            texts = [text for name, length in self.lengths.items() for text in dialogues[name][:length]]
            return reference_faults(texts, self.human, self.rules)

        key = ["reference-faults-1", self.corpus.fingerprint, self.references_key, self.lengths]
        if found := list(cached(key, faults)):
            raise InputError(f"{path}: BLEU against these references would mislead. {' '.join(found)}")

    @cached_property
    def labels(self) -> list[Labels]:
        return [
            Labels(name, goals, states[:length], booked[:length], references[:length], domains[:length])
            for name, goals, states, booked, references, domains in self.corpus.labels(self.split)
            if (length := self.lengths.get(name))
        ]

    @cached_property
    def human(self) -> list[str]:
        """The corpus's own responses."""
        return [response for labels in self.labels for response in labels.references]

    def score(
        self,
        responses: Sequence[str],
        results: Sequence[DialogueResult] | None = None,
        failed: Sequence[Labels] = (),
    ) -> dict[str, float]:
        """Every metric: with gold states and estimated domains, unless `judge` gave other `results`.

        The dialogues in `failed` have no responses. They lower Inform, Success and BLEU.
        """
        totals = self.counts(responses, results).sum(axis=0) + self._failed_counts(failed)
        return self.scores(totals) | richness(list(map(self.rules.normalise, responses)), self.rules.key_tags)

    def counts(self, responses: Sequence[str], results: Sequence[DialogueResult] | None = None) -> np.ndarray:
        """[dialogues, 13]: what `scores` takes the sum of."""
        judged = results or self.judge(responses)
        outcomes = [(1, each.inform, each.success) if each.domains else (0, 0, 0) for each in judged]
        by_turn = bleu_counts(list(map(self.rules.tokens, responses)), self.references)
        return np.column_stack([outcomes, np.add.reduceat(by_turn, self._offsets[:-1])])

    def _failed_counts(self, dialogues: Sequence[Labels]) -> np.ndarray:
        """Their summed `counts`, if each response had its reference's length and no word right."""
        texts = [self.rules.tokens(text) for labels in dialogues for text in labels.references]
        bleu = bleu_counts(texts, texts).sum(axis=0)
        bleu[2 : 2 + ORDERS] = 0
        return np.array([sum(bool(each.goals) for each in dialogues), 0, 0, *bleu])

    def scores(self, totals: np.ndarray) -> dict[str, float]:
        """The headline scores of any set of dialogues, from the sum of their rows of `counts`."""
        inform, success = (100 * int(count) / (int(totals[0]) or 1) for count in totals[1:3])
        return self._headline(inform, success, bleu_score(totals[3:]))

    def many_scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        """`scores` of each row."""
        inform, success = 100 * totals[:, 1:3].T / np.maximum(totals[:, 0], 1)
        return self._headline(inform, success, bleu_scores(totals[:, 3:]))

    def _headline(self, inform: Any, success: Any, bleu: Any) -> dict[str, Any]:
        task = success if "inform" in self.rules.unmeasured else (inform + success) / 2
        scores = {"inform": inform, "success": success, "bleu": bleu, "combined": bleu + task}
        return {name: value for name, value in scores.items() if name not in self.rules.unmeasured}

    def judge(
        self,
        responses: Sequence[str],
        states: Sequence[State] | None = None,
        active_domains: Sequence[Sequence[str]] | None = None,
    ) -> list[DialogueResult]:
        """Each dialogue's result by domain. A system's own states or domains come one to a turn."""
        if len(responses) != self._offsets[-1]:
            raise InputError(f"got {len(responses):,} responses for {self._offsets[-1]:,} turns")
        bits = list(map(cache(self.rules.key_bits), responses))
        return [
            judge_dialogue(
                labels,
                bits[turns],
                self.rules,
                states and states[turns],
                active_domains and active_domains[turns],
            )
            for labels, turns in zip(self.labels, self.slices(), strict=True)
        ]

    def slices(self) -> list[slice]:
        """Where each dialogue's turns are among the responses."""
        return [slice(start, stop) for start, stop in pairwise(self._offsets.tolist())]
