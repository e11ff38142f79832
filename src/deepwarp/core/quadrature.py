"""Rules for expectations under a standard normal."""

from functools import cache

import numpy as np
from scipy.special import ndtri, roots_hermitenorm

from deepwarp.arrays import Floats, Tensor, to_rank


@cache
def gauss_hermite(n: int) -> tuple[Floats, Floats]:
    """Nodes and weights with E[g(u)] = sum(weights * g(nodes)) for polynomials below degree 2n."""
    nodes, weights = roots_hermitenorm(n)
    return nodes, weights / weights.sum()


def at_nodes(mean: Tensor, std: Tensor, nodes: Tensor) -> Tensor:
    """mean + std * nodes, along a new last axis."""
    return mean[..., None] + std[..., None] * to_rank(nodes, mean.ndim + 1)


@cache
def split_normal(n: int, limit: float) -> tuple[Floats, Floats, float]:
    """Split N(0, 1) into `n` narrow normals on [-limit, limit]: centres, weights and common std.

    A flow is nearly linear across each, so their images form a smooth mixture. Plain quadrature
    nodes would give a comb-shaped density wherever the noise is narrower than their spacing.
    """
    centres, spacing = np.linspace(-limit, limit, n, retstep=True)
    std = 0.75 * float(spacing)  # The sum then ripples by 3e-5 of its height.
    weights = np.exp(-0.5 * centres**2 / (1 - std**2))
    return centres, weights / weights.sum(), std


def sobol_normals(count: int, n_dims: int, rng: np.random.Generator) -> Floats:
    """Quasi-Monte Carlo standard normals, rescaled to have exactly zero mean and unit variance."""
    if not n_dims or count == 1:
        return np.zeros((count, n_dims))
    from scipy.stats import qmc  # It is slow to import.

    uniform = qmc.Sobol(n_dims, rng=rng).random_base2((count - 1).bit_length())[:count]
    normals = ndtri(np.clip(uniform, 1e-9, 1 - 1e-9))
    return (normals - normals.mean(axis=0)) / normals.std(axis=0)
