"""What "auto" chooses."""

import numpy as np
import pytest
from helpers import one_story, small, wave
from sklearn.exceptions import ConvergenceWarning

from deepwarp import DeepGPRegressor, load
from deepwarp.analysis.scores import score
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.inference.configuration import configure
from deepwarp.inference.deep.settling import settle
from deepwarp.inference.efforts import Task
from deepwarp.predictive.posterior import Ensemble

(X, Y), (NEW, TRUTH) = wave(), wave(500, seed=1)
WIDENING = np.random.default_rng(2).normal(wave(noise=0)[1], 0.03 * np.exp(X[:, 1]))


def default(y, **arguments):
    return DeepGPRegressor(random_state=0, **arguments).fit(X, y)


@pytest.fixture(scope="module")
def widening():
    return default(WIDENING)


def test_defaults_come_near_the_true_noise_and_leave_out_a_gross_outlier():
    with pytest.warns(UserWarning, match="Left out 1 row"):
        model = default(np.r_[1e9, Y[1:]])
    scores = score(model.predict_dist(NEW), TRUTH)
    assert scores.nll < -0.75  # the truth scores -0.88
    assert 0.92 < scores.coverage < 0.97
    assert model.settings_["likelihood"] == "heteroscedastic_student_t"


def test_noise_follows_the_input_and_model_uncertainty_grows_away_from_the_data(widening):
    dist = widening.predict_dist([[0, -1.5], [0, 1.5], [30, 30]])
    np.testing.assert_allclose(dist.noise_var()[:2] ** 0.5, 0.03 * np.exp([-1.5, 1.5]), rtol=0.45)
    assert dist.model_var()[2] > 100 * dist.model_var()[1]
    assert widening.lower_bound_ == widening.training_curve_[-1]


def test_the_blend_is_one_consistent_distribution(widening):
    dist, y = widening.predict_dist(NEW[:20]), wave(500, seed=1, noise=0.02)[1][:20]
    draws = dist.rvs(40_000, random_state=0)
    np.testing.assert_allclose(draws.var(axis=0), dist.model_var() + dist.noise_var(), rtol=0.1)
    np.testing.assert_allclose(np.mean(draws <= y, axis=0), dist.cdf(y), atol=0.012)
    np.testing.assert_allclose(dist.pdf(y), (dist.cdf(y + 1e-6) - dist.cdf(y - 1e-6)) / 2e-6, 1e-3)
    drawn = np.abs(draws - y).mean(axis=0) - 0.5 * np.abs(draws - draws[::-1]).mean(axis=0)
    np.testing.assert_allclose(dist.crps(y), drawn, rtol=0.05)
    np.testing.assert_allclose(
        widening.predict(NEW[7:8], True), [dist.mean()[7:8], dist.std()[7:8]]
    )


def test_the_blend_leans_on_depth_for_a_jump_and_on_the_exact_gp_without_noise():
    jump = (X.sum(axis=1) > 0) + 0.02 * np.random.default_rng(0).standard_normal(len(X))
    model = default(jump)
    assert model.weights_["deep"] > 0.5 and model.members_.n_layers[0] == 2
    both, shallow = (
        m.predict_dist(NEW).crps(NEW.sum(axis=1) > 0) for m in (model, default(jump, n_members=0))
    )
    assert both.mean() < 0.9 * shallow.mean()
    assert model.lower_bound_ == pytest.approx(model.training_curve_[-50:].mean(), abs=10)
    # The exact members' wide tails fill the outer interval, so the inner one is the upper check.
    levels = np.abs(model.loo_dist().cdf(jump) - 0.5)
    assert np.mean(levels < 0.475) > 0.9 and np.mean(levels < 0.25) < 0.7
    clean = default(wave(noise=0)[1])
    assert clean.weights_["exact"] == 1
    assert clean.predict_dist(NEW).logpdf(wave(500, seed=1, noise=0)[1]).mean() > 4


def test_copied_rows_do_not_pass_for_a_lack_of_noise():
    x, y = wave(noise=0.5)
    model = DeepGPRegressor(random_state=0).fit(np.r_[x, x[:56]], np.r_[y, y[:56]])
    assert model.predict_dist(x[:56]).logpdf(y[:56]).mean() < 0  # the truth gives -0.73


def test_every_choice_can_be_read_and_given_back(widening, tmp_path):
    assert widening.settings_["exact_gp"] and widening.settings_["n_members"] == 0
    again = DeepGPRegressor(**widening.settings_).fit(X, WIDENING)
    np.testing.assert_array_equal(again.predict(NEW), widening.predict(NEW))
    widening.save(tmp_path / "m.dw")
    loaded = load(tmp_path / "m.dw")
    assert (loaded.settings_, loaded.weights_) == (widening.settings_, widening.weights_)
    np.testing.assert_array_equal(loaded.predict(NEW, True), widening.predict(NEW, True))


def test_effort_scales_what_is_left_open_and_an_argument_wins():
    def chosen(rows=500, **arguments):
        return configure(DeepGPRegressor(**arguments).get_params(), rows, 4, Task()).settings(
            deep=True
        )

    steps = [chosen(effort=effort)["max_iter"] for effort in ("fast", "balanced", "best")]
    assert steps == sorted(set(steps))
    own = chosen(effort="best", max_iter=7, n_layers=1, likelihood="gaussian")
    assert (own["max_iter"], own["n_layers"], own["exact_gp"]) == (7, 1, False)
    assert chosen(50_000)["exact_gp"] == "neighbours"
    assert chosen(target_warp="log")["likelihood"] == "gaussian"
    for arguments, message in [
        ({"effort": "quick"}, "Unknown effort"),
        ({"target_warp": "log", "likelihood": "student_t"}, "infinite predictive variance"),
        ({"target_warp": "log", "likelihood": "heteroscedastic"}, "infinite predictive variance"),
        ({"output_flow": "softplus", "exact_gp": True}, "takes no output_flow"),
    ]:
        with pytest.raises(ValueError, match=message):
            chosen(**arguments)


@pytest.mark.parametrize("rows", [20, 500, 5000, 50_000])
@pytest.mark.parametrize("noise", [np.nan, 0.1])
def test_stating_any_default_changes_nothing(rows, noise):
    def spec(**arguments):
        return settle(
            DeepGPRegressor(**arguments).get_params(), rows, 4, Task(noises=((noise, noise),))
        )

    usual = spec()
    for name, value in usual.settings.items():
        # For these, "auto" stands for several values in turn.
        several = "kernel" * usual.interpolates, "n_predict_samples" * usual.spares_paths
        if name not in ("likelihood", *several):
            stated = spec(**{name: value})._replace(any_kernel=usual.any_kernel)
            assert repr(stated) == repr(usual), name


@pytest.mark.parametrize(
    ("arguments", "depth"),
    [
        ({}, "earned"),
        ({"flow_type": "fixed", "max_iter": 50}, "earned"),
        ({"effort": "best"}, "always"),
        ({"n_layers": 2}, "always"),
        ({"kernel": "rbf"}, "always"),
        ({"n_members": 0, "effort": "best"}, "never"),
    ],
    ids=str,
)
def test_hidden_layers_are_earned_unless_an_argument_decides(arguments, depth):
    assert configure(DeepGPRegressor(**arguments).get_params(), *X.shape, Task()).depth == depth


def test_a_warm_start_keeps_a_model_that_has_no_exact_gp():
    arguments = DeepGPRegressor(n_layers=2).get_params()
    earlier = configure(arguments, *X.shape, Task()).settings(deep=True) | {"exact_gp": False}
    assert (
        configure(arguments, *X.shape, Task(), earlier=earlier).settings(deep=True)["exact_gp"]
        is False
    )


def test_the_members_tell_the_whole_story(widening):
    members = widening.members_
    assert set(members.model) == {"exact GP"} and set(members.n_layers) == {1}
    assert members.weight.sum() == pytest.approx(1) and members.weight.is_monotonic_decreasing
    noise = 0.03 * np.exp(NEW[:, 1]) * np.random.default_rng(3).standard_normal(len(NEW))
    on_new_rows = widening.predict_dist(NEW).logpdf(wave(500, seed=1, noise=0)[1] + noise).mean()
    np.testing.assert_allclose(members.left_out_score, on_new_rows, atol=0.4)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"likelihood": "poisson"}, {"output_flow": "exp"}, {"target_warp": "log"}],
    ids=str,
)
def test_members_are_averaged(arguments):
    y, truth = (np.ceil(np.exp(1 + a)) for a in (Y, TRUTH[:8]))
    both = small(n_layers=1, n_members=2, max_iter=100, **arguments).fit(X, y)
    rows, fitted = EncodedRows.of(NEW[:8]), both._model
    alone = (Ensemble((member._replace(weight=1.0),)) for member in fitted.posterior.members)
    densities = [fitted._replace(posterior=one).distribution(rows).pdf(truth) for one in alone]
    assert not np.allclose(*densities)
    np.testing.assert_allclose(both.predict_dist(NEW[:8]).pdf(truth), np.mean(densities, axis=0))
    one_story(both.predict_dist(NEW[:8]), truth)


def test_a_doubtful_fit_warns_and_a_sound_one_does_not(recwarn):
    with pytest.warns(UserWarning, match="explained next to nothing"):
        small().fit(X, np.random.default_rng(1).standard_normal(len(X)))
    with pytest.warns(ConvergenceWarning, match="still rising"):
        small(max_iter=12).fit(X, Y)
    small().fit(X, Y)
    assert not recwarn


def test_a_long_table_gets_more_steps_and_keeps_them():
    def plan(rows, **arguments):
        return settle(DeepGPRegressor(**arguments).get_params(), rows, 4)

    steps = [plan(rows).max_iter for rows in (10**5, 10**6, 10**8)]
    assert steps == [10**5 // 8, 16_000, -(-(10**8) // 512)]
    assert plan(10**6, max_iter=50).max_iter == 50
    schedule = plan(10**6, max_iter=60_000).schedule()
    schedule.observe([0.0] * 3000)
    assert schedule.end == 60_000
    schedule.observe([0.0] * 12_000)
    assert schedule.end == 18_000
