"""Rules for expectations under a standard normal."""

from functools import cache

import numpy as np
from scipy.special import ndtri, roots_hermitenorm

from deepwarp.arrays import Floats


@cache
def gauss_hermite(n: int) -> tuple[Floats, Floats]:
    """Nodes and weights with E[g(u)] = sum(weights * g(nodes)) for polynomials below degree 2n."""
    nodes, weights = roots_hermitenorm(n)
    return nodes, weights / weights.sum()


@cache
def narrow_normals(n: int, reach: float) -> tuple[Floats, Floats, float]:
    """Centres, weights and the common std of `n` narrow normals that add up to a standard one.

    A flow is nearly straight across each, so their images are a smooth mixture. Bare nodes
    would give a comb wherever the noise is narrower than their spacing.
    """
    centres, spacing = np.linspace(-reach, reach, n, retstep=True)
    std = 0.75 * float(spacing)  # the sum then ripples by 3e-5 of its height
    weights = np.exp(-0.5 * centres**2 / (1 - std**2))
    return centres, weights / weights.sum(), std


def even_normals(count: int, n_dims: int, rng: np.random.Generator) -> Floats:
    """Standard normals from Sobol points, which spread more evenly than random ones."""
    if not n_dims or count == 1:
        return np.zeros((count, n_dims))
    from scipy.stats import qmc  # which takes a while

    uniform = qmc.Sobol(n_dims, rng=rng).random_base2((count - 1).bit_length())[:count]
    normals = ndtri(np.clip(uniform, 1e-9, 1 - 1e-9))
    return (normals - normals.mean(axis=0)) / normals.std(axis=0)
