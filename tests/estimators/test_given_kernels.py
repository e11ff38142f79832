"""A kernel that the user gives serves the exact default."""

import equinox as eqx
import numpy as np
import pandas as pd
import pytest

from deepwarp import DeepGPClassifier, DeepGPRegressor, kernels, load, nn, suggest
from deepwarp.persistence.checkpoints import Checkpoint

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "site": RNG.choice(["north", "south", "east"], 150),
        "hour": RNG.uniform(0, 120, 150),
        "dose": RNG.uniform(0, 50, 150),
    }
)


def truth(table):
    return np.sin(2 * np.pi * table.hour / 24) + table.dose / 25 + (table.site == "east")


Y = truth(TABLE) + RNG.normal(0, 0.1, 150)
SEASONAL = kernels.Periodic(columns=["hour"]) + kernels.Linear(columns=["dose", "site"])
LATER = TABLE[:20].assign(hour=TABLE.hour[:20] + 240)


@pytest.mark.parametrize("exact_gp", ["auto", "neighbours"])
def test_named_columns_find_the_period_in_the_users_units(exact_gp, tmp_path):
    model = DeepGPRegressor(kernel=SEASONAL, exact_gp=exact_gp, input_warp=None).fit(TABLE, Y)
    found = model.members_.kernel[0]
    assert found.startswith("Periodic(hour: period ") and set(model.members_.n_layers) == {1}
    assert float(found.split("period ")[1].split(")")[0]) == pytest.approx(24, abs=0.2)
    assert found.split(" + ")[1] in ("Linear(site, dose)", "Linear(dose, site)")
    np.testing.assert_allclose(model.predict(LATER), truth(LATER), atol=0.4)
    assert model.loo_dist().crps(Y).mean() < 0.075
    draws = model.sample_functions(200, 0)(TABLE[:5])
    np.testing.assert_allclose(draws.mean(axis=1), model.predict(TABLE[:5]), atol=0.02)
    model.save(tmp_path / "model.dw")
    np.testing.assert_array_equal(load(tmp_path / "model.dw").predict(LATER), model.predict(LATER))


def test_a_lengthscale_is_shown_in_its_columns_units():
    def lengthscale(factor):
        x = TABLE[["hour"]] * factor
        model = DeepGPRegressor(kernel="rbf", input_warp=None).fit(
            x, np.sin(TABLE.hour / 8) + Y / 9
        )
        return float(model.members_.kernel[0].removeprefix("RBF(hour: ").removesuffix(")"))

    assert 5 < lengthscale(1) < 40 and lengthscale(60) == pytest.approx(60 * lengthscale(1), 0.01)


@pytest.mark.parametrize(
    "name", ["matern12", "rational_quadratic", "linear", "bias", "rbf+white", "rbf*linear+periodic"]
)
@pytest.mark.parametrize("exact_gp", ["auto", "neighbours"])
def test_any_named_kernel_fits_exact_gps_that_are_calibrated(name, exact_gp):
    model = DeepGPRegressor(kernel=name, exact_gp=exact_gp, effort="fast").fit(TABLE[:90], Y[:90])
    lower, upper = model.predict_dist(TABLE[90:]).interval(0.9)
    assert model.weights_["deep"] == 0 and model.settings_["kernel"] == name
    assert np.mean((lower < Y[90:]) & (upper > Y[90:])) > 0.78


def test_the_target_is_still_warped():
    model = DeepGPRegressor(kernel=SEASONAL).fit(TABLE, np.exp(2 * Y))
    assert model.members_.target[0] == "log"


def test_classes_counts_and_campaigns_take_it_too():
    classes = DeepGPClassifier(kernel="linear").fit(TABLE, TABLE.dose > 20)
    assert (
        classes.members_.kernel[0].startswith("Linear(dose")
        and classes.score(TABLE, TABLE.dose > 20) > 0.97
    )
    counts = DeepGPRegressor(kernel="linear", likelihood="poisson", input_warp=None)
    counts.fit(TABLE[["dose"]], np.random.default_rng(0).poisson(np.exp(TABLE.dose / 12)))
    assert counts.predict(pd.DataFrame({"dose": [36]})) == pytest.approx(np.exp(3), rel=0.1)
    bowl = DeepGPRegressor(kernel="rbf").fit(TABLE[["dose"]], (TABLE.dose - 30) ** 2 + 20 * Y)
    assert suggest(bowl, 1, goal="minimize", random_state=0).dose[0] == pytest.approx(30, abs=3)


class Brownian(kernels.Kernel):
    variance: nn.Positive

    def __call__(self, a, b):
        import jax.numpy as jnp

        return self.variance.value * jnp.minimum(a + 3, b.T + 3)

    def diagonal(self, a):
        return self.variance.value * (a[:, 0] + 3)


def test_a_kernel_of_ones_own_is_learned():
    """Between two noise-free points, Brownian motion has a straight mean."""
    x, y = np.arange(12.0)[:, None], np.cumsum(np.random.default_rng(0).normal(size=12))
    options = {"noise": 0, "target_warp": None, "input_warp": None}
    model = DeepGPRegressor(kernel=Brownian(nn.Positive(1.0)), **options).fit(x, y)
    np.testing.assert_allclose(model.predict(x[1:] - 0.5), (y[1:] + y[:-1]) / 2, atol=1e-6)


def test_a_first_layer_takes_names_too():
    kernel = kernels.RBF(columns=["dose"])
    model = DeepGPRegressor(n_layers=1, kernel=kernel, n_inducing=8, max_iter=50, random_state=0)
    with pytest.warns(match="max_iter"):
        model.fit(TABLE, TABLE.dose)
    assert model.members_.kernel[0].startswith("RBF(dose: ")


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (kernels.RBF(columns=["hours"]), "names 'hours', which is no column.*'hour'"),
        (kernels.RBF(columns=[7]), "selects column 7"),
        (kernels.RBF([1, 2]), "2 entries"),
        ("matern", "Did you mean"),
    ],
)
def test_a_kernel_that_does_not_fit_the_table_is_refused(kernel, message):
    with pytest.raises(ValueError, match=message):
        DeepGPRegressor(kernel=kernel).fit(TABLE, Y)


@pytest.mark.parametrize("exact_gp", ["auto", "neighbours"])
def test_an_interrupted_search_resumes_and_gives_the_same_model(exact_gp, tmp_path, monkeypatch):
    model, written, write = DeepGPRegressor(exact_gp=exact_gp, n_members=0), [], Checkpoint.write
    wanted = model.fit(TABLE, np.exp(Y)).predict(LATER, return_std=True)

    def interrupting(self, name, progress):
        write(self, name, progress)
        written.append(name)
        if len(written) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "write", interrupting)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=tmp_path).fit(TABLE, np.exp(Y))
    np.testing.assert_array_equal(model.fit(TABLE, np.exp(Y)).predict(LATER, True), wanted)
    assert len(written) == len(set(written)) > 2


class Gaussian(kernels.Kernel):
    """Its parameters are plain arrays, one of them in a dictionary."""

    lengthscale: object = eqx.field(converter=np.asarray)
    others: dict

    def __call__(self, a, b):
        import jax.numpy as jnp

        distances = (a.at[:, 0].multiply(2) - 2 * b.T) / self.lengthscale[0]
        return jnp.exp(self.others["log_variance"] - distances**2 / 2)

    def diagonal(self, a):
        return 0 * a[:, 0] + self(a[:1], a[:1])[0]


def test_any_array_of_ones_own_kernel_is_learned():
    x, y = TABLE[["hour"]][:60], np.sin(TABLE.hour[:60] / 12) + Y[:60] / 20
    model = DeepGPRegressor(kernel=Gaussian([2.0], {"log_variance": np.array(-3.0)})).fit(x, y)
    assert model.loo_dist().crps(y).mean() < 0.05


@pytest.mark.parametrize("kernel", ["rbf", "rbf+white", "rbf*rbf"])
def test_a_sum_or_product_finds_fine_detail(kernel):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, (120, 1))
    y = np.sin(x[:, 0] / 2.5) + rng.normal(0, 0.1, 120)
    assert np.std(DeepGPRegressor(kernel=kernel).fit(x, y).loo_dist().mean() - y) < 0.15


@pytest.mark.parametrize("columns", [None, ["site", "hour", "dose"]])
def test_a_category_takes_one_lengthscale(columns):
    model = DeepGPRegressor(kernel=kernels.RBF([3, 0.2, 3], columns=columns)).fit(TABLE, Y)
    assert model.loo_dist().crps(Y).mean() < 0.15


def test_a_dates_period_is_that_of_its_time():
    days = pd.DataFrame(
        {"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(range(0, 900, 7), "D")}
    )
    y = np.sin(2 * np.pi * np.arange(0, 900, 7) / 30) + Y[:129] / 20
    found = DeepGPRegressor(kernel=kernels.Periodic(columns="day", period=[1])).fit(days, y)
    period = found.members_.kernel[0].removeprefix("Periodic(day: period ").removesuffix(")")
    assert float(period) == pytest.approx(30, abs=0.1)


def test_a_sized_kernel_serves_hurdles_and_outputs_with_gaps():
    x, kernel = TABLE[["hour", "dose"]].round(), kernels.RBF([0.2, 2])
    x.loc[:39, "dose"] = 0
    y = (np.exp(Y / 2) * (x.dose > 0)).to_numpy()
    hurdle = DeepGPRegressor(kernel=kernel).fit(x, y)
    assert np.median(hurdle.predict_dist(x[:40]).ppf(0.5)) == 0
    both = np.column_stack([np.where(np.arange(150) < 40, np.nan, Y), 2 * Y])
    assert np.isfinite(DeepGPRegressor(kernel=kernel).fit(x, both).predict(x)).all()


def test_a_shared_lengthscale_is_not_shown_as_one_columns():
    x = np.random.default_rng(0).normal(size=(20, 270))
    assert "(all columns, scaled: " in DeepGPRegressor().fit(x, x[:, 0]).members_.kernel[0]
