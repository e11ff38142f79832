"""Views of raw counts: to logarithms at a common library size, and back."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.stats import poisson

from deepwarp.arrays import Floats, Ints
from deepwarp.cautions import warn
from deepwarp.data.checks import refuse_rows
from deepwarp.data.columns.views import View, view_named

_LOG_SIZES, _LOG_COUNTS = np.linspace(-6, 6, 49), np.linspace(-8, 10, 73)
_DISPERSION = 0.25
_LOGGED = 30  # no count of a view that is mostly fractions exceeds this, if they are logarithms


class Counts(NamedTuple):
    """log(1 + count / size), where a row's size is its library over the median one.

    That alone would leave small libraries a dimension of their own: their logarithms are lower on
    average, and noisier. So the drift is taken out, and the rest is damped.
    """

    columns: Ints
    typical: Floats  # each column's mean count at a size of 1
    centre: Floats  # its mean logarithm, beyond that of a Poisson count

    @classmethod
    def of(cls, values: Floats, view: View) -> "Counts":
        counts = cls(view.columns, np.ones(len(view.columns)), np.zeros(len(view.columns)))
        cells = counts._cells(values)
        if np.nanmax(cells) < _LOGGED and 2 * np.sum(cells % 1 > 0) > np.sum(cells > 0):
            warn(
                f"View {view.name!r} is taken for raw counts, but holds small fractions. If they "
                "are normalised already, leave it out of counts."
            )
        if (empty := ~np.isnan(cells).all(axis=1) & ~(cells > 0).any(axis=1)).any():
            warn(
                f"{empty.sum()} sample(s) have no count above 0 in view {view.name!r}, the first "
                f"at row {empty.argmax()} (counted from 0). They are taken to lack that view."
            )
        for _ in range(3):  # with gaps, sizes and typical counts depend on each other
            sizes = np.nan_to_num(counts.sizes(values))
            sizes /= np.median(sizes[sizes > 0]) if sizes.any() else 1
            exposure = np.maximum(sizes @ ~np.isnan(cells), 1e-300)
            counts = counts._replace(typical=np.nansum(cells, axis=0) / exposure)
        logged = counts.logged(values) / counts._damping(counts.sizes(values))
        seen = np.maximum(np.sum(~np.isnan(logged), axis=0), 1)
        return counts._replace(centre=np.nansum(logged, axis=0) / seen)

    def sizes(self, values: Floats) -> Floats:
        """From the cells that each row has, and NaN if those hold nothing."""
        cells = self._cells(values)
        total, expected = np.nansum(cells, axis=1), ~np.isnan(cells) @ self.typical
        return total / np.where((total > 0) & (expected > 0), expected, np.nan)

    def logged(self, values: Floats) -> Floats:
        sizes = self.sizes(values)
        plain = np.log1p(values[:, self.columns] / sizes[:, None])
        return (plain - self._expected(sizes)) * self._damping(sizes)

    def moments(self, mean: Floats, std: Floats, given: Floats | None) -> tuple[Floats, Floats]:
        """Of counts, from those of their logarithms. A row without any has the median library."""
        sizes = np.ones(len(mean)) if given is None else np.nan_to_num(self.sizes(given), nan=1.0)
        size, damping = sizes[:, None], self._damping(sizes)
        mean, std = mean / damping + self._expected(sizes), std / damping
        shifted = np.exp(mean + 0.5 * std**2)
        return size * np.maximum(shifted - 1, 0), size * shifted * np.sqrt(np.expm1(std**2))

    def _damping(self, sizes: Floats) -> Floats:
        """Halfway, in variance, to the noise that a negative binomial count has at a size of 1."""
        beyond = _DISPERSION * self.typical
        return np.sqrt(2 * (1 + beyond) / (1 + 1 / sizes[:, None] + 2 * beyond))

    def _expected(self, sizes: Floats) -> Floats:
        hats = (
            np.column_stack([np.interp(np.log(x + 1e-300), grid, hat) for hat in np.eye(len(grid))])
            for x, grid in ((np.nan_to_num(sizes), _LOG_SIZES), (self.typical, _LOG_COUNTS))
        )
        poissons = next(hats) @ _mean_logarithms() @ next(hats).T
        return (poissons + self.centre) * (self.typical > 0)

    def _cells(self, values: Floats) -> Floats:
        cells = values[:, self.columns]
        refuse_rows(cells, cells < 0, "have a count below 0", "Give raw counts, or drop counts")
        return cells


@cache
def _mean_logarithms() -> Floats:
    """Of Poisson counts, by size and typical count. Large ones take the second-order expansion."""
    size, typical, counts = np.exp(_LOG_SIZES)[:, None], np.exp(_LOG_COUNTS), np.arange(80)
    chances = poisson.pmf(counts, (size * typical)[..., None])
    exact = np.vecdot(chances, np.log1p(counts / size)[:, None])
    expanded = np.log1p(typical) - 0.5 * typical / (size * (1 + typical) ** 2)
    return np.where(size * typical < 30, exact, expanded)


def counted_views(spec: object, views: Sequence[View]) -> list[View]:
    """Those that the argument `counts` names."""
    if spec is None or isinstance(spec, bool | np.bool_):
        return list(views) if spec else []
    if not isinstance(spec, Iterable):
        raise ValueError(f"counts must be True, or name views as in ['rna']; got {spec!r}.")
    names = {view_named(views, name).name for name in ([spec] if isinstance(spec, str) else spec)}
    return [view for view in views if view.name in names]
