import math

import pytest
import torch

from tcup.dialogue.network import Options, likeliest, state_loss

# One slot, whose four options give no value, value 5, value 5 again and value 7.
OPTIONS = Options(torch.tensor([[[0.4, 0.25, 0.25, 0.1]]]).log(), torch.tensor([[[0, 5, 5, 7]]]), None)


@pytest.mark.parametrize(("gold", "chance"), [(5, 0.5), (7, 0.1), (9, 0.4)])
def test_the_loss_sums_the_ways_to_the_gold_value_or_else_to_the_kept_one(gold, chance):
    loss = state_loss(OPTIONS, torch.tensor([[gold]]), kept=torch.tensor([[0]]))
    assert loss.item() == pytest.approx(-math.log(chance))


def test_options_with_one_value_add_up():
    assert likeliest(OPTIONS).item() == 5
    assert likeliest(OPTIONS, eagerness=0.5).item() == 0
