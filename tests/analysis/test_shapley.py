import io
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from commands import run

from deepwarp import DeepGPClassifier, DeepGPLVM, DeepGPRegressor, explain
from deepwarp.analysis.shapley import along_orders

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(-2, 2, (200, 3)), columns=["a", "b", "idle"])
X["soil"] = RNG.choice(["clay", "loam", "sand"], 200)
TERMS = pd.DataFrame(
    {
        "a": 3 * np.sin(X["a"]),
        "b": X["b"] ** 2,
        "idle": 0.0,
        "soil": X["soil"].map({"clay": 0.0, "loam": 1.0, "sand": 3.0}),
    }
)
Y = (50 + TERMS.sum(axis=1) + RNG.normal(0, 0.05, 200)).rename("y")


@pytest.fixture(scope="module")
def model():
    return DeepGPRegressor(n_members=0, random_state=0).fit(X, Y)


def by_definition(f, row, background):
    """Every coalition, against every row of the background."""
    count, values = len(row), np.zeros(len(row))
    for given in itertools.product([False, True], repeat=count):
        worth, size = f(np.where(given, row, background)).mean(), sum(given)
        for j in range(count):
            others = size - given[j]
            values[j] += (1 if given[j] else -1) * worth / (count * math.comb(count - 1, others))
    return values


def test_an_additive_function_gives_its_centred_terms(model):
    found = explain(model, X[10:40])
    assert list(found) == [*X, "base", "noise_std", "model_std"] and found.index[0] == 10
    np.testing.assert_allclose(found[[*X]], (TERMS - TERMS.mean())[10:40], atol=0.08)
    np.testing.assert_allclose(found["base"], model.predict(X).mean())


def test_all_orders_give_the_definition():
    def f(x):
        return (x[:, 0] * x[:, 1] * np.exp(x[:, 2]) + x[:, 3] * x[:, 0])[:, None]

    (row, start), turns = RNG.normal(size=(2, 1, 4)), np.array([*itertools.permutations(range(4))])
    found = along_orders(f, row.repeat(24, 0), start.repeat(24, 0), turns, np.arange(4))
    np.testing.assert_allclose(found.mean(axis=0)[:, 0], by_definition(f, row[0], start))


def test_with_interactions_the_background_samples_come_close_to_all_rows():
    x = RNG.uniform(-1, 1, (150, 4))
    y = 2 * x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2] + x[:, 0]) + RNG.normal(0, 0.02, 150)
    model = DeepGPRegressor(n_members=0, random_state=0).fit(x, y)
    exact = [by_definition(model.predict, row, x) for row in x[:8]]
    np.testing.assert_allclose(explain(model, x[:8]).iloc[:, :4], exact, atol=0.06 * y.std())


def test_any_row_adds_up_to_its_prediction_whatever_comes_with_it(model):
    rows = X[:4].assign(a=[0, np.nan, 9, 1], soil=["clay", "sand", "loam", "peat"])
    found, (mean, std) = explain(model, rows), model.predict(rows, return_std=True)
    np.testing.assert_allclose(found[[*X, "base"]].sum(axis=1), mean)
    np.testing.assert_allclose(np.hypot(found["noise_std"], found["model_std"]), std)
    assert list(found["model_std"] > found["noise_std"]) == [False, True, True, True]
    pd.testing.assert_frame_equal(explain(model, rows[1:2]), found[1:2])


def test_a_class_has_its_probability_explained():
    labels = np.where(X["a"] > 0, "up", "down")
    model = DeepGPClassifier(random_state=0).fit(X, labels)
    p, found = model.predict_proba(X[:6]), explain(model, X[:6])
    np.testing.assert_allclose(found.sum(axis=1), p.max(axis=1))
    np.testing.assert_allclose(explain(model, X[:6], output="up").sum(axis=1), p[:, 1])
    assert (found[[*X]].abs().idxmax(axis=1) == "a").all()


def test_the_command_explains_each_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = X.rename(columns={"idle": "base"})
    model = DeepGPRegressor(n_members=0).fit(x, pd.DataFrame({"y": Y, "z": x["b"] + 0.01 * Y}))
    model.save("m.dw")
    x[:3].assign(b=[0, 1, 30]).to_csv("new.csv", index=False)
    found = pd.read_csv(io.StringIO(run("predict m.dw new.csv -o - --explain")[1]))
    wanted = explain(model, "new.csv", output="z")
    np.testing.assert_allclose(found["z_contribution_base"], wanted["base (input)"])
    parts = found.filter(regex="^y_(contribution_|base)")
    np.testing.assert_allclose(parts.sum(axis=1), found["y_mean"])
    assert list(found["y_mostly_from"]) == ["noise", "noise", "lack of data"]
    with pytest.raises(ValueError, match="Say which one is meant"):
        explain(model, x)


def test_an_embedding_is_refused():
    with pytest.raises(ValueError, match="needs a regressor or classifier"):
        explain(DeepGPLVM(), X)
