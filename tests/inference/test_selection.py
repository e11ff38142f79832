"""The rule of selection, and each move on a table that calls for it."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from deepwarp import DeepGPClassifier, DeepGPRegressor
from deepwarp.inference.exact import moves, residuals, selection
from deepwarp.inference.validation import improves
from deepwarp.runtime.backend import on_numpy

RNG = np.random.default_rng(0)
X, NOISE = RNG.uniform(0, 3, (200, 2)), RNG.standard_normal(200)
SMOOTH = np.sin(2 * X[:, 0]) + X[:, 1]
NEW = RNG.uniform(0.1, 2.9, (400, 2))


def test_the_rule_is_a_paired_t_test_at_one_standard_error():
    weight = np.ones(50)
    for gains in np.random.default_rng(1).normal(0.14, 1, (200, 50)):
        t = stats.ttest_1samp(gains, 0).statistic * np.sqrt(50 / 49)
        assert improves(gains + NOISE[:50], NOISE[:50], weight) == (t > 1)


def test_the_rule_counts_a_weight_as_copies():
    gains, weight = np.array([1.0, -0.6, 0.1]), np.array([9.0, 3, 1])
    assert improves(gains, 0 * gains, weight) and not improves(gains, 0 * gains, np.ones(3))
    assert improves(gains.repeat([9, 3, 1]), np.zeros(13), np.ones(13))


def spectra(x, rng):
    waves = np.linspace(0, 3, 30)
    return (
        np.sin(x[:, :1] + waves) + np.cos(x[:, 1:] * waves / 3) + rng.normal(0, 0.3, (len(x), 30))
    )


def as_given(x, rng):
    return x


# Each has a function of X, what the model sees of X, and how a target scatters around the function.
TABLES = {
    "smoother kernel": (
        lambda x: np.sin(2 * x[:, 0]) * x[:, 1],
        as_given,
        lambda f, x, e: f + 1e-4 * e,
    ),
    "target warp": (
        lambda x: np.sin(2 * x[:, 0]) + x[:, 1],
        as_given,
        lambda f, x, e: np.exp(2 * f + e / 3),
    ),
    "log inputs": (
        lambda x: np.sin(3 * x[:, 0]),
        lambda x, _: np.exp(5 * x),
        lambda f, x, e: f + e / 10,
    ),
    "rank inputs": (
        lambda x: np.sin(4 * x[:, 0]),
        lambda x, _: np.sinh(5 * x - 7.5) + 1e4,
        lambda f, x, e: f + e / 10,
    ),
    "periodic features": (
        lambda x: np.sin(90 * x[:, 0]) + x[:, 1],
        as_given,
        lambda f, x, e: f + e / 5,
    ),
    "outliers": (
        lambda x: np.sin(2 * x[:, 0]) + x[:, 1],
        as_given,
        lambda f, x, e: f + e / 30 + 3 * e * (abs(e) > 2),
    ),
    "heteroscedastic noise": (
        lambda x: np.sin(3 * x[:, 0]) + x[:, 1],
        as_given,
        lambda f, x, e: f + e * np.exp(2 * x[:, 0] - 5.5),
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_move_improves_new_rows_of_its_kind_of_table(name, monkeypatch):
    function, seen, scatter = TABLES[name]

    def table(x, seed):
        rng = np.random.default_rng(seed)
        return seen(x, rng), scatter(function(x), x, rng.standard_normal(len(x)))

    def score(kept):
        monkeypatch.setattr(moves, "MOVES", kept)
        x, y = table(NEW, 2)
        return DeepGPRegressor(n_members=0).fit(*table(X, 1)).predict_dist(x).logpdf(y).mean()

    assert score([move for move in moves.MOVES if move.name == name]) > score([]) + 0.03


def test_principal_components_are_chosen_for_noisy_spectra():
    model = DeepGPRegressor(n_members=0).fit(spectra(X, RNG), SMOOTH + NOISE / 10)
    assert "rotated" in set(model.members_.inputs)


def test_a_plain_fit_competes_beside_a_warped_one():
    x = np.random.default_rng(0).uniform(0, 3, (600, 1))
    asked = []

    def spy(state):
        asked.append([fit.specification.warp is None for fit in state.fits])
        yield from ()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(moves, "MOVES", [*moves.MOVES, moves.Move("", spy, moves.Stage.BASELINES)])
        DeepGPRegressor(n_members=0).fit(x, np.exp(x[:, 0] + np.tile(NOISE, 3) / 2))
    assert set(asked[0]) == {False, True}


def test_the_base_rate_joins_where_no_input_explains_the_labels():
    model = DeepGPClassifier().fit(X, NOISE > 0.5)
    assert "Bias" in set(model.members_.kernel)


@on_numpy()
def test_patterns_are_found_in_a_wave_and_not_in_noise():
    rng, both = np.random.default_rng(0), np.arange(2)
    x, noise = rng.uniform(-2, 2, (200, 2)), rng.standard_normal((20, 200))
    wave = 2 * np.sin(25 * x[:, 1]) + noise[0]
    assert residuals.significant_cycle(x, wave, both) == (1, pytest.approx(25, abs=0.15))
    assert list(np.isfinite(residuals.short_lengthscales(x, wave, both))) == [False, True]
    for errors in noise:
        assert residuals.significant_cycle(x, errors, both) is None
        assert residuals.short_lengthscales(x, errors, both) is None


def test_a_structure_is_ranked_by_its_best_fit(monkeypatch):
    def fit(structure, score):
        return SimpleNamespace(specification=SimpleNamespace(structure=structure), score=score)

    monkeypatch.setattr(moves, "MOVES", [])
    fits = [fit("a", 1), fit("b", 2), fit("a", 3)]
    assert selection._search(None, fits, moves.Stage.STRUCTURE, X) == [fits[2], fits[1]]


@pytest.mark.filterwarnings("error")
def test_numpys_integers_ask_for_the_same_models_as_pythons():
    model = DeepGPRegressor(n_members=np.int64(0)).fit(X, SMOOTH + NOISE / 10)
    assert model.weights_["deep"] == 0
    model = DeepGPRegressor(batch_size=np.int64(256)).fit(X, SMOOTH + NOISE / 10)
    assert model.weights_["deep"] == 0
