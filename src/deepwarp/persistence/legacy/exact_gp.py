"""The exact GP of the first release: one layer of any kernel, conditioned on every row."""

from functools import partial
from typing import NamedTuple, final

import jax
import numpy as np
from jaxtyping import Array
from scipy.linalg import cholesky

from deepwarp.arrays import Floats, Matrix, Vector
from deepwarp.core.conditional import conditional
from deepwarp.core.kernels import Kernel
from deepwarp.core.layer_output import LayerOutput
from deepwarp.core.likelihoods import Likelihood
from deepwarp.core.marginals.mixture import LatentMoments, LogScale
from deepwarp.models.dsvi import paths
from deepwarp.models.dsvi.exact import padded
from deepwarp.persistence.consistency import check_training_rows
from deepwarp.persistence.errors import FormatError
from deepwarp.persistence.tracing import check_kernel, check_likelihood
from deepwarp.predictive.gps import GP, require_memory_for_factors
from deepwarp.predictive.posterior import Latent
from deepwarp.runtime.compiling import in_pieces, numerics, runnable

_BATCH_SIZE = 64


class LegacyExactPosterior(NamedTuple):
    """The training rows in the units of f, and the noise variance of each."""

    kernel: Kernel
    likelihood: Likelihood
    x: Matrix
    y: Vector
    noise: Vector

    def factor(self) -> Floats:
        """The Cholesky factor of the targets' covariance."""
        n = len(self.x)
        gram = np.array(runnable(_gram, self)(self.kernel, padded(self.x)))[:n, :n]
        return cholesky(gram + np.diag(self.noise), lower=True, check_finite=False)

    def marginals(self, factor: Floats, x: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of f at `x`."""
        cross, prior = jax.device_get(runnable(_cross, self)(self.kernel, x, padded(self.x)))
        return conditional(factor, self.y, cross[:, : len(self.x)].T, prior)


@final
class LegacyExactGP(GP):
    title = "exact GP"
    is_deep = False
    model: LegacyExactPosterior
    noise_draws: Vector | None = None

    @property
    def likelihood(self) -> Likelihood:
        return self.model.likelihood

    @property
    def kernels(self) -> list[Kernel]:
        return [self.model.kernel]

    def latent(self, *, many: bool = False) -> Latent:
        require_memory_for_factors(1, len(self.model.y))
        with numerics():
            return partial(LegacyExactGP._moments, self, self.model.factor())

    def _moments(self, factor: Floats, x: Floats) -> LatentMoments:
        with numerics():
            mean, variance = in_pieces(partial(self.model.marginals, factor), x, _BATCH_SIZE)
            f = LatentMoments(mean[:, None], variance[:, None])
            if not self.likelihood.gps:
                return f
            log_scale = partial(runnable(_log_scale, self), self.likelihood)
            return f._replace(log_scale=in_pieces(log_scale, x, _BATCH_SIZE))

    def _paths(self) -> paths.Sampler:
        (kernel, likelihood, x, y, noise), factor = self.model, self.model.factor()

        def draw(rng: np.random.Generator) -> paths.SamplePath:
            sample = paths.conditioned_sample(kernel, x, y[:, None], noise[:, None], factor, rng)
            layers = (paths.padded_sample(sample),)
            return paths.SamplePath(layers, (None,), np.zeros((1, 0)), likelihood)

        return draw


def check_exact_gp(gp: object, row: Floats, n_outputs: int) -> None:
    if not isinstance(gp, LegacyExactGP) or n_outputs != 1:
        raise FormatError("its parts do not fit together")
    check_training_rows(gp.model.x, gp.model.y, gp.model.noise, row.shape[1])
    check_kernel(gp.model.kernel, row.shape[1])
    output = LayerOutput._make([row[None], *np.ones((2, 1, 1, 1)), None])
    check_likelihood(gp.likelihood, output, 1)


def _gram(kernel: Kernel, x: Array) -> Array:
    return kernel(x, x)


def _cross(kernel: Kernel, new: Array, x: Array) -> tuple[Array, Array]:
    return kernel(new, x), kernel.diagonal(new)


def _log_scale(likelihood: Likelihood, x: Array) -> LogScale:
    return likelihood.log_scale(x)
