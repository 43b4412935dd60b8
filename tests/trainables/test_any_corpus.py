"""Scoring and training on a corpus in the unified format, also with pretrained models."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import act_corpora
import bikes
import pytest
import torch

import tcup
from tcup.data.loading import prepare_corpus
from tcup.errors import InputError
from tcup.latent.dataset import Dataset
from tcup.latent.model import LatentActionModel
from tcup.latent.rewards import PerTrial, Rewards
from tcup.latent.settings import ReinforceSettings
from tcup.nets.runtime import Runtime
from tcup.nets.vocabulary import END, PAD, SPECIALS, START, Vocabulary
from tcup.scoring.success import rules_of
from tcup.spec.loading import load_spec

QUICK = {
    "resources.launcher": "local",
    "tracking": False,
    "sl.latent": "gaussian",
    "sl.min_dialogues": 360,
    "sl.epochs": 3,
    "sl.validate_every": 3,
    "sl.batch_size": 32,
    "sl.hidden": 32,
    "sl.head": 32,
    "rl.min_dialogues": 0,
    "rl.epochs": 1,
    "rl.precision": "fp32",
}
ENCODER, DECODER = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return bikes.write(tmp_path_factory.mktemp("bikes"))


def scored(tmp_path, source, *responses):
    file = tmp_path / "said.json"
    file.write_text(json.dumps({f"bikes-test-{number}": responses for number in range(12)}))
    return tcup.score(file, source)


def without(tmp_path, *parts):
    dialogues = bikes.dialogues()
    for each in dialogues:
        del each["goal"]
        for turn in each["turns"]:
            for part in parts:
                del turn["dialogue_acts"][part]
    return bikes.write(tmp_path / "corpus", dialogues)


def test_success_needs_an_offer_within_the_goal_and_what_was_asked(data, tmp_path):
    def outcome(*responses):
        scores = scored(tmp_path, data, *responses)
        return scores["inform"], scores["success"]

    asked_price = sum("price" in each["goal"]["request"]["bikes"] for each in bikes.dialogues()[-12:])
    assert outcome("where ?", "[Model]", "[price] , [shop phone]") == (100, 100)
    assert outcome("where ?", "[bikes_model]", "[value_price]") == (100, 100 * asked_price / 12)
    assert outcome("[model]", "ok", "[price] [shop_phone]") == (0, 0), (
        "before the user has named a part of town"
    )
    assert outcome("model", "price", "shop phone") == (0, 0)
    with pytest.raises(InputError, match=r"Unknown placeholders in the responses: 12, such as '\[name\]'"):
        outcome("where ?", "[name]", "[price]")


def test_without_goals_success_comes_from_the_requests_and_says_so(tmp_path):
    scores = scored(tmp_path, without(tmp_path), "where ?", "no", "[price] [shop phone]")
    assert (scores["success_from"], scores["success"]) == ("requests", 100)
    assert "inform" not in scores
    assert scores["combined"] == scores["bleu"] + 100


def test_with_neither_there_is_no_success_and_a_sweep_goes_by_bleu(tmp_path, caplog):
    source = without(tmp_path, "binary")
    scores = scored(tmp_path, source, "where ?", "[model]", "[price]")
    assert scores["success_from"] is None
    assert not scores.keys() & {"inform", "success"}
    result = tcup.run_sweep("corpus", data=source, out=tmp_path / "sweep", trials=1, overrides=QUICK)
    assert result["objectives"] == {"bleu": "max"}
    assert "bikes gives no success, as it has no goals" in caplog.text


def test_a_sweep_in_packs_gives_a_pick_that_scores_as_it_did_and_answers_live_turns(data, tmp_path):
    swept = tcup.run_sweep(
        "corpus", data=data, out=tmp_path / "sweep", trials=5, overrides=QUICK | {"resources.pack": 2}
    )
    assert len({stage["pack"] for stage in swept["stages"]}) < len(swept["stages"])
    picked = tcup.pick(tmp_path / "sweep", tmp_path / "model", best="combined")
    assert picked["test"]["success"] == 100
    assert picked["validation"].items() <= picked["metrics"].items()
    result = tcup.evaluate(tmp_path / "model", failures=True, predictions=tmp_path / "said.json")
    assert (result["failures"], result["audit"]["flags"]) == ([], [])
    assert tcup.score(tmp_path / "said.json", data)["bleu"] == result["bleu"]
    earlier = {"user": "I need a road bike.", "state": {"bikes": {"kind": "road"}}, "response": "where ?"}
    state = {"bikes": {"kind": "road", "part of town": "east"}}
    assert "[model]" in tcup.load(tmp_path / "model").respond(
        "In the east, please.", state=state, history=[earlier]
    )
    with pytest.raises(InputError, match="other slots than demo has"):
        tcup.evaluate(tmp_path / "model", data=tcup.download("demo", tmp_path))


def test_the_rewards_count_more_key_placeholders_than_fit_in_one_word(data):
    corpus, cpu = prepare_corpus(data), Runtime(torch.device("cpu"), torch.float32)
    rules, keys = rules_of(corpus), [f"[slot{number}]" for number in range(20)]
    rules.keys, rules.key_bits = keys, lambda word: 1 << keys.index(word) if word in keys else 0
    vocabulary = Vocabulary([*SPECIALS, *keys])
    turns = Dataset.of(corpus.split("test"), vocabulary, cpu.device)
    rewards = Rewards(PerTrial([ReinforceSettings()], cpu), turns, vocabulary, rules, None)
    said = torch.tensor([vocabulary.encode(["[slot0]", "[slot9]", "[slot19]", "[slot19]"])])
    assert rewards.bits(said).tolist() == [1 + 2**9 + 2**19]


def downloaded(name):
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(weights := try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"needs {name}; `python tests/support/download_models.py` gets it")
    return Path(weights).parent


@pytest.fixture
def no_network(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.mark.corpora
def test_a_sweep_chooses_between_encoders_and_its_pick_needs_neither_network_nor_cache(
    data, tmp_path, no_network, monkeypatch
):
    from tcup.nets.sentences import SentenceEncoder

    downloaded(ENCODER)
    encoded, encode = [], SentenceEncoder._encode
    monkeypatch.setattr(
        SentenceEncoder,
        "_encode",
        lambda self, texts, device: encoded.append(texts) or encode(self, texts, device),
    )
    monkeypatch.setattr("tcup.nets.sentences._WORTH_STORING", 4)
    choice = {
        "sl.pretrained_encoder": {"choice": [ENCODER, None]},
        "start": [{"sl.pretrained_encoder": None}],
    }
    swept = tcup.run_sweep("corpus", data=data, out=tmp_path / "sweep", trials=4, overrides=QUICK | choice)
    assert {trial["params"]["sl.pretrained_encoder"] for trial in swept["trials"]} == {ENCODER, None}
    assert len(encoded) == len({tuple(texts) for texts in encoded}) <= 2, "each split once, for all trials"

    shutil.copytree(
        tcup.train("corpus", data=data, out=tmp_path / "sweep", overrides=QUICK | choice)["checkpoint"],
        tmp_path / "model",
    )
    program = "import tcup; print(tcup.load('model').respond('What is the price?'))"
    empty = {"HF_HOME": str(tmp_path / "none"), "TCUP_CACHE": str(tmp_path / "none"), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=empty, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip()


@pytest.mark.corpora
def test_gdp_s_policy_gets_a_pretrained_encoder_that_its_checkpoint_keeps(tmp_path):
    source = act_corpora.write_frames(tmp_path / "frames.json", 60)
    settings = {"sl.pretrained_encoder": str(downloaded(ENCODER)), "sl.epochs": 2, "rl.epochs": 1}
    trained = tcup.train("gdp-frames", data=source, out=tmp_path / "run", overrides=settings)
    assert list(Path(trained["checkpoint"]).glob("*/model.safetensors"))
    assert trained["validation"]["act_accuracy"] > 0
    assert tcup.load(trained["checkpoint"]).respond("i want to go to paris")


@pytest.fixture(scope="module")
def small_decoder(tmp_path_factory):
    """The first layer of a real one, in a folder."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder, name = tmp_path_factory.mktemp("decoder"), downloaded(DECODER)
    AutoModelForCausalLM.from_pretrained(name, n_layer=1, local_files_only=True).save_pretrained(folder)
    AutoTokenizer.from_pretrained(name, local_files_only=True).save_pretrained(folder)
    return folder


@pytest.mark.corpora
@pytest.mark.parametrize("rank", [4, 0])
def test_a_pretrained_decoder_learns_from_the_latent_with_lora_or_in_full(
    data, tmp_path, small_decoder, rank
):
    from safetensors.torch import load_file

    settings = QUICK | {
        "sl.pretrained_decoder": str(small_decoder),
        "sl.lora_rank": rank,
        "sl.min_dialogues": 120,
        "sl.epochs": 5,
        "sl.validate_every": 5,
        "sl.precision": "fp32",
    }
    result = tcup.train("corpus", data=data, out=tmp_path / "run", overrides=settings)
    assert result["validation"]["inform"] > 80
    decoder = LatentActionModel.load(tmp_path / result["checkpoint"]).decoder
    original = load_file(small_decoder / "model.safetensors")["transformer.h.0.mlp.c_fc.weight"]
    assert torch.equal(decoder.body.h[0].mlp.c_fc.weight, original) == bool(rank)


@pytest.mark.corpora
def test_other_weights_in_a_folder_make_another_stage(small_decoder):
    def settings():
        return (
            load_spec("corpus", {"sl.pretrained_decoder": str(small_decoder)})
            .point({})
            .settings["sl"]
            .active()
        )

    before = settings()
    (small_decoder / "notes.txt").write_text("changed")
    assert settings() != before


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": {}, "pytorch_model.bin": 0}, "weights as \\*.safetensors"),
        ({"config.json": {"model_type": "mine", "auto_map": {}}, "model.safetensors": 0}, "code of its own"),
        ({"config.json": {"architectures": ["BertModel"]}, "model.safetensors": 0}, "from left to right"),
        (None, "Hugging Face cannot be reached"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_with_the_spec(tmp_path, no_network, files, message):
    for name, content in (files or {}).items():
        (tmp_path / name).write_text(json.dumps(content))
    with pytest.raises(InputError, match=f"sl.pretrained_decoder: .*{message}"):
        load_spec("corpus", {"sl.pretrained_decoder": str(tmp_path) if files else "nobody/nothing"})


@pytest.mark.corpora
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_greedy_decoding_writes_what_the_whole_pass_would_choose(kind):
    from tcup.latent.pretrained import TransformerDecoder

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    decoder = TransformerDecoder.described({"model_type": kind, "initializer_range": 1.0, **sizes}, 12, 3, 2)
    latents = 3 * torch.randn(200, 3)
    decoder.output.bias.data[END] += 1
    written = decoder.greedy(latents)
    assert len(set((written != PAD).sum(1).tolist())) > 1, "some rows leave the batch before others"
    inputs = decoder.embedding(torch.nn.functional.pad(written, (1, -1), value=START))
    states = decoder.body(inputs_embeds=inputs + decoder.condition(latents)[:, None]).last_hidden_state
    chosen = decoder.output(states)[..., END:].argmax(-1) + END
    assert torch.equal(chosen[written != PAD], written[written != PAD])
