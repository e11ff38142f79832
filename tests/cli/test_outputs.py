"""A command replaces only its own output, and only if nobody has added to it."""

import os
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from commands import run

from deepwarp import DeepGPRegressor, load
from deepwarp.cli import outputs
from deepwarp.cli.outputs import TABLE, OutputFiles

X = np.linspace(0, 1, 12).round(3)
RUNS = pd.DataFrame({"x": X, "z": np.cos(9 * X).round(3), "y": np.sin(4 * X).round(3)})
TYPED = "Temp,Yield (%)\n30,11\n50,22\n"
PLATE = "suggest --bounds temp=20:90 --maximize yield -n 3"
FIT, EMBED = "fit runs.csv --target y --holdout 0", "embed runs.csv --latent-dims 1 --max-iter 1"


@pytest.fixture(scope="module")
def model():
    return DeepGPRegressor(n_members=0).fit(RUNS[["x", "z"]], RUNS.y)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    RUNS.to_csv("runs.csv", index=False)
    model.save("m.dw")


def refused(line, path):
    before = Path(path).read_bytes()
    code, out, error = run(line)
    return (code, out) == (2, "") and "--force" in error and Path(path).read_bytes() == before


@pytest.mark.parametrize(
    "line",
    [
        f"{FIT} -o",
        f"{FIT} -o new.dw --report",
        "predict m.dw runs.csv -o",
        "sobol m.dw -o",
        f"{PLATE} -o",
        "suggest runs.csv --maximize y --report",
        f"{EMBED} -o",
        f"{EMBED} -o z.csv --loadings",
        f"{EMBED} -o z.csv --report",
        f"{EMBED} -o z.csv --refit --model",
        "impute runs.csv -o",
    ],
)
def test_someones_file_is_refused_before_any_work(line):
    Path("mine").write_text(TYPED)
    assert refused(f"{line} mine", "mine")
    assert sorted(os.listdir()) == ["m.dw", "mine", "runs.csv"]


@pytest.mark.parametrize(
    "line",
    [
        f"{FIT} -o m.dw",
        "predict m.dw runs.csv -o out.parquet",
        f"{PLATE} -o out.xlsx --report r.html",
        f"{EMBED} -o out.csv.gz --loadings l.tsv --refit --model l.dw",
    ],
)
def test_the_same_command_may_run_twice(line):
    assert [run(line)[0], run(f"{line} --seed 1")[0]] == [0, 0]


def test_typed_results_need_force_and_an_input_is_never_replaced():
    run(f"{PLATE} -o next.csv")
    pd.read_csv("next.csv").assign(**{"yield": [11, None, None]}).to_csv("next.csv", index=False)
    assert refused(f"{PLATE} -o next.csv", "next.csv")
    assert "would overwrite" in run("suggest next.csv --maximize yield -o next.csv --force")[2]
    assert run(f"{PLATE} -o next.csv --force")[0] == 0
    assert pd.read_csv("next.csv")["yield"].isna().all()


def test_a_sheet_that_was_added_to_a_workbook_is_kept():
    run(f"{PLATE} -o next.xlsx")
    (book := openpyxl.load_workbook("next.xlsx")).create_sheet("notes")
    book.save("next.xlsx")
    assert refused(f"{PLATE} -o next.xlsx", "next.xlsx")


def test_another_commands_output_is_not_ones_own():
    run(f"{PLATE} -o next.csv")
    assert refused("predict m.dw runs.csv -o next.csv", "next.csv")
    assert refused(f"{EMBED} -o z.csv --refit --model m.dw", "m.dw")


def test_an_empty_file_holds_nothing_to_lose():
    Path("out").touch()
    assert run(f"{PLATE} -o out")[0] == 0


def test_what_is_typed_during_the_work_is_kept():
    (outputs := OutputFiles("suggest", False, {"-o": (Path("next.csv"), TABLE)})).check([])
    Path("next.csv").write_text(TYPED)
    with pytest.raises(ValueError, match="--force"), outputs.writing("-o"):
        pass


def test_the_cache_serves_where_a_file_can_have_no_attribute(monkeypatch):
    monkeypatch.setattr(outputs, "_ATTRIBUTE", "unsupported.name")
    assert [run(f"{PLATE} -o next.csv")[0] for _ in range(2)] == [0, 0]


def test_the_attribute_serves_where_the_cache_is_new(monkeypatch, tmp_path):
    try:
        os.setxattr("runs.csv", "user.test", b"")
    except (AttributeError, OSError):
        pytest.skip("This file system has no extended attributes")
    run(f"{PLATE} -o next.csv")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "fresh"))
    assert run(f"{PLATE} -o next.csv")[0] == 0


@pytest.mark.parametrize(
    "line",
    [
        *(f"predict m.dw --grid x,z:2 -o map{end}" for end in (".gpkg", ".GPKG", ".geojson.gz")),
        *(f"{PLATE} --force -o next{end}" for end in (".xls", ".json", ".csv.zip", ".h5ad", ".dw")),
        f"{FIT} -o model.csv",
        f"{FIT} -o new.dw --report r.pdf",
    ],
)
def test_the_ending_of_another_format_is_refused(line):
    code, _, error = run(line)
    assert code == 2 and "does not write" in error and sorted(os.listdir()) == ["m.dw", "runs.csv"]


@pytest.mark.parametrize("name", ["plate", "plate.txt", "plate.2024", "plate.v2.out"])
def test_an_ending_that_names_no_format_gets_csv(name):
    assert run(f"{PLATE} -o {name}")[0] == 0 and list(pd.read_csv(name)) == ["temp", "yield"]


def test_save_replaces_a_model_but_no_table(model):
    model.save("m.dw")
    with pytest.raises(FileExistsError, match="force=True"):
        model.save("runs.csv")
    pd.testing.assert_frame_equal(pd.read_csv("runs.csv"), RUNS)
    model.save("runs.csv", force=True)
    assert load("runs.csv").n_features_in_ == 2
