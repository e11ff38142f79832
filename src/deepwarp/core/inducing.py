"""The initial locations of inducing points."""

import numpy as np
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from deepwarp.arrays import Floats


def inducing_points(x: Floats, count: int, rng: np.random.Generator) -> Floats:
    """The k-means centres or, with too few distinct rows, the rows and perturbed copies."""
    for digits in (9, 6):  # k-means cannot separate rows that are any closer.
        if len(distinct := np.unique(x.round(digits), axis=0)) <= count:
            extra = distinct[rng.integers(len(distinct), size=count - len(distinct))]
            return np.vstack([distinct, extra + 0.3 * rng.standard_normal(extra.shape)])
    # Threads would sum in varying order, so a seeded fit would not repeat.
    with threadpool_limits(1, "openmp"):
        means = KMeans(count, n_init=1, max_iter=20, random_state=int(rng.integers(2**31)))
        return means.fit(x).cluster_centers_
