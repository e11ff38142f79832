"""A fitted estimator, out of its file."""

from collections.abc import Iterable

import equinox as eqx
import jax
import numpy as np

from deepwarp.core.runtime import numerics
from deepwarp.dsvi.model import DeepGP
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.estimators.saving import FITTED
from deepwarp.estimators.schema import MissingClassError, decode
from deepwarp.storage.archive import damaged, read_archive
from deepwarp.storage.files import PathLike


def load(path: PathLike, *, custom_objects: Iterable[type] = ()) -> DeepGPRegressor:
    """Open a model written by `save` or `deepwarp fit`.

    `custom_objects` lists the classes of your own kernels and flows, if the model uses any.
    """
    custom = tuple(custom_objects)
    if not all(isinstance(kind, type) and issubclass(kind, eqx.Module) for kind in custom):
        raise ValueError(f"custom_objects must list classes, such as [MyFlow]; got {custom!r}.")
    description, arrays = read_archive(path)
    try:
        if description["estimator"] != "DeepGPRegressor":
            raise MissingClassError(
                f"{path} holds a {description['estimator']}, which a newer release added. "
                "Upgrade deepwarp."
            )
        arguments, fitted, names, posterior = (
            decode(description[part], arrays, custom)
            for part in ("arguments", "fitted", "feature_names", "posterior")
        )
        estimator = DeepGPRegressor(**arguments)
        estimator.__dict__.update(
            {f"{name}_": fitted[name] for name in FITTED}, _posterior=posterior
        )
        if names is not None:
            estimator.feature_names_in_ = np.array(names, dtype=object)
        with numerics():  # tracing finds shapes that do not fit together, and compiles nothing
            row = posterior.scaled(np.zeros((1, fitted["n_features_in"])))
            jax.eval_shape(DeepGP.propagate, posterior.model, row, posterior.draws)
    except MissingClassError:
        raise
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from error
    return estimator
