"""Effect curves, grids and Sobol indices keep to a mixture."""

import io

import numpy as np
import pandas as pd
import pytest
from commands import run

from deepwarp import DeepGPRegressor, sobol_indices
from deepwarp.analysis.effects import sweep
from deepwarp.analysis.mixtures import Mixture
from deepwarp.estimators.trained import fitted_of

PARTS = list("abcd")


def recipes(n=60):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(100 * rng.dirichlet(np.ones(4), n), columns=PARTS).round(1)
    return table.assign(temp=rng.uniform(20, 90, n).round())


@pytest.fixture(scope="module")
def model():
    x = recipes()
    return DeepGPRegressor(n_members=0, random_state=0).fit(x, (x.a + 0.2 * x.temp).rename("y"))


def found(table):
    fitted = fitted_of(DeepGPRegressor(n_members=0).fit(table, np.arange(len(table)) % 7.5))
    mixture = Mixture.find(fitted.encoding, fitted.representative_rows)
    return mixture and (mixture.columns.tolist(), round(mixture.total))


def test_only_parts_with_a_steady_total_are_a_mixture():
    assert found(recipes(20)) == ([0, 1, 2, 3], 100)
    assert found(recipes(20).drop(columns="d")) is None
    assert found(recipes(20).assign(d=lambda x: x.a + x.b)) is None


def test_an_effect_curve_keeps_the_total_and_the_proportions_of_the_rest(model):
    fitted = fitted_of(model)
    rows = sweep(fitted.encoding, fitted.representative_rows, 0, 30)
    np.testing.assert_allclose(rows[:, :4].sum(axis=1), 100)
    np.testing.assert_allclose(rows[:, 1] / rows[:, 2], rows[0, 1] / rows[0, 2])
    assert np.ptp(rows[:, 0]) > 40 and not np.ptp(rows[:, 4])


def test_a_grid_holds_recipes_alone(model, tmp_path):
    model.save(tmp_path / "m.dw")
    code, out, error = run(f"predict {tmp_path}/m.dw --grid a,b:12 -o -")
    grid = pd.read_csv(io.StringIO(out))
    assert code == 0 and 60 < len(grid) < 144 and "mixture" in error
    np.testing.assert_allclose(grid[PARTS].sum(axis=1), 100, atol=1e-3)


def test_sobol_indices_are_those_of_recipes(model):
    """In a box, the model could as well credit a's effect to the other three parts."""
    indices = sobol_indices(model, bounds=dict.fromkeys(PARTS, (0, 100)), random_state=0)
    rng = np.random.default_rng(0)
    amounts = rng.exponential(size=(2, 200_000, 4))
    a = 100 * amounts[0, :, 0] / amounts[0].sum(axis=1)
    redrawn = 100 * amounts[1, :, 0] / (amounts[1, :, 0] + amounts[0, :, 1:].sum(axis=1))
    of_temp = 0.04 * np.ptp(recipes().temp) ** 2 / 12
    wanted = np.array([np.mean((a - redrawn) ** 2) / 2, of_temp]) / (a.var() + of_temp)
    np.testing.assert_allclose(indices.total[["a", "temp"]], wanted, atol=0.04)
