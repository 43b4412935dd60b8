"""The whole system, trained on the demo corpus."""

import json
import shutil
from random import Random

import pytest

import tcup
from tcup.data.demo import demo_files
from tcup.dialogue.bookings import Booking
from tcup.errors import InputError

FILES = demo_files(300)
VENUE = json.loads(FILES["restaurant_db.json"])[7]
SEARCH = f"I am looking for a restaurant with {VENUE['food']} food in the {VENUE['area']}."


def corpus_in(folder, change=lambda dialogue: None, names=None):
    """The demo corpus, with `change` applied to the named dialogues, or else to each test dialogue."""
    folder.mkdir()
    dialogues = json.loads(FILES["data.json"])
    for name in names or FILES["testListFile.txt"].split():
        change(dialogues[name])
    for name, text in (FILES | {"data.json": json.dumps(dialogues)}).items():
        (folder / name).write_text(text)
    return folder


def ask_before_booking(dialogue):
    """A demo user asks for details or books, and never does both, so a tracker cannot learn that order."""
    log, phone = dialogue["log"], "01632960000"
    answer = {
        "text": f"The phone number is {phone}.",
        "dialog_act": {"Booking-Inform": [["Phone", phone]]},
        "span_info": [["Booking-Inform", "Phone", phone, 4, 4]],
    }
    for turn in range(len(log) - 1, 1, -2):
        offer = log[turn - 2]
        if "Booking-Book" in log[turn]["dialog_act"] and "Train" not in str(offer["dialog_act"]):
            log[turn - 1 : turn - 1] = [{"text": "What is the phone number?", "metadata": {}}, offer | answer]


def test_the_sweep_s_folder_holds_the_whole_system_s_scores(trained, run_folder):
    [trial] = tcup.status(run_folder)["trials"]
    for metric in ("joint_goal_accuracy", "success", "bleu"):
        assert trial["metrics"][metric] == trained["validation"][metric]
    assert trained["validation"]["joint_goal_accuracy"] > 70
    assert trained["validation"]["success"] > 40
    assert trial["metrics"]["simulated_success"] == trained["validation"]["simulated_success"] > 20
    assert trial["metrics"]["wrong_bookings"] == 0


def test_no_gold_label_or_human_response_of_the_test_split_changes_a_prediction(trained, tmp_path):
    random = Random(0)

    def falsify(dialogue):
        dialogue["goal"] = {"hotel": {"info": {"area": "north"}, "book": {"people": "1"}}}
        for user, system in zip(dialogue["log"][::2], dialogue["log"][1::2], strict=True):
            user["dialog_act"] = system["dialog_act"] = {"Hotel-Inform": [["Area", "west"]]}
            booked = random.choice([[], [{"reference": "X"}]])
            system["metadata"] = {"hotel": {"semi": {"area": "west"}, "book": {"booked": booked}}}
            system["text"], system["span_info"] = "I recommend amber lodge in the west.", []

    def predictions(corpus, inputs):
        tcup.evaluate(trained["checkpoint"], data=corpus, inputs=inputs, predictions=tmp_path / "said.json")
        return (tmp_path / "said.json").read_text()

    true, false = corpus_in(tmp_path / "true"), corpus_in(tmp_path / "false", falsify)
    assert predictions(true, "own") == predictions(false, "own")
    assert predictions(true, "gold") != predictions(false, "gold")


@pytest.mark.parametrize("inputs", ["own", "gold-responses", "gold-state", "gold"])
def test_the_predictions_score_as_evaluate_says(trained, tmp_path, invoke, inputs):
    said = tmp_path / "said.json"
    printed = invoke("evaluate", trained["checkpoint"], "--inputs", inputs, "--predictions", said, "--json")
    result, scored = json.loads(printed.stdout), tcup.score(said, corpus_in(tmp_path / "corpus"))
    tracks = inputs in ("own", "gold-responses")
    assert (result["inputs"], "joint_goal_accuracy" in result) == (inputs, tracks)
    assert (scored["states"], scored["warnings"]) == ("predicted" if tracks else "gold", [])
    assert scored["combined"] == result["combined"]


def test_inputs_that_the_trainable_lacks_are_refused(trained):
    with pytest.raises(InputError, match=r"--inputs silver: .* only own, "):
        tcup.evaluate(trained["checkpoint"], inputs="silver")


def test_a_tracker_alone_is_scored_but_cannot_talk(checkpoints):
    checkpoint = checkpoints["tracker"]
    result = tcup.evaluate(checkpoint)
    assert (result["inputs"], result["joint_goal_accuracy"] > 70) == ("gold-responses", True)
    with pytest.raises(InputError, match="only the tracker"):
        tcup.load(checkpoint)


def test_an_export_stands_alone_and_books_through_the_user_s_service(small_system, tmp_path):
    class Service:
        def book(self, request, replaces):
            self.request = request
            return Booking("MINE-1")

    corpus = corpus_in(tmp_path / "corpus", ask_before_booking, list(json.loads(FILES["data.json"]))[::2])
    sizes = {name: value for name, value in small_system.items() if not name.startswith("data.")}
    tcup.train("multiwoz-end-to-end", data=corpus, out=tmp_path / "run", overrides=sizes)
    tcup.pick(tmp_path / "run", to=tmp_path / "export", allow_flagged=True)
    service, moved = Service(), shutil.move(tmp_path / "export", tmp_path / "moved")
    system = tcup.load(moved)
    chat = system.converse(service)
    offer = chat.reply(SEARCH)["offers"]["restaurant"]
    assert (offer["food"], offer["area"]) == (VENUE["food"], VENUE["area"])
    assert offer["phone"] in chat.reply("What is the phone number?")["response"]
    assert offer["phone"] in system.respond("What is the phone number?", history=[SEARCH])
    assert "MINE-1" in chat.reply("Please book it for 4 people.")["response"]
    assert (service.request.venue, service.request.details) == (offer, {"people": "4"})


def test_a_tracker_s_pretrained_encoder_is_trained_on_and_goes_with_the_export(
    small_system, tmp_path, monkeypatch
):
    import transformers
    from safetensors.torch import load_file

    source, words = tmp_path / "encoder", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "restaurant", "hotel", "book"]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words) + 1, **sizes)).save_pretrained(
        source
    )
    transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(
        source
    )
    brief = {f"{stage}.epochs": 1 for stage in ("tracker", "sl", "rl")} | {"data.demo_dialogues": 40}
    overrides = small_system | brief | {"tracker.pretrained_encoder": str(source)}
    trained = tcup.train("multiwoz-end-to-end", out=tmp_path / "run", overrides=overrides)
    export = shutil.copytree(trained["checkpoint"], tmp_path / "export")
    assert load_file(export / "tracker" / "weights.safetensors")["sentence_embedding.weight"].any()
    expected = tcup.load(export).respond(SEARCH)
    shutil.rmtree(source)
    monkeypatch.setenv("TCUP_CACHE", str(tmp_path / "empty"))
    assert tcup.load(export).respond(SEARCH) == expected


def test_converse_respond_and_the_mlflow_model_hold_the_same_conversation(trained):
    from tcup.tracking.pyfunc import _load_pyfunc

    lines = [SEARCH, "", "xyzzy", "please " * 20_000, "What is the postcode?", "Please book it for 2 people."]
    policy = tcup.load(trained["checkpoint"])
    chat = policy.converse()
    answers = [chat.reply(line.strip())["response"] for line in lines]
    assert answers[1] == answers[2] == "I am sorry, I did not catch that. What can I help you with?"
    assert answers[-1] == policy.respond(lines[-1], history=lines[:-1])
    history = [{"user": user, "response": said} for user, said in zip(lines[:-1], answers, strict=False)]
    assert (
        _load_pyfunc(trained["checkpoint"]).predict({"user": lines[-1], "history": history}) == answers[-1:]
    )


def test_a_venue_that_does_not_exist_is_not_replaced_by_another(trained):
    answer = tcup.load(trained["checkpoint"]).respond("I am looking for a restaurant called the Blue Dragon.")
    assert answer.startswith("I am sorry, I cannot find a place by that name.")


def test_chat_answers_every_line(trained, tcup_cli):
    done = tcup_cli("chat", trained["checkpoint"], input=f"{SEARCH}\n\n[name] \x00 ☃\n/state\n")
    assert done.returncode == 0
    assert len(done.stdout.splitlines()) == 6
    assert f"restaurant food={VENUE['food']}" in done.stdout


def test_respond_takes_a_state_and_refuses_a_bad_one(trained):
    policy = tcup.load(trained["checkpoint"])
    assert VENUE["phone"] in policy.respond(
        "What is the phone number?", state={"restaurant": {"name": VENUE["name"]}}
    )
    for context, cause in (
        ({"state": {"hotel": {"colour": "red"}}}, "unknown slot"),
        ({"booked": "hotel"}, "list"),
        ({"history": [3]}, "a turn is"),
        ({"histroy": []}, "unknown context"),
    ):
        with pytest.raises(InputError, match=cause):
            policy.respond("hello", **context)


def test_a_pack_of_systems_shares_its_tracker_and_gives_each_trial_its_own_scores(
    trained, run_folder, small_system, sweep_here, tmp_path
):
    overrides = [f"{name}={value}" for name, value in small_system.items()]
    overrides += ["tracker.word_dropout=0.05", "rl.validate_every=2", "trials=2", "resources.rl.pack=2"]
    sweep_here(*overrides, spec="multiwoz-end-to-end", reuse=[run_folder])
    status = tcup.status(tmp_path / "sweep")
    assert [stage["name"] for stage in status["stages"]].count("tracker") == 1
    assert len({trial["stages"][-1] for trial in status["trials"]}) == 2
    for point in status["front"]:
        assert tcup.evaluate(point["checkpoint"], split="validation")["bleu"] == point["metrics"]["bleu"]
