"""A fitted estimator, out of its file."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import numpy as np

from deepwarp.core.runtime import numerics
from deepwarp.estimators import soundness
from deepwarp.estimators.classifier import DeepGPClassifier
from deepwarp.estimators.collapsed_regressor import CollapsedDeepGPRegressor
from deepwarp.estimators.encoding import Encoding
from deepwarp.estimators.lvm import DeepGPLVM
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.estimators.saving import FITTED, PRIVATE
from deepwarp.estimators.schema import MissingClassError, decode
from deepwarp.storage.archive import damaged, read_archive
from deepwarp.storage.files import PathLike

_CHECKS = {
    DeepGPRegressor: soundness.check_regressor,
    DeepGPClassifier: soundness.check_classifier,
    CollapsedDeepGPRegressor: soundness.check_collapsed_regressor,
    DeepGPLVM: soundness.check_lvm,
}
_ESTIMATORS = {kind.__name__: kind for kind in _CHECKS}
# How a regressor was fitted if its file is from before these arguments.
_EARLIER = {"n_members": 1, "exact_gp": False, "natural_gradients": False}


def load(path: PathLike, *, custom_objects: Iterable[type] = ()) -> Any:
    """Open a model written by `save` or by the command.

    `custom_objects` lists the classes of your own kernels and flows, if the model uses any.
    """
    custom = tuple(custom_objects)
    if not all(isinstance(kind, type) and issubclass(kind, eqx.Module) for kind in custom):
        raise ValueError(f"custom_objects must list classes, such as [MyFlow]; got {custom!r}.")
    description, arrays = read_archive(path)
    try:
        if (kind := description["estimator"]) not in _ESTIMATORS:
            raise MissingClassError(
                f"{path} holds a {kind}, which a newer release added. Upgrade deepwarp."
            )
        arguments, fitted, names = (
            decode(description[part], arrays, custom)
            for part in ("arguments", "fitted", "feature_names")
        )
        stored = (part for part in PRIVATE if part in description)
        private = {part: decode(description[part], arrays, custom) for part in stored}
        private = _lacking(kind, names, private) | private
        if kind == "DeepGPRegressor":
            arguments, fitted = _EARLIER | arguments, {"settings": None} | fitted
        estimator: Any = _ESTIMATORS[kind](**arguments)
        vars(estimator).update({f"{name}_": fitted[name] for name in FITTED[kind]})
        vars(estimator).update({f"_{name}": part for name, part in private.items()})
        if names is not None:
            estimator.feature_names_in_ = np.array(names, dtype=object)
        with numerics():
            _CHECKS[type(estimator)](estimator)
    except MissingClassError:
        raise
    except Exception as error:  # whatever a part raises on values that it was not made for
        raise damaged(path, f"{type(error).__name__}: {error}") from error
    return estimator


def _lacking(kind: str, names: Any, private: dict[str, Any]) -> dict[str, Any]:
    """What stands for the parts that an earlier file lacks: it read plain numbers."""
    if kind == "DeepGPLVM":
        return {"encodings": {}}
    count = private["posterior"].x_scaling.scale.size
    plain = Encoding.of_numbers(names or [f"x{j}" for j in range(count)])
    runs = np.zeros((0, len(private.get("encoding", plain).names)))
    return {"encoding": plain, "fingerprints": np.zeros(0, np.int64), "runs": runs}
