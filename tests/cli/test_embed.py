import numpy as np
import pandas as pd
import pytest
from helpers import sheet
from matplotlib.colors import to_rgb

from deepwarp import load
from deepwarp.cli.main import main
from deepwarp.report.style import SERIES

BRIEF = "--n-init 1 --latent-dims 2 --n-inducing 12 --max-iter 5"
FIT = "--n-init 1 --latent-dims 4 --n-inducing 12 --max-iter 200"


def run(line, status=0):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    assert stop.value.code == status


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    truth, y = sheet()
    ids = pd.Index([f"{i:03}" for i in range(64)], name="sample")
    table = pd.DataFrame(y, ids, list("abcdefghijkl"))
    path = tmp_path_factory.mktemp("embed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path)
        patch.setenv("JAX_COMPILATION_CACHE_DIR", "")
        rna, protein = table.iloc[:, :6], table.iloc[:4:-1, 6:]
        rna.to_csv("rna.csv")
        protein.to_csv("protein.csv")
        rna.T.to_csv("rna_t.csv")
        protein.T.to_csv("protein_t.csv")
        pd.Series(np.where(truth[:, 0] > 0, "high", "low"), ids, name="kind").to_csv("notes.csv")
        tables = "rna.csv protein.csv notes.csv --id sample --label kind"
        run(f"embed {tables} -o z.csv --model m.dw --plot z.png --report z.html {FIT}")
        yield path


def latents(name):
    return pd.read_csv(name, dtype={0: str}, index_col=0).filter(regex="^z")


def test_views_are_joined_and_the_label_is_passed_on(folder):
    table, model = pd.read_csv("z.csv", dtype={"sample": str}), load("m.dw")
    assert list(table.columns[:4]) == ["sample", "kind", "z0", "z1"] and table["sample"][7] == "007"
    assert model.layers_[0].groups == ("rna", "protein")
    np.testing.assert_allclose(table[["z0", "z1", "z2", "z3"]], model.embedding_)
    shared = table[f"z{model.layers_[0].shared[0]}"]
    assert abs(np.corrcoef(shared, table.kind == "high")[0, 1]) > 0.7
    assert (folder / "z.png").read_bytes()[:4] == b"\x89PNG"


@pytest.mark.slow
def test_the_report_shows_spaces_shares_and_bounds(folder, browse):
    (page, picture), model = browse(folder / "z.html"), load("m.dw")
    assert f"{model.lower_bound_:,.1f}" in page
    assert page.count("<meter") == 2 * model.layers_[0].n_active
    assert (np.abs(picture - to_rgb(SERIES[1])).max(axis=2) < 0.02).sum() > 200  # a label's dots


def test_a_saved_model_embeds_tables_with_samples_in_columns(folder, capsys):
    before = (folder / "m.dw").read_bytes()
    run("embed protein_t.csv rna_t.csv --transpose --model m.dw -o again.csv")
    assert "Nothing is fitted" in capsys.readouterr().out
    np.testing.assert_allclose(latents("again.csv").sort_index(), latents("z.csv"), atol=1e-9)
    run("embed protein_t.csv rna_t.csv notes.csv --transpose --label kind --model m.dw -o both.csv")
    both, first = (pd.read_csv(name, index_col=0).sort_index() for name in ("both.csv", "z.csv"))
    assert both.kind.equals(first.kind)
    run("embed rna.csv --id sample --model m.dw -o one.csv")
    private = f"z{load('m.dw').layers_[0].private['protein'][0]}_std"
    assert latents("one.csv")[private].median() > 3 * latents("z.csv")[private].median()
    assert (folder / "m.dw").read_bytes() == before


def test_no_label_of_several_is_learned_from(folder):
    run(f"embed rna.csv --id sample --label a --label b -o l.csv --model l.dw --plot l.png {BRIEF}")
    assert list(load("l.dw").feature_names_in_) == list("cdef")
    assert list(pd.read_csv("l.csv"))[:4] == ["sample", "a", "b", "z0"]


def test_one_table_with_gaps_and_dates(folder, capsys):
    table = pd.DataFrame(sheet()[1]).add_prefix("c").astype(object)
    table.iloc[3], table["day"] = ["", "NA"] * 6, pd.date_range("2024-01-01", periods=64)
    table.to_csv("days.csv", index=False)
    run(f"embed days.csv --id day --time day -o d.csv {BRIEF}")
    assert "63 of 64 samples, 12 columns" in capsys.readouterr().out
    assert list(pd.read_csv("d.csv")) == ["day", "z0", "z1", "z0_std", "z1_std"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("embed rna.csv protein.csv -o x.csv", "joined on, with --id"),
        ("embed rna.csv rna_t.csv --id sample -o x.csv", "rna_t.csv has no column 'sample'"),
        ("embed notes.csv --id kind -o x.csv", "repeats the sample"),
        ("embed rna.csv --id sample --label knd -o x.csv", "no column 'knd'"),
        ("embed rna.csv --id sample -o rna.csv", "would overwrite"),
        ("embed rna.csv --id sample --layer 1 -o x.csv", "--layer must be"),
        ("embed rna.csv --model m.dw --latent-dims 2 -o x.csv", "add --refit"),
        ("embed notes.csv --model m.dw -o x.csv", "no column 'a'"),
        ("predict m.dw rna.csv -o x.csv", "holds an embedding"),
    ],
)
def test_a_mistake_exits_with_2(folder, capsys, line, message):
    run(line, 2)
    assert message in capsys.readouterr().err and not (folder / "x.csv").exists()
