import json
import re
from itertools import pairwise

import pytest

from tcup.data.demo import demo_corpus
from tcup.data.multiwoz.state import SLOTS
from tcup.errors import InputError
from tcup.scoring.assessment import Scores, score
from tcup.scoring.multiwoz.rules import estimated_domains
from tcup.scoring.scorer import Scorer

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


@pytest.mark.parametrize("key", ["state", "active_domains"])
def test_states_and_domains_must_be_on_every_turn_or_on_none(own, score_of, key):
    del own[FIRST][1][key]
    with pytest.raises(InputError, match=f"'{FIRST}', turn 2: it has no '{key}'"):
        score_of(own)


@pytest.mark.parametrize("key", ["states", "belief_state", "State", "stat", "active_domain", "domains"])
def test_a_field_under_another_name_is_not_replaced_by_the_gold_one(human, score_of, key):
    human[FIRST][0][key] = {}
    with pytest.raises(InputError, match=f"rename '{key}'"):
        score_of(human)


def test_missing_dialogues_fail_unless_the_score_is_partial(corpus, human, score_of):
    scorer = Scorer(corpus, "test")
    good = [name for name, result in zip(human, scorer.judge(scorer.human), strict=True) if result.success]
    part = {name: human[name] for name in good}
    whole, default, partial = score_of(human), score_of(part), score_of(part, partial=True)

    assert default["success"] == default["inform"] == whole["success"] == 100 * len(good) / 15
    assert default["bleu"] == pytest.approx(100 * default["turns"] / whole["turns"], abs=10)
    for domain, row in default["domains"].items():
        assert row["dialogues"] == whole["domains"][domain]["dialogues"]
    assert (partial["success"], partial["bleu"]) == (100, pytest.approx(100))
    assert [each["partial"] for each in (whole, default, partial)] == [False, False, True]
    assert default["missing_dialogues"] == partial["missing_dialogues"] == 15 - len(good) > 0
    assert "count as failed" in default["warnings"][0] and "others alone" in partial["warnings"][0]


def test_short_dialogues_make_a_score_partial(human, score_of):
    human[FIRST].pop()
    result = score_of(human, allow_short=True)
    assert (result["partial"], result["warnings"]) == (True, ["Turns missing from the ends of dialogues: 1."])


def test_a_stray_mistake_is_scored_and_named(tmp_path, caplog):
    corpus = demo_corpus()
    said = {labels.id: labels.references for labels in corpus.labels("train")}
    said["demo0000"][:2] = [{"response": "[colour] [value_cho", "logprob": -1}, ""]
    (tmp_path / "p.json").write_text(json.dumps(said))
    warnings = score(tmp_path / "p.json", corpus.folder, "train")["warnings"]
    expected = ["'logprob'", "1, such as '[colour]'", "1, such as '[value_cho'", "Empty responses: 1 "]
    assert all(part in warning for part, warning in zip(expected, warnings, strict=True))
    assert caplog.messages == warnings


def test_a_collapsed_model_earns_its_low_score(human, score_of):
    result = score_of(rewritten(human, "response", lambda text: "banana"))
    assert result["success"] == 0 and result["audit"]["flags"]
    assert "Far fewer responses have placeholders" in result["warnings"][0]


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
        *(("state", padded(blank)) for blank in ("not_mentioned", "none", "None", "<NONE>", "N/A", "null")),
        ("state", lambda state: flat("{}-{}".format)(padded("none", domains=())(state))),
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
    ("key", "change", "cause"),
    [
        ("state", flat("{}x-{}".format), "Unknown domains in the states.*'hotelx'"),
        ("state", flat("{}-{}x".format), "Unknown slots in the states: .*x'"),
        ("state", padded("<unk>"), "no venue and no gold state has: .*'<unk>'"),
        ("state", lambda state: {}, "Every state is empty"),
        ("active_domains", lambda domains: [*domains, "hotle"], "Unknown domains in active.*'hotle'"),
        ("active_domains", lambda domains: [], "No turn has .*hotel"),
        ("response", lambda text: text.replace("[phone]", "[telephone]"), r"Unknown placeh.*\[telephone\]"),
        ("response", lambda text: text.replace("[ref]", "<booking_code>"), "'<booking_code>'"),
        ("response", placeholders("it"), "Far fewer responses have placeholders"),
        ("response", lambda text: text.replace("[phone]", "that"), r"corpus: \[phone\] 0 against \d+\. "),
        ("response", lambda text: text.replace("[phone]", "01223 350688"), "not delexicalised.*350688"),
        (
            "response",
            lambda text: f"{text} <colour> </s>",
            "no word or known placeholder: .*'<colour>', '</s>'",
        ),
        ("response", lambda text: text + "\u2019".encode().decode("cp1252"), "no word or known"),
        ("response", lambda text: text.replace("ing ", "@@ ing "), "'@@'"),
    ],
)
def test_a_file_whose_scores_would_mislead_is_refused(own, score_of, key, change, cause):
    with pytest.raises(InputError, match=f"p.json: .*{cause}"):
        score_of(rewritten(own, key, change))


def test_states_that_hold_only_the_changes_are_refused(own, score_of):
    for turns in own.values():
        states = [flat("{}-{}".format)(turn["state"]) for turn in turns]
        for turn, (before, now) in zip(turns, pairwise([{}, *states]), strict=True):
            turn["state"] = dict(now.items() - before.items())
    with pytest.raises(InputError, match="not just what changed"):
        score_of(own)


def test_a_rare_none_is_a_prediction_as_on_the_leaderboard(own, score_of):
    turns = [turn for dialogue in own.values() for turn in dialogue]
    turn = next(turn for turn in turns if turn["response"].startswith("i recommend [name]"))
    clean = score_of(own)
    [domain] = turn["active_domains"]
    turn["state"][domain]["name"] = "None"
    assert score_of(own) == clean
    turn["state"][domain]["name"] = "none"
    result = score_of(own)
    assert result["inform"] < clean["inform"] and "1 values 'none'" in result["warnings"][0]


@pytest.fixture
def against(corpus, human, score_of, tmp_path):
    """Scores the humans against references, which `change` makes from each dialogue's own."""

    def run(change):
        texts = {labels.id: change(labels.references) for labels in corpus.labels("test")}
        (tmp_path / "r.json").write_text(json.dumps(texts))
        return score_of(human, references=tmp_path / "r.json")

    return run


def test_references_are_followed_and_read_as_responses_are(human, score_of, against):
    retyped = against(lambda texts: [placeholders(r"<\1>")(text).replace(" ", "\u202f") for text in texts])
    assert retyped == score_of(human)
    assert 60 < against(lambda texts: [f"well {text}" for text in texts])["bleu"] < 95


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda texts: list(map(placeholders("it"), texts)), "Far fewer references have placeholders"),
        (lambda texts: [text.replace("[area]", "[district]") for text in texts], "Unknown placeholders"),
        (lambda texts: [f"{text} </s>" for text in texts], "'</s>'"),
        (lambda texts: [*texts[:-1], ""], "Empty references: 15 of"),
        (lambda texts: [*texts[1:], texts[0]], "not the corpus's system turns in order"),
        (lambda texts: texts[:1], f"has 1 references for {FIRST}"),
        (lambda texts: ["a" * 200_000 for _ in texts], "longer than the limit of 5,000"),
    ],
)
def test_suspect_references_are_refused(against, change, cause):
    with pytest.raises(InputError, match=f"r.json: .*{cause}"):
        against(change)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([], "a list of turns for each dialogue"),
        ({FIRST: ["hello"]}, f"'{FIRST}' has too few turns: 1"),
        ({FIRST: ["hello"] * 50}, "too many turns"),
        ({FIRST: [""] * 1_000_001}, "limit of 1,000,000 turns"),
        ({FIRST: ["[" * 200_000]}, "turn 1: a text of 200,000 characters is longer than the limit"),
        ({FIRST: [{"response": "", "state": {"hotel-name": "a" * 200_000}}]}, "longer than the limit"),
        ({FIRST: ["," * 7_000_000]}, "limit of 7,000,000 JSON items"),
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


def test_the_command(corpus, human, tmp_path, tcup_cli):
    path = tmp_path / "p.json"
    human.popitem()
    path.write_text(
        json.dumps({name: ["[name] [phone] [ref]"] * len(turns) for name, turns in human.items()})
    )
    shown = tcup_cli("score", path, "--data", corpus.folder)
    assert "demo scores" in shown.stdout and "Flagged: It uses 3.00 key placeholders" in shown.stdout
    assert "1 missing that count as failed" in " ".join(shown.stdout.split())
    as_json = tcup_cli("score", path, "--data", corpus.folder, "--partial", "--json")
    assert json.loads(as_json.stdout) == score(path, corpus.folder, partial=True)
    assert json.loads(as_json.stdout).keys() == Scores.__required_keys__ | {"inform", "success"}
    assert as_json.stderr.count("warning: The file lacks 1 of the 15") == 1

    path.write_text(json.dumps({FIRST: ["hello"]}))
    refused = tcup_cli("score", path, "--data", corpus.folder, "--json")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "too few turns" in refused.stderr
