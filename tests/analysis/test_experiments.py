import numpy as np
import pandas as pd
import pytest
from helpers import simulator
from scipy.spatial.distance import cdist, pdist
from scipy.stats import qmc

from deepwarp import DeepGPRegressor, sobol_indices, suggest

BOX = {"x0": (-2, 2), "x1": (-2, 2)}
LOWEST = np.array([[-np.pi / 4, -2]])


def test_sobol_indices_are_those_of_the_ishigami_function():
    x = qmc.scale(qmc.Sobol(3, rng=0).random(256), [-np.pi] * 3, [np.pi] * 3)
    y = np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2
    model = DeepGPRegressor(noise=0, n_members=0, random_state=0).fit(x, y)
    found = sobol_indices(model, [(-np.pi, np.pi)] * 3, random_state=0)
    one, two, both = (1 + np.pi**4 / 50) ** 2 / 2, 49 / 8, 0.08 * np.pi**8 / 225
    exact = np.array([[one, two, 0], [one + both, two, both]]) / (one + two + both)
    for name, own in zip(("first", "total"), exact, strict=True):
        np.testing.assert_allclose(found[name], own, atol=0.03)
        assert (found[f"{name}_lower"] <= own).all() and (own <= found[f"{name}_upper"]).all()


def test_sobol_indices_follow_the_bounds_and_warn_of_correlation(emulator, monkeypatch):
    found = sobol_indices(emulator, {"x0": 0.3}, n_functions=8, random_state=0)
    np.testing.assert_allclose(found["total"], [0, 1], atol=0.02)
    runs = emulator._model.representative_rows @ [[1, 1], [0, 0.1]]
    monkeypatch.setattr(emulator, "_model", emulator._model._replace(representative_rows=runs))
    with pytest.warns(UserWarning, match="'x0' and 'x1' are correlated"):
        sobol_indices(emulator, n_functions=1)


@pytest.mark.parametrize(("method", "goal"), [("ei", "minimize"), ("thompson", "maximize")])
def test_a_batch_is_diverse_and_finds_the_optimum(emulator, method, goal):
    batch = suggest(emulator, 3, goal=goal, method=method, bounds=BOX, random_state=0).to_numpy()
    best = LOWEST if goal == "minimize" else -LOWEST
    assert cdist(batch, best).min() < 0.2 and pdist(batch).min() > 0.08


def test_pending_and_failed_runs_are_avoided(emulator):
    options = {"goal": "minimize", "bounds": BOX, "random_state": 0}
    first = suggest(emulator, **options).to_numpy()
    assert cdist(suggest(emulator, pending=first, **options), first).min() > 0.08
    batch = suggest(emulator, 3, failed=LOWEST, **options).to_numpy()
    assert (cdist(batch, LOWEST)[:, 0] >= cdist(batch, simulator()[0]).min(axis=1)).all()


def test_to_learn_is_to_go_where_no_run_is(emulator):
    holes = np.array([[4.0, 0], [4.01, 0], [-4, 0]])
    candidates = np.vstack([simulator()[0], simulator()[0] + 0.01, holes])
    chosen = suggest(emulator, 2, candidates=candidates, random_state=0)
    assert sorted(chosen["x0"].round()) == [-4, 4] and chosen.index.min() >= 60
    with pytest.raises(ValueError, match="Only 1 distinct"):
        suggest(emulator, 2, candidates=candidates[:31], random_state=0)


def test_runs_off_a_grid_do_not_use_it_up(emulator):
    batch = suggest(emulator, 2, bounds={"x0": {-1, 1}, "x1": 0.5}, random_state=0)
    assert sorted(batch.values.tolist()) == [[-1, 0.5], [1, 0.5]]


def test_whole_and_logarithmic_inputs(emulator):
    bounds = {"x0": (-2, 2, "int"), "x1": (1e-4, 1, "log")}
    batch = suggest(emulator, 8, bounds=bounds, random_state=0)
    assert pd.api.types.is_integer_dtype(batch["x0"]) and batch["x0"].between(-2, 2).all()
    assert batch["x1"].between(1e-4, 1).all()
    # Picks keep 2% of a range apart, so only on a log scale can they all lie near its low end.
    lowest = suggest(emulator, 8, goal="minimize", bounds=bounds | {"x0": -1}, random_state=0)
    assert (lowest["x1"] < 0.02).sum() > 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"x0": (2, 1)}}, "reversed"),
        ({"bounds": {"x0": (1, 1)}}, "empty"),
        ({"bounds": {"x0": (0.2, 0.8, "int")}}, "empty"),
        ({"bounds": {"x0": (0, 1, "log")}}, "above 0"),
        ({"bounds": {"x7": (0, 1)}}, "no column 'x7'"),
        ({"bounds": [(0, 1)]}, "each of the 2 inputs"),
        ({"goal": "best"}, "Unknown goal"),
        ({"candidates": np.zeros((0, 2))}, "no rows"),
    ],
)
def test_bad_searches_are_named(emulator, options, message):
    with pytest.raises(ValueError, match=message):
        suggest(emulator, **options)
