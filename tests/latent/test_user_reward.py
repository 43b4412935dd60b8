import sys

import numpy as np
import pytest

import tcup
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.settings import ReinforceSettings
from tcup.nets.runtime import Workers

SPEC = """
trainable: tcup
data: {demo_dialogues: 200, train_fraction: 0.1}
sl: {epochs: 1, embedding: 8, encoder: 8, hidden: 8, head: 8}
rl: {epochs: 1, reward: "my_rewards:reward"}
"""


@pytest.fixture
def write_reward(tmp_path, monkeypatch):
    """Writes a module beside a spec, and gives the spec's path."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "my_rewards", raising=False)

    def write(body, arguments="responses, turns"):
        (tmp_path / "my_rewards.py").write_text(f"def reward({arguments}):\n    return {body}\n")
        (tmp_path / "spec.yaml").write_text(SPEC)
        return tmp_path / "spec.yaml"

    return write


def test_a_users_reward_does_what_the_same_built_in_one_does(write_reward, parent, small_corpus, cpu):
    spec = write_reward(
        "[abs(len(r.split()) - len(t['reference'].split())) for r, t in zip(responses, turns)]"
    )
    sys.path.append(str(spec.parent))

    def advantages(*trials):
        settings = [ReinforceSettings(credit="turn", samples=2, **each) for each in trials]
        trainer = ReinforceTrainer(settings, parent, small_corpus, cpu, Workers())
        return trainer.turn_credit(trainer.roll_out(np.arange(20, 0, -1))[1]).advantage.numpy()

    own = advantages(*({"reward": "my_rewards:reward", "reward_weight": weight} for weight in (-0.5, 0)))
    assert own == pytest.approx(advantages({"length_cost": 0.5}, {}))
    assert np.abs(own[0] - own[1]).max() >= 0.5


def test_the_rewards_code_is_part_of_the_stages_identity(write_reward, tmp_path):
    first = tcup.train(write_reward("[len(r) for r in responses]"), out=tmp_path / "first")
    edited = write_reward("[-len(r) for r in responses]")
    with pytest.raises(tcup.InputError, match="code of my_rewards:reward"):
        tcup.train(edited, out=tmp_path / "first")
    second = tcup.train(edited, out=tmp_path / "second", reuse=[tmp_path / "first"])
    assert [stage["reused"] for stage in second["stages"]] == [True, False]

    (tmp_path / "my_rewards.py").unlink()
    del sys.modules["my_rewards"]
    assert tcup.evaluate(first["checkpoint"], split="validation")["bleu"] == first["validation"]["bleu"]
    with pytest.raises(tcup.InputError, match="a stored name is never imported"):
        tcup.pick(tmp_path / "first", tmp_path / "picked", allow_flagged=True, confirm=1)


@pytest.mark.parametrize(
    ("written", "overrides", "cause"),
    [
        (["1.0"], {}, r"for 3 it returned the shape \(\)"),
        (["[[1.0] for _ in responses]"], {}, r"shape \(3, 1\)"),
        (["responses"], {}, "one number for each response"),
        (["[float('nan')] * len(responses)"], {}, "returned nan for"),
        (["[]", "responses"], {}, "two arguments"),
        (["[]"], {"rl.reward": "my_rewards:other"}, "no attribute 'other'"),
        (["[]"], {"rl.reward": "my_rewards.reward"}, "as module:name"),
    ],
)
def test_a_wrong_reward_is_refused_before_any_training(write_reward, tmp_path, written, overrides, cause):
    with pytest.raises(tcup.InputError, match=rf"spec\.yaml: rl\.reward: .*{cause}"):
        tcup.train(write_reward(*written), out=tmp_path / "run", overrides=overrides)
    assert not (tmp_path / "run").exists()
