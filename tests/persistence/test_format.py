"""The format stands apart from the code: its names, its checks and its migrations."""

import copy
import pickle
import pickletools
import shutil
import threading
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from fits import X, Y, unfitted
from helpers import ROOT, Cubic, small
from released import cases

import deepwarp
from deepwarp import DeepGPRegressor, kernels, load
from deepwarp.arrays import Floats
from deepwarp.data.scaling import Scaling
from deepwarp.persistence import archive, consistency, parts
from deepwarp.persistence.checkpoints import Checkpoint
from deepwarp.persistence.codec import Reader
from deepwarp.persistence.legacy import format_2, migrations
from deepwarp.persistence.model_file import FILES

RELEASE = ROOT / "tests" / "released" / "11a66cd"
POISSON = RELEASE / "models" / "poisson.dw"


def rewritten(folder, change):
    content, arrays = archive.read_archive(POISSON)
    change(content, arrays)
    archive.write_archive(folder / "m.dw", content, arrays)
    return folder / "m.dw"


@pytest.mark.parametrize("path", sorted(RELEASE.glob("models/*.dw")), ids=lambda path: path.stem)
def test_no_file_or_pickle_depends_on_where_a_class_is_defined(path, tmp_path, request):
    load(path, custom_objects=cases.CUSTOM).save(path := tmp_path / "before.dw")
    for number, kind in enumerate(
        [*map(parts.stored_class, parts.PARTS), *(getattr(deepwarp, n) for n in FILES)]
    ):
        for name in ("__qualname__", "__module__"):
            request.addfinalizer(partial(setattr, kind, name, getattr(kind, name)))
            setattr(kind, name, f"moved{number}")
    model = load(path, custom_objects=cases.CUSTOM)
    pickle.loads(pickle.dumps(model)).save(tmp_path / "m.dw")
    (old, old_arrays), (new, new_arrays) = map(archive.read_archive, (path, tmp_path / "m.dw"))
    assert new | {"written_by": ""} == old | {"written_by": ""}
    np.testing.assert_equal(new_arrays, old_arrays)


def test_a_pickle_names_no_module_of_ours_but_the_top_one():
    for model in (load(RELEASE / "models" / "flows.dw"), small(kernel=[kernels.RBF(), "rbf"])):
        words = {
            word for _, word, _ in pickletools.genops(pickle.dumps(model)) if type(word) is str
        }
        assert {word for word in words if word.startswith(("deepwarp.", "jax"))} == set()


class Tagged(DeepGPRegressor):
    """A user's subclass, which keeps something that no pickle can hold."""

    def __getstate__(self):
        return {k: own for k, own in super().__getstate__().items() if k != "lock"}


class Bent(kernels.Kernel):
    """No file can hold a function."""

    bend: object

    def __call__(self, a, b):
        return self.bend(a) @ self.bend(b).T

    def diagonal(self, a):
        return (self.bend(a) ** 2).sum(axis=1)


def test_a_pickle_keeps_what_a_file_would_not(tmp_path):
    given = {"n_jobs": 2, "checkpoint": Path("here"), "target_bounds": (0, np.inf)}
    given |= {"missing_values": {-999}, "max_iter": np.int32(7), "width": "no width"}
    model = Tagged(kernel=Bent(np.tanh), flow=Cubic(), noise=pd.Series([1.0]), **given)
    model.set_params(random_state=np.random.RandomState(3))
    model.lock, model.itself = threading.Lock(), model
    joblib.dump(model, tmp_path / "m")
    for twin in (joblib.load(tmp_path / "m"), copy.deepcopy(model)):
        assert type(twin) is Tagged and twin.itself is twin and not hasattr(twin, "lock")
        assert all(type(vars(twin)[k]) is type(v) and vars(twin)[k] == v for k, v in given.items())
        assert twin.kernel.bend is np.tanh and repr(twin.flow) == repr(model.flow)
        assert twin.noise.equals(model.noise)
        assert twin.random_state.rand() == np.random.RandomState(3).rand()


def test_a_migration_brings_up_files_pickles_and_checkpoints(tmp_path, monkeypatch):
    """As if the next version stored a scaling's `scale` as `unit`, and the class had followed."""

    class Later(Scaling):
        __annotations__ = {"centre": Floats, "unit": Floats}
        _fields = ("centre", "unit")
        unit = Scaling.scale

        def __new__(cls, centre, unit):
            return super().__new__(cls, centre, unit)

    def to_next_version(stored):
        seen.append(stored)
        with monkeypatch.context() as tables:
            tables.setattr(format_2, "RENAMED_PARTS", {})
            tables.setattr(format_2, "RENAMED_FIELDS", {"Scaling": {"scale": "unit"}})
            tables.setattr(format_2, "REWRITES", {})
            return format_2.to_version_3(stored)

    seen, before, version = [], load(POISSON), archive.VERSION
    pickled, wanted = pickle.dumps(before), before.predict(cases.X)
    monkeypatch.setattr(parts, "Later", Later, raising=False)
    monkeypatch.setitem(parts.PARTS, "Scaling", "persistence.parts.Later")
    with pytest.raises(ValueError, match=r"\.scale'"):
        load(POISSON)
    monkeypatch.setitem(migrations.MIGRATIONS, version, to_next_version)
    monkeypatch.setattr(archive, "VERSION", version + 1)
    for model in (load(POISSON), pickle.loads(pickled)):
        np.testing.assert_array_equal(model.predict(cases.X), wanted)
    assert Checkpoint(RELEASE / "checkpoints" / "blend", writes=False).read("member-0")["count"] > 0
    model.save(tmp_path / "2.dw")
    np.testing.assert_array_equal(load(tmp_path / "2.dw").predict(cases.X), wanted)
    assert len(seen) == 3  # The file of the new version needs no migration.
    monkeypatch.setattr(archive, "VERSION", version)
    with pytest.raises(ValueError, match=rf"version {version + 1}.*upgrade"):
        load(tmp_path / "2.dw")


def _runs(content):
    return content["model"]["fields"]["representative_rows"]["array"]


def _likelihood(content):
    (member,) = content["model"]["fields"]["posterior"]["fields"]["members"]
    return member["fields"]["posterior"]["fields"]["model"]["fields"]["likelihood"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c, a: _likelihood(c).update(type="Gamma"), "part 'Gamma'.*newer release"),
        (lambda c, a: _likelihood(c)["fields"].update(link=1), "likelihood.link'.*newer release"),
        (lambda c, a: c["arguments"]["fields"].update(fresh=1), "argument 'fresh'.*newer release"),
        (lambda c, a: c.update(estimator="DeepGPRanker"), "DeepGPRanker.*newer release"),
        (lambda c, a: _likelihood(c)["fields"].clear(), "damaged.*lacks.*likelihood.offset"),
        (lambda c, a: _likelihood(c).update(type="Exp", fields={}), "damaged.*likelihood holds"),
        (lambda c, a: a.update({_runs(c): np.ones(3)}), "damaged.*_rows holds the wrong kind"),
        (lambda c, a: a.pop(_runs(c)), "damaged.*_rows holds the wrong kind"),
        (lambda c, a: c["fitted"]["fields"].update(n_iter="9"), "damaged.*fitted.n_iter holds"),
    ],
)
def test_what_is_wrong_with_a_file_is_named(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        load(rewritten(tmp_path, change))


@pytest.mark.parametrize("error", [TypeError, ValueError, KeyError, AttributeError])
@pytest.mark.parametrize(
    ("owner", "name"), [(archive, "_digest"), (Reader, "decode"), (consistency, "check_encoding")]
)
def test_an_error_of_ours_is_not_blamed_on_the_file(owner, name, error, monkeypatch):
    def broken(*_):
        raise error("a library has changed")

    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(ValueError, match=r"deepwarp failed.*a library has changed") as caught:
        load(POISSON)
    assert "damaged" not in str(caught.value) and isinstance(caught.value.__cause__, error)


@pytest.mark.parametrize(("owner", "name"), [(archive, "_digest"), (Reader, "decode")])
def test_nor_does_it_cost_a_checkpoint(owner, name, tmp_path, monkeypatch):
    folder = shutil.copytree(RELEASE / "checkpoints" / "classifier", tmp_path / "kept")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setattr(owner, name, None)
    with pytest.raises(ValueError, match="deepwarp failed"):
        unfitted("classifier", checkpoint=folder).fit(X.round(3), Y > 0)
    assert before == {path: path.read_bytes() for path in folder.iterdir()}
