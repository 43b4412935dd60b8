"""Reads a system's responses and the references for BLEU, in the form that the standard evaluator takes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from tcup.data.corpus import SPLITS, Corpus, dialogue_id
from tcup.data.limits import limited_json, limited_text
from tcup.data.multiwoz.state import DONT_CARE, BeliefState, domain_name, slot_value, spell_state
from tcup.data.store import cached, digest
from tcup.errors import InputError
from tcup.files import parse_json, read_text
from tcup.scoring.multiwoz.normalisation import typewritten

Turn = TypeVar("Turn")

_MAX_FILE_TURNS = 1_000_000

# By their letters alone.
_NO_CONSTRAINT = {
    **dict.fromkeys(("dontcare", "donotcare", "doesntcare", "doesnotcare", "doesntmatter", "any"), DONT_CARE),
    **dict.fromkeys(("", "none", "null", "nil", "nan", "na", "empty", "unset", "unknown", "undefined"), ""),
    **dict.fromkeys(("notmentioned", "notgiven", "notspecified", "notset", "unspecified", "novalue"), ""),
}
# UniConv and GALAXY leave out their unset slots, and predict `none` as 1% of their values. Their published
# scores take it as a value that no venue has. A tracker that writes it for unset slots has far more.
_MOST_PREDICTED_NONES = 0.02

# Keys that surely stand for a field. Ignoring one would score the system with the gold states.
_OTHER_NAMES = {"state": re.compile(r"state|belief|bspn|dst|^bs$"), "active_domains": re.compile("domain")}


@dataclass(frozen=True)
class Predictions:
    """A system's turns, in the order of the corpus."""

    lengths: dict[str, int]
    """The number of turns of each dialogue."""
    responses: list[str]
    states: list[BeliefState] | None
    active_domains: list[list[str]] | None
    warnings: list[str]


def read_dialogues(path: Path) -> dict[str, list[dict[str, Any]]]:
    """Each dialogue's checked turns. This needs no corpus, so a bad file is refused before one is read."""
    return _read(path, _read_turn)


def read_references(path: Path) -> dict[str, list[str]]:
    return _read(path, _text)


def prepared_references(
    corpus: Corpus, split: str, path: Path | None, tokens: Callable[[str], str]
) -> tuple[str, dict[str, list[str]]]:
    """A key for the references, and each dialogue's as BLEU's tokens. Without a file, the corpus's own."""
    key = digest("references-2", corpus.fingerprint, read_text(path) if path else split)

    def prepare() -> Iterator[tuple[str, list[str]]]:
        given = read_references(path) if path else {each.id: each.references for each in corpus.labels(split)}
        return ((name, list(map(tokens, texts))) for name, texts in given.items())

    return key, dict(cached([key], prepare))


def _read(path: Path, read_turn: Callable[[Any], Turn]) -> dict[str, list[Turn]]:
    """A JSON object with a list of turns for each dialogue, under ids in one spelling."""
    document = parse_json(limited_json(read_text(path), str(path)), str(path))
    if not isinstance(document, dict) or not document:
        raise InputError(f'{path}: expected a list of turns for each dialogue, as in {{"sng0073": [...]}}')
    dialogues: dict[str, list[Turn]] = {}
    total = 0
    for key, turns in document.items():
        name = dialogue_id(key)
        if name in dialogues:
            raise InputError(f"{path}: duplicate dialogue {key!r}: another key also means {name!r}")
        if not isinstance(turns, list):
            raise InputError(f"{path}: dialogue {key!r} must be a list with an item for each system turn")
        total += len(turns)
        if total > _MAX_FILE_TURNS:
            raise InputError(f"{path}: too large: more than the limit of {_MAX_FILE_TURNS:,} turns")
        dialogues[name] = []
        for number, turn in enumerate(turns, 1):
            try:
                dialogues[name].append(read_turn(turn))
            except InputError as error:
                raise InputError(f"{path}: dialogue {name!r}, turn {number}: {error}") from None
    return dialogues


def align(
    dialogues: dict[str, list[dict[str, Any]]], origin: str, corpus: Corpus, split: str, allow_short: bool
) -> Predictions:
    """Check what `read_dialogues` gave against a split, and put it in the split's order."""
    expected = corpus.split(split).lengths()
    for name, turns in dialogues.items():
        if name not in expected:
            raise InputError(
                f"{origin}: dialogue {name!r} is not in the {split} split{_whereabouts(name, corpus)}"
            )
        short = 0 < len(turns) < expected[name]
        if len(turns) != expected[name] and not (short and allow_short):
            raise InputError(
                f"{origin}: dialogue {name!r} has too {'few' if len(turns) < expected[name] else 'many'} "
                f"turns: {len(turns)}, where the corpus has {expected[name]} system turns"
                + ("; --allow-short scores the turns that are there" if short else "")
            )
    lengths = {name: len(dialogues[name]) for name in expected if name in dialogues}
    turns = [turn for name in lengths for turn in dialogues[name]]
    responses = [turn["response"] for turn in turns]
    states, active_domains = (_column(dialogues, lengths, key, origin) for key in ("state", "active_domains"))

    warnings = []
    if cut := sum(expected[name] - length for name, length in lengths.items()):
        warnings.append(f"Turns missing from the ends of dialogues: {cut:,}.")
    # `text` is where `tcup evaluate --predictions` puts a whole system's words.
    if ignored := sorted({key for turn in turns for key in turn} - {*_FIELDS, "text"}):
        warnings.append(f"Keys that are ignored: {', '.join(repr(key[:40]) for key in ignored[:5])}.")
    values = Counter(value for state in states or () for slots in state.values() for value in slots.values())
    if states and values["none"] > _MOST_PREDICTED_NONES * values.total():
        states = list(map(_without_none, states))
    elif values["none"]:
        warnings.append(
            f"The states leave out their unset slots, so the {values['none']:,} values 'none' count as "
            "predictions that no venue matches, as on the leaderboard. If they mean unset, write null."
        )
    return Predictions(lengths, responses, states, active_domains, warnings)


def _column(
    dialogues: dict[str, list[dict[str, Any]]], lengths: dict[str, int], key: str, origin: str
) -> list[Any] | None:
    """Every turn's `key`, or None if no turn has it."""
    turns = {(name, number): turn for name in lengths for number, turn in enumerate(dialogues[name], 1)}
    lacking = [place for place, turn in turns.items() if key not in turn]
    if not lacking:
        return [turn[key] for turn in turns.values()]
    if len(lacking) < len(turns):
        name, number = lacking[0]
        raise InputError(
            f"{origin}: dialogue {name!r}, turn {number}: it has no {key!r}, though "
            f"{len(turns) - len(lacking):,} of the {len(turns):,} turns do; give it on every turn or on none"
        )
    for other in sorted({other for turn in turns.values() for other in turn}):
        if _OTHER_NAMES[key].search(other.lower()) or _meant(other) == key:
            raise InputError(f"{origin}: no turn has {key!r}; rename {other!r} to that, or remove it")
    return None


def _without_none(state: BeliefState) -> BeliefState:
    kept = {domain: {s: v for s, v in slots.items() if v != "none"} for domain, slots in state.items()}
    return {domain: slots for domain, slots in kept.items() if slots or not state[domain]}


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise InputError("the response must be text")
    return limited_text(value)


def _domains(value: Any) -> list[str]:
    domains = [value] if isinstance(value, str) else value
    if not isinstance(domains, list) or not all(isinstance(domain, str) for domain in domains):
        raise InputError('active_domains must be a list such as ["hotel"]')
    return [domain_name(name) for text in domains for name in re.findall(r"[^\s,;+|\[\]]+", text)]


def _value(slot: str, value: str) -> str:
    if value == "none":  # What it means depends on the whole file.
        return value
    value = slot_value(slot, typewritten(value))
    return _NO_CONSTRAINT.get(re.sub(r"[\W_]", "", value), value)


_FIELDS: dict[str, Callable[[Any], Any]] = {
    "response": _text,
    "state": lambda state: spell_state(state, _value),
    "active_domains": _domains,
}


def _read_turn(turn: Any) -> dict[str, Any]:
    if isinstance(turn, str):
        return {"response": _text(turn)}
    if not isinstance(turn, dict):
        raise InputError('a turn must look like {"response": "..."}')
    if "response" not in turn:
        near = [key for key in turn if _meant(key) == "response"]
        raise InputError("it has no 'response'" + (f"; did you mean that by {near[0]!r}?" if near else ""))
    return {
        key: _FIELDS[key](value) if key in _FIELDS else value
        for key, value in turn.items()
        if value is not None or key == "response"
    }


def _meant(key: str) -> str | None:
    """The field that a key is close to."""
    return next(iter(get_close_matches(key.lower(), _FIELDS, n=1, cutoff=0.75)), None)


def _whereabouts(name: str, corpus: Corpus) -> str:
    for split in SPLITS:
        if corpus.sizes[split]["dialogues"] and name in corpus.split(split).dialogue_ids:
            return f"; it is in the {split} split, so use --split {split}"
    return f", nor anywhere else in this {corpus.name} corpus"
