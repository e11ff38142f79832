"""The default blend, on tables of one shape so that it compiles once."""

import numpy as np
import pytest
from helpers import small, wave
from sklearn.exceptions import ConvergenceWarning

from deepwarp import DeepGPRegressor, load
from deepwarp.analysis.scores import score
from deepwarp.inference.dsvi import schedule_of
from deepwarp.inference.spec import settle

(X, Y), (NEW, TRUTH) = wave(), wave(500, seed=1)


def default(y, **arguments):
    return DeepGPRegressor(random_state=0, **arguments).fit(X, y)


@pytest.fixture(scope="module")
def widening():
    noise = 0.03 * np.exp(X[:, 1]) * np.random.default_rng(2).standard_normal(len(X))
    return default(wave(noise=0)[1] + noise)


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
    assert widening.lower_bound_ == pytest.approx(widening.training_curve_[-50:].mean(), abs=3)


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
    assert default(jump).weights_["deep"] > 0.7
    clean = default(wave(noise=0)[1])
    assert clean.weights_["exact"] > 0.9
    assert clean.predict_dist(NEW).logpdf(wave(500, seed=1, noise=0)[1]).mean() > 4


def test_copied_rows_do_not_pass_for_a_lack_of_noise():
    x, y = wave(noise=0.5)
    model = DeepGPRegressor(random_state=0).fit(np.r_[x, x[:56]], np.r_[y, y[:56]])
    assert model.predict_dist(x[:56]).logpdf(y[:56]).mean() < 0  # the truth gives -0.73


def test_every_choice_can_be_read_and_given_back(widening, tmp_path):
    assert "auto" not in widening.settings_.values() and widening.settings_["exact_gp"]
    again = DeepGPRegressor(**widening.settings_).get_params()
    assert settle(again, *X.shape).chosen == widening.settings_
    widening.save(tmp_path / "m.dw")
    loaded = load(tmp_path / "m.dw")
    assert (loaded.settings_, loaded.weights_) == (widening.settings_, widening.weights_)
    np.testing.assert_array_equal(loaded.predict(NEW, True), widening.predict(NEW, True))


def test_effort_scales_what_is_left_open_and_an_argument_wins():
    def chosen(rows=500, **arguments):
        return settle(DeepGPRegressor(**arguments).get_params(), rows, 4).chosen

    steps = [chosen(effort=effort)["max_iter"] for effort in ("fast", "balanced", "best")]
    assert steps == sorted(set(steps))
    own = chosen(effort="best", max_iter=7, n_layers=1, likelihood="gaussian")
    assert (own["max_iter"], own["n_layers"], own["exact_gp"]) == (7, 1, False)
    assert not chosen(50_000)["exact_gp"]
    assert chosen(target_warp="log")["likelihood"] == "gaussian"
    for arguments, message in [
        ({"effort": "quick"}, "Unknown effort"),
        ({"target_warp": "log", "likelihood": "student_t"}, "infinite predictive variance"),
        ({"target_warp": "log", "likelihood": "heteroscedastic"}, "infinite predictive variance"),
        ({"output_flow": "softplus", "n_members": 2}, "needs n_members=1"),
    ]:
        with pytest.raises(ValueError, match=message):
            chosen(**arguments)


def test_members_are_averaged():
    both = small(n_members=2).fit(X, Y)
    first, second = (own._replace(weight=1.0) for own in both._posterior.members)
    alone = (
        both._posterior._replace(model=m.model, draws=m.draws, others=()) for m in (first, second)
    )
    densities = [posterior.predict(NEW, noise=True).pdf(TRUTH) for posterior in alone]
    assert not np.allclose(*densities)
    np.testing.assert_allclose(both.predict_dist(NEW).pdf(TRUTH), np.mean(densities, axis=0))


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
    assert steps == [6000, 10**6 // 64, -(-(10**8) // 512)]
    assert plan(10**6, max_iter=50).max_iter == 50
    schedule = schedule_of(plan(10**6, max_iter=60_000))
    schedule.observe([0.0] * 3000)
    assert schedule.end == 60_000
    schedule.observe([0.0] * 12_000)
    assert schedule.end == 18_000
