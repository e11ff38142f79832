"""A fitted estimator, into its file."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

import deepwarp
from deepwarp.estimators.schema import encode
from deepwarp.storage.archive import Arrays, write_archive
from deepwarp.storage.files import PathLike

# Each is an attribute of the estimator, with a trailing underscore.
_COMMON = ("lower_bound", "n_iter", "n_features_in")
_COLLAPSED = (*_COMMON, "restart_bounds", "bic", "layers")
FITTED = {
    "DeepGPRegressor": (*_COMMON, "training_curve", "precision", "target_name", "settings"),
    "DeepGPClassifier": (*_COMMON, "training_curve", "target_name", "settings", "classes"),
    "CollapsedDeepGPRegressor": (*_COLLAPSED, "target_name"),
    "DeepGPLVM": (*_COLLAPSED, "sample_ids"),
}
# Each is an attribute with a leading underscore, of the estimators that have it.
PRIVATE = ("posterior", "encoding", "encodings", "fingerprints", "runs", "unnamed_width")
# These say where a fit is run, which does not carry over to wherever its file is opened.
_OF_THE_MACHINE = ("n_jobs", "devices", "checkpoint")


def kind_of(estimator: Any) -> str:
    return next(base.__name__ for base in type(estimator).__mro__ if base.__name__ in FITTED)


def plain_arguments(estimator: Any) -> dict[str, Any]:
    """As a file can hold them."""
    arguments = {
        k: v for k, v in estimator.get_params(deep=False).items() if k not in _OF_THE_MACHINE
    }
    if isinstance(arguments["random_state"], np.random.RandomState):
        arguments["random_state"] = None
    if isinstance(views := arguments.get("views"), Mapping):  # a range or an index has no JSON
        arguments["views"] = {str(name): _plain(members) for name, members in views.items()}
    if arguments["missing_values"] is not None:
        arguments["missing_values"] = _plain(arguments["missing_values"])
    if np.ndim(arguments.get("noise", 0)):
        arguments["noise"] = np.asarray(arguments["noise"], np.float64)
    if (bounds := arguments.get("target_bounds")) is not None:  # JSON has no infinity
        arguments["target_bounds"] = tuple(
            b if b is not None and np.isfinite(b) else None for b in bounds
        )
    return arguments


def save_estimator(estimator: Any, path: PathLike) -> None:
    kind, names = kind_of(estimator), getattr(estimator, "feature_names_in_", None)
    parts = {
        "arguments": plain_arguments(estimator),
        "fitted": {name: getattr(estimator, f"{name}_") for name in FITTED[kind]},
        "feature_names": None if names is None else tuple(names),
    }
    parts |= {
        name: vars(estimator)[f"_{name}"] for name in PRIVATE if f"_{name}" in vars(estimator)
    }
    arrays: Arrays = {}
    description = {name: encode(part, name, arrays) for name, part in parts.items()}
    about = {"estimator": kind, "written_by": deepwarp.__version__}
    write_archive(path, about | description, arrays)


def _plain(members: Any) -> Any:
    if not isinstance(members, Iterable) or isinstance(members, str):
        return members
    # A set's order differs from one process to the next.
    return sorted(members, key=str) if isinstance(members, set | frozenset) else list(members)
