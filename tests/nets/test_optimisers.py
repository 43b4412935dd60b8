import pytest
import torch

from tcup.nets.optimisers import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_orthogonalising_keeps_the_directions_and_evens_their_sizes(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    sizes = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(sizes, sizes.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < sizes.diag().min() <= sizes.diag().max() < 1.25


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9")
def test_matrices_follow_torchs_muon_and_the_rest_adamw():
    torch.manual_seed(0)
    ours, theirs = (
        [torch.zeros(8, 24, requires_grad=True), torch.ones(8, requires_grad=True)] for _ in range(2)
    )
    options = {"lr": 0.1, "weight_decay": 0.05}
    optimisers = [
        Muon(ours[:1], ours[1:], torch.float32, **options),
        torch.optim.Muon(theirs[:1], adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(theirs[1:], **options),
    ]
    for _ in range(3):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours[0] - theirs[0]).norm() < 0.05 * theirs[0].norm()  # Torch's is in bf16.
    torch.testing.assert_close(ours[1], theirs[1])
