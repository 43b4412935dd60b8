import json

import pytest
import torch

from tcup.data.demo import demo_files
from tcup.errors import InputError
from tcup.latent.dataset import Dataset
from tcup.latent.inference import Responder
from tcup.latent.model import LatentActionModel
from tcup.latent.policy import LatentPolicy
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.settings import ReinforceSettings
from tcup.latent.supervised import SupervisedTrainer
from tcup.nets.runtime import Runtime, Workers
from tcup.scoring.scorer import Scorer

EVERYTHING = {"replay_fraction": 0.3, "variety_weight": 0.1, "overlap_weight": 0.1, "kl_to": "supervised"}


def weights(training):
    return [training.model.state_dict(), training.priors().weights]


def assert_resumes_exactly(start, folder):
    whole = start()
    for epoch, *_ in whole.validations(5):
        if epoch == 1:
            whole.save(folder)
            whole.save_state(folder)
    resumed = start()
    resumed.restore(folder, folder)
    assert [epoch for epoch, *_ in resumed.validations(5, 1)] == [2]
    torch.testing.assert_close(weights(resumed), weights(whole), atol=0, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_resumed_supervised_stage_ends_with_the_same_weights(
    small_corpus, small_settings, precision, tmp_path
):
    runtime, settings = Runtime.start(precision=precision), small_settings(epochs=2)
    assert_resumes_exactly(lambda: SupervisedTrainer(settings, small_corpus, 5, runtime, Workers()), tmp_path)


@pytest.mark.parametrize("rule", [{"credit": "turn"}, {"credit": "dialogue", "train": "encoder"}], ids=str)
def test_a_resumed_rl_stage_ends_with_the_same_weights(parent, small_corpus, cpu, rule, tmp_path):
    settings = ReinforceSettings(epochs=2, **EVERYTHING, **rule)
    assert_resumes_exactly(
        lambda: ReinforceTrainer([settings], parent, small_corpus, cpu, Workers()), tmp_path
    )


def test_the_seed_decides_the_result(small_corpus, small_settings, cpu):
    def loss(seed):
        training = SupervisedTrainer(small_settings(), small_corpus, seed, cpu, Workers())
        return training.run_epoch(seed, 1)[0]["loss"]

    assert loss(1) == loss(1) != loss(2)


def test_rl_raises_success_over_its_parent(parent, small_corpus, cpu, tmp_path):
    settings = ReinforceSettings(
        epochs=25, validate_every=25, samples=2, learning_rate=3e-3, credit="turn", kl_to="supervised"
    )
    training = ReinforceTrainer([settings], parent, small_corpus, cpu, Workers())
    responder = Responder(training.model, training.data)
    scorer = Scorer(small_corpus, "train")
    before = scorer.score(responder.responses())["success"]
    list(training.validations(0))
    training.save(tmp_path)
    responder = Responder(LatentActionModel.load(tmp_path), training.data)
    assert scorer.score(responder.responses())["success"] > before + 10


def test_a_live_dialogue_gets_the_responses_that_evaluation_scores(parent, small_corpus, cpu):
    policy, turns = LatentPolicy(parent), small_corpus.split("validation")
    expected = Responder(policy.model, Dataset.of(turns, policy.model.vocabulary, cpu.device)).responses()
    labels, history = next(small_corpus.labels("validation")), []
    dialogues = json.loads(
        demo_files(sum(size["dialogues"] for size in small_corpus.sizes.values()))["data.json"]
    )
    log = next(dialogue["log"] for name, dialogue in dialogues.items() if name.lower() == f"{labels.id}.json")
    for index, booked in enumerate(labels.booked):
        state = {
            domain: slots["semi"] | slots["book"] for domain, slots in log[2 * index + 1]["metadata"].items()
        }
        turn = {"user": log[2 * index]["text"], "state": state, "booked": booked}
        assert policy.respond(**turn, history=history) == expected[index]
        history.append({**turn, "response": turns.responses[index]})
    with pytest.raises(InputError, match="unknown context 'belief'"):
        policy.respond("hello", belief={})


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("weights.safetensors", lambda content: content[:100], "missing or damaged"),
        ("model.json", lambda content: content.replace(b'"format": 1', b'"format": 3'), "needs a newer tcup"),
        ("model.json", lambda content: content.replace(b'"hidden": 40', b'"hidden": 41'), "does not fit"),
        ("model.json", lambda content: content.replace(b'"vocabulary": [', b'"words": ['), "damaged"),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_name(parent, tmp_path, name, damage, cause):
    for file in parent.iterdir():
        (tmp_path / file.name).write_bytes(
            damage(file.read_bytes()) if file.name == name else file.read_bytes()
        )
    with pytest.raises(InputError, match=cause) as raised:
        LatentActionModel.load(tmp_path)
    assert name in str(raised.value)
