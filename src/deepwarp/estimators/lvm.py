"""The latent deep GP as a scikit-learn transformer."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state, validate_data

from deepwarp.arguments import Auto, as_count, as_flag, is_auto
from deepwarp.arrays import Floats, Frame
from deepwarp.cautions import warn
from deepwarp.core.kernels import Kernel
from deepwarp.data.columns.expansion import (
    Encodings,
    contracted,
    encodings_of,
    expanded,
    expanded_views,
    of_views,
    with_given,
)
from deepwarp.data.columns.views import (
    by_view,
    like,
    new_table,
    training_table,
    view_named,
    view_scaling,
)
from deepwarp.data.copies import thinned_samples
from deepwarp.data.files.paths import PathLike
from deepwarp.data.files.tables import Kind
from deepwarp.data.frames import as_pandas, sentinels
from deepwarp.estimators.running import Devices, Estimator, RandomState
from deepwarp.inference.collapsed.fit import Outputs, fit_collapsed, require_memory
from deepwarp.inference.collapsed.recipe import settle_recipe
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.forecast import Dynamics
from deepwarp.persistence.checkpoints import checksum
from deepwarp.persistence.tracing import check_embedding
from deepwarp.predictive.latent.embedding import Embedding
from deepwarp.predictive.latent.layers import (
    LatentLayer,
    in_units,
    metric,
    position,
    warn_of_collapse,
)
from deepwarp.predictive.latent.times import time_kernel, training_times
from deepwarp.unused import warn_of_unused

_DIMS = 10
_MIN_SNR = 10.0
_ANCHORS = 4096
_MANY_ROWS, _BATCH = 5000, 256


class _Named(TransformerMixin, BaseEstimator):
    """It hands on one layer's values, for scikit-learn to put in the container that is wanted."""

    def __init__(self, values: Floats, prefix: str) -> None:
        self.values, self.prefix = values, prefix

    def transform(self, X: Frame) -> Frame:
        return self.values

    def get_feature_names_out(self, input_features: object = None) -> list[str]:
        return [f"{self.prefix}{dim}" for dim in range(self.values.shape[1])]


class _AnyLayer:
    """Within a transformer, scikit-learn would give every layer the names of the first."""

    def transform(self: Any, X: Frame, *, layer: int = 0, return_variance: bool = False) -> Frame:
        """The mean of each row in a latent layer, and its variance on request.

        Each row is placed on its own, from the cells and views that it has, and without a time.
        """
        layer = self._layer(layer)
        mean, variance = self._posterior.place(self._rows(X)[0])[layer]
        wanted = getattr(self, "_sklearn_output_config", {})
        mean = _Named(mean, type(self).__name__.lower()).set_output(**wanted).transform(X)
        return (mean, variance) if return_variance else mean


class DeepGPLVM(_AnyLayer, ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A deep Gaussian process latent variable model: the hidden structure of a table.

    Give it raw units, with NaN for a missing cell: one table, or a dict with a table for each
    view. Layers count from the data, starting at 0. What "auto" chooses may improve between
    releases.

    Parameters
    ----------
    latent_dims : int or tuple, default="auto"
        The most dimensions of each latent layer. Those that the data do not need are switched off.
    n_inducing : int or tuple, default="auto"
        Inducing points. A tuple has an entry a layer, which may have an entry a view or group.
    kernel : str, Kernel or tuple, default="auto"
        "rbf", "linear", "bias", "white", or a sum such as "rbf+linear". Tuples are as above.
    views : dict, "each" or None, default=None
        From a view's name to its columns, by position or name. Each view has its own ARD weights
        and noise. "each" makes every column a view.
    groups : tuple, "each" or None, default=None
        For each layer below the top, the sizes of the groups that get a mapping of their own.
    scale : {"column", "view"}, default="column"
        Whether each column is scaled to variance 1, or a view's columns keep their proportions,
        as suits pixels or spectra.
    shared_noise : bool, default=True
        Whether a view's columns, once scaled, have one noise variance or one each.
    whiten : bool, default=False
        Whether latents are given in the units of their prior. Otherwise each dimension is shrunk
        by its ARD weight, so that distances between rows are those that the model sees.
    time_kernel : str or Kernel, default="auto"
        The prior over time, if `fit` is given times. Lengthscales and periods are in their unit.
    init : {"gplvm", "pca"}, default="auto"
        Whether a layer starts from the trained layers below it, or from their PCA start.
    n_init : int, default="auto"
        Restarts. The one with the highest bound is kept.
    min_snr : float or None, default="auto"
        The signal-to-noise ratio above which upper layers are held, to keep them from collapsing.
    max_iter : int, default="auto"
        The most iterations of any one stage of training.
    batch_size : int or None, default="auto"
        Rows a step, with an encoder for their latents. None takes all rows, each with latents of
        its own. "auto" is None up to 5,000 rows and with times.
    missing_values : list, default=None
        Numbers or words that mark a missing cell, such as [-999]. NaN, None and "NA" always do.
    n_jobs : int, default=None
        How many restarts to fit at a time, through joblib. -1 takes every core.
    devices : int, "all" or None, default=None
        JAX devices to split the rows between. Processes that were launched together join in.
    checkpoint : path, default=None
        A folder that keeps the progress. The same fit goes on from there, to the same model.
    random_state : int, RandomState or None, default=None
        An integer makes the fit repeat.
    verbose : bool, default="auto"
        Whether to show a progress bar. "auto" shows it on a terminal and in a notebook.

    Attributes
    ----------
    embedding_ : ndarray of shape (rows, latent_dims[0])
        The training rows in the first latent layer.
    layers_ : tuple
        For each layer, its `mean`, `variance`, `relevance`, `n_active`, `snr` and more.
    lower_bound_ : float
        The bound on log p(Y), in the data's units and without any penalty.
    restart_bounds_ : ndarray of shape (n_init,)
        That of every restart, the highest first.
    bic_ : float
        The Bayesian information criterion, with the bound for the likelihood. Lower is better.
    sample_ids_ : tuple of str or None
        The rows' labels, if the views were data frames and have been joined on them.
    n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    _name_on_disk = "DeepGPLVM"
    _posterior: Embedding
    _encodings: Encodings
    layers_: tuple[LatentLayer, ...]

    def __init__(
        self,
        latent_dims: int | tuple[int, ...] | Auto = "auto",
        *,
        n_inducing: object = "auto",
        kernel: object = "auto",
        views: object = None,
        groups: object = None,
        scale: str = "column",
        shared_noise: bool = True,
        whiten: bool = False,
        time_kernel: str | Kernel = "auto",
        init: str = "auto",
        n_init: int | Auto = "auto",
        min_snr: float | Auto | None = "auto",
        max_iter: int | Auto = "auto",
        batch_size: int | Auto | None = "auto",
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
        self.scale = scale
        self.shared_noise = shared_noise
        self.whiten = whiten
        self.time_kernel = time_kernel
        self.init = init
        self.n_init = n_init
        self.min_snr = min_snr
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.missing_values = missing_values
        self.n_jobs = n_jobs
        self.devices = devices
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Frame, y: Frame = None, *, times: Frame = None, sequences: Frame = None
    ) -> Self:
        """Learn from the table or views `X`; `y` is ignored. A fit that fails changes nothing.

        With `times`, the top layer is a GP over time, independent between `sequences`.
        """
        return self._on_a_copy(lambda draft: draft._fit(X, times, sequences))

    def _fit(self, data: Frame, times: Frame, sequences: Frame) -> None:
        (harness, digest), marks = self._harness(), sentinels(self.missing_values)
        self._encodings = encodings = encodings_of(data, marks)
        spec = expanded_views(self.views, encodings)
        values, views, index = training_table(self, expanded(data, encodings, marks), spec)
        names = getattr(self, "feature_names_in_", None)
        if "" in encodings:
            validate_data(self, as_pandas(data), skip_check_array=True)
            encodings |= of_views(encodings[""], views)
        scaling, columns = view_scaling(values, views, self.scale, names)
        bearable = min(sum(map(len, columns)), len(values) - 1)
        auto: dict[str, object] = {
            "latent_dims": min(_DIMS, bearable),
            "n_init": 1,
            "min_snr": _MIN_SNR,
        }
        auto["batch_size"] = _BATCH if len(values) > _MANY_ROWS and times is None else None
        arguments = self.get_params(deep=False)
        recipe = settle_recipe(arguments, auto, [view.name for view in views], len(values))
        whiten = as_flag(self.whiten, "whiten")
        clock, timeline, dynamics = None, None, None
        if times is not None:
            if recipe.batch_size is not None:
                raise ValueError("A prior over time ties the rows together. Leave batch_size out.")
            clock, timeline = training_times(times, sequences, len(values))
            recipe = recipe._replace(time_kernel=time_kernel(self.time_kernel))
        elif sequences is not None:
            raise ValueError("sequences needs times as well: fit(Y, times=t, sequences=ids).")
        if max(recipe.plan.dims) > bearable:
            warn(
                f"latent_dims asks for {max(recipe.plan.dims)} dimensions, but these rows and "
                f"columns span at most {bearable}. The surplus ones start switched off."
            )
        if times is None and not is_auto(self.time_kernel):
            warn_of_unused("time_kernel", "fit was given no times")
        scaled = scaling.apply(values)
        if timeline is None and recipe.batch_size is None:  # every row is placed again below
            scaled = scaled[thinned_samples(scaled)]
        outputs = Outputs(scaled, scaling.scale, views, columns, names)
        require_memory(recipe, outputs, harness, timeline=timeline)
        if digest is not None:
            when: tuple[np.ndarray, ...] = () if timeline is None else timeline.by_row()
            labels = range(values.shape[1]) if names is None else names
            digest.add(
                values, labels, dict(zip(("the times", "the sequences"), when, strict=False))
            )
            if len(views) > 1:
                digest.parts["the views"] = checksum(
                    [[v.name, *map(int, v.columns)] for v in views]
                )
        seed = self._begin(harness, digest)
        summary, model, levels, layers, encoder = fit_collapsed(
            recipe, outputs, harness, seed, timeline=timeline
        )
        self.__dict__.update(summary._asdict())
        if timeline is not None:
            assert model.time_kernel is not None
            dynamics = Dynamics(model.time_kernel, model.latents[-1].normals, *timeline.by_row())
        kept = np.sort(np.random.default_rng(seed).permutation(len(scaled))[:_ANCHORS])
        anchors = jax.tree.map(lambda a: a[kept], tuple(layers))
        units = tuple(np.ones(len(a.weights.T)) if whiten else metric(a) for a in self.layers_)
        self.layers_ = tuple(map(in_units, self.layers_, units))
        self._posterior = Embedding(
            levels, anchors, units, scaling, tuple(views), dynamics, clock, encoder
        )
        if timeline is None:  # so that the training rows lie just where `transform` puts them
            placed = zip(self.layers_, self._posterior.place(values), strict=True)
            self.layers_ = tuple(layer._replace(**q._asdict()) for layer, q in placed)
        self.sample_ids_ = tuple(map(str, index)) if by_view(data) and index is not None else None
        warn_of_collapse(self.layers_)

    @property
    def embedding_(self) -> Floats:
        check_is_fitted(self)
        return self.layers_[0].mean

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.shape[1]

    def fit_transform(
        self, X: Frame, y: Frame = None, *, times: Frame = None, sequences: Frame = None
    ) -> Frame:
        """`fit`, and then `transform`."""
        self.fit(X, times=times, sequences=sequences)
        return self.embedding_.copy() if times is None else self.transform(X)

    def inverse_transform(
        self,
        X: ArrayLike,
        *,
        layer: int = 0,
        variance: ArrayLike = 0.0,
        return_std: bool = False,
        noise: bool = True,
        view: str | None = None,
    ) -> Frame:
        """The expected data at points `X` of a layer, which may have a `variance`."""
        layer = self._layer(layer)
        mean, n_dims = check_array(X, dtype=np.float64), self.layers_[layer].mean.shape[1]
        if mean.shape[1] != n_dims:
            raise ValueError(f"Layer {layer} has {n_dims} dimensions, but X has {mean.shape[1]}.")
        spread = np.asarray(variance, np.float64)
        if spread.shape not in ((), mean.shape) or not np.all((spread >= 0) & (spread < np.inf)):
            raise ValueError(f"variance must be at least 0: one number, or shape {mean.shape}.")
        x = Normals(mean, np.broadcast_to(spread, mean.shape))
        return self._answer(self._posterior.decode(x, layer, noise=noise), view, return_std)

    def impute(self, X: Frame, *, return_std: bool = False) -> Frame:
        """`X` with each missing cell replaced by its mean, in the kind of container it came in.

        The standard deviation is that of a new measurement, and 0 for a cell that was given.
        """
        values, index = self._rows(X)
        missing, std = np.isnan(values), np.zeros_like(values)
        filled, rows = values.copy(), missing.any(axis=1)
        if rows.any():
            mean, std[rows] = self._posterior.complete(values[rows], noise=True)
            filled[missing] = mean[missing[rows]]
        encodings, marks = self._encodings, sentinels(self.missing_values)
        numbers, views = expanded(X, encodings, marks), self._posterior.views
        table, spreads = (
            contracted(like(numbers, a, views, index), encodings, spread=a is not filled)
            for a in (filled, std * missing)
        )
        table = with_given(table, X, encodings, marks)
        return (table, spreads) if return_std else table

    def predict_view(
        self, X: Frame, view: str, *, return_std: bool = False, noise: bool = True
    ) -> Frame:
        """One view from the others. Any values that `X` has for it are ignored."""
        values = self._rows(X)[0].copy()
        values[:, view_named(self._posterior.views, view).columns] = np.nan
        return self._answer(self._posterior.complete(values, noise=noise), view, return_std)

    def score_samples(self, X: Frame) -> Floats:
        """An approximation of each row's log density: its own bound, with the mappings held."""
        values = self._rows(X)[0]
        return self._posterior.infer(values)[1]

    def score(self, X: Frame, y: Frame = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def forecast(
        self,
        times: Frame,
        *,
        sequence: object = None,
        return_std: bool = False,
        noise: bool = True,
        view: str | None = None,
    ) -> Frame:
        """The expected data of one training sequence at any times, between or beyond its own."""
        top = self._layer(-1)
        parent = self._posterior.parent_at(times, sequence)
        return self._answer(self._posterior.decode(parent, top, noise=noise), view, return_std)

    def sample(
        self,
        n_samples: int = 1,
        *,
        layer: int = 0,
        view: str | None = None,
        random_state: RandomState = None,
    ) -> Floats:
        """Rows without noise: random from the prior down to `layer`, and expected below it."""
        layer = self._layer(layer)
        rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
        points = self._posterior.draw(as_count(n_samples, "n_samples"), layer, rng)
        return self.inverse_transform(points, layer=layer, view=view)

    def sample_along(
        self,
        dim: int,
        n_samples: int = 9,
        *,
        layer: int = 0,
        row: int | None = None,
        view: str | None = None,
    ) -> Floats:
        """The expected data as one dimension runs over its range, in even steps.

        The others stay where training row `row` has them. By default that is the most central row.
        """
        latents = self.layers_[self._layer(layer)]
        dim = position(dim, latents.mean.shape[1], "dim")
        if row is None:
            row = int(
                np.argmin(
                    (latents.mean - latents.mean.mean(axis=0)) ** 2 @ latents.weights.max(axis=0)
                )
            )
        count = as_count(n_samples, "n_samples")
        points = np.tile(latents.mean[position(row, len(latents.mean), "row")], (count, 1))
        low, high = np.quantile(latents.mean[:, dim], [0.02, 0.98])
        points[:, dim] = np.linspace(low, high, count)
        return self.inverse_transform(points, layer=layer, view=view)

    def _check_loaded(self) -> None:
        check_embedding(self._posterior, self.layers_, self._encodings.values())

    def _layer(self, layer: object) -> int:
        check_is_fitted(self)
        return position(layer, len(self.layers_), "layer")

    def _rows(self, data: Frame) -> tuple[Floats, pd.Index | None]:
        check_is_fitted(self)
        data = expanded(data, self._encodings, sentinels(self.missing_values))
        if "" in self._encodings and not by_view(data):
            return data.to_numpy(), data.index
        return new_table(self, data, self._posterior.views)

    def _answer(self, moments: tuple[Floats, Floats], view: str | None, return_std: bool) -> Frame:
        columns = slice(None) if view is None else view_named(self._posterior.views, view).columns
        mean, std = (a[:, columns] for a in moments)
        return (mean, std) if return_std else mean


class FileView(NamedTuple):
    """A view in the columns of its file, before any category became several features."""

    name: str
    width: int
    labels: tuple[str, ...] | None
    kinds: list[Kind] | None


def file_views(model: DeepGPLVM) -> list[FileView]:
    views = []
    for name, columns, labels in model._posterior.views:
        kinds = None
        if (encoding := model._encodings.get(name)) is not None:
            labels, kinds = tuple(encoding.names[j] for j in encoding.used), encoding.kinds
        views.append(FileView(name, len(columns), labels, kinds))
    return views
