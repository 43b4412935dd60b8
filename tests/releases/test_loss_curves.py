"""With the same seed, each stage learns as it did in the release."""

import probes
import pytest


@pytest.mark.parametrize("name", probes.CURVES)
def test_a_seeded_stage_follows_the_released_loss_curve(name, release):
    # Processors round differently, and in RL that can change a decoded word.
    tolerance = {"rel": 0.02, "abs": 1e-3} if "rl" in name else {"rel": 2e-3}
    curve = probes.loss_curve(name, release.folder)
    for epoch, released in zip(curve, release.curves[name], strict=True):
        assert {key: epoch[key] for key in released} == pytest.approx(released, **tolerance)
