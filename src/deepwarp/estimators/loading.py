"""A fitted estimator, out of its file."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import deepwarp
from deepwarp.data.files.paths import PathLike
from deepwarp.estimators.saving import attributes_of
from deepwarp.persistence.archive import read_archive
from deepwarp.persistence.checking import check
from deepwarp.persistence.codec import Reader
from deepwarp.persistence.faults import hold, newer, opening
from deepwarp.persistence.parts import CLASSES
from deepwarp.persistence.schema import FITTED, model_file


def load(path: PathLike, *, custom_objects: Iterable[type] = ()) -> Any:
    """Open a model written by `save` or by the command.

    `custom_objects` lists the classes of your own kernels and flows, if the model uses any.
    """
    custom = tuple(custom_objects)
    if not all(isinstance(kind, type) and dataclasses.is_dataclass(kind) for kind in custom):
        raise ValueError(f"custom_objects must list classes, such as [MyFlow]; got {custom!r}.")
    content, arrays = stored = read_archive(path)
    with opening(path):
        hold(isinstance(name := content.get("estimator"), str), "it names no estimator")
        if name not in FITTED:
            raise newer(f"a {str(name)[:80]!r}")
        kind = getattr(deepwarp, str(name))
        check(stored, model_file(kind._name_on_disk))
        arguments, fitted = attributes_of(content, Reader(CLASSES, arrays, custom))
        for unknown in arguments.keys() - kind().get_params().keys():
            raise newer(f"an argument {unknown[:80]!r}")
        estimator = kind()
        estimator.__dict__.update(arguments | fitted)
        estimator._check_loaded()
    return estimator
