import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import wave
from scipy import stats

from deepwarp import DeepGPRegressor, load
from deepwarp.cli.main import main

SHARED = "--likelihood gaussian --batch-size 64"  # as in `helpers.small`
QUICK = f"{SHARED} --n-layers 1 --n-inducing 16 --max-iter 600"


def table(seed):
    x, y = wave(seed=seed)
    return pd.DataFrame(
        {"id": [f"00{i}" for i in range(len(y))], "a": x[:, 0], "y": y, "b": x[:, 1]}
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A real run of `fit`, in a process and with a cache of its own."""
    folder = tmp_path_factory.mktemp("cli")
    table(0).to_csv(folder / "train.csv", index=False)
    table(1)[["b", "id", "y", "a"]].to_csv(folder / "new.csv", index=False)
    arguments = f"fit train.csv --target y --drop id -o m.dw --holdout 0.2 {QUICK}".split()
    with (folder / "printed").open("w") as printed:
        environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        command = [sys.executable, "-m", "deepwarp", *arguments]
        subprocess.run(command, cwd=folder, env=environment, stdout=printed, check=True)
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")  # leaves this process's JAX as it is

    def run(line):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        return exit.value.code, *capsys.readouterr()

    return run


def test_fit_beats_the_line_then_learns_from_all_rows(folder):
    lines = (folder / "printed").read_text().splitlines()
    ours, line = (
        float(text[8:].split()[0]) for text in lines if text.startswith(("deep", "linear"))
    )
    assert ours < line - 1
    saved, train = load(folder / "m.dw"), table(0)
    again = DeepGPRegressor(**saved.get_params()).fit(train[["a", "b"]], train["y"])
    np.testing.assert_allclose(saved.training_curve_, again.training_curve_)


@pytest.mark.skipif(sys.platform != "linux", reason="the cache lies elsewhere")
def test_the_cache_is_filled_and_private(folder):
    cache = folder / "deepwarp" / "compiled"
    assert any("ascend" in path.name for path in cache.iterdir())
    assert cache.stat().st_mode & 0o077 == 0


def test_predict_matches_columns_by_name_and_keeps_the_text(run):
    assert run("predict m.dw new.csv -o out.csv --level 0.8")[0] == 0
    out = pd.read_csv("out.csv", dtype={"id": str})
    assert list(out) == ["b", "id", "y", "a", "mean", "std", "lower", "upper", "flag"]
    assert list(out["id"]) == list(table(1)["id"])
    dist = load("m.dw").predict_dist(table(1)[["a", "b"]])
    np.testing.assert_allclose(out.iloc[:, 4:8].T, [dist.mean(), dist.std(), *dist.interval(0.8)])
    code, _, warning = run("predict m.dw out.csv -o again.csv")
    assert (code, list(pd.read_csv("again.csv"))[-2]) == (0, "predicted_upper")
    assert "Warning: The table has a column 'mean'" in warning


def test_evaluate_prints_the_scores(run):
    scores, new = json.loads(run("evaluate m.dw new.csv --json")[1]), table(1)
    dist, y = load("m.dw").predict_dist(new[["a", "b"]]), new["y"]
    assert {name: scores[name] for name in list(scores)[:5]} == pytest.approx(
        {
            "nll": -dist.logpdf(y).mean(),
            "rmse": np.sqrt(stats.moment(dist.mean() - y, 2, center=0)),
            "crps": dist.crps(y).mean(),
            "coverage": y.between(*dist.interval(0.95)).mean(),
            "rows": 200,
        }
    )
    assert f"{scores['nll']:.3f}" in run("evaluate m.dw new.csv")[1]


def test_options_reach_the_model(run):
    options = (
        f"--inputs b,a --n-inducing 16,16 --flow sinh_arcsinh --holdout 0 {SHARED} --max-iter 3"
    )
    assert run(f"fit train.csv --target y -o other.dw {options}")[0] == 0
    model = load("other.dw")
    assert (model.n_inducing, model.flow, model.n_iter_) == ((16, 16), "sinh_arcsinh", 3)
    assert list(model.feature_names_in_) == ["b", "a"]


@pytest.mark.slow
def test_each_hidden_layer_takes_options_of_its_own(run):
    options = "--width 2,1 --flow none,arcsinh --n-inducing 4 --max-iter 3 --holdout 0"
    assert run(f"fit train.csv --target y --drop id -o layers.dw {options}")[0] == 0
    assert (load("layers.dw").width, load("layers.dw").flow) == ((2, 1), (None, "arcsinh"))


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ("", "fit absent.csv --target y -o x.dw", "Cannot read absent.csv"),
        ("", "fit bad.csv --target y -o x.dw", "is empty"),
        ("a,y\n", "fit bad.csv --target y -o x.dw", "no rows"),
        ("1.5,2\n3,4\n", "fit bad.csv --target y -o x.dw", "go by position"),
        ("a,a,y\n1,2,3\n", "fit bad.csv --target y -o x.dw", "two columns named 'a'"),
        ("a,y\n1,2,3\n", "fit bad.csv --target y -o x.dw", "line 2 has 3 cells"),
        ("a,y\n1,2\n3,x\n", "fit bad.csv --target y -o x.dw", "column 'y', row 2"),
        ("a,y\n1,2\ninf,3\n", "fit bad.csv --target y -o x.dw", "found 'inf'"),
        ("a,yield\n1,2\n", "fit bad.csv --target yeild -o x.dw", "Did you mean 'yield'"),
        ("", "fit train.csv --target y -o x.dw --kernel rfb", "Unknown kernel"),
        ("", "fit train.csv --target y -o x.dw --width -1", "width must be"),
        ("", "fit train.csv --target y -o train.csv", "would overwrite"),
        ("", "fit train.csv --target y -o nowhere/x.dw", "Cannot write"),
        ("", "fit train.csv -o x.dw", "--target"),
        ("a,y\n1,2\n", "predict m.dw bad.csv -o x.csv", "no column 'b'"),
        ("", "predict m.dw new.csv -o x.csv --level 95", "--level"),
        ("", "predict new.csv m.dw -o x.csv", "not a deepwarp model"),
        ("a,b\n1,2\n", "evaluate m.dw bad.csv", "no column 'y'"),
    ],
)
def test_a_mistake_exits_2_and_names_its_cause(run, folder, content, line, message):
    (folder / "bad.csv").write_text(content)
    code, out, error = run(line)
    assert (code, out) == (2, "")
    assert message in error
    assert not list(folder.glob("x.*"))


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"], ["--version"]])
def test_help_does_not_import_jax(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "deepwarp", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "deepwarp" in result.stdout
    assert "typer" in imported
    assert not imported & {"jax", "pandas", "sklearn"}


def test_a_flag_given_twice_drops_no_value_in_silence(run):
    code, _, said = run("predict m.dw new.csv -o twice.csv --level 0.5 --level 0.8")
    assert code == 0 and "--level was given 2 times" in said


def test_a_column_of_lists_can_be_dropped(run):
    table(0).assign(tags=[["a", "b"]] * 200).to_parquet("lists.parquet")
    line = f"fit lists.parquet --target y --drop id -o l.dw --holdout 0 {QUICK}"
    code, _, said = run(line)
    assert code == 2 and "'tags' holds a list" in said
    assert run(f"{line} --drop tags")[0] == 0
    for output in ("lists.csv", "lists.xlsx", "out.parquet"):
        assert run(f"predict l.dw lists.parquet -o {output}")[0] == 0


def test_python_reads_a_file_into_the_columns_that_the_command_does(run):
    rows = table(0).assign(id=range(200), lot=7, note=[f"n{i}" for i in range(200)])
    rows.to_csv("wide.csv", index=False)
    assert run(f"fit wide.csv --target y -o wide.dw --holdout 0 {QUICK}")[0] == 0
    ours = load("wide.dw")
    with pytest.warns(UserWarning, match=r"Left out 'id' \(row ids\), 'lot'"):
        twin = DeepGPRegressor(**ours.get_params()).fit("wide.csv", "y")
    assert {n: kind for n, kind in twin.columns_.items() if "left out" not in kind} == ours.columns_
    np.testing.assert_array_equal(twin.predict("wide.csv"), ours.predict("wide.csv"))


def test_each_target_may_have_a_likelihood_and_bounds_of_its_own(run):
    rows = table(0).assign(y=lambda t: t.y.clip(0), eggs=lambda t: np.round(np.exp(t.y + 1)))
    rows.to_csv("eggs.csv", index=False)
    line = "fit eggs.csv --target y --target eggs --drop id -o e.dw --likelihood"
    code, _, said = run(f"{line} a=poisson")
    assert code == 2 and "--likelihood names the output 'a'" in said
    assert (
        run(f"{line} eggs=poisson --likelihood y=gaussian --target-bounds y=0: --holdout 0.2")[0]
        == 0
    )
    assert run("predict e.dw eggs.csv -o e.csv")[0] == 0 == run("evaluate e.dw eggs.csv")[0]
    predicted = pd.read_csv("e.csv")
    assert predicted.y_lower.min() == 0 and (predicted.eggs_upper % 1 == 0).all()
