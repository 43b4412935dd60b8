"""Responses for actions, mined from the training turns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from tcup.data.acts.corpus import Action, Dialogue, turns_of
from tcup.data.acts.text import words


def _grams(text: str) -> set[tuple[str, ...]]:
    tokens = words(text)
    return {tuple(tokens[i : i + n]) for n in range(1, 5) for i in range(len(tokens) - n + 1)}


def _most_typical(responses: Counter[str]) -> str:
    """The response whose 1- to 4-grams have the best F1 against those of all of them, pooled."""
    grams = {response: _grams(response) for response in sorted(responses)}
    pool: Counter[tuple[str, ...]] = Counter()
    for response, count in responses.items():
        pool.update(dict.fromkeys(grams[response], count))
    mean_size = pool.total() / responses.total()
    return max(
        grams, key=lambda text: sum(pool[gram] for gram in grams[text]) / (len(grams[text]) + mean_size + 1)
    )


class Templates:
    """One response for each known action, the most frequent action first."""

    def __init__(self, responses: Mapping[Action, str], greeting: str = "") -> None:
        self.responses, self.greeting = dict(responses), greeting
        self._fallbacks: dict[Action, str] = {}

    @classmethod
    def mine(cls, dialogues: Sequence[Dialogue], view: Callable[[Action], Action]) -> "Templates":
        """`view` gives the part of an action that the policy can express."""
        said: dict[Action, Counter[str]] = defaultdict(Counter)
        for turn in turns_of(dialogues):
            said[view(turn.action)][turn.response] += 1
        [(greeting, _)] = Counter(dialogue.turns[0].prompt for dialogue in dialogues).most_common(1)
        by_frequency = sorted(said, key=lambda action: (-said[action].total(), action))
        return cls({action: _most_typical(said[action]) for action in by_frequency}, greeting)

    def __getitem__(self, action: Action) -> str:
        """An unseen action takes the response of the one that shares most of its acts and parameters."""
        if action in self.responses:
            return self.responses[action]
        if action not in self._fallbacks:
            self._fallbacks[action] = self.responses[max(self.responses, key=lambda a: _likeness(a, action))]
        return self._fallbacks[action]


def _likeness(first: Action, second: Action) -> float:
    one, other = ({*action, *(item.act for item in action)} for action in (first, second))
    return len(one & other) / max(len(one | other), 1)
