"""A fitted estimator, out of its file."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx

from deepwarp.data.files.paths import PathLike
from deepwarp.estimators.classifier import DeepGPClassifier
from deepwarp.estimators.collapsed_regressor import CollapsedDeepGPRegressor
from deepwarp.estimators.lvm import DeepGPLVM
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.estimators.saving import attributes_of
from deepwarp.persistence.archive import read_archive
from deepwarp.persistence.checking import check
from deepwarp.persistence.codec import Reader
from deepwarp.persistence.faults import hold, newer, opening
from deepwarp.persistence.parts import CLASSES
from deepwarp.persistence.schema import model_file
from deepwarp.runtime.compiling import numerics

_KINDS = DeepGPRegressor, DeepGPClassifier, CollapsedDeepGPRegressor, DeepGPLVM
ESTIMATORS = {kind._name_on_disk: kind for kind in _KINDS}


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
        if (kind := ESTIMATORS.get(str(name))) is None:
            raise newer(f"a {str(name)[:80]!r}")
        check(stored, model_file(kind._name_on_disk))
        arguments, fitted = attributes_of(content, Reader(CLASSES, arrays, custom))
        for unknown in arguments.keys() - kind().get_params().keys():
            raise newer(f"an argument {unknown[:80]!r}")
        estimator = kind()
        estimator.__dict__.update(arguments | fitted)
        with numerics():
            estimator._check_loaded()
    return estimator
