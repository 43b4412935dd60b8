"""An agent as a checkpoint folder that stands alone."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from tcup.data.acts.corpus import Action, Kind
from tcup.data.acts.records import naming_the_key
from tcup.data.acts.venues import Venues
from tcup.gdp.agent import Agent
from tcup.gdp.cues import Cues
from tcup.gdp.inputs import Lexicon
from tcup.gdp.settings import Architecture
from tcup.gdp.templates import Templates
from tcup.nets.checkpoint import DESCRIPTION, load_description, load_weights, save_model

_KIND = "gdp"


@dataclass(frozen=True)
class _Description:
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
    save_model(folder, _KIND, agent, _LAYOUT.dump_python(description, mode="json"))


def load_agent(folder: Path) -> Agent:
    with naming_the_key(str(folder / DESCRIPTION)):
        stored = _LAYOUT.validate_python(load_description(folder, _KIND))
    agent = Agent(
        stored.corpus,
        stored.architecture,
        Lexicon(stored.words, stored.writable),
        Cues(stored.cues),
        Templates(dict(stored.templates), stored.greeting),
        None if stored.venues is None else Venues(stored.venues),
    )
    agent.seconds.update(stored.seconds)
    load_weights(folder, agent)
    return agent
