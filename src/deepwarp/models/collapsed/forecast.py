"""The parent layer at any time, under its time prior."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_triangular

from deepwarp.arrays import Floats
from deepwarp.core.kernels import Kernel
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.runtime.compiling import compiled, in_pieces


class Dynamics(NamedTuple):
    """q(Z) is the GP of `kernel` conditioned on the `sites`, one at each training row's time."""

    kernel: Kernel
    sites: Normals
    times: Floats
    sequences: Any

    def prior_variance(self) -> float:
        return float(np.mean(compiled(_diagonal)(self.kernel, self.times[:, None])))

    def at(self, times: Floats, sequence: int) -> Normals:
        own = self.sequences == sequence
        t, (mean, variance) = self.times[own, None], jax.tree.map(lambda a: a[own], self.sites)
        k = np.asarray(compiled(_own)(self.kernel, t))
        cross, prior = in_pieces(
            lambda new: compiled(_cross)(self.kernel, new, t), times[:, None], 64
        )
        means, variances = [], []
        for y, root in zip(mean.T, variance.T**-0.5, strict=True):
            factor = np.linalg.cholesky(np.eye(len(t)) + root[:, None] * k * root)
            a = solve_triangular(factor, root[:, None] * cross.T, lower=True)
            means.append(a.T @ solve_triangular(factor, root * y, lower=True))
            variances.append(np.maximum(prior - np.sum(a**2, axis=0), 0))
        return Normals(np.transpose(means), np.transpose(variances))


def _diagonal(kernel: Kernel, t: Any) -> Any:
    return kernel.diagonal(t)


def _own(kernel: Kernel, t: Any) -> Any:
    return kernel(t, t)


def _cross(kernel: Kernel, new: Any, t: Any) -> tuple[Any, Any]:
    return kernel(new, t), jnp.asarray(kernel.diagonal(new))
