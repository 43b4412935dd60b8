"""Turns a MultiWOZ archive into a prepared folder."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tcup.data.archive import Archive
from tcup.data.corpus import FORMAT, SPLITS, Goal, Labels, dialogue_id
from tcup.data.limits import MAX_TURNS, limited_text
from tcup.data.multiwoz.context import ContextEncoder
from tcup.data.multiwoz.corpus import Corpus, load_corpus
from tcup.data.multiwoz.database import Database
from tcup.data.multiwoz.delexicalise import Span, delexicalise_response, delexicalise_user
from tcup.data.multiwoz.layout import Layout, NeedsVersion21, expecting_multiwoz
from tcup.data.multiwoz.state import ANY_SLOT, DOMAINS, BeliefState, read_state, slot_name, without_dont_care
from tcup.data.multiwoz.versions import completed
from tcup.data.store import prepared_folder, write_lines
from tcup.errors import InputError

# Raise this with any change to tokens, features or labels: it is part of every corpus's fingerprint.
_READER = "multiwoz-2"

_GOAL_PARTS = {"info", "fail_info", "reqt", "book", "fail_book"}
_REQUESTS = ANY_SLOT | {
    "address",
    "cartype",
    "duration",
    "entrancefee",
    "phone",
    "postcode",
    "price",
    "trainid",
}
_MOST_UNREADABLE_TRAIN_GOALS = 0.01  # Nothing is scored on them. Validation and test may have none.


def prepare_corpus(source: Path) -> Corpus:
    """Read MultiWOZ 2.0 to 2.4 as downloaded, or ConvLab-2's copy, unless the cache has it already."""
    return prepared(source, _READER, lambda archive: Layout.of(archive).members(), _build)


def prepared(
    source: Path,
    kind: str,
    select: Callable[[Archive], list[str]],
    build: Callable[[Archive, Path, str], None],
) -> Corpus:
    """`prepared_folder`, for any form in which a user may give MultiWOZ."""
    source = Path(source).expanduser()
    if (source / "corpus.json").is_file():
        return load_corpus(source)
    if source.name == "data.json" and source.is_file():
        source = source.parent  # the split lists and databases lie beside it
    try:
        return load_corpus(prepared_folder(source, kind, select, build))
    except NeedsVersion21 as lack:
        return load_corpus(prepared_folder(completed(source, lack), kind, select, build))


def state_of(system_turn: Mapping[str, Any]) -> BeliefState:
    metadata = system_turn["metadata"]
    return read_state({domain: {**parts["semi"], **parts["book"]} for domain, parts in metadata.items()})


def _build(archive: Archive, folder: Path, fingerprint: str) -> None:
    layout = Layout.of(archive)
    rows = {domain: archive.json(name) for domain, name in layout.databases.items()}
    with expecting_multiwoz(f"{archive.source}: a database"):
        database = Database.from_rows(rows)
    acts = archive.json(layout.acts) if layout.acts else {}
    with expecting_multiwoz(f"{archive.source}: dialogue_acts.json"):
        acts = {dialogue_id(key): turns for key, turns in acts.items()}

    splits: dict[str, list[tuple[dict[str, Any], Labels]]] = {split: [] for split in SPLITS}
    faults: dict[str, list[str]] = {split: [] for split in SPLITS}
    for origin, split, name, content in layout.dialogues():
        with expecting_multiwoz(f"{origin}: dialogue {name}"):
            if len(content["log"]) > 1:
                splits[split].append(_read_dialogue(name, content, acts.get(name, {}), database))
                if fault := _goal_fault(content["goal"]):
                    faults[split].append(f"{origin}: the goal of {name} {fault}")
    for split, found in faults.items():
        if len(found) > (_MOST_UNREADABLE_TRAIN_GOALS * len(splits[split]) if split == "train" else 0):
            raise InputError(
                f"{found[0]}. Any response would meet what tcup cannot read of a goal, "
                f"and {len(found):,} of the {split} split's goals are like this"
            )
    if not any(splits.values()):
        raise InputError(f"{archive.source}: holds no dialogue with a system turn")

    database.save(folder / "database.json.gz")
    sizes = {}
    for split, dialogues in splits.items():
        write_lines(folder / f"{split}.turns.jsonl.gz", (turns for turns, _ in dialogues))
        write_lines(folder / f"{split}.labels.jsonl.gz", (labels for _, labels in dialogues))
        sizes[split] = {"dialogues": len(dialogues), "turns": sum(len(each.states) for _, each in dialogues)}
    demo = layout.demo_mark is not None
    name = "demo" if demo else "multiwoz"
    summary = {"format": FORMAT, "name": name, "demo": demo, "fingerprint": fingerprint, "sizes": sizes}
    (folder / "corpus.json").write_text(json.dumps(summary, indent=2))


def _read_dialogue(
    name: str, content: Mapping[str, Any], separate_acts: Mapping[str, Any], database: Database
) -> tuple[dict[str, Any], Labels]:
    """A dialogue's part of the columns of `Turns`, and its labels."""
    log = content["log"]
    if len(log) > MAX_TURNS:
        raise InputError(f"has more than the limit of {MAX_TURNS:,} turns")
    turns: dict[str, Any] = {"id": name}
    turns |= {column: [] for column in ("users", "responses", "features", "domains", "acts")}
    labels = Labels(name, _goals(content["goal"]), [], [], [])
    encoder = ContextEncoder(database)
    for number, (user, system) in enumerate(zip(log[::2], log[1::2], strict=False), 1):
        metadata, state = system["metadata"], state_of(system)
        booked = [domain for domain, parts in metadata.items() if parts["book"].get("booked")]
        acts = system.get("dialog_act", separate_acts.get(str(number)))
        acts = acts if isinstance(acts, dict) else None  # 2.0 writes "No Annotation"
        said, answer = limited_text(user["text"]), limited_text(system["text"])
        reference, target = delexicalise_response(answer, _spans(system, acts), database.lexicon)

        turns["users"].append(delexicalise_user(said, state, database.lexicon))
        turns["responses"].append(target)
        turns["features"].append(np.packbits(encoder.step(state, booked)).tobytes().hex())
        turns["domains"].append(encoder.active_domain)
        turns["acts"].append("+".join(sorted({act.rpartition("-")[2].lower() for act in acts or ()})))
        labels.states.append(without_dont_care(state))
        labels.booked.append(booked)
        labels.references.append(reference)
    return turns, labels


def _spans(turn: Mapping[str, Any], acts: Mapping[str, Any] | None) -> list[Span] | None:
    if "span_info" in turn:
        return [Span(*span) for span in turn["span_info"]]
    if acts is None:
        return None
    return [Span(act, slot, value) for act, pairs in acts.items() for slot, value in pairs]


def _goal_fault(goal: Mapping[str, Any]) -> str | None:
    """What the scorer would ignore in a goal, if anything. `message` and `topic` are no part of it."""
    for domain, wish in goal.items():
        if domain in DOMAINS and wish:
            unknown = wish.keys() - _GOAL_PARTS
            unknown |= set(read_state({domain: wish.get("info", {})}).get(domain, ())) - ANY_SLOT
            unknown |= set(map(slot_name, wish.get("reqt", ()))) - _REQUESTS
            if unknown:
                return f"has the unknown key {min(unknown)!r} under {domain}"
        elif isinstance(wish, dict) and wish.keys() & _GOAL_PARTS:
            return f"has the unknown domain {domain!r}; the domains are {', '.join(DOMAINS)}"
    return None if any(map(goal.get, DOMAINS)) else f"names none of the domains {', '.join(DOMAINS)}"


def _goals(goal: Mapping[str, Any]) -> dict[str, Goal]:
    wishes = {domain: wish for domain, wish in goal.items() if domain in DOMAINS and wish}
    constraints = read_state({domain: wish.get("info", {}) for domain, wish in wishes.items()})
    return {
        domain: Goal(constraints.get(domain, {}), list(map(slot_name, wish.get("reqt", ()))), "book" in wish)
        for domain, wish in wishes.items()
    }
