"""Wide, noisy tables of few samples, with their covariates, counts and containers."""

import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import compilations, small_lvm
from marks import slow
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV

from deepwarp import DeepGPLVM, load, plot
from deepwarp.data.columns.views import View
from deepwarp.data.samples.adjustment import CountNormaliser
from deepwarp.models.collapsed.outputs import output_blocks


def agreement(points, labels):
    distances, labels = cdist(points, points) + 1e9 * np.eye(len(points)), np.asarray(labels)
    return np.mean(labels[np.argsort(distances)[:, :3]] == labels[:, None])


def explained(layer, column):
    """For each active dimension, the share of its variance that a column accounts for."""
    column = np.asarray(column)
    design = np.vander(column, 3) if column.dtype.kind == "f" else np.eye(column.max() + 1)[column]
    latents = layer.mean[:, : layer.n_active]
    return np.var(design @ np.linalg.lstsq(design, latents)[0], axis=0) / latents.var(axis=0)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def named(values, prefix="g"):
    return pd.DataFrame(values, [f"s{i}" for i in range(len(values))]).add_prefix(prefix)


def two_views(link, n=240):
    rng = np.random.default_rng(0)
    if link == "curved":
        z = rng.uniform(-2, 2, (n, 1))
        a, b = z @ rng.normal(size=(1, 30)), np.cos(z * rng.uniform(1, 2, 8))
    else:  # the narrow view follows the wide one's weakest directions
        z = rng.normal(size=(n, 16))
        a, b = z * np.geomspace(3, 1, 16) @ rng.normal(size=(16, 80)), z[:, 8:]
    return [v / v.std() + 0.2 * rng.normal(size=v.shape) for v in (a, b)]


@pytest.mark.parametrize(("link", "ratio"), [("straight", 1.02), slow("curved", 0.5)])
def test_a_view_is_predicted_as_well_as_by_ridge_and_its_intervals_hold(link, ratio):
    a, b = two_views(link)
    with compilations() as seen:
        model = small_lvm(4).fit({"a": a[:60], "b": b[:60]})
        mean, std = model.predict_view({"a": a[60:]}, "b", return_std=True)
    x = a / a[:60].std(axis=0)
    ridge = RidgeCV(np.logspace(-2, 4, 13)).fit(x[:60], b[:60]).predict(x[60:])
    assert rms(mean - b[60:]) < ratio * rms(ridge - b[60:])
    assert 0.92 < np.mean(np.abs(mean - b[60:]) < 1.96 * std) < 0.98
    assert not seen
    np.testing.assert_allclose(model.predict_view({"a": a[[70]]}, "b"), mean[[10]], atol=1e-6)
    assert (
        model.predict_view({"a": a[60:63]}, "b", return_std=True, noise=False)[1] < std[:3]
    ).all()


@pytest.mark.slow
def test_scattered_gaps_are_filled_with_error_bars_that_suit_each_column():
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(60, 3)) @ rng.normal(size=(3, 200)), np.tile([0.3, 2], 100)
    y, hidden = signal + noise * rng.normal(size=signal.shape), rng.random(signal.shape) < 0.15
    gapped = np.where(hidden, np.nan, y)
    filled, std = small_lvm(4).fit(gapped).impute(gapped, return_std=True)
    assert rms(((filled - y) / noise)[hidden]) < 1.12
    for kind in (0, 1):
        held = (np.abs(filled - y) < 1.96 * std)[:, kind::2][hidden[:, kind::2]]
        assert 0.9 < held.mean() < 0.995


def test_a_column_of_few_cells_is_integrated_out_and_given_wide_error_bars():
    y = np.hstack(two_views("curved", n=60))
    gapped = np.where(np.random.default_rng(0).random(y.shape) < 0.1, np.nan, y)
    gapped[4:, -1] = np.nan
    assert [len(columns) for columns, _ in output_blocks(gapped, may_impute=True)] == [37, 1]
    filled, std = small_lvm().fit(gapped).impute(gapped, return_std=True)
    assert np.mean((np.abs(filled - y) < 1.96 * std)[4:, -1]) > 0.85


def test_a_faint_signal_in_a_wide_table_is_kept_and_counts_as_active():
    rng = np.random.default_rng(0)
    z = rng.normal(size=96)
    y = np.outer(z, rng.normal(0, 0.09, 4000)) + rng.normal(size=(96, 4000))
    (layer,) = small_lvm(4).fit(y).layers_
    assert layer.n_active == 1 and abs(np.corrcoef(layer.mean[:, 0], z)[0, 1]) > 0.9


@pytest.fixture(scope="module")
def batched():
    """Tight groups, of which one batch has more. Least squares would leave each in two places."""
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=90)
    batch, dose = (
        np.where(rng.random(90) < 0.3, group % 2, rng.integers(2, size=90)),
        rng.random(90),
    )
    effects = rng.normal(0, 3, (2, 60))[batch] + np.outer((dose - 0.5) ** 2, rng.normal(0, 8, 60))
    y = named(rng.normal(0, 3, (3, 60))[group] + effects + rng.normal(size=(90, 60)))
    sheet = pd.DataFrame({"batch": np.array(["x", "y"])[batch], "dose": dose}, y.index)
    return y, sheet, group, small_lvm(4).fit(y, covariates=sheet[::-1])


def test_the_latents_keep_the_groups_and_tell_no_more_of_the_batch_than_those_do(batched):
    y, sheet, group, model = batched
    assert agreement(small_lvm(4).fit_transform(y), sheet.batch) > 0.99
    assert agreement(model.embedding_, group) > 0.99
    by_group = np.mean(
        (sheet.batch.to_numpy() == sheet.batch.to_numpy()[:, None])[group == group[:, None]]
    )
    assert agreement(model.embedding_, sheet.batch) < by_group + 0.05
    assert explained(model.layers_[0], group)[:2].min() > 0.95
    assert explained(model.layers_[0], sheet.dose).max() < 0.1


def test_covariates_are_put_back_into_answers_and_survive_a_file(batched, tmp_path):
    y, sheet, _, model = batched
    model.save(tmp_path / "m.dw")
    again = load(tmp_path / "m.dw")
    np.testing.assert_allclose(again.transform(y[:5], covariates=sheet), model.embedding_[:5], 1e-6)
    filled = again.impute(y.assign(g0=np.nan, g1=np.nan), covariates=sheet)
    assert rms((filled - y)[["g0", "g1"]].to_numpy()) < 1.2
    with pytest.warns(UserWarning, match="'batch' has the new level 'z'"):
        assert np.isfinite(model.transform(y[:2], covariates=sheet.assign(batch="z"))).all()
    with pytest.raises(ValueError, match=r"fitted with the covariate\(s\) \['batch', 'dose'\]"):
        model.transform(y)


def reads(n=120):
    rng = np.random.default_rng(0)
    group, depth = rng.integers(3, size=n), 1500 * rng.lognormal(0, 0.8, (n, 1))
    changes = rng.normal(0, 0.8, (3, 300)) * (rng.random((3, 300)) < 0.15)
    shares = np.exp(rng.normal(0, 1.5, 300) + changes[group])
    mean = depth * shares / shares.sum(axis=1, keepdims=True)
    return rng.poisson(mean * rng.gamma(5, 0.2, mean.shape)), mean, group


@pytest.fixture(scope="module")
def counted():
    return small_lvm(4, counts=True).fit(sparse.csr_matrix(reads()[0]))


def test_raw_counts_show_their_groups_and_not_their_libraries(counted):
    y, _, group = reads()
    sizes = y.sum(axis=1, keepdims=True)
    theirs = PCA(4).fit_transform(np.log1p(y / sizes * np.median(sizes)))
    assert agreement(counted.embedding_, group) >= agreement(theirs, group)
    by_depth = explained(counted.layers_[0], np.log(sizes[:, 0]))
    assert len(by_depth) >= 2 and by_depth.max() < 0.1
    for form in (y, pd.DataFrame(y).astype(pd.SparseDtype(int, 0))):
        np.testing.assert_array_equal(counted.transform(form), counted.embedding_)


def test_a_missing_count_comes_back_at_its_samples_depth(counted):
    y, mean, _ = reads()
    hidden = np.random.default_rng(1).random(y.shape) < 0.1
    filled, std = counted.impute(np.where(hidden, np.nan, y), return_std=True)
    assert filled.min() >= 0 and (filled[~hidden] == y[~hidden]).all()
    for deep in (True, False):
        cells = hidden & ((y.sum(axis=1) > 1500) == deep)[:, None]
        assert filled[cells].sum() == pytest.approx(mean[cells].sum(), rel=0.1)
        assert 0.92 < np.mean((np.abs(filled - y) < 1.96 * std)[cells]) < 0.99


def test_poisson_counts_have_one_mean_at_every_depth_and_the_way_back_is_exact():
    rng = np.random.default_rng(0)
    sizes, typical = np.repeat([0.2, 1, 5], 4000), np.r_[0.1, 1, 10, 1e5]
    y = 1.0 * rng.poisson(np.outer(sizes, typical))
    counts = CountNormaliser.of(y, View("a", np.arange(4), None))
    np.testing.assert_allclose(counts.sizes(y), sizes, rtol=0.04)
    logged = counts.normalise(y)
    np.testing.assert_allclose(logged.reshape(3, -1, 4).mean(axis=1), 0, atol=0.025)
    np.testing.assert_allclose(counts.moments(logged, 0 * logged, y)[0], y, atol=1e-6)


def test_an_empty_library_is_a_sample_without_the_view():
    y = reads(40)[0]
    y[3] = 0
    with pytest.warns(UserWarning, match="1 sample.* no count above 0.* row 3"):
        model = small_lvm(counts=True).fit(y)
    np.testing.assert_allclose(model.embedding_[3], 0, atol=0.01)


def test_loadings_are_the_signed_slopes_of_each_view():
    rng = np.random.default_rng(0)
    z, slopes = rng.normal(size=(80, 2)), rng.uniform(0.7, 1.3, (2, 30))
    slopes *= rng.choice([-1, 1], (2, 30))
    slopes[1, :20] = 0
    y = named(z @ slopes + 0.1 * rng.normal(size=(80, 30))).assign(flat=1.0)
    model = small_lvm(3).fit({"rna": y.iloc[:, :20], "protein": y.iloc[:, 20:]})
    loadings, latents = model.loadings(view="protein"), model.embedding_[:, :2]
    assert list(loadings.index) == list(y)[20:] and list(loadings) == ["z0", "z1", "z2"]
    own = y.iloc[:, 20:30]
    standard = (latents - latents.mean(axis=0)) / latents.std(axis=0)
    expected = np.linalg.lstsq(standard, (own - own.mean()) / own.std(ddof=0))[0].T
    np.testing.assert_allclose(loadings.iloc[:10, :2], expected, atol=0.03)
    assert not loadings.z2.any() and not loadings.loc["flat"].any()
    assert model.loadings().index[20] == "protein:g20"


@pytest.mark.slow
def test_anndata_goes_in_and_is_annotated(batched):
    y, sheet, _, plain = batched
    adata = anndata.AnnData(sparse.csc_matrix(y), obs=sheet, var=pd.DataFrame(index=y.columns))
    model = small_lvm(4).fit(adata, covariates=["batch", "dose"])
    model.annotate(adata)
    np.testing.assert_array_equal(adata.obsm["X_deepwarp"], plain.embedding_)
    np.testing.assert_array_equal(adata.varm["deepwarp_loadings"], plain.loadings())
    assert model.sample_ids_ == tuple(y.index)
    views = {"rna": adata[:80, :40].copy(), "protein": adata[::-1, 40:].copy()}
    both = small_lvm(4).fit(views, covariates="batch")
    both.annotate(views)
    np.testing.assert_allclose(views["protein"].obsm["X_deepwarp"][::-1][:80], both.embedding_[:80])
    np.testing.assert_array_equal(views["rna"].varm["deepwarp_loadings"], both.loadings("rna"))
    with pytest.raises(ValueError, match="Say which view"):
        both.annotate(views["rna"])


def test_a_figure_leaves_out_samples_that_lack_the_view_of_its_dimensions():
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(50, 2)) @ rng.normal(size=(2, 10)) for _ in range(2))
    a[:7] = np.nan
    model = small_lvm(4).fit(
        {k: v + 0.1 * rng.normal(size=v.shape) for k, v in {"a": a, "b": b}.items()}
    )
    for view, count in (("a", 43), ("b", 50)):
        ax = plot.latent_space(model, np.arange(50) % 2, dims=model.layers_[0].private[view])
        assert sum(len(dots.get_offsets()) for dots in ax.collections) == count
        assert ("not shown: 7 sample" in ax.get_xlabel()) == (view == "a")


Y = named(np.random.default_rng(0).poisson(20, (12, 4)))
SHEET = pd.DataFrame({"batch": list("ab") * 6}, Y.index)
MISTAKES = [
    ({"counts": ["rna"]}, Y, None, "Unknown view 'rna'"),
    ({"counts": 3}, Y, None, "counts must be True"),
    ({"counts": True}, Y - 20, None, "have a count below 0"),
    ({"counts": True}, Y.join(SHEET), None, "is to hold counts, but has text"),
    ({}, Y, ["batch"], "only an AnnData object has"),
    ({}, Y, SHEET[1:], "no usable value for 1 sample.*'s0'"),
    ({}, Y, pd.concat([SHEET, SHEET]), "sample 's0' twice"),
    ({}, Y.to_numpy(), SHEET[1:], "has 11 rows, and there are 12"),
    ({}, Y, SHEET.assign(mouse=Y.index), "Drop 'mouse'"),
    ({}, anndata.AnnData(Y, obs=SHEET), ["sex"], "obs has no column 'sex'"),
    ({}, sparse.csr_array((10**6, 10**6)), None, "Keep the most variable columns"),
]


@pytest.mark.parametrize(("arguments", "data", "covariates", "message"), MISTAKES, ids=range(11))
def test_a_mistake_is_named(arguments, data, covariates, message):
    with pytest.raises(ValueError, match=message):
        DeepGPLVM(**arguments).fit(data, covariates=covariates)


@pytest.mark.filterwarnings("ignore:Layer 0 has collapsed")
def test_a_checkpoint_refuses_other_covariates(tmp_path):
    model = small_lvm(checkpoint=tmp_path).fit(Y, covariates=SHEET)
    with pytest.raises(ValueError, match="differs in the covariates"):
        model.fit(Y, covariates=SHEET.assign(batch=list("aabb") * 3))
