"""Reads a system's responses and the references for BLEU, in the form that the standard evaluator takes."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from tcup.data.multiwoz.corpus import SPLITS, Corpus, Labels
from tcup.data.multiwoz.layout import dialogue_id
from tcup.data.multiwoz.state import BeliefState, domain_name, spell_state
from tcup.data.multiwoz.values import DONT_CARE, slot_value
from tcup.data.store import cached, digest
from tcup.documents import parse_json, read_json, read_text
from tcup.errors import InputError
from tcup.scoring.bleu import bleu_tokens
from tcup.scoring.multiwoz.checks import text_warnings
from tcup.scoring.multiwoz.normalisation import normalise_response, typewritten

# By their letters alone. `none` is not here: to the standard evaluator it is a value that no venue has.
_NO_CONSTRAINT = {
    **dict.fromkeys(("dontcare", "donotcare", "doesntcare", "doesnotcare", "doesntmatter", "any"), DONT_CARE),
    **dict.fromkeys(("notmentioned", "notgiven"), ""),
}


@dataclass(frozen=True)
class Predictions:
    """A system's turns, in the order of the corpus."""

    lengths: dict[str, int]
    """The number of turns of each dialogue."""
    responses: list[str]
    states: list[BeliefState] | None
    active_domains: list[list[str]] | None
    warnings: list[str]


def by_dialogue(document: Any, origin: str) -> dict[str, list[Any]]:
    """A JSON object with a list for each dialogue, under ids in one spelling."""
    if not isinstance(document, dict) or not document:
        raise InputError(f'{origin}: expected a list of turns for each dialogue, as in {{"sng0073": [...]}}')
    dialogues = {}
    for key, turns in document.items():
        if (name := dialogue_id(key)) in dialogues:
            raise InputError(f"{origin}: duplicate dialogue {key!r}: another key also means {name!r}")
        if not isinstance(turns, list):
            raise InputError(f"{origin}: dialogue {key!r} must be a list with an item for each system turn")
        dialogues[name] = turns
    return dialogues


def read_dialogues(path: Path) -> dict[str, list[dict[str, Any]]]:
    """Each dialogue's checked turns. This needs no corpus, so a bad file is refused before one is read."""
    dialogues = by_dialogue(read_json(path), str(path))
    for name, turns in dialogues.items():
        for index, turn in enumerate(turns):
            try:
                turns[index] = _read_turn(turn)
            except InputError as error:
                raise InputError(f"{path}: dialogue {name!r}, turn {index + 1}: {error}") from None
    return dialogues


def align(
    dialogues: dict[str, list[dict[str, Any]]], origin: str, corpus: Corpus, split: str, allow_short: bool
) -> Predictions:
    """Set what `read_dialogues` gave against a split."""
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

    def column(key: str) -> Any:
        return [turn[key] for turn in turns] if all(key in turn for turn in turns) else None

    warnings = [*_coverage_warnings(lengths, expected, split), *_turn_warnings(turns)]
    return Predictions(lengths, column("response"), column("state"), column("active_domains"), warnings)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise InputError("the response must be text")
    return value


def _domains(value: Any) -> list[str]:
    domains = [value] if isinstance(value, str) else value
    if not isinstance(domains, list) or not all(isinstance(domain, str) for domain in domains):
        raise InputError('active_domains must be a list such as ["hotel"]')
    return [domain_name(name) for text in domains for name in re.findall(r"[^\s,;+|\[\]]+", text)]


def _value(slot: str, value: str) -> str:
    return _NO_CONSTRAINT.get(re.sub(r"[\W_]", "", value := slot_value(slot, typewritten(value))), value)


_FIELDS: dict[str, Callable[[Any], Any]] = {
    "response": _text,
    "state": lambda state: spell_state(state, _value),
    "active_domains": _domains,
}


def _read_turn(turn: Any) -> dict[str, Any]:
    if isinstance(turn, str):
        return {"response": turn}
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


def _coverage_warnings(lengths: dict[str, int], expected: dict[str, int], split: str) -> Iterable[str]:
    if missing := len(expected) - len(lengths):
        yield f"The file lacks {missing:,} of the {len(expected):,} {split} dialogues; only the others count."
    if cut := sum(expected[name] - length for name, length in lengths.items()):
        yield f"Turns missing from the ends of dialogues: {cut:,}."


def _turn_warnings(turns: list[dict[str, Any]]) -> Iterable[str]:
    for key, instead in (("state", "gold states"), ("active_domains", "estimated domains")):
        if 0 < (count := sum(key in turn for turn in turns)) < len(turns):
            yield f"Only {count:,} of {len(turns):,} turns have {key!r}, so all use the {instead}."
    # `text` is where `tcup evaluate --predictions` puts a whole system's words.
    for key in sorted({key for turn in turns for key in turn} - {*_FIELDS, "text"})[:5]:
        meant = _meant(key)
        yield f"The key {key!r} is ignored" + (f"; did you mean {meant!r}?" if meant else ".")


_CACHE_KEY = "references-2"


def prepared_references(corpus: Corpus, split: str, path: Path | None) -> tuple[str, dict[str, list[str]]]:
    """A key for the references, and each dialogue's as BLEU's tokens. Without a file, the corpus's own."""
    text = read_text(path) if path else None
    key = digest(_CACHE_KEY, [corpus.fingerprint, split] if text is None else text)

    def prepare() -> Iterator[tuple[str, list[str]]]:
        if text is None:
            dialogues = {labels.id: labels.references for labels in corpus.labels(split)}
        else:
            dialogues = by_dialogue(parse_json(text, str(path)), str(path))
        for name, responses in dialogues.items():
            if not all(isinstance(response, str) for response in responses):
                raise InputError(f"{path}: the references of {name} must be a list of texts")
            yield name, [bleu_tokens(normalise_response(response)) for response in responses]

    return key, dict(cached([key], prepare))


def reference_warnings(path: Path, labels: Sequence[Labels]) -> Iterator[str]:
    """For a file that has been found to cover these dialogues."""
    dialogues = by_dialogue(read_json(path), str(path))
    texts = [text for each in labels for text in dialogues[each.id][: len(each.references)]]
    return text_warnings(texts, [text for each in labels for text in each.references], "references")
