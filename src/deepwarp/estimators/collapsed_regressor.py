"""The 2013 deep GP with observed inputs as its parent, as a scikit-learn regressor."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from deepwarp.core.arguments import as_count, is_auto, warn_of_few_paths
from deepwarp.core.quadrature import even_normals
from deepwarp.data.columns.views import chosen_views
from deepwarp.data.copies import thinned
from deepwarp.data.files.paths import PathLike
from deepwarp.data.frames import as_pandas, taken
from deepwarp.data.scaling import Scaling, is_constant
from deepwarp.estimators.running import begin, digest_for, harness_of
from deepwarp.estimators.supervised import Regressor, row_count
from deepwarp.inference.collapsed.fit import Outputs, fit_collapsed, require_memory
from deepwarp.inference.collapsed.recipe import settle_recipe
from deepwarp.predictive.cascade import Cascade
from deepwarp.predictive.latent.layers import LatentLayer
from deepwarp.runtime import memory

Auto = Literal["auto"]

_DIMS = 8
_PATHS = 100
_FEW_ROWS = 100  # up to which restarts are cheap, and matter most


class CollapsedDeepGPRegressor(Regressor):
    """The deep GP of the 2013 paper for regression, with one output or several.

    Every training row has its own latents, which suits small tables, jumps and related outputs.
    Layers count from the outputs, and the last mapping reads the inputs.

    Parameters
    ----------
    latent_dims : int or tuple, default="auto"
        Dimensions of each hidden layer, starting next to the outputs.
    n_inducing, kernel, views, groups, init, max_iter, missing_values, n_jobs, devices, \
    checkpoint, random_state, verbose
        As in `DeepGPLVM`, with the views among the columns of `y`. There is one more layer of
        mappings than of latents.
    shared_noise : bool, default=False
        Whether a view's outputs, once scaled, have one noise variance, as in the paper.
    n_init : int, default="auto"
        Restarts, which take their latents from the inputs and from the outputs in turn. The one
        with the highest bound is kept.
    n_predict_samples : int, default="auto"
        Components of the predictive mixture.

    Attributes
    ----------
    layers_, lower_bound_, restart_bounds_, bic_, n_iter_, n_features_in_, feature_names_in_
        As in `DeepGPLVM`.
    columns_ : dict
        How each input column was read.
    target_name_ : str, tuple or None
        The name of `y` or of its columns, if it had any.
    """

    _name_on_disk = "CollapsedDeepGPRegressor"
    _posterior: Cascade
    layers_: tuple[LatentLayer, ...]

    def __init__(
        self,
        latent_dims: int | tuple[int, ...] | Auto = "auto",
        *,
        n_inducing: Any = "auto",
        kernel: Any = "auto",
        views: Any = None,
        groups: Any = None,
        shared_noise: bool = False,
        init: str = "auto",
        n_init: int | Auto = "auto",
        max_iter: int | Auto = "auto",
        n_predict_samples: int | Auto = "auto",
        missing_values: Any = None,
        n_jobs: int | None = None,
        devices: int | Literal["all"] | None = None,
        checkpoint: PathLike | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | Auto = "auto",
    ) -> None:
        self.latent_dims = latent_dims
        self.n_inducing = n_inducing
        self.kernel = kernel
        self.views = views
        self.groups = groups
        self.shared_noise = shared_noise
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.n_predict_samples = n_predict_samples
        self.missing_values = missing_values
        self.n_jobs = n_jobs
        self.devices = devices
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from rows `X` and outputs `y`. Of several outputs, some cells may be NaN."""
        return self._fitted(X, y)

    def _prepare(self, inputs: Any, target: Any = None, weights: Any = None) -> Any:
        digest = digest_for(harness := harness_of(self))
        rows, target = taken(self, inputs), as_pandas(target)
        y = self._targets(target, row_count(rows))
        x = self._learn_encoding(rows, target, y, y, digest)
        table, names = y.reshape(len(y), -1), getattr(target, "columns", None)
        views = chosen_views(self.views, table.shape[1], names)
        auto = {
            "latent_dims": min(x.shape[1], _DIMS),
            "n_init": 6 if len(x) <= _FEW_ROWS else 3,
            "n_inducing": 32,
        }
        arguments, view_names = self.get_params(deep=False), [view.name for view in views]
        recipe = settle_recipe(arguments, auto, view_names, *x.shape)
        paths = _PATHS if is_auto(self.n_predict_samples) else self.n_predict_samples
        warn_of_few_paths(paths := as_count(paths, "n_predict_samples"))
        x_scaling, y_scaling = self._encoding.scaling(x), Scaling.of_target(y)
        scaled, scale = y_scaling.apply(y).reshape(table.shape), np.ravel(y_scaling.scale)
        x = x_scaling.apply(x)
        kept, places = thinned(x, scaled)
        outputs = Outputs(scaled[kept], scale, views, [view.columns for view in views], names)
        require_memory(recipe, outputs, harness, x.shape[1])
        memory.require([memory.of_mixture(paths // 4)])
        seed, scalings = begin(self, harness, digest), (x_scaling, y_scaling)
        return recipe, outputs, harness, seed, x[kept], places, scalings, paths, is_constant(table)

    def _train(self, job: Any) -> None:
        recipe, outputs, harness, seed, x, places, scalings, paths, constant = job
        fitted = fit_collapsed(self, recipe, outputs, harness, seed, inputs=x)
        self.layers_ = tuple(
            own._replace(mean=own.mean[places], variance=own.variance[places])
            for own in self.layers_
        )
        # The scale of equal targets is a guess at their spread, which training takes away.
        last = [
            a._replace(noise=np.maximum(a.noise, constant[a.outputs])) for a in fitted.levels[0]
        ]
        normals = even_normals(paths, sum(recipe.plan.dims), np.random.default_rng(seed))
        draws = np.split(normals[:, None], np.cumsum(recipe.plan.dims)[:-1], axis=2)
        self._posterior = Cascade((tuple(last), *fitted.levels[1:]), tuple(draws), *scalings)
