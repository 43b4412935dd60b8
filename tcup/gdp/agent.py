"""The whole system: tracker, knowledge base, policy and templates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from tcup.data.acts.corpus import ActCorpus, Dialogue, DialogueState, Kind, turns_of
from tcup.data.acts.venues import Venues
from tcup.errors import InputError
from tcup.gdp.classifiers import ActSetPolicy, SingleActPolicy
from tcup.gdp.cues import Cues, facts
from tcup.gdp.generative import GenerativePolicy
from tcup.gdp.inputs import Context, Lexicon, contexts_of, padded
from tcup.gdp.policy import Policy
from tcup.gdp.settings import Architecture
from tcup.gdp.templates import Templates
from tcup.gdp.tracker import Encoding, Tracker, reading_of
from tcup.nets.runtime import repeatable
from tcup.scoring.acts.per_response import Answer

POLICIES: dict[str, type[Policy]] = {"gdp": GenerativePolicy, "e2ecm": ActSetPolicy, "cdm": SingleActPolicy}
_BATCH = 128


class Agent(nn.Module):
    def __init__(
        self,
        kind: Kind,
        sizes: Architecture,
        lexicon: Lexicon,
        cues: Cues,
        templates: Templates,
        venues: Venues | None,
    ) -> None:
        super().__init__()
        self.kind, self.sizes = kind, sizes
        self.lexicon, self.cues, self.templates, self.venues = lexicon, cues, templates, venues
        self.tracker = Tracker(lexicon, sizes)
        self.policy = POLICIES[sizes.policy](list(templates.responses), sizes, len(cues.names))
        self.seconds: dict[str, float] = defaultdict(float)
        """The CPU seconds that training has taken."""

    @classmethod
    def untrained(cls, corpus: ActCorpus, dialogues: Sequence[Dialogue], sizes: Architecture) -> "Agent":
        """Words, cues and templates come from `dialogues` alone."""
        if sizes.user_text == "recognised" and corpus.kind != "dstc2":
            raise InputError("sl.user_text: only DSTC2 has a speech recogniser's guesses")
        templates = Templates.mine(dialogues, POLICIES[sizes.policy].view)
        lexicon = Lexicon.learn(dialogues, sizes.user_text, sizes.min_count)
        venues = Venues(corpus.venues) if corpus.kind == "dstc2" else None
        turns = zip(contexts_of(dialogues, sizes.user_text), turns_of(dialogues), strict=True)
        cues = (
            Cues.learn(facts(c, turn.state, venues) for c, turn in turns) if sizes.cues == "all" else Cues()
        )
        return cls(corpus.kind, sizes, lexicon, cues, templates, venues)

    @property
    def device(self) -> torch.device:
        return self.tracker.embedding.weight.device

    def cue_vectors(self, contexts: Sequence[Context], states: Sequence[DialogueState]) -> Tensor:
        return self.cues.vectors(
            facts(c, state, self.venues) for c, state in zip(contexts, states, strict=True)
        )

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
