import json
import re

import pytest

from tcup.data.demo import demo_corpus
from tcup.data.multiwoz.state import SLOTS
from tcup.errors import InputError
from tcup.scoring.multiwoz import Scorer
from tcup.scoring.multiwoz.assessment import score
from tcup.scoring.multiwoz.success import estimated_domains

FIRST = "demo0085"


@pytest.fixture(scope="module")
def corpus():
    return demo_corpus(100)


@pytest.fixture
def human(corpus):
    return {labels.id: [{"response": text} for text in labels.references] for labels in corpus.labels("test")}


@pytest.fixture
def score_of(corpus, tmp_path):
    def run(document, encoding="utf-8", **options):
        (tmp_path / "p.json").write_text(json.dumps(document, indent=1), encoding, newline="\r\n")
        return score(tmp_path / "p.json", corpus.folder, **options)

    return run


def test_a_file_scores_exactly_as_in_training(corpus, human, score_of):
    expected = Scorer(corpus, "test").score([turn["response"] for turns in human.values() for turn in turns])
    result = score_of(human)
    assert {name: result[name] for name in expected} == expected
    assert (result["bleu"], result["demo"], result["warnings"]) == (pytest.approx(100), True, [])


def test_other_spellings_of_the_same_file(human, score_of):
    retyped = {f"{name.upper()}.json": [turn["response"] for turn in human[name]] for name in reversed(human)}
    assert score_of(retyped, "utf-16") == score_of(human)


def test_own_states_and_domains_count_only_when_every_turn_has_them(human, score_of):
    gold = score_of(human)["success"]
    for key, nothing in (("state", {}), ("active_domains", [])):
        own = {name: [turn | {key: nothing} for turn in turns] for name, turns in human.items()}
        assert score_of(own)["success"] == 0 < gold
        del own[FIRST][0][key]
        assert score_of(own)["success"] == gold
        assert f"turns have '{key}'" in score_of(own)["warnings"][0]


def test_what_is_missing_or_unknown_is_said(human, score_of):
    human.popitem()
    human[FIRST] = [{"response": "[colour] [colour]", "states": {}}]
    result = score_of(human, allow_short=True)
    assert (result["dialogues"], result["missing_dialogues"]) == (14, 1)
    expected = ["lacks 1 of the 15", "Turns missing", "did you mean 'state'", "2, such as '[colour]'"]
    assert all(part in warning for part, warning in zip(expected, result["warnings"], strict=True))


@pytest.fixture
def own(corpus):
    """A system that gives its states and active domains, and has them right."""
    return {
        labels.id: [
            {"response": text, "state": state, "active_domains": [name for name in domains if name]}
            for text, state, domains in zip(
                labels.references, labels.states, estimated_domains(labels.states), strict=True
            )
        ]
        for labels in corpus.labels("test")
    }


def rewritten(document, key, change):
    return {name: [turn | {key: change(turn[key])} for turn in turns] for name, turns in document.items()}


def flat(key):
    return lambda state: {key(d, slot): value for d, slots in state.items() for slot, value in slots.items()}


def padded(blank, domains=SLOTS):
    return lambda state: {
        domain: dict.fromkeys(SLOTS[domain], blank) | state.get(domain, {})
        for domain in [*state, *(each for each in domains if each not in state)]
    }


def placeholders(form):
    return lambda text: re.sub(r"\[(\w+)\]", form, text)


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("state", flat("{}-{}".format)),
        ("state", flat(lambda domain, slot: f"{domain}s_{slot}".upper())),
        ("state", lambda state: {d: flat("{}-{}".format)({d: slots}) for d, slots in state.items()}),
        ("state", lambda state: {d: {"semi": slots, "book": {"booked": []}} for d, slots in state.items()}),
        ("state", padded("")),
        ("state", padded("not_mentioned")),
        ("active_domains", lambda domains: " ".join(f"[{name.title()}s]" for name in domains) or "general"),
        ("response", placeholders(r"<\1>")),
        ("response", placeholders(r"{{ value_\1 }}")),
        ("response", placeholders(r"[Booking-\1]")),
        ("response", placeholders(r"SLOT_\1_1")),
        ("response", lambda text: "\ufeff" + text.replace("'", "\u2019").replace(" ", "\u00a0")),
    ],
)
def test_other_spellings_of_a_turn_score_the_same(own, score_of, key, change):
    clean = score_of(own)
    assert clean["success"] > 0 and not clean["warnings"]
    assert score_of(rewritten(own, key, change)) == clean


@pytest.mark.parametrize(
    ("key", "change", "warning"),
    [
        ("state", flat("{}x-{}".format), "Unknown domains in the states: .*'hotelx'"),
        ("state", flat("{}-{}x".format), "Unknown slots in the states: .*x'"),
        ("state", padded("none"), "no venue and no gold state has: .*'none'"),
        ("state", lambda state: {}, "only 0% of the gold states' values"),
        ("active_domains", lambda domains: [*domains, "hotle"], "Unknown domains in active.*'hotle'"),
        ("active_domains", lambda domains: [], "No turn has .*hotel"),
        ("response", lambda text: " ", "Empty responses"),
        ("response", placeholders("it"), "Far fewer responses have placeholders"),
        ("response", lambda text: text.replace("[phone]", "that"), r"corpus: \[phone\] 0 against \d+\. "),
        ("response", lambda text: text.replace("[phone]", "01223 350688"), "not delexicalised.*350688"),
        ("response", lambda text: f"{text} <colour> </s>", "count as words: .*'<colour>', '</s>'"),
        ("response", lambda text: text + "\u2019".encode().decode("cp1252"), "count as words"),
    ],
)
def test_what_cannot_be_read_is_named(own, score_of, key, change, warning):
    assert re.search(warning, "\n".join(score_of(rewritten(own, key, change))["warnings"]))


def test_references_are_read_and_checked_as_responses_are(corpus, human, score_of, tmp_path):
    def against(change):
        texts = {labels.id: list(map(change, labels.references)) for labels in corpus.labels("test")}
        (tmp_path / "r.json").write_text(json.dumps(texts))
        return score_of(human, references=tmp_path / "r.json")

    assert against(lambda text: placeholders(r"<\1>")(text).replace(" ", "\u202f")) == score_of(human)
    assert "Far fewer references have placeholders" in against(placeholders("it"))["warnings"][0]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([], "a list of turns for each dialogue"),
        ({FIRST: ["hello"]}, f"'{FIRST}' has too few turns: 1"),
        ({FIRST: ["hello"] * 50}, "too many turns"),
        ({FIRST: "hello"}, "must be a list"),
        ({FIRST: [], f"{FIRST.upper()}.json": []}, "duplicate dialogue"),
        ({"demo0070": []}, "use --split validation"),
        ({"sng0073": []}, "nor anywhere else in this demo corpus"),
        ({FIRST: [{"responce": ""}]}, "turn 1: it has no 'response'.*'responce'"),
        ({FIRST: ["", {"response": None}]}, "turn 2: the response must be text"),
        ({FIRST: [{"response": "", "state": ["hotel"]}]}, "a state must look like"),
        ({FIRST: [{"response": "", "state": {"area": "east"}}]}, "'area' is not a slot of a domain"),
        (
            {FIRST: [{"response": "", "state": {"taxi": {"leave": 9, "leaveAt": 8}}}]},
            "two values for taxi-leave",
        ),
        ({FIRST: [{"response": "", "active_domains": [1]}]}, "active_domains must be a list"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(score_of, document, cause):
    with pytest.raises(InputError, match=f"p.json: .*{cause}"):
        score_of(document)


def test_references_are_followed_and_must_cover_the_file(human, score_of, tmp_path):
    references = tmp_path / "r.json"
    references.write_text(json.dumps({name: ["zebra"] * len(turns) for name, turns in human.items()}))
    assert score_of(human, references=references)["bleu"] == 0
    references.write_text(json.dumps({FIRST: ["zebra"]}))
    with pytest.raises(InputError, match=f"r.json: has 1 references for {FIRST}"):
        score_of(human, references=references)


def test_the_command(corpus, human, tmp_path, tcup_cli):
    path = tmp_path / "p.json"
    path.write_text(
        json.dumps({name: ["[name] [phone] [ref] [x]"] * len(turns) for name, turns in human.items()})
    )
    shown = tcup_cli("score", path, "--data", corpus.folder)
    assert "demo scores" in shown.stdout and "Flagged: It uses 3.00 key placeholders" in shown.stdout
    as_json = tcup_cli("score", path, "--data", corpus.folder, "--json")
    assert json.loads(as_json.stdout) == score(path, corpus.folder)
    assert as_json.stderr.count("[x]") == 1

    path.write_text(json.dumps({FIRST: ["hello"]}))
    refused = tcup_cli("score", path, "--data", corpus.folder, "--json")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "too few turns" in refused.stderr
