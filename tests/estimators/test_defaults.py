"""What "auto" chooses."""

import numpy as np
import pytest
from helpers import assert_matches_draws, small, wave
from marks import slow
from sklearn.exceptions import ConvergenceWarning

from deepwarp import DeepGPRegressor, load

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
    dist = model.predict_dist(NEW)
    assert dist.logpdf(TRUTH).mean() > 0.75  # The true distribution scores 0.88.
    assert 0.92 < np.mean(np.abs(dist.cdf(TRUTH) - 0.5) < 0.475) < 0.97
    assert model.settings_["likelihood"] == "heteroscedastic_student_t"


def test_noise_follows_the_input_and_model_uncertainty_grows_away_from_the_data(widening):
    dist = widening.predict_dist([[0, -1.5], [0, 1.5], [30, 30]])
    np.testing.assert_allclose(dist.noise_var()[:2] ** 0.5, 0.03 * np.exp([-1.5, 1.5]), rtol=0.45)
    assert dist.model_var()[2] > 100 * dist.model_var()[1]
    assert widening.lower_bound_ == widening.training_curve_[-1]


def test_the_stack_is_one_consistent_distribution(widening):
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


def test_the_stack_favours_hidden_layers_for_a_jump_and_the_exact_gp_without_noise():
    jump = (X.sum(axis=1) > 0) + 0.02 * np.random.default_rng(0).standard_normal(len(X))
    model = default(jump, effort="fast")
    assert model.weights_["deep"] > 0.5 and model.members_.n_layers.max() == 2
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


def settings(**arguments):
    return DeepGPRegressor(**arguments).fit(X[:30], np.exp(Y[:30])).settings_


def test_effort_scales_what_is_left_open_and_an_argument_wins():
    steps = [settings(effort=e, n_members=0)["max_iter"] for e in ("fast", "balanced", "best")]
    assert steps == sorted(set(steps))
    own = small(effort="best", max_iter=7, n_layers=1).fit(X, Y).settings_
    assert (own["max_iter"], own["n_layers"], own["exact_gp"]) == (7, 1, False)
    assert settings(target_warp="log", n_members=0)["likelihood"] == "gaussian"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"effort": "quick"}, "Unknown effort"),
        ({"target_warp": "log", "likelihood": "student_t"}, "infinite predictive variance"),
        ({"target_warp": "log", "likelihood": "heteroscedastic"}, "infinite predictive variance"),
        ({"output_flow": "softplus", "exact_gp": True}, "takes no output_flow"),
    ],
)
def test_arguments_that_conflict_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        settings(**arguments)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("arguments", "has_hidden_layers"),
    [
        ({}, False),
        ({"flow_type": "fixed", "max_iter": 50}, False),
        slow({"effort": "best", "max_iter": 50}, True),
        ({"n_layers": 2, "effort": "fast", "max_iter": 50}, True),
        ({"n_members": 0, "effort": "best"}, False),
    ],
    ids=str,
)
def test_a_smooth_function_gets_hidden_layers_only_on_request(arguments, has_hidden_layers):
    assert (default(Y, **arguments).members_.n_layers.max() > 1) == has_hidden_layers


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_warm_start_keeps_a_model_that_has_no_exact_gp():
    model = default(Y, n_layers=2, effort="fast", max_iter=50, exact_gp=False)
    model.set_params(exact_gp="auto", warm_start=True).fit(X, Y)
    assert model.settings_["exact_gp"] is False


def test_members_lists_weights_and_left_out_scores(widening):
    members = widening.members_
    assert set(members.model) == {"exact GP"} and set(members.n_layers) == {1}
    assert members.weight.sum() == pytest.approx(1) and members.weight.is_monotonic_decreasing
    noise = 0.03 * np.exp(NEW[:, 1]) * np.random.default_rng(3).standard_normal(len(NEW))
    on_new_rows = widening.predict_dist(NEW).logpdf(wave(500, seed=1, noise=0)[1] + noise).mean()
    np.testing.assert_allclose(members.left_out_score, on_new_rows, atol=0.4)


class Seed(np.random.RandomState):
    """A random state that hands a fit this very seed. The fit's members count on from it."""

    def __init__(self, value):
        super().__init__()
        self.value = value

    def randint(self, *_):
        return self.value


@pytest.mark.parametrize(
    "arguments",
    [{}, slow({"likelihood": "poisson"}), slow({"output_flow": "exp"}), {"target_warp": "log"}],
    ids=str,
)
def test_members_are_averaged(arguments):
    y, truth = (np.ceil(np.exp(1 + a)) for a in (Y, TRUTH[:8]))

    def predictive(n_members, seed):
        model = small(n_layers=1, n_members=n_members, max_iter=100, **arguments)
        return model.set_params(random_state=Seed(seed)).fit(X, y).predict_dist(NEW[:8])

    both, densities = predictive(2, 0), [predictive(1, seed).pdf(truth) for seed in (0, 1)]
    assert not np.allclose(*densities)
    np.testing.assert_allclose(both.pdf(truth), np.mean(densities, axis=0))
    assert_matches_draws(both, truth)


def test_a_doubtful_fit_warns_and_a_sound_one_does_not(recwarn):
    with pytest.warns(UserWarning, match="explained next to nothing"):
        small().fit(X, np.random.default_rng(1).standard_normal(len(X)))
    with pytest.warns(ConvergenceWarning, match="still rising"):
        small(max_iter=12).fit(X, Y)
    small().fit(X, Y)
    assert not recwarn
