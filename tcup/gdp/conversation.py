"""Live turns: a stateless policy for any corpus, and a DSTC2 conversation about real restaurants."""

import re
from collections.abc import Mapping
from typing import Any

from tcup.data.acts.corpus import DONT_CARE, Item, State, ordered, state_of
from tcup.data.acts.records import naming_the_key
from tcup.data.acts.text import PLACEHOLDER, fill, words
from tcup.data.acts.venues import SEARCHABLE, Venue
from tcup.gdp.agent import Agent
from tcup.gdp.inputs import Context
from tcup.scoring.per_response import Answer
from tcup.settings import Settings

# The state does not hold these two wishes, and no system turn of the corpus answers a goodbye.
_ANOTHER = re.compile(r"\b(else|other|another|different|alternatives?|next one)\b")
_GOODBYE = re.compile(r"\b(bye|goodbye)\b")
_CANNOT_FILL = "Sorry, could you put that another way?"


class _GivenState(Settings):
    constraints: dict[str, str] = {}  # noqa: RUF012
    requests: tuple[str, ...] = ()


class _GivenContext(Settings):
    state: _GivenState = _GivenState()
    previous: str | None = None
    results: int | None = None


class TurnPolicy:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    def respond(self, user: str, **context: Any) -> str:
        """The response to `user`, with placeholders.

        `state` is the state before this turn, such as `{"constraints": {"food": "thai"}, "requests": []}`,
        `previous` is the system's last response, and for Frames `results` is the size of the search result.
        """
        with naming_the_key("context"):
            given = _GivenContext(**{key: value for key, value in context.items() if value is not None})
        previous = self.agent.templates.greeting if given.previous is None else given.previous
        state = state_of(given.state.constraints, given.state.requests)
        return self.agent.answer([Context(state, previous, user)], [given.results])[0].response


class Conversation:
    """A dialogue with a DSTC2 policy, which reads the state that it tracked itself."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.greeting = agent.templates.greeting
        self.restart()

    def restart(self) -> None:
        self.last = Answer(State(), (), self.greeting)
        self._prompt = self.greeting
        self._venue: Venue | None = None

    @property
    def matches(self) -> list[Venue]:
        """The restaurants that fit the tracked state."""
        return self.agent.venues.matching(self.last.state)

    def say(self, user: str) -> Answer:
        """Answer the user's next turn. A goodbye starts a new dialogue."""
        # The corpus is transcribed speech, which has no punctuation.
        spoken = " ".join(word for word in words(user) if word[0].isalnum())
        if _GOODBYE.search(spoken):
            self.restart()
            self.last = Answer(State(), (Item("bye"),), "Goodbye.")
            return self.last
        [self.last] = self.agent.answer([Context(self.last.state, self._prompt, spoken)], [None])
        state, action, template = self.last
        values: Mapping[str, str] = {slot: value for slot, value in state.constraints if value != DONT_CARE}
        if any(item.act == "offer" for item in action):
            self._venue = self._choose(another=bool(_ANOTHER.search(spoken)) and not state.requests)
            if self._venue:
                values = dict.fromkeys(PLACEHOLDER.findall(template), "not known") | self._venue
            else:
                # The corpus's system often misheard and offered what did not fit, and a policy learns that.
                action = ordered(Item.of("canthelp", slot, value) for slot, value in values.items())
                template = self.agent.templates[action]
        if not set(PLACEHOLDER.findall(template)) <= set(values):
            template = _CANNOT_FILL
        self._prompt = fill(template, {slot: values[slot] for slot in SEARCHABLE if slot in values})
        self.last = Answer(state, action, fill(template, values))
        return self.last

    def _choose(self, another: bool) -> Venue | None:
        """The restaurant under discussion while it fits, unless the user asks for the next."""
        matches = self.matches
        if self._venue is not None and self._venue in matches:
            return matches[(matches.index(self._venue) + another) % len(matches)]
        return matches[0] if matches else None
