"""The RL rewards, worked out one dialogue at a time from words, labels and the database."""

import math
from collections import Counter

import numpy as np

from tcup.scoring.multiwoz import ADDRESS, PHONE, POST, key_bits
from tcup.scoring.success import judge_dialogue, rules_of


def counted(row, order):
    return Counter(tuple(row[i : i + order]) for i in range(len(row) - order + 1))


def plain_overlap(row, reference):
    pairs = [(counted(row, order), counted(reference, order)) for order in (1, 2, 3, 4)]
    return np.mean([2 * (a & b).total() / max(a.total() + b.total(), 1) for a, b in pairs])


class PlainRewards:
    """`said` is one dialogue's responses, each a list of words."""

    def __init__(self, settings, corpus, vocabulary):
        self.settings, self.rules, self.turns = settings, rules_of(corpus), corpus.split("train")
        self.labels = list(corpus.labels("train"))
        self.human = [
            vocabulary.decode(vocabulary.encode(text.split()[:49])) for text in self.turns.responses
        ]
        self.written = Counter(trigram for words in self.human for trigram in counted(words, 3).elements())
        self.recent = Counter()

    def judge(self, dialogue, said):
        return judge_dialogue(
            self.labels[dialogue], [key_bits(" ".join(words)) for words in said], self.rules
        )

    def task(self, dialogue, said):
        results = self.judge(dialogue, said).domains.values()
        return np.mean([result.matched * (0.5 if result.missing else 1) for result in results] or [1])

    def shaping(self, dialogue, said, turn):
        settings, start, words = self.settings, self.turns.offsets[dialogue], said[turn]
        human, domain = self.human[start + turn], self.turns.domains[start + turn]
        on_topic = [
            word for i, each in enumerate(said) if self.turns.domains[start + i] == domain for word in each
        ]
        details = (key_bits(" ".join(on_topic)) & (ADDRESS | PHONE | POST)).bit_count()
        bits, trigrams = key_bits(" ".join(words)), counted(words, 3)
        new = sum(math.exp(-self.recent[each]) for each in trigrams.elements() if self.written[each] > 1)
        repeats = (
            trigrams.total() - len(trigrams) + sum(bool(key_bits(word)) for word in words) - bits.bit_count()
        )
        return (
            settings.detail_weight * details * (domain in ("attraction", "hotel", "restaurant"))
            + settings.overlap_weight * plain_overlap(words, human)
            + settings.variety_weight * new / max(trigrams.total(), 1)
            - settings.placeholder_cost * (bits & ~key_bits(" ".join(human))).bit_count()
            - settings.length_cost * abs(len(words) - len(human))
            - settings.repetition_cost * repeats
        )

    def remember(self, responses):
        faded = {each: uses * math.exp(-len(responses) / 7000) for each, uses in self.recent.items()}
        self.recent = sum((counted(words, 3) for words in responses), Counter(faded))
