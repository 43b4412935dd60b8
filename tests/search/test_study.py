"""Where the samplers go, on results that come from a formula."""

import math
import statistics

import pytest

from tcup.search import study

SEEDS = [f"seed={seed}" for seed in range(3)]


def arc(rl):
    """Replay moves a trial along the front, and a KL weight far from 0.01 moves it behind."""
    radius, angle = (
        100 - 10 * (math.log10(rl["kl_weight"]) + 2) ** 2,
        rl["replay_fraction"] / 0.9 * math.pi / 2,
    )
    return ([(radius * math.cos(angle), radius * math.sin(angle))],)


def distance(settings):
    return statistics.median(abs(math.log10(rl["kl_weight"]) + 2) for rl in settings)


@pytest.mark.parametrize("sampler", ["auto", "tpe", "nsga2"])
def test_a_large_batch_nears_the_front_and_spreads_along_all_of_it(bench, sampler):
    last = bench(f"sampler={sampler}").run(arc, rounds=3, size=128)[-128:]
    assert distance(last) < 0.75 / 2, "a random draw's median is 0.75"
    assert {int(rl["replay_fraction"] / 0.9 * 4.999) for rl in last} == set(range(5))


def test_optuna_is_asked_for_each_trial_and_its_study_stays_small(bench, monkeypatch):
    sizes, ask = [], study.Study.ask

    def counted(self, number):
        params = ask(self, number)
        sizes.append(len(self._study.get_trials(deepcopy=False)))
        return params

    monkeypatch.setattr(study.Study, "ask", counted)
    bench("sampler=nsga2").run(arc, rounds=25, size=16)
    assert len(sizes) >= 400 - 16
    assert max(sizes) <= 128 + 2 * 16


@pytest.mark.parametrize("sampler", ["auto", "tpe", "nsga2"])
def test_flagged_checkpoints_earn_no_credit_however_well_they_score(bench, sampler):
    def outcome(rl):
        gamed = rl["replay_fraction"] > 0.45
        return ([(50 + 40 * gamed - rl["kl_weight"], 10 + 9 * gamed, gamed)],)

    late = [rl for seed in SEEDS for rl in bench(seed, f"sampler={sampler}").run(outcome, 10, 8)[40:]]
    assert sum(rl["replay_fraction"] > 0.45 for rl in late) < len(late) / 4


def test_the_checkpoint_that_adds_to_the_front_counts_though_another_has_the_best_sum(bench):
    def outcome(rl):
        return ([(10, 20 - 20 * abs(rl["replay_fraction"] - 0.7)), (90, 1)],)

    late = [rl for seed in SEEDS for rl in bench(seed, "sampler=tpe").run(outcome, 10, 8)[40:]]
    near = statistics.mean(abs(rl["replay_fraction"] - 0.7) < 0.05 for rl in late)
    assert near > 2 * 0.1 / 0.9, "twice the share of random draws"


def test_pruned_trials_do_not_attract_tpe_while_nothing_meets_the_floor(bench):
    def outcome(rl):
        return ([(5, 13)], "pruned") if rl["replay_fraction"] > 0.45 else ([(50, 10 - rl["kl_weight"])],)

    late = [
        rl
        for seed in SEEDS
        for rl in bench(seed, "sampler=tpe", "floors={bleu: 12}").run(outcome, 10, 8)[40:]
    ]
    assert sum(rl["replay_fraction"] > 0.45 for rl in late) < len(late) / 4


def test_another_sweep_teaches_it_even_in_a_wider_space_but_not_one_on_another_corpus(bench):
    teacher = bench("sampler=random")
    teacher.run(arc, rounds=1, size=100)
    wider, others = "rl.kl_weight={log_uniform: [1e-8, 1]}", [teacher.state]
    taught, fresh, elsewhere = (
        [trial.settings["rl"] for trial in bench(wider, **options).ask(32)]
        for options in ({"others": others}, {}, {"others": others, "corpus": "1"})
    )
    assert distance(taught) < distance(fresh) / 2
    assert elsewhere == fresh


def test_a_floor_steers_the_search(bench):
    def late_shortfall(*overrides):
        late = [rl for seed in SEEDS for rl in bench(seed, *overrides).run(arc, rounds=40, size=1)[20:]]
        return sum(max(0, 80 - arc(rl)[0][0][1]) for rl in late)

    assert late_shortfall("floors={bleu: 80}") < late_shortfall() / 2
