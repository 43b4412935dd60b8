import json
import os
import pty
import subprocess
import sys

import pytest
from act_corpora import write_dstc2

import tcup
from tcup.analysis.evaluate import start_conversation
from tcup.data.acts.corpus import Item
from tcup.errors import InputError


@pytest.fixture
def conversation(trained_gdp):
    return start_conversation(trained_gdp["checkpoint"])


def test_a_dialogue_carries_its_state_and_names_real_restaurants(conversation):
    exchanges = [
        ("I want WELSH food!", "Sorry , nobody serves welsh food"),
        ("greek then", "What part of town?"),
        ("the south", "the blue otter serves greek food in the south"),
        ("Is there anything else?", "the grey otter serves greek food in the south"),
        ("What's the phone number?", "You can call the grey otter on 01223 555007 ."),
        ("thanks, bye", "Goodbye."),
        ("thai food", "What part of town?"),
    ]
    assert [(user, conversation.say(user).response) for user, _ in exchanges] == exchanges
    assert str(conversation.last.state) == "food=thai"


def test_the_restaurants_can_come_from_another_database(trained_gdp, tmp_path):
    venues = [{"name": "[x] Cafe", "food": "thai", "area": area} for area in ["north"] * 2 + ["south"] * 2]
    (write_dstc2(tmp_path, dialogues=5) / "restaurant_db.json").write_text(json.dumps(venues))
    conversation = start_conversation(trained_gdp["checkpoint"], tmp_path)
    said = [conversation.say(user).response for user in ("thai food", "the north", "whats the phone number")]
    assert said[1:] == ["[x] Cafe serves thai food in the north", "You can call [x] Cafe on not known ."]


@pytest.mark.parametrize(
    ("act", "food", "expected"),
    [
        (Item("offer", "name", "[name]"), "welsh", "Sorry , nobody serves welsh food"),
        (Item("canthelp", "food", "[food]"), "thai", "the red heron serves thai food in the north"),
    ],
)
def test_the_database_overrules_a_false_offer_or_apology(conversation, monkeypatch, act, food, expected):
    monkeypatch.setattr(conversation.agent.policy, "decide", lambda reading: [(act,)])
    assert conversation.say(f"{food} food").response == expected


@pytest.mark.parametrize(
    "user", ["???", "你好", "[name] <pad> food= area?", " ".join(map(str, range(5000)))], ids=len
)
def test_any_text_gets_an_answer_without_placeholders(conversation, user):
    response = conversation.say(user).response
    assert response
    assert "[" not in response


def test_a_loaded_policy_answers_one_turn(trained_gdp):
    policy = tcup.load(trained_gdp["checkpoint"])
    assert policy.respond("thai food") == "What part of town?"
    answer = policy.respond("the north", history=["welsh food", {"user": "thai then"}])
    assert answer == "the red heron serves thai food in the north"
    with pytest.raises(InputError, match="context: booked"):
        policy.respond("hello", booked=[])


def test_chat_reads_a_pipe_as_windows_writes_it(trained_gdp):
    lines = "thai food\r\n\r\nthe north\r\n/state\r\n/restart\r\n/state\r\n/quit\r\nunread\r\n"
    command = [sys.executable, "-m", "tcup", "chat", trained_gdp["checkpoint"]]
    done = subprocess.run(command, input=lines.encode("utf-16"), capture_output=True, timeout=900, check=True)
    assert done.stdout.decode().splitlines() == [
        "What part of town?",
        "the red heron serves thai food in the north",
        "  state: area=north, food=thai",
        "  matches: 2",
        "  acts: inform(area=[area]) inform(food=[food]) offer(name=[name])",
        "  state: nothing",
        "  matches: 12",
        "  acts: none",
    ]


def test_chat_greets_at_a_terminal_and_keeps_stdout_for_json(trained_gdp, tcup_cli):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"thai food\n\x04")
    done = tcup_cli("chat", trained_gdp["checkpoint"], "--json", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert "how may I help you?" in done.stderr
    state = {"constraints": {"food": "thai"}, "requests": []}
    turn = {"user": "thai food", "response": "What part of town?", "state": state, "action": "request(area)"}
    assert json.loads(done.stdout) == {"turns": [turn]}
