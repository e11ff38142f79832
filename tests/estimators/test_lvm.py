import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import compilations, sheet, small_lvm
from marks import slow
from scipy.stats import multivariate_normal, spearmanr
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepwarp import DeepGPLVM, kernels, load, rank_depths

VIEWS = {"a": range(6), "b": range(6, 12)}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([small_lvm(max_iter=20)])
def test_scikit_learn_check(estimator, check):
    check(estimator)


def test_views_tell_shared_dimensions_from_private_ones(viewed):
    (layer,), truth = viewed.layers_, sheet()[0]
    assert layer.n_active == 3 and layer.relevance.shape == (2, 4)
    found = [*layer.shared, *layer.private["a"], *layer.private["b"]]
    assert len(found) == 3
    for dim, signal in zip(found, truth.T, strict=True):
        assert abs(spearmanr(layer.mean[:, dim], signal).statistic) > 0.9
    assert np.all(np.diff(layer.relevance.max(axis=0)) <= 0)
    np.testing.assert_allclose(layer.relevance, layer.weights * layer.mean.var(axis=0), atol=0.01)


def test_variance_explained_adds_up_to_the_fit_and_names_the_features(viewed):
    (layer,), y = viewed.layers_, sheet()[1]
    left = ((viewed.inverse_transform(layer.mean, variance=layer.variance) - y) / y.std(0)) ** 2
    expected = 1 - left.mean(axis=0).reshape(2, 6).mean(axis=1)
    np.testing.assert_allclose(layer.variance_explained.sum(axis=1), expected, atol=0.002)
    private = layer.private["b"][0]
    assert layer.variance_explained[0, private] < 0.002
    assert {*layer.top_features(private, 3).index} <= {*map(str, VIEWS["b"])}


def test_the_embedding_is_what_transform_gives(viewed):
    y = sheet()[1]
    mean, variance = viewed.transform(y, return_variance=True)
    np.testing.assert_array_equal([mean, variance], [viewed.embedding_, viewed.layers_[0].variance])
    np.testing.assert_array_equal(viewed.transform(y[[40, 3]]), mean[[40, 3]])


def test_whiten_changes_only_the_units(viewed):
    white = small_lvm(4, views=VIEWS, whiten=True).fit(sheet()[1])
    mean, variance = white.transform(np.full((1, 12), np.nan), return_variance=True)
    np.testing.assert_allclose([mean[0], variance[0]], [np.zeros(4), np.ones(4)], atol=0.1)
    np.testing.assert_allclose(*(m.inverse_transform(m.embedding_) for m in (white, viewed)))
    weights = viewed.layers_[0].weights.sum(axis=0)
    np.testing.assert_allclose(weights[:3], weights[0])


def test_imputed_cells_are_close_and_their_error_bars_hold(viewed):
    y = sheet(200, seed=1)[1]
    hidden = np.random.default_rng(0).random(y.shape) < 0.4
    filled, std = viewed.impute(np.where(hidden, np.nan, y), return_std=True)
    np.testing.assert_array_equal([filled[~hidden], std[~hidden]], [y[~hidden], 0 * y[~hidden]])
    assert np.median(np.abs(filled - y)[hidden]) < 0.15 * y.std()
    assert 0.88 < np.mean(np.abs(filled - y)[hidden] < 1.96 * std[hidden]) < 0.99


def test_one_view_predicts_the_shared_part_of_another(viewed):
    y = sheet(100, seed=1)[1]
    mean, std = viewed.predict_view({"a": y[:, :6]}, "b", return_std=True)
    np.testing.assert_array_equal(viewed.predict_view(y, "b"), mean)
    assert np.mean((mean - y[:, 6:]) ** 2) < 0.75 * y[:, 6:].var(axis=0).mean()
    assert np.mean(np.abs(mean - y[:, 6:]) < 1.96 * std) > 0.88


def test_a_linear_model_scores_rows_as_probabilistic_pca_does():
    rng = np.random.default_rng(0)
    loadings = 30 * rng.normal(size=(2, 12))
    y = rng.normal(size=(84, 2)) @ loadings + 5 * rng.normal(size=(84, 12))
    model = small_lvm(kernel="linear", scale="view").fit(y[:64])
    pca = PCA(2).fit(y[:64])
    exact = multivariate_normal(pca.mean_, pca.get_covariance()).logpdf(y[64:])
    np.testing.assert_allclose(model.score_samples(y[64:]), exact, atol=1.0)


def test_units_and_constant_columns_do_not_matter(viewed):
    y = sheet()[1]
    noise = 1e-15 * np.random.default_rng(0).normal(size=(len(y), 1))
    views = {"a": [*range(6), 12], "b": [*range(6, 12), 13]}
    with pytest.warns(UserWarning, match="Taken as constant.*12"):
        model = small_lvm(4, views=views).fit(np.hstack([1024 * y, noise, 7 + 0 * noise]))
    assert model.lower_bound_ == pytest.approx(viewed.lower_bound_ - y.size * np.log(1024))
    mean, std = model.inverse_transform(model.embedding_[:1], return_std=True)
    np.testing.assert_allclose([mean[0, 12:], std[0, 12:]], [[0, 7], [0, 0]], atol=1e-12)


def frames():
    table = pd.DataFrame(sheet()[1], [f"s{i}" for i in range(64)], list("abcdefghijkl"))
    return table, {"left": table.iloc[4:, :6], "right": table.iloc[:-4, 6:][::-1]}


def test_a_table_a_view_is_joined_on_its_index_and_gaps_are_integrated_out():
    table, views = frames()
    model = small_lvm(4).fit(views)
    assert model.sample_ids_[:2] + model.sample_ids_[-2:] == ("s4", "s5", "s1", "s0")
    assert model.layers_[0].n_active == 3
    variance = model.layers_[0].variance[:, model.layers_[0].private["left"][0]]
    assert variance[-4:].min() > 10 * np.median(variance)  # these have no left view
    filled = model.impute({"right": views["right"].iloc[:3, ::-1]})
    pd.testing.assert_frame_equal(filled["right"], table.iloc[59:56:-1, 6:])
    assert filled["left"].shape == (3, 6)


def test_a_wide_view_does_not_drown_a_narrow_one():
    rng = np.random.default_rng(0)
    many, own = rng.normal(size=(64, 8)), rng.normal(size=64)
    wide = many @ rng.normal(size=(8, 400)) + 0.3 * rng.normal(size=(64, 400))
    narrow = np.outer(own, rng.normal(size=8)) + 0.2 * rng.normal(size=(64, 8))
    with pytest.warns(UserWarning, match="View 'wide' holds more signals.*Raise latent_dims"):
        (layer,) = small_lvm(4, max_iter=200).fit({"wide": wide, "narrow": narrow}).layers_
    (dim,) = layer.private["narrow"]
    assert abs(np.corrcoef(layer.mean[:, dim], own)[0, 1]) > 0.97
    assert len(layer.private["wide"]) + len(layer.shared) == 3


@pytest.mark.filterwarnings("error")
def test_a_narrow_view_shares_all_that_the_data_say_it_shares():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(64, 3))
    views = {str(d): z @ rng.normal(size=(3, d)) + 0.3 * rng.normal(size=(64, d)) for d in (400, 8)}
    assert small_lvm(4).fit(views).layers_[0].shared == [0, 1, 2]


def test_the_floor_keeps_an_upper_layer_alive_and_its_collapse_is_reported(deep):
    assert deep.layers_[1].snr[0] > 5 and deep.layers_[1].n_active >= 2
    with pytest.warns(UserWarning, match="Layer 1 has collapsed"):
        free = small_lvm((4, 4), min_snr=None).fit(sheet()[1])
    assert free.layers_[1].snr[0] < 2
    assert free.lower_bound_ > deep.lower_bound_  # these latents are normal, and need no layer


def test_every_layer_leads_back_to_the_data(deep):
    y = sheet()[1]
    for layer, error in ((0, 0.02), (-1, 0.4)):
        back = deep.inverse_transform(deep.transform(y, layer=layer), layer=layer)
        assert np.mean((back - y) ** 2) < error * y.var(axis=0).mean()
    drawn = deep.sample(2000, random_state=0)
    np.testing.assert_allclose(drawn.std(axis=0), y.std(axis=0), rtol=0.3)
    walk = deep.transform(deep.sample_along(1, 5, row=3))
    assert np.all(np.diff(walk[:, 1]) > 0) and np.ptp(walk[:, 0]) < 0.2 * np.ptp(walk[:, 1])


def test_groups_and_inducing_points_by_mapping():
    model = small_lvm((4, 2), groups=((2, 2),), n_inducing=(12, (12, 5)), init="pca", max_iter=60)
    top = model.fit(sheet()[1]).layers_[1]
    assert top.relevance.shape == (2, 2) and sorted(np.concatenate(top.outputs)) == [0, 1, 2, 3]
    assert [len(link.layer.inducing) for link in model._posterior.levels[1]] == [12, 5]


def test_depths_are_ranked_by_the_bound_and_restarts_too(deep):
    with compilations() as seen:
        table = rank_depths(small_lvm((4, 4), n_init=2), sheet()[1])
    assert not seen  # the terms of a deep model serve every shallower one
    assert list(table.index) == [1, 2] == list(table.sort_values("bic").index)
    best = table.model[2]
    assert best.lower_bound_ == best.restart_bounds_.max() >= deep.lower_bound_
    assert deep.lower_bound_ in best.restart_bounds_
    assert best.bic_ == pytest.approx(17 * np.log(64) - 2 * best.lower_bound_)


def circling(times, phase):
    angle = 2 * np.pi * times / 10 + phase
    return np.column_stack([np.cos(angle), np.sin(angle)]) @ np.random.default_rng(0).normal(
        size=(2, 12)
    )


def test_a_time_prior_forecasts_each_sequence(tmp_path):
    rng = np.random.default_rng(0)
    days, walker = rng.uniform(0, 25, 64).round(1), np.arange(64) % 2
    days[2] = days[0]  # unsorted, uneven and repeated
    y = circling(days, 2.0 * walker) + 0.05 * rng.normal(size=(64, 12))
    y[5] = np.nan
    start, names = pd.Timestamp("2024-01-01"), np.array(["ann", "bo"])[walker]
    kernel = kernels.Periodic(period=10.2) + kernels.White(0.01)
    model = small_lvm(time_kernel=kernel)
    model.fit(y, times=start + pd.to_timedelta(days, "D"), sequences=names).save(tmp_path / "m.dw")
    later = np.linspace(30, 40, 9)
    dates = start + pd.to_timedelta(later, "D")
    mean, std = load(tmp_path / "m.dw").forecast(dates, sequence="bo", return_std=True)
    assert np.abs(mean - circling(later, 2.0)).max() < 0.25 and std.max() < 0.25
    gap = model.inverse_transform(model.embedding_[[5]])
    np.testing.assert_allclose(gap, circling(days[[5]], 2.0), atol=0.2)
    with pytest.raises(ValueError, match=r"sequence must be one of.*ann"):
        model.forecast(dates)
    with pytest.raises(ValueError, match="fitted with dates"):
        model.forecast(later, sequence="bo")


@pytest.mark.slow
def test_a_forecast_widens_away_from_the_data():
    times = np.arange(64) / 3
    y = circling(times, 0) + 0.05 * np.random.default_rng(0).normal(size=(64, 12))
    mean, std = small_lvm().fit(y, times=times).forecast([10.1, 500], return_std=True)
    np.testing.assert_allclose(mean[:1], circling(np.array([10.1]), 0), atol=0.15)
    assert std[1].mean() > 5 * std[0].mean()


@pytest.mark.parametrize("name", ["viewed", slow("deep")])
def test_save_load_and_pickle_keep_every_answer(name, request, tmp_path):
    model, y = request.getfixturevalue(name), sheet(5, seed=1)[1]
    y[0, 0] = np.nan
    model.save(tmp_path / "m.dw")
    copies = load(tmp_path / "m.dw"), pickle.loads(pickle.dumps(model))
    for method in ("transform", "impute", "score_samples"):
        expected = getattr(model, method)(y)
        for copy in copies:
            np.testing.assert_array_equal(getattr(copy, method)(y), expected)
    for copy in copies:
        assert copy.layers_[0].private == model.layers_[0].private
        assert copy.lower_bound_ == model.lower_bound_


def test_doubtful_fits_warn():
    noise = np.random.default_rng(0).normal(size=(64, 12))
    with pytest.warns(UserWarning, match="Layer 0 has collapsed"):
        assert small_lvm().fit(noise).layers_[0].n_active == 0
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        small_lvm(max_iter=3).fit(sheet()[1])
    with pytest.warns(UserWarning, match="span at most 2"):
        assert np.isfinite(small_lvm(4).fit(sheet()[1][:, :2]).embedding_).all()


Y, (TABLE, TABLES) = sheet()[1], frames()
MISTAKES = [
    ({"views": {"a": range(7), "b": range(6, 12)}}, Y, {}, "Column 6 is listed in view 'a' and"),
    ({"views": {"a": range(10)}}, TABLE, {}, "in no view: k, l"),
    ({"views": {"a": ["a", "zz"]}}, TABLE, {}, "lists 'zz', which is no column"),
    ({"views": VIEWS}, TABLES, {}, "not both"),
    ({}, TABLE.assign(c=np.nan), {}, "no value at all: c"),
    ({}, TABLE.assign(c=np.inf), {}, "infinity at row 0, column 'c'"),
    ({}, {"a": Y, "b": Y[:9]}, {}, "different numbers of rows"),
    ({}, {"a": TABLE, "b": TABLE.iloc[[0, 0, 1]]}, {}, "sample 's0' twice"),
    ({}, {"a": Y, "b": 0 * Y}, {}, "view 'b' is constant"),
    ({"kernel": "matern52"}, Y, {}, "closed form, which Matern52 does not have"),
    ({"kernel": "rbf*linear"}, Y, {}, "closed form"),
    ({"latent_dims": (3, 0)}, Y, {}, "latent_dims must be a whole number"),
    ({"latent_dims": (3, 2), "groups": ((1, 1),)}, Y, {}, "add up to its 3"),
    ({"n_inducing": (5, 5)}, Y, {}, "n_inducing has 2 entries"),
    ({"min_snr": 0}, Y, {}, "min_snr must be"),
    ({}, Y, {"times": np.arange(9)}, "one entry for each of the 64 rows"),
    ({}, Y, {"times": np.ones(64)}, "two different times"),
    ({}, Y, {"times": ["soon"] * 64}, "numbers or dates"),
    ({}, Y, {"times": np.r_[np.nan, 1:64]}, "times contains NaN at row 0"),
    ({}, Y, {"sequences": np.ones(64)}, "needs times"),
    ({"time_kernel": "periodic"}, Y, {"times": np.arange(64)}, "needs its period"),
]


@pytest.mark.parametrize(
    ("arguments", "data", "more", "message"), MISTAKES, ids=range(len(MISTAKES))
)
def test_a_mistake_is_named_before_training(arguments, data, more, message):
    model = DeepGPLVM(**arguments)
    with compilations() as seen, pytest.raises(ValueError, match=message):
        model.fit(data, **more)
    assert not seen and not hasattr(model, "n_features_in_")


def test_mistakes_with_a_fitted_model_are_named(viewed):
    for call, message in [
        (lambda: viewed.transform(Y, layer=1), "layer must be a whole number from 0 to 0"),
        (lambda: viewed.transform({"a": Y}), "fitted with 6 columns"),
        (lambda: viewed.predict_view(Y, "c"), "Unknown view 'c'"),
        (lambda: viewed.inverse_transform(Y), "has 4 dimensions"),
        (lambda: viewed.forecast([1]), "fitted with times"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.filterwarnings("ignore")
def test_set_output_names_the_dimensions_of_any_layer():
    table = pd.DataFrame(sheet()[1], index=np.arange(64) + 100).add_prefix("c")
    model = small_lvm((4, 2), max_iter=5).set_output(transform="pandas").fit(table)
    lower, upper = (model.transform(table[:3], layer=layer) for layer in (0, 1))
    assert list(lower) == list(model.get_feature_names_out()) and list(upper) == list(lower)[:2]
    assert list(upper.index) == [100, 101, 102]
