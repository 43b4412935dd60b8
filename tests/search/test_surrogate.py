"""The Gaussian process and the expected gain, against scikit-learn's own prediction and against sampling."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor

from tcup.search.surrogate import Posterior, compressed, expected_gain, fit_kernel
from tcup.storage.pareto import hypervolume


@pytest.mark.parametrize("objectives", [1, 2, 3, 4])
def test_the_expected_gain_is_the_mean_gain_of_sampled_scores(objectives):
    rng = np.random.default_rng(objectives)
    known, reference = rng.random((6, objectives)), np.full(objectives, 0.1)
    means, deviations = rng.uniform(0.6, 1, (objectives, 2)), rng.uniform(0.1, 0.3, (objectives, 2))
    before = hypervolume(known.tolist(), reference)
    for index, gain in enumerate(expected_gain(means, deviations, known, reference)):
        draws = rng.normal(means[:, index], deviations[:, index], (2000, objectives)).tolist()
        sampled = [hypervolume([*known.tolist(), each], reference) - before for each in draws]
        assert gain == pytest.approx(np.mean(sampled), abs=4 * np.std(sampled) / 2000**0.5)


@pytest.fixture(scope="module")
def noisy_sine():
    rng = np.random.default_rng(0)
    x = rng.random((80, 3))
    y = 50 + 10 * np.sin(6 * x[:, 0]) + rng.normal(0, 2, len(x))
    return x, y, fit_kernel(x, y), rng.random((20, 3))


def test_it_finds_the_noise_and_the_one_setting_that_matters(noisy_sine):
    x, y, kernel, _ = noisy_sine
    scales = kernel.k1.k1.k2.length_scale
    assert scales[0] < min(scales[1:]) / 5
    assert kernel.k2.noise_level**0.5 * y.std() == pytest.approx(2, rel=0.25)
    error = Posterior(kernel, x, y, x[:0]).fitted - (50 + 10 * np.sin(6 * x[:, 0]))
    assert error.std() < 1


def test_a_running_trial_narrows_it_as_a_result_would_and_moves_no_mean(noisy_sine):
    x, y, kernel, candidates = noisy_sine
    idle, busy = Posterior(kernel, x, y, x[:0]), Posterior(kernel, x, y, candidates[:1])
    for each in (idle, busy):
        each.add_candidates(candidates)
    busy.start(1)
    library = GaussianProcessRegressor(kernel.k1, alpha=kernel.k2.noise_level, optimizer=None)
    library.fit(np.vstack([x, candidates[:2]]), np.zeros(len(x) + 2))
    assert busy.deviation == pytest.approx(
        y.std() * library.predict(candidates, return_std=True)[1], rel=1e-4
    )
    assert busy.mean == pytest.approx(idle.mean)


def test_a_disaster_is_drawn_in_and_the_upper_half_stays():
    scores = np.array([-1e6, 1, 2, 3, 4])
    found = compressed(scores, scores)
    assert found[0] > -50
    assert list(found[2:]) == [2, 3, 4]
    assert (np.diff(found) > 0).all()
