"""A trial in a pack is the trial alone. Each test runs on a GPU too, if there is one."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from operators import Operators

from tcup.data.demo import demo_corpus
from tcup.latent import inference, pack
from tcup.latent import trainer as latent_trainer
from tcup.latent.dataset import MAX_LENGTH, Dataset
from tcup.latent.greedy import FusedGreedyDecoder
from tcup.latent.inference import Responder
from tcup.latent.model import LatentActionModel
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.settings import ReinforceSettings
from tcup.latent.trainer import PackScorer
from tcup.nets.optimisers import PackAdam, clip_each
from tcup.nets.runtime import Runtime, Workers
from tcup.nets.training import train
from tcup.nets.vocabulary import END, PAD, SPECIALS, Vocabulary
from tcup.protocol.stage import Resume
from tcup.scoring.assessment import Assessment
from tcup.scoring.scorer import Scorer
from tcup_trainables.latent_action import TRAINABLE

TRIALS = [
    {
        "learning_rate": 3e-3,
        "replay_fraction": 0.5,
        "variety_weight": 0.2,
        "kl_to": "supervised",
        "decay": True,
    },
    {"learning_rate": 1e-3, "overlap_weight": 0.3, "detail_weight": 0.05, "kl_weight": 0.1},
    {
        "learning_rate": 1e-2,
        "placeholder_cost": 3,
        "length_cost": 1,
        "repetition_cost": 0.01,
        "replay_fraction": 0.2,
    },
]


@pytest.fixture
def pack_of(parent, small_corpus, device):
    def build(trials, dtype=torch.float64, **shared):
        settings = [ReinforceSettings(**each, **shared) for each in trials]
        return ReinforceTrainer(settings, parent, small_corpus, Runtime(device, dtype), Workers())

    return build


def weights_of(trainer, trial):
    return torch.cat([each[trial].flatten() for each in trainer.heads.weights.values()]).detach()


@pytest.mark.parametrize("credit", ["turn", "dialogue"])
def test_after_20_steps_a_trial_in_a_pack_has_the_weights_of_the_trial_alone(pack_of, credit):
    def trained(trials):
        trainer = pack_of(trials, credit=credit, samples=2, epochs=4, batch_size=28)
        start = weights_of(trainer, 0)
        assert len(trainer.batches(0, 1)) == 5
        for epoch in range(1, 5):
            trainer.run_epoch(0, epoch)
        return [weights_of(trainer, trial) - start for trial in range(len(trials))]

    for settings, in_pack in zip(TRIALS, trained(TRIALS), strict=True):
        assert in_pack.abs().max() > 1e-3
        torch.testing.assert_close(in_pack, trained([settings])[0], atol=1e-9, rtol=0)


def test_each_trials_clipping_and_adam_are_torchs():
    rates, scales = [1e-2, 1e-3], torch.tensor([100.0, 0.01])
    packed = [torch.randn(2, *shape, dtype=float, requires_grad=True) for shape in ((3, 4), (5,))]
    alone = [[each[trial].detach().clone().requires_grad_() for each in packed] for trial in range(2)]
    ours, theirs = PackAdam(packed, 2), [torch.optim.Adam(*each) for each in zip(alone, rates, strict=True)]
    ours.param_groups[0]["lr"][:, 0] = torch.tensor(rates, dtype=float)
    for _ in range(5):
        for index, each in enumerate(packed):
            each.grad = (torch.randn_like(each).movedim(0, -1) * scales).movedim(-1, 0).contiguous()
            for trial in range(2):
                alone[trial][index].grad = each.grad[trial].clone()
        clip_each(packed, 2, 5.0)
        ours.step()
        for parameters, optimiser in zip(alone, theirs, strict=True):
            torch.nn.utils.clip_grad_norm_(parameters, 5.0)
            optimiser.step()
    torch.testing.assert_close(
        packed, [torch.stack(each) for each in zip(*alone, strict=True)], atol=1e-12, rtol=0
    )


def contexts_in(folder, trials, resume_from=None):
    """As in a sweep, a trial whose loss is NaN is told to stop."""

    def context(trial):
        def report(step, metrics, checkpoint, state):
            if np.isnan(metrics["loss"]):
                return False
            for write, name in ((checkpoint, "checkpoint"), (state, "state")):
                (place := folder / f"{trial}-{name}-{step}").mkdir(parents=True)
                write(place)
            return True

        saved = resume_from and [resume_from / f"{trial}-{name}-1" for name in ("checkpoint", "state")]
        return SimpleNamespace(
            seed=3,
            world_size=1,
            resume=saved and Resume(1, *saved),
            report=report,
            progress=lambda position: None,
        )

    return [context(trial) for trial in trials]


def assert_same_checkpoints(first, second, trials):
    for trial in trials:
        models = [LatentActionModel.load(each / f"{trial}-checkpoint-2") for each in (first, second)]
        torch.testing.assert_close(*(model.state_dict() for model in models), atol=1e-6, rtol=0)


def test_trials_resume_in_another_pack_and_outlive_one_that_goes_nan(pack_of, tmp_path):
    shared = {"epochs": 2, "credit": "turn"}
    train(pack_of(TRIALS, **shared), contexts_in(tmp_path / "whole", range(3)))

    resumed = contexts_in(tmp_path / "resumed", [2, 0], resume_from=tmp_path / "whole")
    train(pack_of([TRIALS[2], TRIALS[0]], **shared), resumed)
    assert_same_checkpoints(tmp_path / "whole", tmp_path / "resumed", [0, 2])

    poisoned = pack_of(TRIALS, **shared)
    next(iter(poisoned.heads.weights.values())).data[1] = torch.nan
    train(poisoned, contexts_in(tmp_path / "poisoned", range(3)))
    assert not list((tmp_path / "poisoned").glob("1-*"))
    assert_same_checkpoints(tmp_path / "whole", tmp_path / "poisoned", [0, 2])


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True)
def test_a_step_has_no_more_operators_or_waits_in_a_larger_pack(pack_of):
    def step(trials):
        trainer = pack_of([TRIALS[0] | TRIALS[1] | TRIALS[2]] * trials, torch.float32, credit="turn")
        trainer.decode = FusedGreedyDecoder(trainer.model.decoder)
        trainer.decode.bias[END] = -torch.inf  # So that every pack decodes equally long.
        with Operators() as operators:
            trainer.step(np.arange(4))
        return operators

    alone, small, large = step(1), step(2), step(32)
    assert len(large.calls) == len(small.calls) < 1.02 * len(alone.calls)
    assert large.waits == alone.waits == (MAX_LENGTH - 1) // FusedGreedyDecoder.check_every


def test_trials_that_differ_in_shape_or_train_the_encoder_share_no_pack(pack_of):
    for trials in ([{}, {"samples": 2}], [{"train": "encoder"}] * 2):
        with pytest.raises(ValueError, match="cannot share a pack"):
            pack_of(trials)


def test_a_packs_validation_gives_the_scores_of_each_checkpoint(pack_of, small_corpus, device, tmp_path):
    trainer = pack_of(TRIALS, torch.float32, credit="turn")
    trainer.run_epoch(0, 1)
    scorer, validations = Scorer(small_corpus, "validation"), trainer.validate()
    for trial, (metrics, breakdown) in enumerate(validations):
        (folder := tmp_path / str(trial)).mkdir()
        trainer.save(folder, trial)
        model = LatentActionModel.load(folder).to(device)
        responses = Responder(
            model, Dataset.of(small_corpus.split("validation"), model.vocabulary, device)
        ).responses()
        flags = [each for each in Assessment(scorer, responses).audit()["flags"] if "in effect" not in each]
        assert metrics == scorer.score(responses) | {"audit_flags": len(flags)}
        assert np.array_equal(breakdown.statistics, scorer.counts(responses))
    assert len({each.metrics["bleu"] for each in validations}) > 1


@pytest.mark.parametrize("precision", ["auto", "bf16"])
def test_on_a_cpu_each_validation_is_what_evaluate_gives_in_any_precision(
    parent, small_corpus, precision, tmp_path, monkeypatch
):
    monkeypatch.setattr(inference, "_WORTH_COMPILING", 0)  # As for a real split.
    settings = [ReinforceSettings(**each, credit="turn", epochs=1) for each in TRIALS[:2]]
    trainer = ReinforceTrainer(settings, parent, small_corpus, Runtime.start(precision=precision), Workers())
    [(_, validations)] = trainer.validations(0)
    for trial, (metrics, _) in enumerate(validations):
        (folder := tmp_path / str(trial)).mkdir()
        trainer.save(folder, trial)
        evaluated = TRAINABLE.evaluate(folder, small_corpus.folder, "validation").metrics
        for name in ("inform", "success", "bleu", "trigrams", "entropy"):
            assert metrics[name] == evaluated[name]


@pytest.mark.parametrize("credit", ["turn", "dialogue"])
def test_on_a_cpu_the_default_precision_gives_a_trial_the_same_bits_in_a_pack(parent, small_corpus, credit):
    def trained(trials):
        settings = [ReinforceSettings(**each, credit=credit, epochs=2) for each in trials]
        trainer = ReinforceTrainer(settings, parent, small_corpus, Runtime.start(), Workers())
        for epoch in (1, 2):
            trainer.run_epoch(0, epoch)
        return [weights_of(trainer, trial) for trial in range(len(trials))]

    for settings, in_pack in zip(TRIALS, trained(TRIALS), strict=True):
        torch.testing.assert_close(in_pack, trained([settings])[0], atol=0, rtol=0)


def test_trials_share_a_parent_by_its_content_and_few_are_kept(parent, small_corpus, cpu, tmp_path):
    def prepared(folder=parent, corpus=small_corpus, runtime=cpu, **settings):
        return ReinforceTrainer([ReinforceSettings(**settings)], folder, corpus, runtime, Workers()).prepared

    copy, first = shutil.copytree(parent, tmp_path / "copy"), prepared()
    assert prepared(copy, kl_to="supervised") is first
    assert prepared(train="encoder").model is not first.model
    changed = LatentActionModel.load(copy)
    changed.encoder.score.weight.data += 1
    changed.save(copy)
    others = [
        prepared(copy),
        prepared(corpus=demo_corpus(60)),
        prepared(runtime=Runtime.start(precision="bf16")),
    ]
    assert first not in others
    assert list(pack._parents.values()) == others


def test_any_text_gets_exactly_the_scores_of_evaluate(small_corpus, device, monkeypatch):
    monkeypatch.setattr(latent_trainer, "_KEPT_RESPONSES", 200)  # So that it forgets some on the way.
    turns = small_corpus.split("validation")
    awkward = [
        "'s",
        "n't",
        "-s",
        "-ly",
        "...",
        '"',
        "£5",
        "1,000",
        "&",
        "(",
        "[nothing]",
        "[name]-s",
        "é",
        "a.m.",
    ]
    vocabulary = Vocabulary([*SPECIALS, *sorted({*" ".join(turns.responses).split(), *awkward})])
    data, random = Dataset.of(turns, vocabulary, device), np.random.default_rng(0)
    human = np.where(data.host_tokens[1::2] == END, PAD, data.host_tokens[1::2])
    noise = random.choice(vocabulary.encode(awkward), human.shape)
    short = np.arange(MAX_LENGTH) < random.integers(4, size=(len(human), 1))
    garbled = np.where((human != PAD) & (random.random(human.shape) < 0.2), noise, human)
    score, scorer = PackScorer(small_corpus, data, vocabulary), Scorer(small_corpus, "validation")
    for systems in ([human, garbled, noise * short], [garbled, random.permutation(human)], [0 * human]):
        found = score(torch.tensor(np.stack(systems), dtype=torch.int64, device=device))
        for tokens, (metrics, _) in zip(systems, found, strict=True):
            assert metrics == scorer.score([" ".join(vocabulary.decode(row)) for row in tokens.tolist()])


def test_an_rl_checkpoint_adds_only_its_head_and_stands_alone_when_copied(
    parent, small_corpus, cpu, tmp_path
):
    folders = [shutil.copytree(parent, tmp_path / "parent")]
    for name in ("child", "grandchild"):
        trainer = ReinforceTrainer([ReinforceSettings()], folders[-1], small_corpus, cpu, Workers())
        trainer.run_epoch(0, 1)
        folders.append(tmp_path / name)
        folders[-1].mkdir()
        trainer.save(folders[-1])
    own = {file.name: file.stat().st_size for file in folders[-1].iterdir() if file.stat().st_nlink == 1}
    assert own.keys() == {"model.json", "weights.safetensors"}
    assert own["weights.safetensors"] < 4 * len(weights_of(trainer, 0)) + 1000

    copy = shutil.copytree(folders[-1], tmp_path / "copy")
    for folder in folders:
        shutil.rmtree(folder)
    model = LatentActionModel.load(copy)
    assert torch.equal(torch.nn.utils.parameters_to_vector(model.prior.parameters()), weights_of(trainer, 0))
    torch.testing.assert_close(model.decoder.state_dict(), trainer.model.decoder.state_dict(), atol=0, rtol=0)
