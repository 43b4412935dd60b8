import subprocess
import sys

import pytest
import torch

from tcup.nets.runtime import repeatable

PROGRAM = """
import torch
from tcup.nets.runtime import repeatable

def switches():
    kernels = torch.backends.cuda.matmul, torch.backends.cudnn.rnn, torch.backends.mkldnn.matmul
    return [each.fp32_precision for each in kernels]

matrix = torch.randn(64, 64)
exact = matrix @ matrix
for switch in (
    'torch.backends.fp32_precision = "tf32"',
    'torch.backends.fp32_precision = "none"',
    'torch.backends.mkldnn.matmul.fp32_precision = "bf16"',
    'torch.set_float32_matmul_precision("medium")',
):
    exec(switch)
    before = switches()
    with repeatable():
        assert switches() == ["ieee"] * 3 and torch.equal(matrix @ matrix, exact), switch
    assert switches() == before, switch
    assert "none" not in switch or before[0] == "none", "the global switch no longer reaches it"
"""


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
def test_a_programs_precision_switches_change_no_response_and_are_put_back():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)  # The switches cannot all be undone.


def test_a_programs_autocast_changes_no_response():
    matrix = torch.randn(8, 8)
    with torch.autocast("cpu", torch.bfloat16), repeatable():
        assert (matrix @ matrix).dtype == torch.float32
