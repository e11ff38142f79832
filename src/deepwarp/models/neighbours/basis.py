"""The kernel as features that all rows share, and a rest that only ties close rows.

    f(x) = features(x) . beta + r(x),    beta ~ N(0, I)

The features are the kernel's own phi, and the part of its radial sum that some inducing points
explain. Neighbours then have only r to account for (Gyger, Furrer and Sigrist 2025).
"""

from typing import final

import numpy as np
from scipy.linalg import cholesky, lapack

from deepwarp.arrays import Floats
from deepwarp.models.exact.kernel import ROUGH, SMOOTH, Kernel

JITTER = 1e-9  # of the radial variance


@final
class Basis:
    def __init__(self, kernel: Kernel, inducing: Floats) -> None:
        """The `inducing` points are in lengthscales."""
        self.kernel, self.inducing = kernel, inducing
        self.variance = kernel.variance(SMOOTH) + kernel.variance(ROUGH)
        k = self.radial(inducing, inducing) + JITTER * self.variance * np.eye(len(inducing))
        self.whitening = lapack.dtrtri(cholesky(k, lower=True), lower=True)[0].T if k.size else k

    def radial(self, a: Floats, b: Floats) -> Floats:
        smooth, rough, _ = self.kernel.ties(a, b)
        return smooth + rough

    def explained(self, scaled: Floats) -> Floats:
        """(rows, inducing points): the features of the radial sum."""
        pieces = np.array_split(scaled, len(scaled) // 128 + 1)
        return np.vstack([self.radial(piece, self.inducing) @ self.whitening for piece in pieces])
