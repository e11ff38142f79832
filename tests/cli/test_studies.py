import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from deepwarp import load
from deepwarp.cli.main import main
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.reader import read_table
from deepwarp.data.samples.containers import write_h5ad

FIT = "--n-init 1 --latent-dims 3 --n-inducing 12"


def run(line, status=0):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    assert stop.value.code == status


def table(name):
    return pd.read_csv(name, index_col=0)


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    rng, ids = np.random.default_rng(0), pd.Index([f"m{i}" for i in range(48)], name="sample")
    sick, batch, other = np.arange(48) % 2, np.arange(48) // 16, rng.normal(size=48)
    z = np.c_[2.0 * sick, other, np.eye(3)[batch]]
    rates = rng.lognormal(0, 0.5, (48, 1)) * np.exp(3 + z @ rng.normal(0, 0.4, (5, 300)))
    rna = pd.DataFrame(rng.poisson(rates), ids).add_prefix("g")
    protein = pd.DataFrame(z @ rng.normal(size=(5, 8)) + rng.normal(0, 0.2, (48, 8)), ids)
    protein = protein.set_axis(["g0", *"bcdefgh"], axis=1)
    state = np.where(sick, "<sick>", "well")
    sheet = pd.DataFrame({"state": state, "age": rng.random(48), "batch": batch + 1}, ids)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("omics"))
        patch.setenv("JAX_COMPILATION_CACHE_DIR", "")
        rna.to_csv("rna.csv")
        protein.mask(rng.random(protein.shape) < 0.1)[3:].to_csv("protein.csv")
        sheet.to_csv("sheet.csv")
        adata = anndata.AnnData(table("rna.csv"), table("sheet.csv"))
        adata.X = sparse.csr_matrix(adata.X)
        write_h5ad(Path("cells.h5ad"), adata)
        run(
            "embed rna.csv protein.csv sheet.csv --counts rna --covariate batch --label state,age "
            f"-o z.csv --loadings l.csv --report z.html --model m.dw {FIT}"
        )
        yield protein


def test_two_tables_and_a_sheet_give_latents_loadings_and_a_report(truth, browse):
    z, model, loadings = table("z.csv"), load("m.dw"), pd.read_csv("l.csv", index_col=[0, 1])
    assert list(z)[:4] == ["state", "age", "batch", "z0"]
    assert z.groupby("batch").z0.mean().std() < 0.4 * z.z0.std()
    pd.testing.assert_frame_equal(loadings.loc["protein"], model.loadings("protein"))
    page = browse(Path("z.html").absolute())[0]
    rows = page.split('class="associations"')[1].split("</table>")[0].split("<tr>")[2:]
    assert ["ours" in row for row in rows] == [True, False, False] and "(covariate)" in rows[2]
    assert f"{model.loadings('rna').z0.idxmax()}&nbsp;" in page and "<sick>" not in page


def test_a_stored_model_finds_its_covariates_and_plots_any_pair(truth):
    run("embed protein.csv rna.csv sheet.csv --model m.dw -o again.csv --plot p.svg --dims 2,0")
    again, first = (table(name).filter(regex="^z").sort_index() for name in ("again.csv", "z.csv"))
    np.testing.assert_allclose(again, first, atol=1e-6)
    with open("p.svg") as file:
        assert "dimension 2" in (picture := file.read()) and "dimension 1" not in picture


def test_impute_fills_cells_and_absent_samples_with_their_spread(truth, capsys):
    run("impute rna.csv protein.csv sheet.csv --model m.dw -o filled.csv")
    filled, given = table("filled.csv"), table("protein.csv").reindex(truth.index)
    gaps, names = given.isna().to_numpy(), ["protein:g0", *"bcdefgh"]
    assert f"Filled {gaps.sum()} cells" in capsys.readouterr().out
    assert list(filled)[:4] == ["batch", "state", "age", "rna:g0"]
    mean, std = filled[names].to_numpy(), filled[[f"{name}_std" for name in names]].to_numpy()
    np.testing.assert_allclose(mean[~gaps], given.to_numpy()[~gaps], rtol=1e-14)
    assert ((std > 0) == gaps).all() and (filled.g1 == table("rna.csv").g1).all()
    assert np.mean(np.abs(mean - truth.to_numpy())[gaps] < 1.96 * std[gaps]) > 0.85
    assert std[gaps].mean() < 0.4


def test_impute_keeps_a_tables_words_and_dropped_columns(truth):
    whole = truth.join(table("sheet.csv").state).assign(note="=1+1", b_std=truth.b / 2)
    whole.assign(state=whole.state[2:], c=whole.c[1:]).to_csv("one.csv")
    run("embed one.csv --drop note --latent-dims 5 --n-init 1 --model one.dw -o one_z.csv")
    run("impute one.csv --drop note --model one.dw -o out.csv")
    out = table("out.csv")
    assert out.state.equals(whole.state) and set(out.note) == {"'=1+1"}
    assert out.c_filled_std.iloc[0] > 0 and np.allclose(out.b_std, whole.b_std)


def test_h5ad_goes_in_and_out(truth):
    options = f"--counts cells --covariate batch --label state {FIT}"
    run(f"embed cells.h5ad {options} -o out.h5ad --model cells.dw")
    adata, model = anndata.read_h5ad("out.h5ad"), load("cells.dw")
    assert model.n_features_in_ == 300 and list(adata.obs) == ["state", "age", "batch"]
    np.testing.assert_array_equal(adata.obsm["X_deepwarp"], model.embedding_)
    np.testing.assert_array_equal(adata.varm["deepwarp_loadings"], model.loadings())
    run("embed protein.csv cells.h5ad --counts cells --covariate batch -o both.h5ad " + FIT)
    both = anndata.read_h5ad("both.h5ad").obsm["X_deepwarp"]
    assert np.abs(np.corrcoef(both.T, table("z.csv").z0)[-1, :3]).max() > 0.95


def test_impute_writes_an_h5ad(truth, tmp_path):
    write_h5ad(tmp_path / "p.h5ad", anndata.AnnData(given := table("protein.csv")[:12]))
    run(f"impute {tmp_path / 'p.h5ad'} --latent-dims 1 -o filled.h5ad")
    filled = anndata.read_h5ad("filled.h5ad")
    assert np.isfinite(filled.X).all()
    assert ((filled.layers["deepwarp_std"] > 0) == given.isna().to_numpy()).all()


def test_without_the_extra_the_error_says_what_to_install(truth, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "anndata", None)
    run("embed cells.h5ad -o x.csv", 2)
    assert "pip install '.[anndata]'" in capsys.readouterr().err


def test_a_sheets_unnamed_column_draws_a_warning(truth, capsys):
    run(f"embed protein.csv sheet.csv --label state --covariate batch -o x2.csv {FIT} --max-iter 1")
    assert "sheet.csv also has age, which is learned from" in capsys.readouterr().err


def test_a_wide_table_is_read_in_blocks_as_it_is_by_column(tmp_path):
    cells = pd.DataFrame(np.random.default_rng(0).integers(-1, 9, (6, 800)) / 2).astype(object)
    cells.iloc[0, 5], cells.iloc[1, 300], cells.iloc[2, 600] = "NA", "word", "inf"
    cells.add_prefix("c").to_csv(tmp_path / "wide.csv", index=False)
    wide = read_table(tmp_path / "wide.csv", ReadOptions(missing=("-0.5",)))
    plain = wide.plain_numbers(wide.columns)
    assert list(plain) == wide.columns[:256] + wide.columns[768:]
    for name, values in plain.items():
        np.testing.assert_array_equal(values, wide.column(name))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("embed rna.csv --counts dna -o x.csv", "Unknown view 'dna'"),
        ("embed protein.csv --counts protein -o x.csv", "or drop --counts"),
        ("embed rna.csv sheet.csv --covariate bach -o x.csv", "no column 'bach'"),
        ("embed rna.csv --model m.dw -o x.csv", "no column 'batch'"),
        ("embed rna.csv --plot x.png --dims 1 -o x.csv", "two different dimensions"),
        ("embed rna.csv --plot x.png --dims 1,3 --latent-dims 3 -o x.csv", "from 0 to 2"),
        ("embed rna.csv -o x.h5ad", "there is none"),
        ("embed gone.h5ad -o x.csv", "Cannot read gone.h5ad"),
        ("embed rna.csv --loadings rna.csv -o x.csv", "would overwrite"),
        ("impute protein.csv -o protein.csv", "would overwrite"),
    ],
)
def test_a_mistake_exits_with_2(truth, capsys, line, message):
    run(line, 2)
    assert message in capsys.readouterr().err


def test_an_h5ad_with_the_nullable_text_of_newer_versions_is_copied(tmp_path):
    names, words = pd.Index(["c1", "c2"], dtype="string"), np.array(["a", "b"], object)
    adata = anndata.AnnData(np.eye(2), uns={"table": pd.DataFrame({"gene": words})})
    adata.obs = pd.DataFrame({"note": pd.array(["x", None], "string")}, names)
    adata.obs["kind"], adata.raw = pd.Categorical(words, ordered=True), adata.copy()
    write_h5ad(tmp_path / "out.h5ad", adata)
    found = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert list(found.obs_names) == ["c1", "c2"] and list(found.obs.note.isna()) == [False, True]
    assert list(found.obs.kind) == list(found.uns["table"].gene) == ["a", "b"]
    assert found.obs.kind.cat.ordered and found.raw.shape == (2, 2)
