"""A fitted estimator, into its file."""

from typing import Any

import numpy as np

import deepwarp
from deepwarp.estimators.schema import encode
from deepwarp.storage.archive import Arrays, write_archive
from deepwarp.storage.files import PathLike

# Each is an attribute of the estimator, with a trailing underscore.
FITTED = ("lower_bound", "training_curve", "n_iter", "precision", "n_features_in", "target_name")


def save_regressor(estimator: Any, path: PathLike) -> None:
    arguments = estimator.get_params(deep=False)
    if isinstance(arguments["random_state"], np.random.RandomState):
        arguments["random_state"] = None
    names = getattr(estimator, "feature_names_in_", None)
    parts = {
        "arguments": arguments,
        "fitted": {name: getattr(estimator, f"{name}_") for name in FITTED},
        "feature_names": None if names is None else tuple(names),
        "posterior": estimator._posterior,
    }
    arrays: Arrays = {}
    description = {name: encode(part, name, arrays) for name, part in parts.items()}
    about = {"estimator": "DeepGPRegressor", "written_by": deepwarp.__version__}
    write_archive(path, about | description, arrays)
