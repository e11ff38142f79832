"""Subjects, batches and other groups of rows."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from designs import repeated
from sklearn.base import clone

from deepwarp import DeepGPClassifier, DeepGPRegressor, average, compare, explain, load, suggest

X, Y = repeated()


@pytest.fixture(scope="module")
def model():
    return DeepGPRegressor(groups="subject").fit(X, Y)


def found_groups(x, y):
    with warnings.catch_warnings(action="ignore"):
        return DeepGPRegressor(max_iter=1, n_members=0).fit(x, y).settings_["groups"]


def test_whole_number_ids_are_found_and_the_fit_says_so(model):
    with pytest.warns(UserWarning, match="'subject' seems to hold the ids.*groups='subject'"):
        found = DeepGPRegressor().fit(X, Y)
    np.testing.assert_array_equal(found.predict(X), model.predict(X))
    assert found.columns_["subject"].startswith("16 groups")
    assert DeepGPRegressor(groups=None).fit(X, Y).columns_["subject"] == "number"


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("PatientID", X["subject"]),
        ("Rat", "r" + X["subject"].astype(str)),
        ("code", "M" + X["subject"].astype(str)),
        ("k", X["subject"]),
    ],
)
def test_ids_show_by_their_name_their_form_or_their_unordered_effects(name, ids):
    order = np.random.default_rng(0).permutation(len(X))
    x = X.drop(columns="subject").assign(**{name: ids})
    assert found_groups(x.iloc[order], Y.iloc[order]) == name


@pytest.mark.parametrize("name", ["pressure", "year", "child"])
def test_a_quantity_of_whole_numbers_is_no_id(name):
    rng = np.random.default_rng(0)
    values = rng.geometric(0.4, 96) if name == "child" else np.arange(16).repeat(6)
    effects = rng.normal(size=16)[values] if name == "year" else np.sin(values / 2)
    x = pd.DataFrame({"dose": X["day"], name: values})
    assert found_groups(x, effects + rng.normal(0, 0.1, 96)) is None


def test_every_new_id_and_no_id_give_the_same_prediction_and_a_flag(model):
    new = pd.DataFrame({"day": 3, "treated": 0, "subject": [301, 900, None, 300]})
    mean, std = model.predict(new, return_std=True)
    np.testing.assert_allclose([mean[1:3], std[1:3]], [[mean[0]] * 2, [std[0]] * 2])
    np.testing.assert_allclose(model.predict(new.drop(columns="subject")), mean[0])
    assert list(model.flag_rows(new)) == ["new group: subject"] * 3 + [""]
    assert std[3] < 0.6 and 1.6 < std[0] < 3.2


def test_it_predicts_as_the_true_mixed_model_does():
    x, y = repeated(60, seed=1)
    test = ((x["day"] == 5) & (x.index % 12 == 5)) | (x.index >= 300)
    mean, std = DeepGPRegressor(groups="subject").fit(x[~test], y[~test]).predict(x[test], True)
    day, same = x["day"].to_numpy(), x["subject"].to_numpy()[:, None] == x["subject"].to_numpy()
    k = same * (2.0**2 + 0.3**2 * np.outer(day, day)) + 0.4**2 * np.eye(len(x))
    line = 20 + day + 3 * x["treated"]
    gain = k[test][:, ~test] @ np.linalg.inv(k[~test][:, ~test])
    wanted = line[test] + gain @ (y - line)[~test]
    spread = np.sqrt(np.diag(k[test][:, test] - gain @ k[~test][:, test]))
    assert np.sqrt(np.mean(((mean - wanted) / spread) ** 2)) < 0.35
    np.testing.assert_allclose(std, spread, rtol=0.3)


def test_the_variance_components_are_those_of_the_truth():
    x, y = repeated(60, slope=0, level=1.0, noise=0.5)
    table = DeepGPRegressor(groups="subject").fit(x, y).variance_components_
    assert list(table.index) == ["between subject", "within groups"]
    np.testing.assert_allclose(table["std"], [1.0, 0.5], rtol=0.17)
    assert table["share"].sum() == pytest.approx(1)
    assert not hasattr(DeepGPRegressor(groups=None).fit(X, Y), "variance_components_")


def test_rows_of_one_new_group_share_their_draws_and_others_do_not(model):
    new = pd.DataFrame({"day": [2, 3, 2], "treated": 0, "subject": ["a", "a", "b"]})
    functions = model.sample_functions(1000, random_state=0)
    correlation = np.corrcoef(draws := functions(new))
    assert correlation[0, 1] > 0.95 and correlation[0, 2] < 0.3
    np.testing.assert_allclose(functions(new[2:]), draws[2:], atol=1e-9)
    np.testing.assert_allclose(draws.std(axis=1), model.predict(new, True, noise=False)[1], 0.1)


@pytest.mark.parametrize("nested", [True, False])
def test_groups_may_be_nested_under_repeated_labels_or_crossed(nested):
    rng, (batch, cask, _) = np.random.default_rng(0), np.indices((14, 6, 2)).reshape(3, -1)
    second = rng.normal(size=(14, 6))[batch, cask] if nested else np.linspace(-1.4, 1.4, 6)[cask]
    y = 1.5 * rng.normal(size=14)[batch] + second + rng.normal(0, 0.3, len(batch))
    x = pd.DataFrame({"batch": batch, "cask": cask})
    std = DeepGPRegressor(groups=["batch", "cask"]).fit(x, y).variance_components_["std"]
    large, small = ["between batch by cask", "between cask"][:: 1 if nested else -1]
    assert 0.75 < std[large] < 1.6 and std[small] < 0.4
    assert std["within groups"] == pytest.approx(0.3, rel=0.2)


def test_neighbours_agree_with_the_exact_gp_for_crossed_groups():
    rng, (person, item) = np.random.default_rng(0), np.indices((40, 12)).reshape(2, -1)
    x = pd.DataFrame({"person": person, "item": item, "t": rng.uniform(-2, 2, len(item))})
    y = rng.normal(size=40)[person] + rng.normal(size=12)[item] + np.sin(x["t"])
    y += rng.normal(0, 0.3, len(y))
    new = x[::23].assign(t=0.5, person=[*range(18), 77, 78, 79])
    shared = {"groups": ["person", "item"], "n_members": 0, "likelihood": "gaussian"}
    (mean, std), (near, spread) = (
        DeepGPRegressor(exact_gp=how, **shared).fit(x, y).predict(new, True)
        for how in (True, "neighbours")
    )
    assert np.abs((near - mean) / std).max() < 0.35
    np.testing.assert_allclose(spread, std, rtol=0.1)


def test_it_is_kept_in_files_pickles_and_settings(model, tmp_path):
    model.save(tmp_path / "m.dw")
    new, again = X[:8].assign(subject=[300, 7] * 4), DeepGPRegressor(**model.settings_).fit(X, Y)
    for twin in load(tmp_path / "m.dw"), pickle.loads(pickle.dumps(model)), again:
        np.testing.assert_allclose(twin.predict(new, True), model.predict(new, True))


def test_arrays_and_files_give_the_fit_of_a_frame(model, tmp_path):
    by_position = DeepGPRegressor(groups=2).fit(X.to_numpy(), Y)
    np.testing.assert_allclose(by_position.predict(X.to_numpy()), model.predict(X))
    X.assign(weight=Y).to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.warns(UserWarning, match="ids of groups"):
        np.testing.assert_allclose(
            DeepGPRegressor().fit(path, "weight").predict(X), model.predict(X)
        )


def test_it_can_be_explained_and_searched(model):
    assert explain(model, X[:2]).shape[0] == 2
    assert suggest(model, goal="maximize", bounds={"subject": [300]})["day"][0] >= 4


def test_classes_take_groups():
    x, y = repeated(40, 8, slope=0, noise=1.5)
    model = DeepGPClassifier(groups="subject").fit(x, y > 25)
    rates = (y > 25).groupby(x["subject"]).mean()
    known = pd.Series(model.predict_proba(x)[:, 1]).groupby(x["subject"]).mean()
    assert np.abs(known - rates).mean() < 0.08
    new = model.predict_proba(x.drop(columns="subject"))[:, 1].mean()
    assert (
        average(model, x)["estimate"][0]
        == pytest.approx(new)
        == pytest.approx(rates.mean(), abs=0.04)
    )


def test_a_point_mass_and_several_outputs_take_groups():
    y = pd.DataFrame({"a": np.maximum(Y, 23), "b": np.exp(Y / 6).where(X.index % 5 > 0)})
    model = DeepGPRegressor(groups="subject").fit(X, y)
    assert "exactly 23" in {*model.members_["modelled_apart"]}
    found = average(model, X)
    np.testing.assert_allclose(
        found["estimate"], model.predict(X[["day", "treated"]]).mean(0), 0.02
    )
    assert (compare(model, X, "day", (0, 5))["lower"] > 0).all()
    assert list(model.variance_components_.index.unique("output")) == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "x", "message"),
    [
        ({"groups": "subjet"}, X, "Did you mean 'subject'"),
        ({"groups": X["subject"].tolist()}, X, "Put the ids in a column"),
        ({"groups": "subject"}, X.assign(subject=X.index), "never repeats"),
        ({"groups": "subject"}, X.assign(subject=X["subject"].where(X.index != 7)), "row 7 .* no"),
        ({"groups": "subject", "n_layers": 2}, X, "groups needs exact GPs.*n_layers"),
        ({"groups": "subject", "monotone": {"subject": 1}}, X, "read as 16 groups"),
    ],
)
def test_mistakes_are_named(model, arguments, x, message):
    with pytest.raises(ValueError, match=message):
        clone(model).set_params(**arguments).fit(x, Y)
