"""The parent layer at any time, under its time prior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from deepwarp.arrays import Floats, Ints
from deepwarp.core.conditional import conditioned
from deepwarp.core.kernels import Kernel
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.runtime.compiling import compiled, in_pieces


class Dynamics(NamedTuple):
    """q(Z) is the GP of `kernel` conditioned on the `sites`, one at each training row's time."""

    kernel: Kernel
    sites: Normals
    times: Floats
    sequences: Ints

    def prior_variance(self) -> float:
        return float(np.mean(compiled(_diagonal)(self.kernel, self.times[:, None])))

    def at(self, times: Floats, sequence: int) -> Normals:
        rows = self.sequences == sequence
        t, (mean, variance) = self.times[rows, None], jax.tree.map(lambda a: a[rows], self.sites)
        k = np.asarray(compiled(_gram)(self.kernel, t))
        cross, prior = in_pieces(
            lambda new: compiled(_cross)(self.kernel, new, t), times[:, None], 64
        )
        by_dimension = []
        for y, root in zip(mean.T, variance.T**-0.5, strict=True):  # so that times may repeat
            factor = np.linalg.cholesky(np.eye(len(t)) + root[:, None] * k * root)
            by_dimension.append(conditioned(factor, root * y, root[:, None] * cross.T, prior))
        return Normals(*np.stack(by_dimension, axis=-1))


def _diagonal(kernel: Kernel, t: Array) -> Array:
    return kernel.diagonal(t)


def _gram(kernel: Kernel, t: Array) -> Array:
    return kernel(t, t)


def _cross(kernel: Kernel, new: Array, t: Array) -> tuple[Array, Array]:
    return kernel(new, t), jnp.asarray(kernel.diagonal(new))
