"""Runs an agent: on a corpus's turns, to score it, and in a live dialogue."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
from pydantic import NonNegativeInt

from tcup.data.acts.corpus import (
    DONT_CARE,
    PLACEHOLDER,
    SEARCHABLE,
    Action,
    Dialogue,
    DialogueState,
    Item,
    Venue,
    action_text,
    fill,
    naming_the_key,
    ordered,
    turns_of,
    words,
)
from tcup.gdp.agent import Agent
from tcup.gdp.inputs import Context, Exchange, contexts_of
from tcup.protocol.stage import Settings
from tcup.scoring import acts
from tcup.scoring.acts import Answer

# The policy cannot learn these two: the state has no wish for another venue, and no goodbye is answered.
_ANOTHER = re.compile(r"\b(else|other|another|different|alternatives?|next one)\b")
_GOODBYE = re.compile(r"\b(bye|goodbye)\b")
_OFFER = Item("offer", "name", "[name]")
_CANNOT_FILL = "Sorry, could you put that another way?"


@dataclass(frozen=True)
class Results:
    """An agent's answer to each turn of some dialogues."""

    agent: Agent
    dialogues: Sequence[Dialogue]
    answers: Sequence[Sequence[Answer]]

    @classmethod
    def of(cls, agent: Agent, dialogues: Sequence[Dialogue]) -> "Results":
        """Each turn is answered from the gold previous state and the corpus's earlier system turns."""
        answers = iter(agent.answer(contexts_of(dialogues, agent.sizes.user_text)))
        return cls(agent, dialogues, [list(islice(answers, len(dialogue.turns))) for dialogue in dialogues])

    def __iter__(self) -> Iterator[tuple[Dialogue, Sequence[Answer]]]:
        return zip(self.dialogues, self.answers, strict=True)

    def statistics(self) -> np.ndarray:
        """A row of counts for each dialogue. `metrics_of` takes their sum."""
        rows = acts.statistics(turns_of(self.dialogues), list(chain.from_iterable(self.answers)))
        ends = np.cumsum([len(answers) for answers in self.answers])
        return np.stack([part.sum(0) for part in np.split(rows, ends[:-1])])

    def metrics_of(self, counts: np.ndarray) -> dict[str, float]:
        return acts.metrics(counts, self.agent.policy.has_parameters)

    def metrics(self) -> dict[str, float]:
        return self.metrics_of(self.statistics().sum(0))

    def own_state_bpra(self) -> float:
        """BPRA when the tracker reads its own previous state, so that a mistake carries over."""
        contexts = [contexts_of([dialogue], self.agent.sizes.user_text) for dialogue in self.dialogues]
        states = dict.fromkeys(range(len(contexts)), DialogueState())
        right = 0
        for turn in range(max(map(len, contexts))):
            going = {
                i: replace(contexts[i][turn], state=s) for i, s in states.items() if turn < len(contexts[i])
            }
            states = dict(zip(going, self.agent.track(list(going.values())), strict=True))
            right += sum(state == self.dialogues[i].turns[turn].state for i, state in states.items())
        return 100 * right / sum(map(len, contexts))

    def predictions(self) -> dict[str, list[dict[str, Any]]]:
        return {dialogue.id: [answer.as_json() for answer in answers] for dialogue, answers in self}


class Conversation:
    """A live dialogue, in which the agent reads its own earlier states and responses.

    A DSTC2 agent names real restaurants. A Frames agent's responses keep their placeholders.
    """

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.greeting = agent.templates.greeting
        self.restart()

    def restart(self) -> None:
        self.last = Answer(DialogueState(), (), self.greeting)
        self._prompt = self.greeting
        self._earlier: tuple[Exchange, ...] = ()
        self._venue: Venue | None = None

    @property
    def matches(self) -> list[Venue]:
        """The restaurants that fit the tracked state."""
        return self.agent.venues.matching(self.last.state) if self.agent.venues else []

    def say(self, user: str, results: int | None = None) -> Answer:
        """Answer the user's next turn. For Frames, `results` is the size of this turn's search result."""
        prompt = self._prompt
        if self.agent.kind == "frames":
            self._prompt = self._decide(user, results).response
        else:
            # The corpus is transcribed speech, which has no punctuation.
            spoken = " ".join(word for word in words(user) if word[0].isalnum())
            if _GOODBYE.search(spoken):
                self.restart()
                self.last = Answer(DialogueState(), (Item("bye"),), "Goodbye.")
                return self.last
            self._fill(self._decide(spoken, None), another=bool(_ANOTHER.search(spoken)))
        self._earlier += (Exchange(prompt, self.last.state, self.last.action),)
        return self.last

    def reply(self, user: str) -> dict[str, Any]:
        return self.say(user).as_json()

    def explain(self) -> dict[str, str]:
        state, action, _ = self.last
        return {"state": str(state), "matches": str(len(self.matches)), "acts": action_text(action) or "none"}

    def _decide(self, user: str, results: int | None) -> Answer:
        [self.last] = self.agent.answer(
            [Context(self.last.state, self._prompt, user, self._earlier, results)]
        )
        return self.last

    def _fill(self, answer: Answer, another: bool) -> None:
        """Make `last` this answer with real values. The user may have asked for `another` restaurant."""
        state = answer.state
        values = {slot: value for slot, value in state.constraints if value != DONT_CARE}
        action = self._truthful(answer.action, values)
        template = self.agent.templates[action]
        if any(item.act == "offer" for item in action):
            self._venue = self._choose(another and not state.requests)
            values = dict.fromkeys(PLACEHOLDER.findall(template), "not known") | self._venue
        if not set(PLACEHOLDER.findall(template)) <= set(values):
            template = _CANNOT_FILL
        self._prompt = fill(template, {slot: values[slot] for slot in SEARCHABLE if slot in values})
        self.last = Answer(state, action, fill(template, values))

    def _truthful(self, action: Action, wishes: dict[str, str]) -> Action:
        """The action, unless the database contradicts it.

        The corpus's system often misheard, and so denied what exists or offered what does not fit. A policy
        learns those mistakes.
        """
        acts, matches = {item.act for item in action}, len(self.matches)
        if not matches and acts & {"offer", "canthelp"}:
            return ordered(Item.of("canthelp", *wish) for wish in wishes.items()) or (Item("canthelp"),)
        already_offered = 1 if "canthelp.exception" in acts else 0  # "There is no other."
        if "canthelp" in acts and matches > already_offered:
            return ordered([_OFFER, *(Item.of("inform", *wish) for wish in wishes.items())])
        return action

    def _choose(self, another: bool) -> Venue:
        """The restaurant under discussion while it fits, unless the user asks for the next."""
        matches = self.matches
        if self._venue is None or self._venue not in matches:
            return matches[0]
        return matches[(matches.index(self._venue) + 1) % len(matches)] if another else self._venue


class _EarlierTurn(Settings):
    user: str
    results: NonNegativeInt | None = None


class _Given(_EarlierTurn):
    history: tuple[str | _EarlierTurn, ...] = ()


class TurnPolicy:
    """What `tcup.load` gives. It answers single turns, and keeps nothing between them."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    def respond(self, user: str, **context: Any) -> str:
        """The response to `user`, after the user's earlier turns in `history`.

        For Frames, `results` is the size of the search result, and an earlier turn may be
        `{"user": ..., "results": ...}`.
        """
        with naming_the_key("context"):
            given = _Given(user=user, **{key: value for key, value in context.items() if value is not None})
        conversation = Conversation(self.agent)
        for turn in given.history:
            if isinstance(turn, str):
                conversation.say(turn)
            else:
                conversation.say(turn.user, turn.results)
        return conversation.say(given.user, given.results).response
