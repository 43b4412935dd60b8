"""A GDP agent and its checkpoint: the tracker, the restaurants, the policy and the templates."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from tcup.data.acts.corpus import (
    NAMES,
    ActCorpus,
    Action,
    Dialogue,
    DialogueState,
    Kind,
    Venues,
    naming_the_key,
    turns_of,
    words,
)
from tcup.errors import InputError
from tcup.gdp.inputs import Context, Cues, Lexicon, contexts_of, facts, padded
from tcup.gdp.policies import ActSetPolicy, GenerativePolicy, Policy, SingleActPolicy
from tcup.gdp.settings import Architecture
from tcup.gdp.tracker import Encoding, Tracker, reading_of
from tcup.nets.checkpoint import DESCRIPTION, load_description, load_weights, save_model
from tcup.nets.runtime import repeatable
from tcup.nets.sentences import ENCODER, SentenceEncoder, copy_encoder
from tcup.scoring.acts import Answer

POLICIES: dict[str, type[Policy]] = {"gdp": GenerativePolicy, "e2ecm": ActSetPolicy, "cdm": SingleActPolicy}
_BATCH = 128
_KIND = "gdp"
_SENTENCE_SCALE = 0.15
"""So that a vector is about as long as the cues are."""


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


def _likeness(first: Action, second: Action) -> float:
    """The Jaccard similarity of two actions' items and acts."""
    one, other = ({*action, *(item.act for item in action)} for action in (first, second))
    return len(one & other) / max(len(one | other), 1)


class Agent(nn.Module):
    """Tracks a turn's state, chooses an action, and words it with a template."""

    def __init__(
        self,
        kind: Kind,
        sizes: Architecture,
        lexicon: Lexicon,
        cues: Cues,
        templates: Templates,
        venues: Venues | None,
        sentences: SentenceEncoder | None = None,
    ) -> None:
        super().__init__()
        self.kind, self.sizes, self.sentences = kind, sizes, sentences
        self.lexicon, self.cues, self.templates, self.venues = lexicon, cues, templates, venues
        self.tracker = Tracker(lexicon, sizes)
        self.policy = POLICIES[sizes.policy](
            list(templates.responses), sizes, len(cues.names) + (sentences.width if sentences else 0)
        )
        self.seconds: dict[str, float] = defaultdict(float)
        """The CPU seconds that training has taken."""

    @classmethod
    def untrained(
        cls,
        corpus: ActCorpus,
        dialogues: Sequence[Dialogue],
        sizes: Architecture,
        sentences: SentenceEncoder | None = None,
    ) -> "Agent":
        """Words, cues and templates come from `dialogues` alone."""
        if sizes.user_text == "recognised" and corpus.kind != "dstc2":
            raise InputError("sl.user_text: only DSTC2 has a speech recogniser's guesses")
        templates = Templates.mine(dialogues, POLICIES[sizes.policy].view)
        lexicon = Lexicon.learn(dialogues, sizes.user_text, sizes.min_count)
        venues = Venues(corpus.venues) if corpus.kind == "dstc2" else None
        turns = zip(contexts_of(dialogues, sizes.user_text), turns_of(dialogues), strict=True)
        cues = Cues()
        if sizes.cues == "all":
            cues = Cues.learn(facts(context, turn.state, venues) for context, turn in turns)
        return cls(corpus.kind, sizes, lexicon, cues, templates, venues, sentences)

    @property
    def device(self) -> torch.device:
        return self.tracker.embedding.weight.device

    def cue_vectors(self, contexts: Sequence[Context], states: Sequence[DialogueState]) -> Tensor:
        cues = self.cues.vectors(
            facts(c, state, self.venues) for c, state in zip(contexts, states, strict=True)
        )
        if self.sentences is None:
            return cues
        vectors = self.sentences([each.user for each in contexts], self.device).cpu()
        return torch.cat([cues, _SENTENCE_SCALE * vectors], dim=1)

    def cost(self) -> dict[str, float]:
        """The parameters, and the CPU seconds of each stage up to this checkpoint."""
        parts = {"parameters": self, "policy_parameters": self.policy}
        sizes = {name: sum(weights.numel() for weights in part.parameters()) for name, part in parts.items()}
        return {
            **sizes,
            **{f"{name}_seconds": round(seconds, 2) for name, seconds in sorted(self.seconds.items())},
        }

    def track(self, contexts: Sequence[Context]) -> list[DialogueState]:
        with self._inference():
            return [state for batch in _batches(contexts) for state in self._track(batch)[2]]

    def answer(self, contexts: Sequence[Context]) -> list[Answer]:
        """Track each turn's state, and act on that state, right or wrong."""
        answers = []
        with self._inference():
            for batch in _batches(contexts):
                encoding, span, states = self._track(batch)
                cues = self.cue_vectors(batch, states).to(self.device)
                actions = self.policy.decide(
                    reading_of(encoding, self.tracker.follow(encoding, span), span, cues)
                )
                answers += [Answer(s, a, self.templates[a]) for s, a in zip(states, actions, strict=True)]
        return answers

    def _track(self, contexts: Sequence[Context]) -> tuple[Encoding, Tensor, list[DialogueState]]:
        encoding = self.tracker.encode(
            padded([self.lexicon.encode_context(c) for c in contexts]).to(self.device)
        )
        span = self.tracker.decode(encoding)
        states = [self.lexicon.decode_state(ids, c) for ids, c in zip(span.tolist(), contexts, strict=True)]
        return encoding, span, states

    @contextmanager
    def _inference(self) -> Iterator[None]:
        self.eval()
        with torch.no_grad(), repeatable():
            yield


def _batches(contexts: Sequence[Context]) -> list[Sequence[Context]]:
    return [contexts[start : start + _BATCH] for start in range(0, len(contexts), _BATCH)]


def check_corpus(agent: Agent, corpus: ActCorpus) -> None:
    if agent.kind != corpus.kind:
        raise InputError(
            f"--data: this is {NAMES[corpus.kind]}, but the checkpoint is for {NAMES[agent.kind]}"
        )


@dataclass(frozen=True)
class _Description:
    """What a checkpoint holds beside the weights."""

    corpus: Kind
    architecture: Architecture
    words: list[str]
    writable: int
    cues: list[str]
    templates: list[tuple[Action, str]]
    greeting: str
    venues: list[dict[str, str]] | None
    seconds: dict[str, float]


_LAYOUT = TypeAdapter(_Description)


def save_agent(agent: Agent, folder: Path) -> None:
    description = _Description(
        agent.kind,
        agent.sizes,
        agent.lexicon.known,
        agent.lexicon.writable,
        agent.cues.names,
        list(agent.templates.responses.items()),
        agent.templates.greeting,
        agent.venues.all if agent.venues else None,
        agent.seconds,
    )
    if agent.sentences:
        copy_encoder(agent.sentences.folder, folder)
    save_model(folder, _KIND, agent, _LAYOUT.dump_python(description, mode="json"))


def load_agent(folder: Path) -> Agent:
    with naming_the_key(str(folder / DESCRIPTION)):
        stored = _LAYOUT.validate_python(load_description(folder, _KIND))
    source = stored.architecture.pretrained_encoder
    agent = Agent(
        stored.corpus,
        stored.architecture,
        Lexicon(stored.words, stored.writable),
        Cues(stored.cues),
        Templates(dict(stored.templates), stored.greeting),
        None if stored.venues is None else Venues(stored.venues),
        SentenceEncoder(folder / ENCODER, source.revision) if source else None,
    )
    agent.seconds.update(stored.seconds)
    load_weights(folder, agent)
    return agent
