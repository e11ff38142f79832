import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import compilations, small, wave
from marks import slow

from deepwarp import flows, kernels

X, Y = wave()
NEW, TRUTH = wave(500, seed=1)


def nll(model, x=NEW, y=TRUTH):
    return -model.predict_dist(x).logpdf(y).mean()


def test_training_stops_by_itself_unless_told_not_to():
    assert small(n_layers=1, max_iter=9000).fit(X, Y).n_iter_ < 9000
    noise = np.random.default_rng(0).standard_normal(len(X))
    models = (small(n_layers=1, max_iter=4000, early_stopping=stops) for stops in (True, False))
    steps = [model.fit(X, noise).n_iter_ for model in models]
    assert steps[0] < steps[1] == 4000


def test_twenty_float64_steps_rescale_with_the_target():
    a, b = (small(max_iter=20, precision="float64").fit(X, y) for y in (Y, 1000 * Y + 5))
    one, other = a.predict_dist(NEW), b.predict_dist(NEW)
    pairs = [
        (one.mean(), (other.mean() - 5) / 1000),
        (one.std(), other.std() / 1000),
        (one.ppf(0.9), (other.ppf(0.9) - 5) / 1000),
        (one.model_var(), other.model_var() / 1e6),
        (one.noise_var(), other.noise_var() / 1e6),
        (one.cdf(TRUTH), other.cdf(1000 * TRUTH + 5)),
        (one.logpdf(TRUTH), other.logpdf(1000 * TRUTH + 5) + np.log(1000)),
        (one.crps(TRUTH), other.crps(1000 * TRUTH + 5) / 1000),
        (a.lower_bound_, b.lower_bound_ + len(Y) * np.log(1000)),
    ]
    for plain, rescaled in pairs:
        np.testing.assert_allclose(rescaled, plain, atol=1e-6, rtol=0)


@pytest.mark.parametrize(("scale", "shift"), [slow(1000, 5), (1e-200, 0), slow(1e200, 0), (1, 1e9)])
def test_a_full_fit_does_not_depend_on_the_units(fitted, scale, shift):
    model = small().fit(scale * X + shift, scale * Y + shift)
    ours = nll(model, scale * NEW + shift, scale * TRUTH + shift) - np.log(scale)
    assert ours == pytest.approx(nll(fitted), abs=0.03)


def test_mixed_precision_scores_as_float64_does(fitted):
    exact = small(precision="float64").fit(X, Y)
    assert (fitted.precision_, exact.precision_) == ("mixed", "float64")
    assert nll(fitted) == pytest.approx(nll(exact), abs=0.03)


def noise_free_fit(precision):
    """The precision that a long fit to a sine ends in, and its score between the training rows."""
    x = np.linspace(-2, 2, 300)[:, None]
    y = np.sin(x[:, 0])
    model = small(
        n_layers=1, kernel="rbf", max_iter=9000, early_stopping=False, precision=precision
    )
    return model.fit(x[::2], y[::2]).precision_, nll(model, x, y)


def test_mixed_precision_steps_aside_on_noise_free_data():
    precision, score = noise_free_fit("auto")
    assert precision == "float64" and score < -5.5


@pytest.mark.slow
def test_a_late_switch_to_float64_scores_as_a_start_in_float64_does():
    switched, started = (noise_free_fit(precision)[1] for precision in ("auto", "float64"))
    assert switched == pytest.approx(started, abs=0.2)  # Seeds differ by 0.1.


def test_other_row_and_step_counts_compile_nothing(fitted):
    with compilations() as seen:
        small(n_layers=1, n_inducing=3, max_iter=1).fit(X, Y)
    assert seen
    fitted.predict(NEW)
    with compilations() as seen:
        for rows in (5, 15, 17, 63, 65, 199):
            small(max_iter=rows, random_state=rows).fit(X[:rows], Y[:rows]).predict(NEW[:rows])
    assert not seen


def test_a_prediction_does_not_depend_on_call_batch_or_position(fitted):
    whole = np.array(fitted.predict(NEW, return_std=True))
    np.testing.assert_array_equal(fitted.predict(NEW, return_std=True), whole)
    for rows in ([317], np.random.default_rng(0).permutation(500)[:300]):
        np.testing.assert_allclose(fitted.predict(NEW[rows], True), whole[:, rows], atol=1e-12)


def test_awkward_tables_just_work():
    constant_column = np.c_[X[:, 0], np.full(len(X), 0.1)]
    assert small().fit(constant_column, Y).score(constant_column, Y) > 0.4
    assert small().fit(np.tile(X[:9], (9, 1)), np.tile(Y[:9], 9)).score(X[:9], Y[:9]) > 0.95
    for value in (0, 7.5):
        with pytest.warns(UserWarning, match="intervals are a guess"):
            mean, std = small().fit(X, np.full(len(X), value)).predict(NEW, return_std=True)
        np.testing.assert_allclose(mean, value, atol=1e-6)
        np.testing.assert_allclose(std, 0.5 * (value or 1) / len(X) ** 2, rtol=0.1)
    assert small().fit(X[:1], Y[:1]).predict(X[:1]) == pytest.approx(Y[:1])
    assert small().fit(X.astype("float32"), (10 * Y).astype(int)).score(X, 10 * Y) > 0.9


def test_inputs_of_any_size_give_a_finite_prediction(fitted):
    assert np.isfinite(fitted.predict([[1e300, -1e300]], return_std=True)).all()


def test_layers_may_differ_in_everything():
    model = small(
        width=(3, 1),
        n_inducing=(12, 16, 8),
        kernel=(kernels.RBF(columns=[0]) + kernels.Linear(), "rational_quadratic", "matern32"),
        flow=("spline", flows.Compose(flows.Arcsinh(), flows.Affine())),
        n_train_samples=2,
    ).fit(X, Y)
    assert [layer.q_mean.shape for layer in model.model_.layers] == [(3, 12), (1, 16), (1, 8)]
    assert np.ptp(model.model_.flows[0].units.heights, axis=0).max() > 0.01
    assert model.score(NEW, TRUTH) > 0.9


class Indefinite(kernels.Kernel):
    """An RBF kernel less `fault` wherever two points coincide."""

    fault: float = eqx.field(static=True)

    def __call__(self, a, b):
        r2 = jnp.sum((a[:, None] - b[None]) ** 2, axis=-1)
        return jnp.exp(-r2 / 50) - jnp.where(r2 == 0, self.fault, 0)

    def diagonal(self, a):
        return jnp.ones(len(a))


def test_a_failed_factorisation_is_met_with_more_jitter():
    model = small(n_layers=1, kernel=Indefinite(5e-6), max_iter=50).fit(X, Y)
    assert model.model_.layers[0].jitter > 5e-6
    assert np.isfinite(model.predict(NEW, return_std=True)).all()


def spoiled(array, index, value):
    array = array.copy()
    array[index] = value
    return array


FRAME = pd.DataFrame(X, columns=["speed", "load"])


@pytest.mark.parametrize(
    ("arguments", "x", "y", "message"),
    [
        ({}, X, spoiled(Y, 3, np.nan), "y contains NaN at row 3"),
        ({}, X, spoiled(Y, 3, np.inf), "y contains infinity at row 3"),
        ({}, FRAME.assign(load=spoiled(Y, 4, -np.inf)), Y, "column 'load', row 4 .*infinity"),
        ({}, X, Y[:-1], "X has 200 rows and y has 199"),
        ({"kernel": "matern"}, X, Y, "Unknown kernel 'matern'.*rbf, matern12"),
        ({"flow": "tanh"}, X, Y, "Unknown flow 'tanh'.*affine, arcsinh"),
        ({"flow": "log"}, X, Y, "every real number"),
        ({"flow": flows.Affine}, X, Y, "flow must be a name"),
        ({"flow_type": "bayes"}, X, Y, "Did you mean 'bayesian'"),
        ({"likelihood": "cauchy"}, X, Y, "Unknown likelihood"),
        ({"precision": "half"}, X, Y, "Unknown precision"),
        ({"n_layers": 0}, X, Y, "n_layers must be a whole number"),
        ({"n_layers": 2, "width": (2, 2)}, X, Y, "width has 2 entries"),
        ({"n_inducing": 2.5}, X, Y, "n_inducing must be a whole number"),
        ({"learning_rate": -1}, X, Y, "learning_rate must be"),
        ({"early_stopping": "yes"}, X, Y, "early_stopping must be True or False"),
        ({"target_warp": "softplus"}, X, Y, "onto the whole real line"),
        ({"target_warp": "log", "output_flow": "exp"}, X, Y, "variance could be infinite"),
        ({"target_warp": "log", "output_flow": "sinh_arcsinh"}, X, Y, "could be infinite"),
    ],
)
def test_bad_input_is_named_before_any_compiling(arguments, x, y, message):
    with compilations() as seen, pytest.raises(ValueError, match=message):
        small(**arguments).fit(x, y)
    assert not seen


def test_wrong_columns_are_named_and_a_failed_fit_loses_nothing():
    model = small(max_iter=5).fit(FRAME, Y)
    before = model.predict(FRAME)
    with pytest.raises(ValueError, match="load"):
        model.predict(FRAME.rename(columns={"load": "mass"}))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X[:, :1], Y * np.nan)
    np.testing.assert_array_equal(model.predict(FRAME), before)
    assert not hasattr(model.fit(X, Y), "feature_names_in_")
