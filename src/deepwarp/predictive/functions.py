"""Whole functions drawn from a fitted regressor."""

from collections.abc import Callable
from typing import final

import numpy as np

from deepwarp.arrays import Floats, Frame, Ints
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.predictive.distribution import unscaled
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.posterior import Function
from deepwarp.runtime import limits


@final
class Drawn:
    """Drawn functions, for rows as the encoding reads them."""

    def __init__(self, fitted: Fitted, count: int, rng: np.random.Generator) -> None:
        self._fitted, self._functions = fitted, fitted.posterior.functions(count, rng)
        self._turns = rng.integers(2**16, size=count)  # each takes its own fill for a gap

    def __len__(self) -> int:
        return len(self._functions)

    def at(self, rows: EncodedRows, noise: np.random.Generator | None = None) -> Floats:
        """With a generator for the `noise`, new observations."""
        as_function_count(len(self), "n_samples", self._fitted, len(rows.values))
        (stacked, fills, _), units = self._fitted.encoding.imputations(rows), self._fitted.units
        x, shape = self._fitted.scaled(stacked), (len(fills), *self._fitted.response_shape)

        def drawn(function: Function, own: Ints) -> Floats:
            # Functions share their work when they are asked for the same rows in turn.
            values = function(x, noise)[own] if len(x) < 4 * len(own) else function(x[own], noise)
            return values.reshape(shape)

        turns = self._turns % fills.shape[1]
        order = np.argsort(turns, kind="stable")
        each = np.array([drawn(self._functions[k], fills[:, turns[k]]) for k in order])
        each = unscaled(each[np.argsort(order)], units.y, units.bound_array, units.point_mass_array)
        if not np.isfinite(values := np.moveaxis(each, 0, -1)).all():
            raise FloatingPointError(
                "A function overflowed. Check that the inputs are in the units of training."
            )
        return values


@final
class Functions:
    """Call it with rows to get each function's values: (rows, functions).

    With several outputs the shape is (rows, outputs, functions). The functions are the same at
    every call, and have no noise.
    """

    def __init__(self, drawn: Drawn, read: Callable[[Frame], EncodedRows]) -> None:
        self._drawn, self._read = drawn, read

    def __len__(self) -> int:
        return len(self._drawn)

    def __repr__(self) -> str:
        return f"<{len(self)} functions>"

    def __call__(self, X: Frame) -> Floats:
        return self._drawn.at(self._read(X))


def as_function_count(value: object, name: str, fitted: Fitted, n_rows: int) -> int:
    """Check a count of functions that are to be called with `n_rows` at a time."""
    return limits.as_draws(value, name, n_rows * np.size(fitted.units.y.scale), limits.FUNCTIONS)


def covariance(draws: Floats, of_model: Floats, total: Floats) -> Floats:
    """(rows, rows), or (rows, rows, outputs): the correlations of `draws` at exact variances."""
    centred = draws - draws.mean(axis=-1, keepdims=True)
    size = np.linalg.norm(centred, axis=-1, keepdims=True)
    scaled = centred / np.where(size > 0, size, 1) * np.sqrt(of_model)[..., None]
    matrix = np.einsum("i...s,j...s->ij...", scaled, scaled, optimize=True)
    matrix[np.diag_indices(len(matrix))] = total
    return matrix
