"""What each release stored opens here, and what a program could name then is still there.

A failure is a broken promise. Mend the code, and leave the release's folder as it is.
"""

import gzip
import json
import pickle
import shutil
import warnings
from pathlib import Path

import joblib
import numpy as np
import pytest
from released import cases
from released.surface import losses, surface

from deepwarp import load
from deepwarp.persistence.archive import read_archive
from deepwarp.persistence.checkpoints import Checkpoint
from deepwarp.persistence.model_file import FILES
from deepwarp.persistence.parts import PARTS, stored_class
from deepwarp.persistence.schema import field_names, field_types

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/surface.json"))
# A latent is found by a search, which stops a little sooner or later on another machine.
TOLERANCES = {"transform": 1e-3}


def entries(pattern):
    paths = sorted(HERE.glob(f"*/{pattern}"))
    return pytest.mark.parametrize("path", paths, ids=[str(p.relative_to(HERE)) for p in paths])


def recorded(path):
    return json.loads((path.parent / "answers.json").read_text())[path.name.partition(".")[0]]


def opened(path):
    return load(path, custom_objects=cases.CUSTOM)


def content_of(model, folder):
    model.save(folder / "again.dw")
    content, arrays = read_archive(folder / "again.dw")
    return content | {"written_by": None}, arrays


def paired_in_turn(latent, rows, count):
    """How the first two releases sampled a row's imputations, which left noise in its mean."""
    components = np.arange(len(latent.weight) * count)
    index = rows[:, components % rows.shape[1]], components // count
    return index, latent.loc[index]


@entries("models/*.dw")
def test_a_model_gives_the_answers_that_it_gave(path, tmp_path, monkeypatch):
    if path.parents[1].name in ("11a66cd", "793e950"):
        monkeypatch.setattr("deepwarp.core.marginals.base.systematic_sample", paired_in_turn)
    found = cases.answers(opened(path), cases.models(tmp_path)[path.stem][2])
    for name, wanted in recorded(path).items():
        np.testing.assert_allclose(
            found[name], wanted, 1e-6, TOLERANCES.get(name, 1e-8), err_msg=name
        )


def test_old_settings_name_no_kernel_that_exact_gps_ignored():
    settings = [getattr(opened(p), "settings_", None) for p in HERE.glob("793e950/models/*.dw")]
    assert {own["kernel"] for own in settings if own and own["n_members"] == 0} == {"auto"}


@entries("models/*.pickle.gz")
def test_a_pickle_holds_the_model_of_its_file(path, tmp_path):
    model = pickle.loads(gzip.decompress(path.read_bytes()))
    wanted = content_of(opened(path.with_name(path.name.replace("pickle.gz", "dw"))), tmp_path)
    np.testing.assert_equal(content_of(model, tmp_path), wanted)
    np.testing.assert_equal(content_of(pickle.loads(pickle.dumps(model)), tmp_path), wanted)


@entries("search.joblib")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_grid_search_predicts_as_it_did(path):
    search, wanted = joblib.load(path)
    np.testing.assert_allclose(search.best_estimator_.predict(cases.X[:4]), wanted, 1e-6)
    assert repr(search.best_params_["kernel"]) == repr(search.best_estimator_.kernel)


@entries("checkpoints/*/")
def test_a_checkpoint_is_taken_up_where_it_stood(path, tmp_path, monkeypatch):
    (model, data, halved), folder = cases.checkpoints()[path.name], tmp_path / "kept"
    shutil.copytree(path, folder)
    # The first release also stored the stages of its exact GPs, which no fit resumes.
    stages = {own.stem for own in folder.iterdir() if not own.stem.startswith("exact")} - {"fit"}
    before = {name: Checkpoint(folder, writes=False).read(name) for name in stages}
    written, write = {}, Checkpoint.write

    def noting(self, name, progress):
        if not name.startswith("exact-"):  # These releases kept no optimum of an exact GP.
            written[name] = progress["curve"]
        write(self, name, progress)

    monkeypatch.setattr(Checkpoint, "write", noting)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*afresh")
        cases.fitted(model.set_params(checkpoint=folder), data)
    assert written.keys() == set(halved)
    for name, curve in written.items():
        old = before[name]["curve"]
        assert len(curve) > len(old) and (curve[: len(old)] == old).all()
    assert model.n_iter_ == pytest.approx(recorded(path)["n_iter"], abs=5)
    if path.name != "surrogate":  # whose figure was no bound then
        assert model.lower_bound_ == pytest.approx(recorded(path)["lower_bound"], rel=0.02)


def test_every_name_on_disk_is_in_a_frozen_file():
    """Every part is there with each of its fields, and no field's name has only held null."""
    present, filled = set(), set()

    def visit(owner, fields):
        present.update({owner}, ((owner, name) for name in fields))
        filled.update(name for name, node in fields.items() if node is not None)
        descend(list(fields.values()))

    def descend(node):
        if isinstance(node, dict) and "fields" in node:
            visit(node.get("type"), node["fields"])
        for item in node if isinstance(node, list) else ():
            descend(item)

    for path in (*HERE.glob("*/models/*.dw"), *HERE.glob("*/checkpoints/*/*.checkpoint")):
        content = read_archive(path).content
        visit(content.get("estimator"), content | content.get("fitted", {}).get("fields", {}))
    kinds = [(name, stored_class(name)) for name in PARTS] + list(FILES.items())
    kinds += [(name, field_types(kind)["fitted"]) for name, kind in FILES.items()]
    fields = {(owner, name) for owner, kind in kinds for name in field_names(kind)}
    assert ({*PARTS} | fields) - present == set()
    assert {name for _, name in fields} - filled == set()


@pytest.fixture(scope="module")
def current():
    folder = RELEASES[0] / "models"
    return surface(cases.results({path.stem: opened(path) for path in folder.glob("*.dw")}))


@entries("surface.json")
def test_no_name_argument_or_flag_is_lost(path, current):
    assert list(losses(json.loads(path.read_text()), current)) == []


@pytest.mark.parametrize(
    ("name", "change", "loss"),
    [
        ("regressor.n_iter_", None, "is gone"),
        ("$ deepwarp fit -o", None, "is gone"),
        ("deepwarp.DeepGPRegressor", lambda old: old[1:], "effort is gone"),
        ("deepwarp.suggest", lambda old: old[::-1], "lost its position"),
        ("deepwarp.load", lambda old: [*old, ["new", "keyword", None]], "has no default"),
        ("distribution.interval", lambda _: [["confidence", "positional", "0.9"]], "default"),
        ("$ deepwarp fit --drop", lambda old: old | {"repeats": False}, "other values"),
        ("$ deepwarp fit --drop", lambda old: old | {"required": True}, "now required"),
    ],
)
def test_a_loss_would_be_seen(current, name, change, loss):
    changed = {k: own for k, own in current.items() if k != name}
    changed |= {} if change is None else {name: change(current[name])}
    assert any(text.startswith(name) and loss in text for text in losses(current, changed))
