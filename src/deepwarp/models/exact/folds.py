"""Leave-one-out moments under hyperparameters that have not seen the row.

A hidden layer has so many weights that it can move a row to where it fits. So the layer is learned
without the row's whole fold, and the fold's other rows then update its Laplace approximation.
"""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.conditional import leave_one_out


class Fold(NamedTuple):
    """The joint normal distribution of f at some rows, given all other rows."""

    rows: Ints
    mean: Floats
    covariance: Floats

    def merged(self, group: Ints) -> "Fold":
        """Keep one row of each group of equal inputs, and number it by its group."""
        numbers, first = np.unique(group[self.rows], return_index=True)
        return Fold(numbers, self.mean[first], self.covariance[np.ix_(first, first)])


class CrossValidation(NamedTuple):
    folds: tuple[Fold, ...]
    n_effective: float = 0.0  # So many hyperparameters chose the start, and have seen every row.

    def merged(self, group: Ints) -> "CrossValidation":
        return self._replace(folds=tuple(fold.merged(group) for fold in self.folds))

    def leave_one_out(self, y: Floats, noise: Floats, share: Floats) -> tuple[Floats, Floats]:
        """Return the mean and variance of f at each row, given its fold's other rows too."""
        moments = np.zeros((2, len(y)))
        for rows, mean, covariance in self.folds:
            # Without noise, rounding can leave the covariance just short of positive definite.
            values, vectors = np.linalg.eigh(covariance)
            inverse = np.linalg.inv(vectors * np.abs(values) @ vectors.T + np.diag(noise[rows]))
            alpha, own = inverse @ (y[rows] - mean), (y[rows], noise[rows], share[rows])
            moments[:, rows] = leave_one_out(np.diag(inverse), alpha, *own)
        return moments[0], moments[1]
