"""The methods of a fitted `DeepGPLVM`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state

from deepwarp.arrays import Floats, Frame
from deepwarp.data.cells.parser import Kind
from deepwarp.data.columns.expansion import (
    Encodings,
    decode_tables,
    encode_tables,
    restore_observed,
)
from deepwarp.data.columns.views import is_multi_view, new_table, tables_of, view_named, wrap_like
from deepwarp.data.files.dialect import LEGACY_DIALECT, Dialect
from deepwarp.data.samples.adjustment import (
    Adjustment,
    Covariate,
    SampleRows,
    design_matrix,
    sample_sheet,
)
from deepwarp.data.samples.containers import densify, is_anndata
from deepwarp.data.validation import as_sentinels
from deepwarp.estimators.base import Estimator, RandomState
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.predictive.latent.embedding import Embedding
from deepwarp.predictive.latent.layers import (
    LatentLayer,
    position,
)
from deepwarp.runtime import limits


class _OutputWrapper(TransformerMixin, BaseEstimator):
    """A constant transformer, so that scikit-learn applies `set_output` to one layer's values."""

    def __init__(self, values: Floats, prefix: str) -> None:
        self.values, self.prefix = values, prefix

    def transform(self, X: Frame) -> Frame:
        return self.values

    def get_feature_names_out(self, input_features: object = None) -> list[str]:
        return [f"{self.prefix}{dim}" for dim in range(self.values.shape[1])]


class _TransformMixin:
    """On the transformer itself, scikit-learn would give every layer the first layer's names."""

    def transform(
        self: Any,
        X: Frame,
        *,
        covariates: Frame = None,
        layer: int = 0,
        return_variance: bool = False,
    ) -> Frame:
        """The mean of each row in a latent layer, and its variance on request.

        Each row is placed on its own, from the cells and views that it has, and without a time.
        """
        layer = self._layer(layer)
        mean, variance = self._posterior.project(self._rows(X, covariates))[layer]
        wanted = getattr(self, "_sklearn_output_config", {})
        mean = _OutputWrapper(mean, type(self).__name__.lower()).set_output(**wanted).transform(X)
        return (mean, variance) if return_variance else mean


class LatentModel(_TransformMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Methods that take rows also take their `covariates`, if the fit had any.

    Those that give rows from latents give them for the average covariates and the median library.
    """

    _posterior: Embedding
    _encodings: Encodings
    _dialect: Dialect | None = None  # the dialect of the files that the command read
    layers_: tuple[LatentLayer, ...]
    sample_ids_: tuple[str, ...] | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def embedding_(self) -> Floats:
        check_is_fitted(self)
        return self.layers_[0].mean

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.shape[1]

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
        return self._select(self._posterior.decode(x, layer, noise=noise), view, return_std)

    def impute(self, X: Frame, *, covariates: Frame = None, return_std: bool = False) -> Frame:
        """`X` with each missing cell replaced by its mean, in the kind of container it came in.

        The standard deviation is that of a new measurement, and 0 for a cell that was given.
        Sparse matrices come back as arrays, and AnnData objects as data frames.
        """
        (values, ids, design), data = self._rows(X, covariates), densify(X)
        filled, std = self._posterior.impute(SampleRows(values, ids, design))
        missing = np.isnan(values)
        np.copyto(filled, values, where=~missing)
        encodings, marks = self._encodings, as_sentinels(self.missing_values)
        numbers, views = encode_tables(data, encodings, marks), self._posterior.views
        table, spreads = (
            decode_tables(wrap_like(numbers, a, views, ids), encodings, spread=a is not filled)
            for a in (filled, std * missing)
        )
        table = restore_observed(table, data, encodings, marks)
        return (table, spreads) if return_std else table

    def predict_view(
        self,
        X: Frame,
        view: str,
        *,
        covariates: Frame = None,
        return_std: bool = False,
        noise: bool = True,
    ) -> Frame:
        """One view from the others. Any values that `X` has for it are ignored."""
        rows = self._rows(X, covariates)
        rows = rows._replace(values=rows.values.copy())
        rows.values[:, view_named(self._posterior.views, view).columns] = np.nan
        return self._select(self._posterior.impute(rows, noise=noise), view, return_std)

    def score_samples(self, X: Frame, *, covariates: Frame = None) -> Floats:
        """An approximation of each row's log density: its own bound, with the mappings fixed."""
        rows = self._rows(X, covariates)
        return self._posterior.bounds(rows)

    def score(self, X: Frame, y: Frame = None, *, covariates: Frame = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X, covariates=covariates).mean())

    def loadings(self, view: str | None = None) -> pd.DataFrame:
        """Features by dimensions: how each feature moves as a dimension of layer 0 rises.

        Both are in standard deviations, and the other dimensions are fixed. It is the linear
        part of the mapping, so a feature that rises and falls again has a loading near 0.
        """
        layer = self.layers_[self._layer(0)]
        slopes = self._posterior.loadings(layer.n_active)
        table = pd.DataFrame(slopes, layer.output_names).add_prefix("z").rename_axis("feature")
        if view is None:
            return table
        _, columns, labels = view_named(self._posterior.views, view)
        return table.iloc[columns].set_axis(pd.Index(labels or range(len(columns)), name="feature"))

    def annotate(self, adata: Frame, *, covariates: Frame = None) -> None:
        """Write obsm["X_deepwarp"] and varm["deepwarp_loadings"] into an AnnData object.

        For a model of several views, give them as for `fit`. Each AnnData among them is written to.
        """
        tables = {name: table for name, table in tables_of(adata).items() if is_anndata(table)}
        if not tables:
            raise ValueError("annotate needs an AnnData object. For other tables, use transform.")
        views = self._posterior.views if hasattr(self, "layers_") else ()
        if "" in tables and len(views) > 1 and adata.n_vars != self.n_features_in_:
            raise ValueError(
                f"Say which view this is, as in annotate({{{views[0].name!r}: adata}}), and give "
                "the other views beside it."
            )
        rows = self._rows(adata, covariates)
        mean = self._posterior.project(rows)[0].mean
        for name, table in tables.items():
            same = rows.ids is None or rows.ids.equals(table.obs_names)
            order = (
                slice(None) if same or rows.ids is None else rows.ids.get_indexer(table.obs_names)
            )
            loadings = self.loadings(name or None)
            if set(loadings.index) <= set(table.var_names):
                loadings = loadings.reindex(table.var_names, fill_value=0.0)
            table.obsm["X_deepwarp"] = mean[order]
            table.varm["deepwarp_loadings"] = loadings.to_numpy()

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
        return self._select(self._posterior.decode(parent, top, noise=noise), view, return_std)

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
        points = self._posterior.draw(
            limits.as_draws(n_samples, "n_samples", len(self._posterior.scaling.scale)), layer, rng
        )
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
            centred = latents.mean - latents.mean.mean(axis=0)
            row = int(np.argmin(centred**2 @ latents.weights.max(axis=0)))
        count = limits.as_draws(n_samples, "n_samples", len(self._posterior.scaling.scale))
        points = np.tile(latents.mean[position(row, len(latents.mean), "row")], (count, 1))
        low, high = np.quantile(latents.mean[:, dim], [0.02, 0.98])
        points[:, dim] = np.linspace(low, high, count)
        return self.inverse_transform(points, layer=layer, view=view)

    def _check_loaded(self) -> None:
        from deepwarp.persistence.tracing import check_embedding  # It imports JAX.

        check_embedding(self._posterior, self.layers_, self._encodings.values())

    def _layer(self, layer: object) -> int:
        check_is_fitted(self)
        return position(layer, len(self.layers_), "layer")

    def _rows(self, given: Frame, covariates: Frame) -> SampleRows:
        check_is_fitted(self)
        data: Frame = encode_tables(
            densify(given), self._encodings, as_sentinels(self.missing_values)
        )
        if "" in self._encodings and not is_multi_view(data):
            values, ids = data.to_numpy(), data.index
        else:
            values, ids = new_table(self, data, self._posterior.views)
        known, sheet = covariates_in(self), pd.DataFrame(index=range(len(values)))
        if covariates is None and known and any(map(is_anndata, tables_of(given).values())):
            covariates = [covariate.name for covariate in known]
        if covariates is not None and not known:
            raise ValueError("The model was fitted without covariates. Leave them out here too.")
        if covariates is not None:
            sheet = sample_sheet(covariates, given, ids, len(values))
        return SampleRows(values, ids, design_matrix(known, sheet))

    def _select(self, moments: tuple[Floats, Floats], view: str | None, return_std: bool) -> Frame:
        columns = slice(None) if view is None else view_named(self._posterior.views, view).columns
        mean, std = (a[:, columns] for a in moments)
        return (mean, std) if return_std else mean


class FileView(NamedTuple):
    """A view in the columns of its file, before categories are one-hot encoded."""

    name: str
    width: int
    labels: tuple[str, ...] | None
    kinds: list[Kind] | None


def covariates_in(model: LatentModel) -> tuple[Covariate, ...]:
    return (model._posterior.adjustment or Adjustment()).covariates


def dialect_of(model: LatentModel) -> Dialect:
    kept = (model._dialect, *(encoding.dialect for encoding in model._encodings.values()))
    return Dialect.shared_by(dialect or LEGACY_DIALECT for dialect in kept)


def keep_dialect(model: LatentModel, dialect: Dialect) -> None:
    model._dialect = dialect


def file_views(model: LatentModel) -> list[FileView]:
    views = []
    for name, columns, labels in model._posterior.views:
        kinds = None
        if (encoding := model._encodings.get(name)) is not None:
            labels, kinds = tuple(encoding.names[j] for j in encoding.used), encoding.kinds
        views.append(FileView(name, len(columns), labels, kinds))
    return views
