"""Live dialogues, in which a policy reads the state that it tracked and the turns that it took itself."""

import re
from typing import Any

from pydantic import NonNegativeInt

from tcup.data.acts.corpus import DONT_CARE, Action, DialogueState, Item, action_text, ordered
from tcup.data.acts.records import naming_the_key
from tcup.data.acts.text import PLACEHOLDER, fill, words
from tcup.data.acts.venues import SEARCHABLE, Venue
from tcup.gdp.agent import Agent
from tcup.gdp.inputs import Context, Exchange
from tcup.protocol.settings import Settings
from tcup.scoring.acts.per_response import Answer

# The state does not hold these two wishes, and no system turn of the corpus answers a goodbye.
_ANOTHER = re.compile(r"\b(else|other|another|different|alternatives?|next one)\b")
_GOODBYE = re.compile(r"\b(bye|goodbye)\b")
_OFFER = Item("offer", "name", "[name]")
_CANNOT_FILL = "Sorry, could you put that another way?"


class Conversation:
    """With a DSTC2 policy it is about real restaurants. With Frames, responses keep their placeholders."""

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
        """The corpus's system often misheard, and so denied what exists or offered what does not fit.
        A policy learns that, so here the database has the last word."""
        acts, matches = {item.act for item in action}, len(self.matches)
        if not matches and acts & {"offer", "canthelp"}:
            return ordered(Item.of("canthelp", *wish) for wish in wishes.items()) or (Item("canthelp"),)
        if "canthelp" in acts and matches > ("canthelp.exception" in acts):
            return ordered([_OFFER, *(Item.of("inform", *wish) for wish in wishes.items())])
        return action

    def _choose(self, another: bool) -> Venue:
        """The restaurant under discussion while it fits, unless the user asks for the next."""
        matches = self.matches
        if self._venue is not None and self._venue in matches:
            return matches[(matches.index(self._venue) + another) % len(matches)]
        return matches[0]


class _EarlierTurn(Settings):
    user: str
    results: NonNegativeInt | None = None


class _Given(_EarlierTurn):
    history: tuple[str | _EarlierTurn, ...] = ()


class TurnPolicy:
    """Answers single turns, and keeps nothing between them."""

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
        for turn in (_EarlierTurn(user=t) if isinstance(t, str) else t for t in (*given.history, given)):
            conversation.say(turn.user, turn.results)
        return conversation.last.response
