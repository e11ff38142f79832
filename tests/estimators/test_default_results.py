"""What the default models answer on tables that laboratories have."""

import numpy as np
import pytest
from helpers import sheet, small, wave
from marks import slow

from deepwarp import DeepGPClassifier, DeepGPLVM, DeepGPRegressor

(X, SIGNAL), (NEW, NEW_SIGNAL) = wave(64, noise=0), wave(1000, seed=1, noise=0)


def default(x, y, **arguments):
    return DeepGPRegressor(random_state=0, **arguments).fit(x, y)


def coverage(model, y):
    low, high = model.predict_dist(NEW).interval(0.95)
    return np.mean((low <= y) & (y <= high))


@pytest.mark.filterwarnings("ignore:The fit has explained next to nothing")
def test_a_rare_result_at_one_setting_has_its_share_of_the_mean():
    model = default(np.ones((100, 2)), np.arange(100) < 5)
    mean, std = model.predict([[1, 1]], True)
    assert (mean[0], std[0]) == (pytest.approx(0.05, abs=0.01), pytest.approx(0.22, abs=0.04))


def test_replicates_in_whole_units_give_the_true_spread():
    rng = np.random.default_rng(0)
    y = np.round(rng.normal(SIGNAL[:16].repeat(12), 0.5))
    mean, std = default(X[:16].repeat(12, axis=0), y).predict(X[:16], True)
    assert np.sqrt(np.mean((mean - SIGNAL[:16]) ** 2)) < 0.2
    assert std.mean() == pytest.approx(np.sqrt(0.25 + 1 / 12), rel=0.15)


def test_a_table_duplicated_three_times_keeps_its_intervals():
    rng = np.random.default_rng(0)
    model = default(np.tile(X, (3, 1)), np.tile(rng.normal(SIGNAL, 0.5), 3))
    assert 0.9 < coverage(model, rng.normal(NEW_SIGNAL, 0.5)) < 0.99


def test_one_row_gives_no_certainty():
    with pytest.warns(UserWarning, match="intervals are a guess"):
        mean, std = default([[1.0, 2.0]], [10.0]).predict([[1, 2], [5, -3]], True)
    np.testing.assert_allclose(mean, 10, atol=1)
    assert (std > 2).all()


@pytest.mark.filterwarnings("ignore:The fit has explained next to nothing")
@pytest.mark.parametrize("share", [slow(0.2), 0.03])
def test_among_many_zeros_the_mean_is_the_mean(share):
    (x, _), rng = wave(), np.random.default_rng(0)
    y = (rng.permutation(200) < 200 * share) * rng.gamma(4, 1 + 0.2 * x[:, 0])
    model = default(x, y)
    slack = max(0.1, 1 / np.count_nonzero(y))  # a prior on the chance adds up to one event
    assert model.predict(x).mean() == pytest.approx(y.mean(), rel=slack)
    assert model.predict(NEW).mean() == pytest.approx(4 * share, abs=2 * y.std() / 200**0.5)
    model.set_params(warm_start=True).fit(x, y)
    assert model.predict(x).mean() == pytest.approx(y.mean(), rel=slack)


def test_heavy_tails_that_miss_the_mean_are_given_up_unless_they_were_asked_for():
    x, signal = wave(noise=0)
    y = signal + 5 * (np.arange(200) % 6 == 0)
    with pytest.warns(UserWarning, match="misses the targets' average"):
        asked = small(n_layers=1, likelihood="heteroscedastic_student_t").fit(x, y)
    assert asked.settings_["likelihood"] == "heteroscedastic_student_t"
    chosen = small(n_layers=1, likelihood="auto").fit(x, y)
    assert chosen.settings_["likelihood"] in ("heteroscedastic", "gaussian")
    assert chosen.predict(x).mean() == pytest.approx(y.mean(), abs=0.2)


def test_a_column_that_is_constant_but_for_rounding_does_no_harm():
    rng = np.random.default_rng(0)
    x = np.c_[X[:, 0], 0.3 + 1e-14 * rng.standard_normal(64)]
    model = default(x, rng.normal(np.sin(2 * X[:, 0]), 0.1))
    np.testing.assert_allclose(model.predict(x.astype(np.float32)), model.predict(x), atol=1e-4)


def test_the_classifier_is_as_sure_as_it_is_right():
    x, y = wave(noise=0.2)
    model = DeepGPClassifier(random_state=0).fit(x, np.digitize(y, [-0.8, 0, 0.8]))
    truth = np.digitize(wave(1000, seed=1, noise=0.2)[1], [-0.8, 0, 0.8])
    accuracy = model.score(NEW, truth)
    assert accuracy > 0.78
    assert model.predict_proba(NEW).max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


@pytest.mark.slow
def test_the_latent_model_finds_the_signals():
    signals, y = sheet()
    latents = np.c_[DeepGPLVM(random_state=0).fit_transform(y), np.ones(64)]
    assert np.std(signals - latents @ np.linalg.lstsq(latents, signals)[0], axis=0).max() < 0.3
