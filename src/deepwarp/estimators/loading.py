"""A fitted estimator, out of its file."""

from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
import numpy as np

from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.files.paths import PathLike
from deepwarp.estimators.classifier import DeepGPClassifier
from deepwarp.estimators.collapsed_regressor import CollapsedDeepGPRegressor
from deepwarp.estimators.lvm import DeepGPLVM
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.estimators.saving import Saveable, attributes_of
from deepwarp.estimators.supervised import Supervised
from deepwarp.persistence import consistency as soundness
from deepwarp.persistence.archive import read_archive
from deepwarp.persistence.checking import check
from deepwarp.persistence.codec import Reader
from deepwarp.persistence.faults import hold, newer, opening
from deepwarp.persistence.parts import CLASSES
from deepwarp.persistence.schema import model_file
from deepwarp.runtime.compiling import numerics

_CHECKS: dict[type[Saveable], Callable[[Saveable], None]] = {
    DeepGPRegressor: soundness.check_regressor,
    DeepGPClassifier: soundness.check_classifier,
    CollapsedDeepGPRegressor: soundness.check_collapsed_regressor,
    DeepGPLVM: soundness.check_lvm,
}
_ESTIMATORS = {kind._name_on_disk: kind for kind in _CHECKS}
# How a regressor was fitted if its file is from before these arguments.
_EARLIER = {"n_members": 1, "exact_gp": False, "natural_gradients": False}


def load(path: PathLike, *, custom_objects: Iterable[type] = ()) -> Any:
    """Open a model written by `save` or by the command.

    `custom_objects` lists the classes of your own kernels and flows, if the model uses any.
    """
    custom = tuple(custom_objects)
    if not all(isinstance(kind, type) and issubclass(kind, eqx.Module) for kind in custom):
        raise ValueError(f"custom_objects must list classes, such as [MyFlow]; got {custom!r}.")
    content, arrays = stored = read_archive(path)
    with opening(path):
        hold(isinstance(name := content.get("estimator"), str), "it names no estimator")
        if (kind := _ESTIMATORS.get(str(name))) is None:
            raise newer(f"a {str(name)[:80]!r}")
        check(stored, model_file(kind._name_on_disk))
        arguments, fitted = attributes_of(content, Reader(CLASSES, arrays, custom))
        for unknown in arguments.keys() - kind().get_params().keys():
            raise newer(f"an argument {unknown[:80]!r}")
        estimator = kind().set_params(**_EARLIER if kind is DeepGPRegressor else {})
        vars(estimator).update(arguments | fitted)
        _fill_in(estimator)
        with numerics():
            _CHECKS[kind](estimator)
    return estimator


def _fill_in(estimator: Saveable) -> None:
    """What stands for the parts that an earlier file lacks: it read plain numbers."""
    lacking: dict[str, object] = {"_encodings": {}}
    if isinstance(estimator, Supervised):
        count = np.size(estimator._posterior.x_scaling.scale)
        names = getattr(estimator, "feature_names_in_", [f"x{j}" for j in range(count)])
        encoding = getattr(estimator, "_encoding", None) or Encoding.of_numbers(names)
        lacking = {"_encoding": encoding, "_runs": np.zeros((0, len(encoding.names)))}
        lacking |= {"_fingerprints": np.zeros(0, np.int64)}
        lacking |= {"settings_": None} if isinstance(estimator, DeepGPRegressor) else {}
    estimator.__dict__ = lacking | estimator.__dict__
