"""What a default fit of a small table finds, and that it needs no JAX for it."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import assert_matches_draws, compilations, simulator, small, wave
from marks import slow
from sklearn.model_selection import cross_val_predict

from deepwarp import DeepGPClassifier, DeepGPRegressor, load

(X, Y), (NEW, TRUTH) = wave(), wave(500, seed=1)


def fit(x, y, **arguments):
    return DeepGPRegressor(random_state=0, **arguments).fit(x, y)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def covered(dist, y, level=0.95):
    low, high = dist.interval(level)
    return np.mean((low <= y) & (y <= high))


PROGRAM = """
import pickle, sys
import numpy as np, pandas as pd
import deepwarp
from deepwarp.cli.main import app

rng = np.random.default_rng(0)
x = rng.uniform(size=(40, 2))
y = np.sin(3 * x[:, 0]) + x[:, 1] + 0.1 * rng.standard_normal(40)
for target, arguments in [
    (y, {}),
    (y, {"noise": 0.1, "input_warp": "rank"}),
    (y.clip(0, 1.5), {"target_bounds": (0, 1.5)}),
    (y.clip(1), {}),
    (np.column_stack([y, rng.poisson(np.exp(y))]), {"likelihood": {1: "poisson"}}),
]:
    model = pickle.loads(pickle.dumps(deepwarp.DeepGPRegressor(**arguments).fit(x, target)))
    model.predict_dist(x).interval(0.95), model.sample_y(x), model.loo_dist().mean(), model.members_
deepwarp.DeepGPClassifier().fit(x, y.round()).predict_proba(x)
pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv("t.csv", index=False)
for line in ("fit t.csv --target y -o m.dw --report r.html", "predict m.dw t.csv -o out.csv"):
    assert not app(line.split(), standalone_mode=False)
assert "jax" not in sys.modules
"""


def test_fitting_saving_predicting_and_reporting_import_no_jax(tmp_path):
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, check=True)
    assert "exact GP" in (tmp_path / "r.html").read_text() and (tmp_path / "out.csv").exists()


def test_a_deep_model_is_loaded_and_predicts_without_compiling(fitted, tmp_path):
    fitted.save(tmp_path / "m.dw")
    many = wave(5000, seed=2)[0]
    with compilations() as seen:
        plain = load(tmp_path / "m.dw").predict(many[:2000], return_std=True)
    assert not seen
    np.testing.assert_allclose(plain, np.array(fitted.predict(many, True))[:, :2000], atol=1e-9)


@pytest.mark.parametrize("turns", [slow(8), slow(15), 40])
def test_a_fast_wave_is_not_taken_for_noise(turns):
    rng = np.random.default_rng(turns)
    x, new = rng.uniform(size=(150, 2)), rng.uniform(size=(300, 2))
    y, truth = (3 * np.cos(2 * np.pi * turns * a[:, 0]) + a[:, 1] for a in (x, new))
    assert rmse(fit(x, y + 0.1 * rng.standard_normal(150)).predict(new), truth) < 0.1


def test_a_cycle_in_a_time_stamp_is_carried_on():
    rng = np.random.default_rng(0)
    hours = np.sort(rng.uniform(0, 24 * 40, 400))
    table = pd.DataFrame({"at": pd.Timestamp("2024-03-01") + pd.to_timedelta(hours, "h")})
    truth = np.sin(2 * np.pi * hours / 12.42) + hours / 500  # a tide
    y = truth + 0.1 * rng.standard_normal(400)
    assert rmse(fit(table[:360], y[:360]).predict(table[360:]), truth[360:]) < 0.12


@pytest.mark.parametrize("input_warp", ["auto", "log", {"rate": "log"}, {0: "rank"}], ids=str)
def test_an_input_that_spans_decades_is_warped(input_warp):
    rng = np.random.default_rng(0)
    log = rng.uniform(-6, 0, 360)
    table, truth = pd.DataFrame({"rate": 10**log, "b": rng.uniform(size=360)}), np.sin(log)
    model = fit(table[:60], truth[:60] + 0.02 * rng.standard_normal(60), input_warp=input_warp)
    assert rmse(model.predict(table[60:]), truth[60:]) < 0.06
    assert model.members_.inputs[0].startswith("logged" if input_warp == "auto" else "as given")


def test_input_warp_can_be_turned_off_and_names_its_mistakes():
    table = pd.DataFrame({"a": np.exp(2 * X[:, 0]), "b": np.where(X[:, 1] > 0, "up", "down")})
    assert set(fit(table, Y, input_warp=None, n_members=0).members_.inputs) == {"plain"}
    for warp, message in [
        ("sqrt", "Unknown input_warp"),
        ({"c": "log"}, "no column"),
        ({"b": "log"}, "of numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(table, Y, input_warp=warp)


def test_an_input_warp_that_is_asked_for_serves_a_deep_gp_too():
    model = small(input_warp="log").fit(np.exp(4 * X), Y)
    assert rmse(model.predict(np.exp(4 * NEW)), TRUTH) < 0.15


def test_five_rows_give_a_curve_and_honest_intervals():
    rng, found = np.random.default_rng(1), []
    for centre in rng.uniform(2, 8, 12):
        x = np.r_[2 * (np.arange(5) + rng.random(5)), rng.uniform(0, 10, 200)][:, None]
        y = 20 + 0.4 * (x[:, 0] - centre) ** 2 + rng.normal(0, 0.5, 205)
        dist = fit(x[:5], y[:5]).predict_dist(x[5:])
        found.append([rmse(dist.mean(), y[5:]) / rmse(y[:5].mean(), y[5:]), covered(dist, y[5:])])
    ratio, coverage = np.mean(found, axis=0)
    assert ratio < 0.6 and coverage > 0.88


@pytest.mark.filterwarnings("ignore:The fit has explained next to nothing")
def test_a_wide_table_of_noise_gives_no_false_certainty():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((540, 60)), rng.standard_normal((4, 540))
    assert np.mean([covered(fit(x[:40], a[:40]).predict_dist(x[40:]), a[40:]) for a in y]) > 0.88


@pytest.mark.parametrize("code", [0, slow(9999), slow(-1e9)])
def test_failed_runs_with_a_code_spoil_neither_the_rest_nor_the_mean(code):
    y, truth = (np.where(x[:, 1] > 1, code, 10 + a) for x, a in ((X, Y), (NEW, TRUTH)))
    dist = fit(X, y).predict_dist(NEW)
    sound, failed = NEW[:, 1] < 0.7, NEW[:, 1] > 1.3
    assert rmse(dist.ppf(0.5)[sound], truth[sound]) < 0.13
    np.testing.assert_allclose(dist.ppf(0.5)[failed], code, atol=1e-6)
    assert dist.mean().mean() == pytest.approx(truth.mean(), rel=0.1)


def test_an_unseen_level_is_as_uncertain_as_the_levels_differ():
    rng = np.random.default_rng(0)
    level = np.arange(200) % 20
    table = pd.DataFrame({"x": X[:, 0], "lab": [f"lab {k}" for k in level]})
    new = pd.DataFrame({"x": [0.0, 0.0], "lab": ["lab 3", "another"]})
    for scatter in (0.2, 2.0):
        effects = rng.normal(0, scatter, 20)
        y = np.sin(X[:, 0]) + effects[level] + 0.1 * rng.standard_normal(200)
        seen, unseen = fit(table, y).predict(new, return_std=True, noise=False)[1]
        assert seen < 0.07 and unseen == pytest.approx(effects.std(), rel=0.35)


def test_the_mean_for_a_missing_cell_is_that_over_all_its_imputations():
    """In a table of 32 rows, every row is one of the 32 imputations."""
    x, y = X[:32], 3 * X[:32, 1] + Y[:32]
    model = fit(x, y, target_warp=None)
    filled = np.column_stack([np.full(32, 0.5), x[:, 1:]])
    missing = np.where(np.arange(x.shape[1]) == 0, 0.5, np.nan)
    assert len(model.members_) > 1
    assert model.predict([missing]) == pytest.approx(model.predict(filled).mean(), abs=1e-9)


def test_left_out_predictions_are_like_those_of_refits():
    model = fit(X[:60], Y[:60])
    refits = cross_val_predict(model, X[:60], Y[:60], cv=20)
    assert rmse(model.loo_dist().mean(), refits) < 0.4 * rmse(model.predict(X[:60]), refits) + 0.01
    assert covered(model.loo_dist(), Y[:60]) > 0.88 and len(model.loo_dist()) == 60
    assert_matches_draws(model.loo_dist(), Y[:60])


def test_left_out_predictions_keep_their_order_with_duplicates_point_masses_and_zero_weights():
    rows = np.r_[np.arange(80), 3, 5]
    y, weight = np.maximum(Y, -0.5)[rows], 1.0 * (rows != 7)
    model = DeepGPRegressor().fit(X[rows], y, weight)
    mean = model.loo_dist().mean()
    assert rmse(mean, y) < 0.2 and mean[80] == mean[3]
    assert mean[7] == pytest.approx(model.predict(X[7:8])[0])


def test_a_model_without_left_out_predictions_says_what_to_do(fitted):
    with pytest.raises(ValueError, match="cross_val_predict"):
        fitted.loo_dist()


def test_classes_get_calibrated_probabilities_from_exact_gps():
    model = DeepGPClassifier().fit(X, np.digitize(wave(noise=0.4)[1], [-0.5, 0.5]))
    p, truth = model.predict_proba(NEW), np.digitize(wave(500, 1, 0.4)[1], [-0.5, 0.5])
    assert set(model.members_.model) == {"exact GP"}
    right = np.mean(p.argmax(axis=1) == truth)
    assert right > 0.72 and right == pytest.approx(p.max(axis=1).mean(), abs=0.05)


def test_a_few_outliers_bend_neither_the_mean_nor_the_scale():
    x, y = wave(80)
    y[:4] += [8, -6, 9, 12]
    assert rmse(fit(x, y).predict(NEW), TRUTH) < 0.13


def test_errors_below_the_least_noise_are_still_covered():
    x = np.random.default_rng(0).uniform(-1, 1, (800, 3))
    y = np.sin(3 * x[:, 0]) + x[:, 1] ** 2
    model = fit(x[:300], y[:300])
    assert rmse(model.predict(x[300:]), y[300:]) < 1e-4
    assert covered(model.predict_dist(x[300:]), y[300:]) > 0.92


def test_a_simulator_with_a_floor_keeps_its_precision_and_its_coverage():
    (x, y), truth = wave(80, noise=0), wave(500, seed=1, noise=0)[1].clip(0)
    dist = fit(x, y.clip(0), noise=0, target_bounds=(0, None)).predict_dist(NEW)
    assert rmse(dist.mean(), truth) < 1e-3 and covered(dist, truth) > 0.92


def test_a_plateau_in_a_few_runs_calls_for_hidden_layers():
    x, y = simulator()
    model = fit(x, np.where(x[:, 0] > 0.5, -3, y), noise=0, max_iter=50)
    assert model.weights_["deep"] > 0 and set(model.members_.target) == {"plain"}


@pytest.mark.parametrize("cut", [1.85, slow(1.7), slow(1.2)])
def test_without_noise_the_mean_passes_through_runs_that_failed(cut):
    x, y = wave(60, noise=0)
    y[x[:, 0] > cut] = 9999
    mean, std = fit(x, y, noise=0, n_members=0).predict(x, return_std=True)
    assert np.abs(mean - y).max() < 0.1 and std.max() < 5


def test_a_point_mass_is_found_opposite_a_bound():
    model = fit(X, np.where(X[:, 1] > 1, 9999, Y.clip(-1)), target_bounds=(-1, None))
    np.testing.assert_allclose(model.predict_dist([[0, 1.8], [-0.8, -1.8]]).ppf(0.5), [9999, -1])


@pytest.mark.parametrize("ends", [slow((0.5, None)), slow((None, -0.5)), (-0.5, 0.5)])
def test_beside_a_point_mass_the_function_has_the_mean_of_the_observations(ends):
    model = fit(X[:80], Y[:80].clip(*ends), n_members=0)
    np.testing.assert_allclose(model.predict(NEW, noise=False), model.predict(NEW), atol=2e-3)


def test_a_learned_warp_is_refused_for_exact_gps():
    with pytest.raises(ValueError, match="no target_warp that is learned"):
        fit(X, np.exp(Y), target_warp="boxcox", n_members=0)


@pytest.mark.filterwarnings("ignore:The fit has explained next to nothing")
@pytest.mark.parametrize("weight", [1 / 50, 1e-6])
def test_weights_that_leave_hardly_a_row_are_pointed_out(weight):
    with pytest.warns(UserWarning, match="divide them by their mean"):
        model = DeepGPRegressor().fit(X[:50], Y[:50], np.full(50, weight))
    assert np.median(model.predict(NEW, return_std=True)[1]) < 10 * Y.std()


def test_the_settings_leave_out_the_outlier_that_auto_left_out():
    y = np.r_[9999, Y[1:60]]
    with pytest.warns(UserWarning, match="Left out 1 row"):
        again = fit(X[:60], y, **(model := fit(X[:60], y)).settings_)
    np.testing.assert_array_equal(again.predict(NEW), model.predict(NEW))


@pytest.mark.parametrize(("quiet", "bars"), [(0, 3), (1e6, 0)])
def test_every_part_of_a_fit_shows_progress_once_the_whole_is_slow(
    monkeypatch, capsys, quiet, bars
):
    monkeypatch.setattr("deepwarp.estimators.base._QUIET_SECONDS", quiet)
    DeepGPClassifier(verbose=True).fit(X[:45], np.digitize(X[:45, 0], [-0.7, 0.7]))
    assert capsys.readouterr().err.count("Fitting exact GPs: 0step") == bars
