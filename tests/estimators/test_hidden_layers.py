"""The moves of depth in the default: what they gain, and that their scores are honest."""

import numpy as np
import pandas as pd
import pytest
from commands import run
from marks import slow
from sklearn.metrics import log_loss

from deepwarp import DeepGPClassifier, DeepGPRegressor, load, plot, suggest

DIRECTION = np.array([1, -1, 0.7, 0.5])


def ridge(x):
    return np.sin(4 * x @ DIRECTION)


def jump(x):
    return 2.0 * (x[:, 0] + 0.3 * x[:, 1] ** 2 > 0.6) + np.sin(3 * x[:, 1])


def table(function, n_rows, n_inputs, noise, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((n_rows, n_inputs))
    return x, function(x) + noise * rng.standard_normal(n_rows)


def crps_ratio(model, train, test):
    """The model's CRPS over that of the shallow one."""
    shallow = DeepGPRegressor(**model.get_params() | {"n_members": 0}).fit(*train)
    deep, plain = (m.predict_dist(test[0]).crps(test[1]).mean() for m in (model, shallow))
    return deep / plain


def coverage(distribution, y):
    lower, upper = distribution.interval(0.9)
    return np.mean((lower <= y) & (y <= upper))


@pytest.fixture(scope="module")
def along_a_ridge():
    return DeepGPRegressor().fit(*table(ridge, 120, 4, 0.1))


@pytest.fixture(scope="module")
def over_a_jump():
    return DeepGPRegressor().fit(*table(jump, 100, 2, 0.02))


def test_a_linear_unit_finds_the_direction_of_a_ridge(along_a_ridge):
    test = table(ridge, 500, 4, 0.1, seed=1)
    assert crps_ratio(along_a_ridge, table(ridge, 120, 4, 0.1), test) < 0.7
    assert 0.85 < coverage(along_a_ridge.predict_dist(test[0]), test[1]) < 0.95
    assert along_a_ridge.weights_["deep"] > 0.9 and along_a_ridge.members_.n_layers[0] == 2
    weights, last = plot.layers(along_a_ridge, test[0])
    names = [text.get_text() for text in weights.get_yticklabels()]
    drawn = np.array([bar.get_width() for bar in weights.containers[0]])[np.argsort(names)]
    np.testing.assert_allclose(drawn / drawn[0], DIRECTION, atol=0.1)
    assert np.ptp(last.lines[0].get_ydata()) > 2


def test_a_step_models_a_jump_and_its_left_out_scores_are_honest(over_a_jump):
    (x, y), test = table(jump, 100, 2, 0.02), table(jump, 2000, 2, 0.02, seed=1)
    new = over_a_jump.predict_dist(test[0])
    assert crps_ratio(over_a_jump, (x, y), test) < 0.85 and coverage(new, test[1]) > 0.85
    assert over_a_jump.loo_dist().crps(y).mean() > 0.6 * new.crps(test[1]).mean()
    along, h = plot.layers(over_a_jump, x)[0].lines[-1].get_data()
    steepest = along[np.abs(np.diff(h)).argmax()] * x[:, 0].std() + x[:, 0].mean()
    assert steepest == pytest.approx(0.6 - 0.3 * np.median(x[:, 1]) ** 2, abs=0.06)


def test_a_layer_that_only_memorises_gets_no_weight():
    """With a weight for nearly every row, a layer fits noise, which leave-one-out praises."""
    for seed in range(3):
        x, y = table(lambda x: x[:, 0], 30, 14, 1.0, seed)
        assert DeepGPRegressor().fit(x, y).weights_["deep"] < 0.1


def test_a_hidden_layer_comes_back_from_a_file_and_from_its_settings(along_a_ridge, tmp_path):
    x, y = table(ridge, 120, 4, 0.1)
    along_a_ridge.save(tmp_path / "m.dw")
    for again in load(tmp_path / "m.dw"), DeepGPRegressor(**along_a_ridge.settings_).fit(x, y):
        np.testing.assert_array_equal(again.predict(x + 0.1), along_a_ridge.predict(x + 0.1))


def test_drawn_functions_have_the_spread_of_a_hidden_layer(along_a_ridge):
    x = table(ridge, 5, 4, 0, seed=2)[0]
    draws = along_a_ridge.sample_y(x, 2000, random_state=0)
    np.testing.assert_allclose(draws.std(axis=1), along_a_ridge.predict(x, True)[1], rtol=0.15)


def test_replicates_are_left_out_together_under_a_hidden_layer():
    x = table(ridge, 60, 4, 0)[0].repeat(2, axis=0)
    y = ridge(x) + 0.05 * np.random.default_rng(1).standard_normal(120)
    model = DeepGPRegressor().fit(x, y)
    left_out = model.loo_dist().mean()
    assert model.weights_["deep"] > 0.5
    np.testing.assert_allclose(left_out[::2], left_out[1::2], atol=1e-3)
    assert 0.045 < np.std(left_out - y) < 0.12


@pytest.mark.parametrize(
    ("n_rows", "arguments"),
    [
        (120, {"noise": 0.1}),
        (150, {"exact_gp": "neighbours"}),
        slow(700, {}),
        slow(2500, {}),
    ],
    ids=str,
)
def test_it_serves_a_known_noise_neighbours_and_more_rows(n_rows, arguments):
    train, test = table(ridge, n_rows, 4, 0.1), table(ridge, 500, 4, 0.1, seed=1)
    model = DeepGPRegressor(**arguments).fit(*train)
    assert model.weights_["deep"] > 0.5 and crps_ratio(model, train, test) < 0.97
    assert 0.85 < coverage(model.predict_dist(test[0]), test[1]) < 0.95


def test_it_serves_counts_and_classes():
    (x, f), (new, truth) = table(ridge, 200, 4, 0), table(ridge, 500, 4, 0, seed=1)
    rng = np.random.default_rng(0)
    train, test = ((a, rng.poisson(np.exp(2 + 1.5 * b))) for a, b in ((x, f), (new, truth)))
    assert crps_ratio(DeepGPRegressor(likelihood="poisson").fit(*train), train, test) < 0.85
    deep, shallow = (DeepGPClassifier(n_members=n).fit(x, f > 0) for n in ("auto", 0))
    losses = [log_loss(truth > 0, model.predict_proba(new)) for model in (deep, shallow)]
    assert deep.members_.n_layers[0] == 2 and losses[0] < 0.6 * losses[1]


def test_suggestions_follow_a_ridge():
    x, y = table(ridge, 80, 4, 0.05)
    runs = pd.DataFrame(x, columns=list("abcd")).assign(y=y)
    bounds = dict.fromkeys("abcd", (0, 1))
    picks = suggest(runs, 4, goal={"y": "maximize"}, bounds=bounds, random_state=0)
    assert np.median(ridge(picks[list("abcd")].to_numpy())) > 0.85


def test_a_cheap_simulator_informs_a_dear_one():
    def dear(x):
        return np.sin(14 * x) * (1 + 2 * x)

    few, many, new = (
        np.array([0.05, 0.3, 0.5, 0.72, 0.95]),
        np.linspace(0, 1, 16),
        np.linspace(0, 1),
    )
    runs = pd.DataFrame({"x": np.r_[few, many], "source": ["dear"] * 5 + ["cheap"] * 16})
    model = DeepGPRegressor(noise=0).fit(runs, np.r_[dear(few), 0.4 * dear(many) - 2 * many])
    found = model.predict(pd.DataFrame({"x": new, "source": "dear"}))
    assert np.abs(found - dear(new)).max() < 0.15 and "scaled by source" in model.members_.kernel[0]


def test_thresholds_in_several_inputs_get_the_kernel_of_trees():
    def rules(x):
        above = x > 0.45
        return above @ [1, -1, 0.7, 0.5] + above[:, 0] * above[:, 2]

    train, test = table(rules, 150, 4, 0.1), table(rules, 500, 4, 0.1, seed=1)
    model = DeepGPRegressor().fit(*train)
    assert model.members_.kernel.str.contains("LaplaceProduct").any()
    assert crps_ratio(model, train, test) < 0.8


def test_the_report_shows_a_hidden_layer(tmp_path):
    x, y = table(ridge, 80, 4, 0.05)
    pd.DataFrame(x, columns=list("abcd")).assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    files = f"{tmp_path}/t.csv -o {tmp_path}/m.dw --report {tmp_path}/r.html"
    assert run(f"fit {files} --target y --holdout 0")[0] == 0
    assert "Hidden layer" in (tmp_path / "r.html").read_text()
