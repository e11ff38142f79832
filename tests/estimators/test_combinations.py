"""Every pair of ways to describe the target either fits, or is refused by name."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import assert_matches_draws, compilations, small, wave
from marks import slow, slow_except
from sklearn.model_selection import cross_validate

from deepwarp import DeepGPRegressor, load

OPTIONS = ["outputs", "bounds", "counts", "weights", "noise", "no noise", "flow", "warp"]
PAIRS = [pair for pair in combinations(OPTIONS, 2) if pair != ("noise", "no noise")]
REFUSED = {
    ("counts", "noise"): "either noise or likelihood",
    ("counts", "no noise"): "either noise or likelihood",
    ("counts", "flow"): "Poisson likelihood cannot take an output_flow",
    ("counts", "warp"): "Poisson likelihood cannot take target_warp",
    ("noise", "warp"): "known noise .* target_warp .* Give an output_flow",
    ("no noise", "flow"): "noise=0, an output_flow is the inverse of a target_warp",
}
FITTED = [pair for pair in PAIRS if pair not in REFUSED]
EACH_OPTION_ONCE = [
    ("outputs", "bounds"),
    ("counts", "weights"),
    ("noise", "flow"),
    ("no noise", "warp"),
]
ARGUMENTS = {
    "bounds": {"target_bounds": (None, 7)},
    "counts": {"likelihood": "poisson"},
    "noise": {"noise": 0.3},
    "no noise": {"noise": 0},
    "flow": {"output_flow": "softplus"},
    "warp": {"target_warp": "log"},
}
X, NEW = wave(128)[0], wave(200, seed=1)[0]


def observed(x, pair, rng):
    """Targets that are as the pair of options says."""
    f = 1.5 + 0.4 * np.column_stack(
        [np.sin(1.5 * x[:, 0]) + 0.5 * x[:, 1], np.cos(1.5 * x[:, 1]) + 0.5 * x[:, 0]]
    )
    if "counts" in pair:
        y = rng.poisson(np.exp(f))
    elif "warp" in pair:
        y = np.exp(rng.normal(f, 0.06 * ("no noise" not in pair)))
    else:
        y = rng.normal(np.exp(f), 0.3 * ("no noise" not in pair))
    y = np.minimum(y, 7 if "bounds" in pair else np.inf)
    return y if "outputs" in pair else y[:, 0]


def model_for(pair):
    arguments = {
        name: value for option in pair for name, value in ARGUMENTS.get(option, {}).items()
    }
    return small(**{"n_layers": 1, "n_members": 1, "max_iter": 400} | arguments)


@pytest.mark.filterwarnings("ignore:n_inducing has no effect")
@pytest.mark.parametrize("pair", slow_except(FITTED, *EACH_OPTION_ONCE), ids=" + ".join)
def test_a_pair_that_makes_sense_is_fitted(pair, tmp_path):
    rng, weight = np.random.default_rng(0), None
    y = observed(X, pair, rng)
    if "outputs" in pair:
        y[::7, 1] = np.nan
    if "weights" in pair:
        y[:8], weight = 1, 1.0 * (np.arange(len(y)) >= 8)
    model_for(pair).fit(X, y, weight).save(tmp_path / "m.dw")
    model, truths = (
        load(tmp_path / "m.dw"),
        np.array([observed(NEW, pair, rng) for _ in range(200)]),
    )
    dist, mean = model.predict_dist(NEW), truths.mean(axis=0)
    assert (np.std(dist.mean() - mean, axis=0) < 0.4 * mean.std(axis=0)).all()
    if "no noise" in pair:
        counted = ~np.isnan(y) & (y != 1)
        np.testing.assert_allclose(model.predict(X)[counted], y[counted], atol=0.02)
    else:
        low, high = dist.interval(0.9)
        assert 0.85 < np.mean((low <= truths) & (truths <= high)) < 0.98
    few = model.predict_dist(NEW[:4])
    assert_matches_draws(few, truths[0, :4])
    drawn = model.sample_y(NEW[:4], 40).mean(axis=-1)
    np.testing.assert_array_less(np.abs(drawn - few.mean()), 0.7 * few.std() + 1e-3)


@pytest.mark.parametrize("pair", REFUSED, ids=" + ".join)
def test_any_other_is_refused_by_name(pair):
    with compilations() as seen, pytest.raises(ValueError, match=REFUSED[pair]):
        model_for(pair).fit(X, observed(X, pair, np.random.default_rng(0)))
    assert not seen


@pytest.mark.slow
def test_a_number_a_percentage_and_a_count_make_one_table(tmp_path):
    def table(x, seed):
        rng, f = np.random.default_rng(seed), np.sin(1.5 * x[:, 0]) + 0.5 * x[:, 1]
        share = np.clip(rng.normal(70 + 30 * f, 5), 0, 100)
        return pd.DataFrame(
            {"mass": rng.normal(f, 0.1), "share": share, "eggs": rng.poisson(np.exp(2 + f))}
        )

    given = {"likelihood": {"eggs": "negative_binomial"}, "target_bounds": {"share": (0, 100)}}
    small(n_layers=1, **given).fit(X, table(X, 0)).save(tmp_path / "m.dw")
    model, truth = load(tmp_path / "m.dw"), table(NEW, 1).to_numpy()
    assert list(model.settings_["likelihood"].values()) == ["heteroscedastic_student_t"] * 2 + [
        "negative_binomial"
    ]
    low, high = model.predict_dist(NEW).interval(0.9)
    np.testing.assert_allclose(np.mean((low <= truth) & (truth <= high), axis=0), 0.92, atol=0.07)
    assert high[:, 1].max() == 100 and (high[:, 2] % 1 == 0).all() and low[:, 0].min() < 0
    assert_matches_draws(model.predict_dist(np.r_[NEW[:3], [[np.nan, 1]]]), truth[:4])


@pytest.mark.parametrize("routing", [slow(False), True])
def test_a_noise_for_each_row_is_cross_validated(routing):
    std = np.where(X[:, 0] > 0, 0.05, 2.0)
    y = np.random.default_rng(0).normal(X[:, 1], std)
    with sklearn.config_context(enable_metadata_routing=routing):
        model = small(n_layers=1, n_inducing="auto", n_members=1, max_iter=200)
        model = model.set_fit_request(noise=True) if routing else model
        folds = cross_validate(model, X, y, cv=2, params={"noise": std}, return_estimator=True)
    for fold, rows in zip(folds["estimator"], (slice(64, None), slice(64)), strict=True):
        assert fold.predict_dist(NEW[:1]).noise_var() == pytest.approx(np.mean(std[rows] ** 2))
        assert np.std((fold.predict(NEW) - NEW[:, 1])[NEW[:, 0] > 0]) < 0.1


def test_noise_goes_to_its_output_by_name_and_only_where_there_is_a_target(tmp_path):
    y = pd.DataFrame(observed(X, ["outputs"], np.random.default_rng(0)), columns=["2", "1"])
    y.iloc[::7, 1] = np.nan
    noise = pd.DataFrame({"1": 0.4 + 0 * y["1"], "2": 0.2})
    given = {"noise": noise, "target_bounds": {1: (0, None)}}
    model_for(()).set_params(**given).fit(X, y).save(tmp_path / "m.dw")
    model = load(tmp_path / "m.dw").fit(X, y)
    assert model.target_bounds == {"1": (0, None)} and len(model.members_) == 1
    np.testing.assert_allclose(model.predict_dist(NEW[:1]).noise_var(), [[0.04, 0.16]], rtol=1e-3)


def test_the_settings_of_outputs_that_are_fitted_alone_can_be_given_back():
    y, arguments = np.column_stack([X[:30, 0] ** 2, np.exp(X[:30, 1])]), {"noise": {0: 0}}
    model = DeepGPRegressor(**arguments).fit(X[:30], y)
    again = DeepGPRegressor(**model.settings_, **arguments).fit(X[:30], y)
    np.testing.assert_array_equal(again.predict(NEW, True), model.predict(NEW, True))
