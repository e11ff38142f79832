"""Classes, with a logit for each."""

from functools import cache
from typing import NoReturn, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import log_softmax

from deepwarp.arrays import Floats, to_rank
from deepwarp.core.layer import Layer
from deepwarp.core.layer_output import LayerOutput
from deepwarp.core.likelihoods.base import Likelihood, Observed
from deepwarp.core.marginals.mixture import LatentMoments, LogScale
from deepwarp.core.parameters import real
from deepwarp.core.quadrature import gauss_hermite, sobol_normals
from deepwarp.core.traits import Traits
from deepwarp.runtime.backend import is_on_numpy, xp

_NODES = 20  # for one logit
_PAIRS, _FIXED_PAIRS = 2, 64  # for several, of a draw and its mirror image: to train and to predict


@final
class Softmax(Likelihood):
    """A class, with probabilities softmax(bias + logits). Two classes need but one logit."""

    bias: Float[Array, " C"]

    def __init__(self, shares: Floats) -> None:
        self.bias = real(np.log(shares) - np.log(shares).mean(), "shares")

    @property
    def noise_variance(self) -> Array:
        """What a label tells of a logit is never much."""
        return jnp.ones(())

    @property
    def traits(self) -> Traits:
        return Traits(discrete=True)

    def normals_shape(self, width: int) -> tuple[int, ...] | None:
        """Fixed nodes would let training hide variance where none of them looks."""
        return None if width == 1 else (width, _PAIRS)

    def expectation(self, observed: Observed, last: LayerOutput) -> Array:
        if observed.normals is None:
            log, weights = self._at_fixed_nodes(last)
        else:
            log = self._at(last, jnp.concatenate([observed.normals, -observed.normals], axis=-1))
            weights = np.full(2 * _PAIRS, 0.5 / _PAIRS)
        right = jax.nn.one_hot(observed.y.astype(int), log.shape[-1], dtype=log.dtype)
        return (jnp.sum(log * right, axis=-1).astype(jnp.float64) @ weights)[..., None]

    def probabilities(self, last: LayerOutput) -> Float[Array, "N C"]:
        log, weights = self._at_fixed_nodes(last)
        return xp.einsum("snkc,k->nc", xp.exp(log), weights) / len(log)

    def predictive(self, f: LatentMoments, draws: Floats | None, *, noise: bool) -> NoReturn:
        raise NotImplementedError("Classes have no order. Ask for their probabilities.")

    def draw(self, f: Floats, log_scale: LogScale, rng: np.random.Generator | None) -> NoReturn:
        raise NotImplementedError("Classes have no order. Ask for their probabilities.")

    def check_layer(self, last: Layer) -> None:
        """A GP for each class will do, and so will one that a flow for each class fans out."""

    def _at_fixed_nodes(self, last: LayerOutput) -> tuple[Array, Floats]:
        nodes, weights = _normal_rule(last.mean.shape[-1])
        return self._at(last, nodes), weights

    def _at(self, last: LayerOutput, nodes: Array | Floats) -> Array:
        """(paths, rows, nodes, classes) log probabilities."""
        logits = last.at(nodes).mT
        if logits.shape[-1] == 1:
            logits = xp.concatenate([xp.zeros_like(logits), logits], axis=-1)
        logits += to_rank(self.bias.astype(logits.dtype), logits.ndim)
        return log_softmax(logits, axis=-1) if is_on_numpy() else jax.nn.log_softmax(logits)


@cache
def _normal_rule(n_dims: int) -> tuple[Floats, Floats]:
    """Nodes and weights for an expectation over so many standard normals."""
    if n_dims == 1:
        return gauss_hermite(_NODES)
    half = sobol_normals(_FIXED_PAIRS, n_dims, np.random.default_rng(0))
    return np.vstack([half, -half]).T, np.full(2 * _FIXED_PAIRS, 0.5 / _FIXED_PAIRS)
