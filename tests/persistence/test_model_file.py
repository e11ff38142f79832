import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from helpers import DATA, Cubic, small, wave

from deepwarp import kernels, load
from deepwarp.persistence import archive

NEW = wave(20, seed=1)[0]


@pytest.fixture
def path(fitted, tmp_path):
    fitted.save(tmp_path / "m.dw")
    return tmp_path / "m.dw"


@pytest.mark.slow
def test_a_new_process_predicts_identically(fitted, path):
    program = f"import deepwarp; m = deepwarp.load({str(path)!r}); x = {NEW.tolist()}\n"
    program += "print([a.tolist() for a in m.predict(x, return_std=True)])"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    np.testing.assert_array_equal(json.loads(printed.stdout), fitted.predict(NEW, True))


def test_everything_comes_back(fitted, path):
    loaded = load(path)
    assert vars(loaded).keys() == vars(fitted).keys()
    for name in vars(fitted).keys() - {"_model"}:
        np.testing.assert_equal(getattr(loaded, name), getattr(fitted, name))


def test_the_file_stops_growing_with_the_data(tmp_path):
    for rows in (20_000, 60_000):
        small().fit(*wave(rows)).save(tmp_path / str(rows))
    assert (tmp_path / "60000").stat().st_size < (tmp_path / "20000").stat().st_size + 100


def test_a_flow_of_ones_own_loads_through_custom_objects(tmp_path):
    kernel = kernels.RBF(2.0) + kernels.Linear()
    model = small(flow=Cubic(), target_warp=Cubic(), kernel=kernel).fit(*wave())
    model.save(tmp_path / "m.dw")
    with pytest.raises(ValueError, match=r"custom_objects=\[Cubic\]"):
        load(tmp_path / "m.dw")
    loaded = load(tmp_path / "m.dw", custom_objects=[Cubic])
    assert repr(loaded) == repr(model)
    assert model.score(*wave(seed=1)) > 0.9
    np.testing.assert_array_equal(loaded.predict(NEW), model.predict(NEW))


@pytest.mark.parametrize("name", ["format-1", "format-1-bayesian", "format-1-blend"])
def test_files_of_released_formats_still_predict_the_same(name):
    path = DATA / f"{name}.dw"
    record = json.loads(path.with_suffix(".json").read_text())
    ours = load(path).predict(np.array(record["x"]), return_std=True)
    np.testing.assert_allclose(ours, [record["mean"], record["std"]], rtol=1e-8)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-10], "truncated or damaged"),
        (lambda content: content[:200], "truncated or damaged"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content.replace(b'version\\": 3', b'version\\": 9'), "version 9.*upgrade"),
        (lambda content: b"", "not a deepwarp model"),
        (lambda content: b"a,b\n1,2\n", "not a deepwarp model"),
        (lambda content: pickle.dumps({"a": 1}), "not a deepwarp model"),
        (lambda content: safetensors.numpy.save({"a": np.ones(2)}), "not a deepwarp model"),
    ],
)
def test_a_bad_file_is_named(path, spoil, message):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("array", "message"), [(np.ones((1, 3)), "damaged"), (np.full((1, 16), np.nan), "not finite")]
)
def test_wrong_arrays_under_a_right_checksum_are_refused(path, array, message):
    description, arrays = archive.read_archive(path)
    (name,) = (name for name in arrays if name.endswith("layers.1.q_mean"))
    archive.write_archive(path, description, arrays | {name: array})
    with pytest.raises(ValueError, match=message):
        load(path)


def test_a_failed_write_leaves_the_old_file_alone(fitted, path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left"):
        fitted.save(path, force=True)
    assert [(p.name, p.read_bytes()) for p in path.parent.iterdir()] == [("m.dw", b"old")]


def test_a_transposed_array_is_not_scrambled(tmp_path):
    array = np.arange(6.0).reshape(2, 3).T
    archive.write_archive(tmp_path / "a", {}, {"a": array})
    np.testing.assert_array_equal(archive.read_archive(tmp_path / "a")[1]["a"], array)


def test_released_files_of_the_2013_model_give_their_answers():
    record = json.loads((DATA / "format-1-collapsed.json").read_text())
    lvm, regressor = load(DATA / "format-1-lvm.dw"), load(DATA / "format-1-collapsed.dw")
    np.testing.assert_allclose(lvm.transform(record["y"], layer=1), record["transform"], atol=1e-3)
    np.testing.assert_allclose(lvm.forecast([2.5, 7], return_std=True), record["forecast"], 1e-5)
    np.testing.assert_array_equal(lvm.layers_[0].relevance, record["relevance"])
    np.testing.assert_allclose(regressor.predict([[2.5], [7]], True), record["predict"], 1e-6)


def test_a_file_from_before_the_blend_keeps_its_way_of_fitting():
    model = load(DATA / "format-1.dw")
    assert (model.natural_gradients, model.exact_gp, model.settings_) == (False, False, None)
    assert model.weights_ == {"deep": 1.0, "exact": 0.0}


@pytest.mark.parametrize("name", ["classes", "outputs", "counts", "surrogate"])
def test_released_files_of_other_targets_give_their_answers(name):
    folder = DATA / "format-1-targets"
    model, kept = (
        load(folder / f"{name}.dw"),
        json.loads((folder / "answers.json").read_text())[name],
    )
    if name == "classes":
        found = model.predict_proba(pd.DataFrame(kept["rows"]))
    else:
        found = model.predict(kept["rows"], return_std=True)
    np.testing.assert_allclose(found, kept["answer"], rtol=1e-4, atol=1e-6)
