import json

import numpy as np
import pandas as pd
import pytest
from helpers import small, small_classifier, wave
from marks import slow

from deepwarp import DeepGPRegressor, load
from deepwarp.cli.main import main
from deepwarp.training.minibatches import ShuffledBlocks

pytestmark = pytest.mark.usefixtures("short_blocks")

X, Y = wave(3000)
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y})
NEW, NEW_Y = wave(1000, seed=1)
NEW = pd.DataFrame(NEW, columns=["a", "b"])


def written(frame, path):
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    return path


def mapped(array, path):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


def nll(model, rows=NEW):
    return -model.predict_dist(rows).logpdf(NEW_Y).mean()


def run(*words):
    with pytest.raises(SystemExit) as exit:
        main(list(map(str, words)))
    return exit.value.code


@pytest.fixture(scope="module")
def held():
    return small().fit(TABLE[["a", "b"]], TABLE["y"])


@pytest.mark.parametrize("name", ["t.csv", slow("t.parquet"), slow("t.npy")])
def test_a_sorted_file_fits_as_well_as_shuffled_rows_in_memory(held, tmp_path, name):
    table = TABLE.sort_values("y")
    if name == "t.npy":
        cells = mapped(table.to_numpy(), tmp_path / name)
        model, new = small().fit(cells[:, :2], cells[:, 2]), NEW.to_numpy()
    else:
        model, new = small().fit(written(table, tmp_path / name), "y"), NEW
    assert nll(model, new) < nll(held) + 0.05 < -0.6
    assert model.lower_bound_ == pytest.approx(held.lower_bound_, abs=0.1 * len(Y))
    np.testing.assert_allclose(model._model.encoding.high, X.max(axis=0))


def test_each_pass_has_every_row_once_and_mixes_a_sorted_table():
    table = np.arange(5000.0)[:, None].repeat(4, axis=1)
    rows, weight = ShuffledBlocks(table, 50, seed=0).steps(0, 200)
    for epoch in rows[..., 0].reshape(2, -1):
        np.testing.assert_array_equal(np.sort(epoch), table[:, 0])
    assert rows[..., 0].std(axis=1).min() > 0.7 * table.std()
    np.testing.assert_allclose(weight.sum(axis=1), 5000)
    np.testing.assert_array_equal(ShuffledBlocks(table, 50, seed=0).steps(93, 20)[0], rows[93:113])


def test_too_few_steps_for_all_rows_are_mentioned(tmp_path):
    with pytest.warns(UserWarning) as caught:
        small(max_iter=10).fit(written(TABLE, tmp_path / "t.csv"), "y")
    assert any("3000 rows" in str(warning.message) for warning in caught)


def test_weights_reach_the_rows_beyond_the_sample(tmp_path):
    both = pd.concat([TABLE.assign(w=1.0), TABLE.assign(y=Y + 5, w=0.0)])
    assert nll(small().fit(written(both, tmp_path / "t.csv"), "y", sample_weight="w")) < -0.6


@pytest.mark.slow
def test_a_class_that_only_the_last_row_has_is_known(tmp_path, capsys):
    classes = TABLE.assign(y=[*np.where(Y[:-1] > 0, "up", "down"), "odd"])
    path = written(classes, tmp_path / "t.csv")
    model = small_classifier().fit(path, "y")
    assert list(model.classes_) == ["down", "odd", "up"]
    assert np.mean(model.predict(path) == classes["y"]) > 0.9
    classes.loc[2000:, "y"] = classes["y"].replace("down", "DOWN")
    model.save(tmp_path / "m.dw")
    assert not run("evaluate", tmp_path / "m.dw", written(classes, path), "--json")
    assert json.loads(capsys.readouterr().out)["accuracy"] > 0.9


def test_rows_without_a_target_are_counted_and_not_read(tmp_path, capsys):
    table = TABLE[:900].astype(object)
    table.loc[::3, ["a", "y"]] = "broken", "-"
    with pytest.warns(UserWarning, match="^300 row.s. without a target"):
        small().fit(written(table, tmp_path / "t.csv"), "y").save(tmp_path / "m.dw")
    assert not run("evaluate", tmp_path / "m.dw", tmp_path / "t.csv", "--json")
    assert json.loads(capsys.readouterr().out)["rows"] == 600


@pytest.mark.slow
def test_a_file_without_a_header_is_predicted_as_it_was_fitted(tmp_path):
    TABLE.to_csv(path := tmp_path / "t.csv", index=False, header=False)
    TABLE[["a", "b"]].to_csv(new := tmp_path / "new.csv", index=False, header=False)
    model = small().fit(path, "3")
    np.testing.assert_array_equal(model.predict(path), model.predict(new))
    assert model.score(path, Y) > 0.9


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_column_that_counts_the_rows_is_seen_in_the_sample(tmp_path, name):
    path = written(TABLE[:1000].assign(tick=range(1000)), tmp_path / name)
    with pytest.warns(UserWarning, match="'tick' just counts the rows"):
        DeepGPRegressor(n_members=0, max_iter=1).fit(path, "y")


def test_a_late_bad_cell_is_named_by_its_place(tmp_path):
    table = TABLE.astype(object)
    table.loc[2500, "b"] = np.inf
    with pytest.raises(ValueError, match="line 2502"):
        small().fit(written(table, tmp_path / "t.csv"), "y")
    cells = mapped(table.to_numpy(float), tmp_path / "t.npy")
    with pytest.raises(ValueError, match="row 2500"):
        small().fit(cells[:, :2], cells[:, 2])


def test_streamed_predictions_are_those_of_rows_in_memory(held, fitted, tmp_path):
    path = written(NEW, tmp_path / "t.parquet")
    np.testing.assert_array_equal(held.predict(path, True), held.predict(NEW, True))
    np.testing.assert_array_equal(held.predict_dist(path).ppf(0.9), held.predict_dist(NEW).ppf(0.9))
    cells = mapped(NEW.to_numpy(), tmp_path / "t.npy")
    np.testing.assert_array_equal(fitted.predict(cells), fitted.predict(NEW.to_numpy()))


@pytest.mark.slow
def test_the_commands_stream(tmp_path, capsys):
    path, new = written(TABLE, tmp_path / "t.csv"), NEW.assign(y=NEW_Y)
    options = ["--n-inducing", 16, "--batch-size", 64, "--likelihood", "gaussian"]
    options += ["--max-iter", 600, "--report", tmp_path / "r.html"]
    assert not run("fit", path, "--target", "y", "-o", tmp_path / "m.dw", *options)
    assert "fitted to all 3000 rows" in capsys.readouterr().out
    model, path = load(tmp_path / "m.dw"), written(new, tmp_path / "new.csv")
    for name, read in (("p.csv", pd.read_csv), ("p.parquet", pd.read_parquet)):
        assert not run("predict", tmp_path / "m.dw", path, "-o", tmp_path / name)
        np.testing.assert_allclose(read(tmp_path / name)["mean"], model.predict(NEW), 1e-4)
    capsys.readouterr()
    assert not run("evaluate", tmp_path / "m.dw", path, "--json")
    scores, losses = json.loads(capsys.readouterr().out), -model.predict_dist(NEW).logpdf(NEW_Y)
    assert scores["nll"] == pytest.approx(losses.mean())
    assert scores["nll_se"] == pytest.approx(losses.std(ddof=1) / 1000**0.5)
    assert scores["rmse"] == pytest.approx(np.mean((model.predict(NEW) - NEW_Y) ** 2) ** 0.5)


def test_a_late_target_beyond_the_bounds_is_found(tmp_path):
    table = TABLE.assign(y=[*np.abs(Y[:-1]), -1])
    with pytest.raises(ValueError, match="outside target_bounds"):
        small(target_bounds=(0, None)).fit(written(table, tmp_path / "t.csv"), "y")
