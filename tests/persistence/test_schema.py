"""The annotations of the stored classes are the format, so `schema.txt` holds them fixed."""

import dataclasses
import json
import re
import subprocess
import sys
import typing
from pathlib import Path
from types import UnionType

import numpy as np
import pytest
from helpers import ROOT, Cubic

from deepwarp import flows, kernels, likelihoods
from deepwarp.arrays import Floats, Ints, Mask, Tensor
from deepwarp.data.preprocessing import Checksums
from deepwarp.persistence import archive, checkpoints
from deepwarp.persistence.checkpoints import Checkpoint, predates
from deepwarp.persistence.codec import Reader, Writer, checksum
from deepwarp.persistence.model_file import FILES
from deepwarp.persistence.parts import PARTS, stored_class
from deepwarp.persistence.schema import field_defaults, field_types

SNAPSHOT = Path(__file__).with_name("schema.txt")
RELEASED = ROOT / "tests" / "released"
ARRAYS = {Floats: "floats", Tensor: "floats", Ints: "ints", Mask: "bools"}


def describe(annotation):
    """An annotation as text that no renaming of a class changes."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in ARRAYS:
        return ARRAYS[annotation]
    if origin in (typing.Union, UnionType):
        return " | ".join(sorted(set(map(describe, arguments))))
    if origin is typing.Annotated:
        base, detail = arguments
        return "part" if isinstance(detail, str) else f"{describe(base)}[{detail}]"
    if origin is not None:
        return f"{origin.__name__}[{', '.join(map(describe, arguments))}]"
    if not isinstance(annotation, type):
        return "..." if annotation is ... else repr(annotation)
    if typing.is_typeddict(annotation):
        fields = field_types(annotation).items()
        return "{" + ", ".join(f"{name}: {describe(own)}" for name, own in fields) + "}"
    if (axes := getattr(annotation, "dim_str", None)) is not None:
        return "floats" if re.search(r"\*|\.\.\.", axes) else f"floats[{len(axes.split())}]"
    if annotation.__module__.startswith("deepwarp."):
        return "part"
    return {"NoneType": "None", "Array": "floats"}.get(annotation.__name__, annotation.__name__)


def schema_lines():
    kinds = {name: stored_class(name) for name in PARTS} | FILES
    for name, kind in sorted((kinds | {"stage": checkpoints._StageFile}).items()):
        defaults = {field: f" = {own!r}" for field, own in field_defaults(kind).items()}
        yield name
        for field, annotation in field_types(kind).items():
            yield f"    {field}: {describe(annotation)}{defaults.get(field, '')}"


def test_the_format_changes_only_on_purpose():
    """Follow "Changing the format" in docs/model-file.md, then run this file as a script."""
    assert list(schema_lines()) == SNAPSHOT.read_text().splitlines()


CHECKSUMS = json.loads(Path(__file__).with_name("checksums.json").read_text())


@pytest.mark.parametrize("argument", CHECKSUMS)
def test_an_argument_has_the_checksum_that_released_checkpoints_hold(argument):
    modules = {"flows": flows, "kernels": kernels, "likelihoods": likelihoods, "Cubic": Cubic}
    assert checksum(eval(argument, modules)) == CHECKSUMS[argument]


@dataclasses.dataclass
class Narrow:
    scale: float


@dataclasses.dataclass
class Wide:
    scale: float
    groups: tuple[int, ...] | None = None


def test_a_new_field_with_a_default_changes_no_checksum_and_opens_old_files(monkeypatch):
    def store(kind):
        monkeypatch.setattr(archive, "Example", kind, raising=False)
        monkeypatch.setitem(PARTS, "Example", "persistence.archive.Example")

    store(Narrow)
    node, before = Writer().encode(Narrow(2.0), "part"), checksum(Narrow(2.0))
    store(Wide)
    assert Reader({}, []).decode(node, "part") == Wide(2.0)
    assert checksum(Wide(2.0)) == before != checksum(Wide(2.0, (0,)))


def test_a_stage_holds_named_arrays_and_numbers(tmp_path):
    checkpoint = Checkpoint(tmp_path, writes=True)
    optimum = {"parameters": np.arange(3.0), "hessian": np.eye(3), "value": -1.5, "count": 7}
    checkpoint.write("exact-0", optimum)
    np.testing.assert_equal(checkpoint.read("exact-0"), optimum)
    checkpoint.write("exact-0", optimum | {"value": "high"})
    with pytest.warns(UserWarning, match="damaged"):
        assert checkpoint.read("exact-0") is None


def test_only_an_old_checkpoint_predates_a_feature(tmp_path):
    def features(folder):
        return [name for name in ("levels", "restarts") if predates(folder, name)]

    assert features(RELEASED / "11a66cd" / "checkpoints" / "latent") == ["levels", "restarts"]
    assert features(RELEASED / "793e950" / "checkpoints" / "latent") == ["restarts"]
    assert features(None) == features(tmp_path) == []
    Checkpoint(tmp_path, writes=True).claim("DeepGPLVM", {}, Checksums(), seed=0)
    assert features(tmp_path) == []


PROGRAM = """
import pickle, sys
import numpy as np
import deepwarp

x = np.linspace(0, 1, 30)[:, None]
model = deepwarp.DeepGPRegressor(checkpoint="kept").fit(x, np.sin(6 * x[:, 0]))
model.fit(x, np.sin(6 * x[:, 0])).save("m.dw")
pickle.loads(pickle.dumps(deepwarp.load("m.dw"))).predict(x)
ours = {name: own for name, own in sys.modules.items() if name.startswith("deepwarp")}
print([name for name, own in ours.items() if "legacy" in name or not hasattr(own, "__file__")])
print("jax" in sys.modules)
"""


def test_a_current_model_needs_neither_legacy_code_nor_jax(tmp_path):
    run = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True)
    assert run.stdout.decode().split() == ["[]", "False"], run.stderr.decode()


def test_a_pickle_of_the_first_release_opens_before_deepwarp_is_imported():
    path = RELEASED / "11a66cd" / "models" / "default.pickle.gz"
    program = f"import gzip, pickle; print(pickle.load(gzip.open({str(path)!r})).n_features_in_)"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert int(printed.stdout) > 0


def test_a_module_that_never_existed_is_still_missing():
    with pytest.raises(ModuleNotFoundError):
        __import__("deepwarp.estimators.nonsense")


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(schema_lines()) + "\n")
