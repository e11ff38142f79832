"""Library sizes and covariate effects, which are removed before a latent model sees a table."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types
from scipy.stats import poisson

from deepwarp.arrays import Floats, Frame, Indices, Matrix, Vector
from deepwarp.data.columns.views import View, tables_of, view_named
from deepwarp.data.samples.containers import is_anndata
from deepwarp.data.validation import as_pandas, reject_rows
from deepwarp.exceptions import warn, warn_of_unused

_LOG_SIZES, _LOG_COUNTS = np.linspace(-6, 6, 49), np.linspace(-8, 10, 73)
_DISPERSION = 0.25
_MAX_LOG_COUNT = 30  # Fractions that all lie below this are probably logarithms already.

_MIN_REPEATS = 4  # With this many samples per value, each value of a number has its own effect.
_ROWS_PER_KNOT, _MAX_KNOTS = 15, 5


class CountNormaliser(NamedTuple):
    """log(1 + count / size), where a row's size factor is its library size over the median.

    That alone would leave library size a latent dimension of its own, since the logarithms of small
    libraries are lower on average and noisier. So their bias is subtracted and their noise is
    damped.
    """

    columns: Indices
    typical: Vector  # each column's mean count at a size of 1
    centre: Vector  # each column's mean logarithm, minus that of a Poisson count

    @classmethod
    def of(cls, values: Floats, view: View) -> "CountNormaliser":
        counts = cls(view.columns, np.ones(len(view.columns)), np.zeros(len(view.columns)))
        cells = counts._cells(values)
        if np.nanmax(cells) < _MAX_LOG_COUNT and 2 * np.sum(cells % 1 > 0) > np.sum(cells > 0):
            warn(
                f"View {view.name!r} is taken for raw counts, but holds small fractions. If they "
                "are normalised already, leave it out of counts."
            )
        if (empty := ~np.isnan(cells).all(axis=1) & ~(cells > 0).any(axis=1)).any():
            warn(
                f"{empty.sum()} sample(s) have no count above 0 in view {view.name!r}, the first "
                f"at row {empty.argmax()} (counted from 0). They are taken to lack that view."
            )
        for _ in range(3):  # With missing cells, sizes and typical counts depend on each other.
            sizes = np.nan_to_num(counts.sizes(values))
            sizes /= np.median(sizes[sizes > 0]) if sizes.any() else 1
            exposure = np.maximum(sizes @ ~np.isnan(cells), 1e-300)
            counts = counts._replace(typical=np.nansum(cells, axis=0) / exposure)
        logged = counts.normalise(values) / counts._damping(counts.sizes(values))
        seen = np.maximum(np.sum(~np.isnan(logged), axis=0), 1)
        return counts._replace(centre=np.nansum(logged, axis=0) / seen)

    def sizes(self, values: Floats) -> Floats:
        """Estimate size factors from each row's observed cells. A row without counts gets NaN."""
        cells = self._cells(values)
        total, expected = np.nansum(cells, axis=1), ~np.isnan(cells) @ self.typical
        return total / np.where((total > 0) & (expected > 0), expected, np.nan)

    def normalise(self, values: Floats) -> Floats:
        sizes = self.sizes(values)
        plain = np.log1p(values[:, self.columns] / sizes[:, None])
        return (plain - self._expected(sizes)) * self._damping(sizes)

    def moments(self, mean: Floats, std: Floats, given: Floats | None) -> tuple[Floats, Floats]:
        """Convert moments of normalised values to those of counts. An empty row has a size of 1."""
        sizes = np.ones(len(mean)) if given is None else np.nan_to_num(self.sizes(given), nan=1.0)
        size, damping = sizes[:, None], self._damping(sizes)
        mean, std = mean / damping + self._expected(sizes), std / damping
        shifted = np.exp(mean + 0.5 * std**2)
        return size * np.maximum(shifted - 1, 0), size * shifted * np.sqrt(np.expm1(std**2))

    def _damping(self, sizes: Floats) -> Floats:
        """Shrink a negative binomial count's noise halfway, in variance, to that at a size of 1."""
        beyond = _DISPERSION * self.typical
        return np.sqrt(2 * (1 + beyond) / (1 + 1 / sizes[:, None] + 2 * beyond))

    def _expected(self, sizes: Floats) -> Floats:
        """Interpolate the expected logarithm of each cell, by size factor and typical count."""
        hats = (
            np.column_stack([np.interp(np.log(x + 1e-300), grid, hat) for hat in np.eye(len(grid))])
            for x, grid in ((np.nan_to_num(sizes), _LOG_SIZES), (self.typical, _LOG_COUNTS))
        )
        poissons = next(hats) @ _mean_logarithms() @ next(hats).T
        return (poissons + self.centre) * (self.typical > 0)

    def _cells(self, values: Floats) -> Floats:
        cells = values[:, self.columns]
        reject_rows(cells, cells < 0, "have a count below 0", "Give raw counts, or drop counts")
        return cells


@cache
def _mean_logarithms() -> Floats:
    """Tabulate E[log(1 + count / size)] for Poisson counts, by size and typical count.

    Large counts use the second-order expansion.
    """
    size, typical, counts = np.exp(_LOG_SIZES)[:, None], np.exp(_LOG_COUNTS), np.arange(80)
    pmf = poisson.pmf(counts, (size * typical)[..., None])
    exact = np.vecdot(pmf, np.log1p(counts / size)[:, None])
    expanded = np.log1p(typical) - 0.5 * typical / (size * (1 + typical) ** 2)
    return np.where(size * typical < 30, exact, expanded)


def count_views(spec: object, views: Sequence[View]) -> list[View]:
    """Return the views that the argument `counts` names."""
    if spec is None or isinstance(spec, bool | np.bool_):
        return list(views) if spec else []
    if not isinstance(spec, Iterable):
        raise ValueError(f"counts must be True, or name views as in ['rna']; got {spec!r}.")
    names = {view_named(views, name).name for name in ([spec] if isinstance(spec, str) else spec)}
    return [view for view in views if view.name in names]


class Covariate(NamedTuple):
    """A known property of each sample, such as batch or dose, as columns of a design matrix.

    A category has an effect for each level, and a number's effect is linear between knots.
    """

    name: str
    levels: tuple[str, ...]
    knots: Vector
    mean: Vector  # its columns' training mean, so that 0 is the average sample

    @classmethod
    def of(cls, values: pd.Series) -> "Covariate":
        levels, knots = tuple[str, ...](), np.zeros(0)
        if not types.is_numeric_dtype(values) or types.is_bool_dtype(values):
            levels = tuple(sorted(set(_as_labels(values))))
        elif _MIN_REPEATS * len(knots := np.unique(_as_numbers(values))) > len(values):
            count = np.clip(len(values) // _ROWS_PER_KNOT, 2, _MAX_KNOTS)
            knots = np.unique(np.quantile(_as_numbers(values), np.linspace(0, 1, count)))
        plain = cls(str(values.name), levels, knots, np.zeros(len(levels) + len(knots)))
        return plain._replace(mean=plain.columns(values).mean(axis=0))

    def columns(self, values: pd.Series) -> Floats:
        if not self.levels:
            x, hats = _as_numbers(values), np.eye(len(self.knots))
            return np.column_stack([np.interp(x, self.knots, hat) for hat in hats]) - self.mean
        places = pd.Index(self.levels).get_indexer(words := _as_labels(values))
        if (new := places < 0).any():
            warn(
                f"The covariate {self.name!r} has the new level {words[new.argmax()]!r}, whose "
                f"effect is unknown and stays in {new.sum()} sample(s). Fit again with them."
            )
        return (np.eye(len(self.levels))[places] - self.mean) * ~new[:, None]


def fit_covariates(sheet: pd.DataFrame) -> tuple[Covariate, ...]:
    every = [Covariate.of(values) for _, values in sheet.items()]
    for constant in (c for c in every if len(c.mean) == 1):
        warn_of_unused(f"The covariate {constant.name!r}", "it is the same in every sample")
    if 2 * (count := sum(len(c.mean) - 1 for c in every)) > len(sheet):
        raise ValueError(
            f"The covariates have {count} effects, and {len(sheet)} samples bear at most "
            f"{len(sheet) // 2}. Drop {max(every, key=lambda c: len(c.mean)).name!r}, or merge "
            "some of its values."
        )
    return tuple(every)


def design_matrix(covariates: Sequence[Covariate], sheet: pd.DataFrame) -> Floats:
    if absent := [c.name for c in covariates if c.name not in sheet]:
        raise ValueError(
            f"The model was fitted with the covariate(s) {absent}. Give them for these samples "
            "too, as in covariates=sheet."
        )
    return np.hstack([np.zeros((len(sheet), 0)), *(c.columns(sheet[c.name]) for c in covariates)])


def sample_sheet(given: Frame, data: Frame, index: pd.Index | None, n_rows: int) -> pd.DataFrame:
    """Return the covariates with a row per sample, matched by id if both have ids.

    `given` may also name columns in the `obs` of AnnData objects among the `data`.
    """
    obs_tables = [table.obs for table in tables_of(data).values() if is_anndata(table)]
    names = [given] if isinstance(given, str) else given
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        if obs_tables and (len(names) != n_rows or all(name in obs_tables[0] for name in names)):
            given = _from_obs(obs_tables, names)
        elif isinstance(given, str) or len(names) != n_rows:
            raise ValueError(
                f"covariates={given!r} names columns, which only an AnnData object has. Give the "
                "values, as in covariates=sheet[['batch']]."
            )
    sheet = pd.DataFrame(dict(given) if isinstance(given, Mapping) else as_pandas(given))
    sheet = sheet.infer_objects().rename(columns=str)
    if sheet.columns.has_duplicates:
        raise ValueError("covariates has two columns of one name. Keep one.")
    if _are_ids(index) and _are_ids(sheet.index) and not sheet.index.equals(index):
        if sheet.index.has_duplicates:
            repeated = sheet.index[sheet.index.duplicated()][0]
            raise ValueError(f"covariates has sample {repeated!r} twice. Keep one row.")
        return sheet.reindex(index)
    if len(sheet) != n_rows:
        raise ValueError(
            f"covariates has {len(sheet)} rows, and there are {n_rows} samples. Give a row for "
            "each, or data frames whose index is the sample's id."
        )
    return sheet if index is None else sheet.set_axis(index)


def _from_obs(obs_tables: list[pd.DataFrame], names: Sequence[str]) -> pd.DataFrame:
    if absent := [name for name in names if not any(name in obs for obs in obs_tables)]:
        raise ValueError(f"obs has no column {absent[0]!r}. It has: {list(obs_tables[0])[:20]}.")
    sheet = pd.concat([obs.filter(items=names) for obs in obs_tables])
    return sheet if len(obs_tables) == 1 else sheet.groupby(level=0, sort=False).first()


def _are_ids(index: pd.Index | None) -> bool:
    return index is not None and not index.equals(pd.RangeIndex(len(index)))


def _as_labels(values: pd.Series) -> list[str]:
    _reject_unusable(values, values.isna())
    return [f"{v:.15g}" if isinstance(v, float) else str(v).strip() for v in values]


def _as_numbers(values: pd.Series) -> Floats:
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    _reject_unusable(values, ~np.isfinite(numbers))
    return numbers


def _reject_unusable(values: pd.Series, bad: Frame) -> None:
    if bad.any():
        raise ValueError(
            f"The covariate {values.name!r} has no usable value for {bad.sum()} sample(s), the "
            f"first being {values.index.tolist()[bad.argmax()]!r}. Fill it in, or drop those."
        )


class SampleRows(NamedTuple):
    values: Floats  # as given, with NaN in the missing cells
    ids: pd.Index | None
    design: Floats


class Adjustment(NamedTuple):
    """Normalises library sizes, and then subtracts the effects of the covariates."""

    counts: tuple[CountNormaliser, ...] = ()
    covariates: tuple[Covariate, ...] = ()
    effects: Matrix | None = None  # (design columns, table columns)

    def apply(self, rows: SampleRows) -> Floats:
        values = rows.values.copy() if self.counts else rows.values
        for view in self.counts:
            values[:, view.columns] = view.normalise(rows.values)
        return values if self.effects is None else values - rows.design @ self.effects

    def undo(
        self, mean: Floats, std: Floats, rows: SampleRows | None = None
    ) -> tuple[Floats, Floats]:
        """Convert moments to the user's units. Without `rows`, they are an average sample's."""
        if rows is not None and self.effects is not None:
            mean = mean + rows.design @ self.effects
        mean, std = (np.array(a, copy=bool(self.counts) or None) for a in (mean, std))
        for view in self.counts:
            at, given = (slice(None), view.columns), None if rows is None else rows.values
            mean[at], std[at] = view.moments(mean[at], std[at], given)
        return mean, std
