"""Words to numbers and back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat

PAD, UNKNOWN, START, END = range(4)
SPECIALS = ("<pad>", "<unk>", "<s>", "</s>")


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        """`words` starts with SPECIALS."""
        self.words = list(words)
        self._ids = {word: number for number, word in enumerate(self.words) if word not in SPECIALS}

    @classmethod
    def most_common(cls, counts: Counter[str], size: int, keep: Iterable[str] = ()) -> "Vocabulary":
        """The specials, every word of `keep`, then the commonest others up to `size` in all."""
        words = dict.fromkeys([*SPECIALS, *sorted(keep)])
        for word in sorted(counts, key=lambda word: (-counts[word], word)):
            if len(words) >= size:
                break
            words[word] = None
        return cls(list(words))

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, words: Iterable[str]) -> list[int]:
        return list(map(self._ids.get, words, repeat(UNKNOWN)))

    def decode(self, ids: Iterable[int]) -> list[str]:
        """The words up to the first END or PAD."""
        words = []
        for number in ids:
            if number in (END, PAD):
                break
            words.append(self.words[number])
        return words
