from itertools import product

import pytest
import torch

from tcup.data.acts.corpus import Item
from tcup.gdp.agent import POLICIES
from tcup.gdp.policies import TOKENS_PER_CHECK, GenerativePolicy
from tcup.gdp.settings import Architecture, ReinforceSettings
from tcup.gdp.tracker import Memory, Reading
from tcup.nets.vocabulary import END, PAD

SIZES = Architecture(embedding=8, hidden=8, policy_hidden=16, dropout=0)
CUES = 20
OFFER = Item("offer", "name", "[name]")
PHONE, AREA = Item("inform", "phone", "[phone]"), Item("inform", "area", "[area]")
ACTIONS = [(OFFER, PHONE), (AREA, PHONE), (Item("sorry"), Item("request", "food")), (Item("reqmore"),)]
every_policy = pytest.mark.parametrize("name", POLICIES)


def reading(turns, copies=1):
    torch.manual_seed(0)
    present = torch.arange(5) < torch.arange(turns)[:, None] + 2
    parts = [torch.randn(turns, 5, 8), torch.randn(turns, 5, 8), present, torch.randn(turns, 16)]
    context, belief, present, summary = (torch.cat([part] * copies) for part in parts)
    count = torch.eye(CUES)[:turns].repeat(copies, 1)
    return Reading(Memory.of(context, present), Memory.of(belief, present), summary, count)


def fit(policy, loss, steps):
    optimiser = torch.optim.Adam(policy.parameters(), 0.03)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()


def test_each_baseline_loses_what_the_paper_says():
    assert POLICIES["gdp"].view(ACTIONS[0]) == (PHONE, OFFER)
    assert POLICIES["e2ecm"].view(ACTIONS[0]) == (Item("inform"), Item("offer"))
    assert [POLICIES["cdm"].view(action) for action in ACTIONS] == [
        (OFFER,),
        ACTIONS[1],
        ACTIONS[2][1:],
        ACTIONS[3],
    ]


@every_policy
def test_a_policy_learns_the_part_of_each_action_that_it_can_express(name):
    seen, views = reading(4), [POLICIES[name].view(action) for action in ACTIONS]
    policy = POLICIES[name](views, SIZES, CUES)
    fit(policy, lambda: policy.loss(seen, policy.targets(views)), 40)
    assert policy.decide(seen) == views


@every_policy
@pytest.mark.parametrize("baseline", [True, False])
def test_rewards_alone_turn_a_policy_to_the_right_action(name, baseline):
    seen, views = reading(1, copies=16), [POLICIES[name].view(action) for action in ACTIONS[2:]]
    policy = POLICIES[name](views, SIZES, CUES)
    fit(policy, lambda: policy.loss(seen, policy.targets([views[0]] * 11 + [views[1]] * 5)), 30)
    assert policy.decide(seen)[0] == views[0]
    settings, targets = ReinforceSettings(baseline=baseline), policy.targets([views[1]] * 16)
    fit(policy, lambda: policy.reinforce(seen, targets, settings)[0], 15)
    assert policy.decide(seen)[0] == views[1]


def test_the_rewards_are_the_papers():
    policy = GenerativePolicy(ACTIONS, SIZES, CUES)
    spans = policy.targets([(OFFER, PHONE), (OFFER, AREA), (OFFER,), (AREA, PHONE)])
    assert policy.rewards(spans, spans[:1].expand(4, -1)).tolist() == [2, 1, -5, -5]


def test_weights_that_have_diverged_give_a_loss_of_nan_and_no_error():
    policy = GenerativePolicy(ACTIONS, SIZES, CUES)
    torch.nn.init.constant_(policy.output.weight, torch.nan)
    assert policy.reinforce(reading(4), policy.targets(ACTIONS), ReinforceSettings())[0].isnan()


@pytest.mark.parametrize("device", TOKENS_PER_CHECK)
@torch.no_grad()
def test_batched_roll_outs_match_the_sum_over_every_ending(device, monkeypatch):
    monkeypatch.setitem(TOKENS_PER_CHECK, "cpu", TOKENS_PER_CHECK[device])
    actions = [(Item("request", "food"),), (Item("reqmore"),)]
    seen, discount = reading(2), 0.8
    policy = GenerativePolicy(actions, SIZES, CUES)
    policy.output.weight *= 6
    policy.mix.weight *= 4
    targets = policy.targets(actions)
    words = range(END + 1, len(policy.tokens))
    ended = [[*start, END] for length in range(3) for start in product(words, repeat=length)]
    spans = torch.tensor([span + [PAD] * (3 - len(span)) for span in ended] + list(product(words, repeat=3)))
    chances = torch.stack(
        [policy._follow(seen, span[span != PAD].expand(2, -1))[0].sum(1) for span in spans]
    ).exp()
    assert chances.sum(0).tolist() == pytest.approx([1, 1])

    settings = ReinforceSettings(rollouts=20_000, discount=discount)
    values = policy._values(
        seen, policy._follow(seen, targets)[1], targets, torch.full((2,), 2.0), targets, settings
    )
    for turn, target in enumerate(targets):
        rewards = policy.rewards(spans, target.expand(len(spans), -1))
        for kept in range(int((target != PAD).sum()) + 1):
            weights = chances[:, turn] * (spans[:, :kept] == target[:kept]).all(1)
            returns = rewards * discount ** ((spans != PAD).sum(1) - kept)
            assert values[turn, kept] == pytest.approx(float(weights @ returns / weights.sum()), abs=0.06)
