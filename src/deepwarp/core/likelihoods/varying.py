"""Noise whose size depends on the input."""

from typing import TYPE_CHECKING, Self, final

import numpy as np

from deepwarp.arrays import Floats, Tensor
from deepwarp.core.kernels import as_kernel
from deepwarp.core.likelihoods.base import Observed, Wrapper
from deepwarp.core.likelihoods.noise import Additive, Gaussian, StudentT
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.mixture import LatentMoments, LogScale
from deepwarp.core.parameters import Positive
from deepwarp.core.quadrature import gauss_hermite
from deepwarp.runtime.backend import xp
from deepwarp.runtime.trees import tree_map

if TYPE_CHECKING:
    from deepwarp.core.layer import Layer
    from deepwarp.core.layer_output import LayerOutput

_N_INDUCING = 24
_CENSORED_NODES = 3


@final
class Heteroscedastic(Wrapper):
    """`noise` with its variance multiplied by exp(g), where g is a GP that is integrated out.

    g has the same inputs as the last layer. A fit makes its `layer`, unless one is given.
    """

    noise: Gaussian | StudentT
    layer: "Layer | None"

    def __init__(
        self, noise: Gaussian | StudentT | None = None, layer: "Layer | None" = None
    ) -> None:
        if not (noise is None or (isinstance(noise, Additive) and noise.learns_noise)):
            raise ValueError(f"noise must be a Gaussian or a StudentT, got {noise!r}.")
        self.noise, self.layer = Gaussian() if noise is None else noise, layer

    @property
    def variance(self) -> Positive:
        return self.noise.variance

    @property
    def is_heteroscedastic(self) -> bool:
        return True

    @property
    def gps(self) -> tuple["Layer", ...]:
        return () if self.layer is None else (self.layer,)

    def log_scale(self, inputs: Tensor) -> LogScale:
        assert self.layer is not None
        moments = self.layer.marginals(inputs.reshape(-1, inputs.shape[-1]))
        mean, variance = (m.reshape(*inputs.shape[:-1], -1).astype(xp.float64) for m in moments)
        return mean, variance

    def variational_expectations(self, observed: Observed, last: "LayerOutput") -> Tensor:
        mean, variance = self.log_scale(last.inputs)
        return (
            self.noise.variational_expectations(observed, last, xp.exp(variance / 2 - mean))
            - mean / 2
        )

    def censored_expectation(self, observed: Observed, last: "LayerOutput") -> Tensor:
        from jax import vmap

        mean, variance = self.log_scale(last.inputs)
        nodes, weights = gauss_hermite(_CENSORED_NODES)

        def given(node: Tensor) -> Tensor:
            precision_factor = xp.exp(-mean - xp.sqrt(variance) * node)
            return self.noise.censored_expectation(observed, last, precision_factor)

        return xp.tensordot(weights, vmap(given)(xp.asarray(nodes)), 1)

    def predictive(self, f: LatentMoments, draws: Floats | None, *, noise: bool) -> Marginals:
        """Integrate out g by Monte Carlo, with one standard normal of `draws` for each path.

        A model with a single path repeats it for about eight quantiles of the draws.
        """
        if noise and draws is not None:
            if f.mean.shape[1] == 1 and len(draws) > 1:
                some = np.sort(draws)[len(draws) // 16 :: max(len(draws) // 8, 1)]
                draws = (some - some.mean()) / some.std()
                f = tree_map(lambda a: a.repeat(len(some), 1), f)
            f = f._replace(log_scale=(f.log_scale[0] + np.sqrt(f.log_scale[1]) * draws, 0.0))
        return self.noise.predictive(f, None, noise=noise)

    def initialise(self, x: Floats, y: Floats, rng: np.random.Generator) -> Self:
        """g starts flat, with a unit for each output."""
        if self.layer is not None:
            return self
        from deepwarp.core.inducing import inducing_points
        from deepwarp.core.layer import Layer

        points, kernel = inducing_points(x, _N_INDUCING, rng), as_kernel("rbf", 0.5)
        return type(self)(self.noise, Layer(points, y.shape[1], kernel=kernel, q_scale=0.3))

    def check_layer(self, last: "Layer") -> None:
        super().check_layer(last)
        if self.layer is None or (self.layer.n_inputs, self.layer.width) != (last.n_inputs, 1):
            raise ValueError(
                f"Varying noise needs a GP of its own, with {last.n_inputs} input(s) and width 1: "
                "likelihood=Heteroscedastic(layer=Layer(inducing))."
            )
