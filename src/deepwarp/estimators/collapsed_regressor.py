"""The 2013 deep GP with observed inputs as its parent, as a scikit-learn regressor."""

from typing import Self

import numpy as np

from deepwarp.arguments import Auto, as_count, is_auto
from deepwarp.arrays import Frame
from deepwarp.core.quadrature import sobol_normals
from deepwarp.data.columns.views import resolve_views
from deepwarp.data.dataset import Units, deduplicate
from deepwarp.data.files.paths import PathLike
from deepwarp.data.observations import Observations
from deepwarp.data.scaling import Scaling, is_constant
from deepwarp.data.streams import Chunk, Stream
from deepwarp.data.validation import as_pandas
from deepwarp.estimators.base import Devices, RandomState
from deepwarp.estimators.supervised import Regressor
from deepwarp.inference import needs
from deepwarp.inference.collapsed.configuration import resolve_configuration
from deepwarp.inference.collapsed.fit import ScaledTable, fit_collapsed, require_memory
from deepwarp.inference.deep.arguments import warn_of_few_paths
from deepwarp.predictive.collapsed import CollapsedGP
from deepwarp.predictive.latent.layers import LatentLayer
from deepwarp.predictive.posterior import Ensemble, Member
from deepwarp.runtime import memory

_DIMS = 8
_PATHS = 100
_FEW_ROWS = 100  # Up to this many rows, restarts are cheap and matter most.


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
    layers_: tuple[LatentLayer, ...]

    def __init__(
        self,
        latent_dims: int | tuple[int, ...] | Auto = "auto",
        *,
        n_inducing: object = "auto",
        kernel: object = "auto",
        views: object = None,
        groups: object = None,
        shared_noise: bool = False,
        init: str = "auto",
        n_init: int | Auto = "auto",
        max_iter: int | Auto = "auto",
        n_predict_samples: int | Auto = "auto",
        missing_values: object = None,
        n_jobs: int | None = None,
        devices: Devices = None,
        checkpoint: PathLike | None = None,
        random_state: RandomState = None,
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

    def fit(self, X: Frame, y: Frame) -> Self:
        """Learn from rows `X` and outputs `y`. Of several outputs, some cells may be NaN."""
        return self._fit_atomically(lambda draft: draft._fit(Stream(Chunk(X, as_pandas(y)))))

    def _targets(self, part: Chunk, n_rows: int, *, first: bool) -> Observations:
        y = self._validate_target(part.y, n_rows, first=first)
        return Observations(y[:, :0], y)

    def _fit(self, stream: Stream) -> None:
        context, digest = self._context()
        intake, target = self._preprocess(stream, digest), stream.sample.y
        (x, y, *_), names = intake.sample, getattr(target, "columns", None)
        views = resolve_views(self.views, y.shape[1], names)
        auto = {
            "latent_dims": min(x.shape[1], _DIMS),
            "n_init": 6 if len(x) <= _FEW_ROWS else 3,
            "n_inducing": 32,
        }
        config = resolve_configuration(
            self.get_params(deep=False), auto, [view.name for view in views], *x.shape
        )
        paths = _PATHS if is_auto(self.n_predict_samples) else self.n_predict_samples
        warn_of_few_paths(paths := as_count(paths, "n_predict_samples"))
        as_given = y if np.asarray(target).ndim == 2 else y[:, 0]  # Predictions take this shape.
        units = Units(intake.encoding.scaling(x), Scaling.of_target(as_given))
        rows = units.scaled(intake.sample)
        kept, places = deduplicate(rows.x, rows.y)
        outputs = ScaledTable(
            rows.y[kept], np.ravel(units.y.scale), views, [v.columns for v in views], names
        )
        require_memory(config, outputs, context, x.shape[1])
        memory.require([needs.of_mixture(paths // 4)])
        seed = self._agree_on_seed(context, digest)
        result = fit_collapsed(config, outputs, context, seed, inputs=rows.x[kept])
        self.__dict__.update(result.summary._asdict())
        self.layers_ = tuple(
            layer._replace(mean=layer.mean[places], variance=layer.variance[places])
            for layer in self.layers_
        )
        # Training shrinks the noise of a constant target to zero, so restore its assumed scale.
        last, *upper = result.levels
        last = tuple(a._replace(noise=np.maximum(a.noise, is_constant(y)[a.outputs])) for a in last)
        normals = sobol_normals(paths, sum(config.spec.dims), np.random.default_rng(seed))
        draws = np.split(normals[:, None], np.cumsum(config.spec.dims)[:-1], axis=2)
        self._set_model(
            intake,
            units,
            Ensemble((Member(CollapsedGP((last, *upper), tuple(draws)), 1.0),)),
            stream,
        )
