"""Classes, with a logit for each."""

from functools import cache
from typing import TYPE_CHECKING, NoReturn, final

import numpy as np

from deepwarp.arrays import Floats, Tensor, Vector, to_rank
from deepwarp.core.likelihoods.base import (
    Likelihood,
    Observed,
    special,
)
from deepwarp.core.marginals.mixture import LatentMoments, LogScale
from deepwarp.core.parameters import real
from deepwarp.core.quadrature import gauss_hermite, sobol_normals
from deepwarp.runtime.backend import xp

if TYPE_CHECKING:
    from deepwarp.core.layer import Layer
    from deepwarp.core.layer_output import LayerOutput

_NODES = 20  # One logit is integrated by quadrature.
_PAIRS, _FIXED_PAIRS = 2, 64  # Several take this many antithetic pairs, to train and to predict.


@final
class Softmax(Likelihood):
    """A class, with probabilities softmax(bias + logits). Two classes need but one logit."""

    bias: Vector

    def __init__(self, shares: Floats) -> None:
        self.bias = real(np.log(shares) - np.log(shares).mean(), "shares")

    @property
    def noise_variance(self) -> Tensor:
        """A label never says much about a logit."""
        return xp.ones(())

    @property
    def is_discrete(self) -> bool:
        return True

    def normals_shape(self, width: int) -> tuple[int, ...] | None:
        """Fixed nodes would let training hide variance where none of them looks."""
        return None if width == 1 else (width, _PAIRS)

    def variational_expectations(self, observed: Observed, last: "LayerOutput") -> Tensor:
        if observed.normals is None:
            log, weights = self._at_fixed_nodes(last)
        else:
            log = self._at(last, xp.concatenate([observed.normals, -observed.normals], axis=-1))
            weights = np.full(2 * _PAIRS, 0.5 / _PAIRS)
        classes = to_rank(np.arange(float(log.shape[-1])), log.ndim)
        right = (observed.y[..., None].astype(xp.float64) == classes).astype(log.dtype)
        return (xp.sum(log * right, axis=-1).astype(xp.float64) @ weights)[..., None]

    def probabilities(self, last: "LayerOutput") -> Tensor:
        log, weights = self._at_fixed_nodes(last)
        return xp.einsum("snkc,k->nc", xp.exp(log), weights) / len(log)

    def predictive(self, f: LatentMoments, draws: Floats | None, *, noise: bool) -> NoReturn:
        raise NotImplementedError("Classes have no order. Ask for their probabilities.")

    def draw(self, f: Floats, log_scale: LogScale, rng: np.random.Generator | None) -> NoReturn:
        raise NotImplementedError("Classes have no order. Ask for their probabilities.")

    def check_layer(self, last: "Layer") -> None:
        """The last layer may have a GP for each class, or one GP with a flow for each class."""

    def _at_fixed_nodes(self, last: "LayerOutput") -> tuple[Tensor, Floats]:
        nodes, weights = _normal_rule(last.mean.shape[-1])
        return self._at(last, nodes), weights

    def _at(self, last: "LayerOutput", nodes: Tensor | Floats) -> Tensor:
        """Return log probabilities, as (paths, rows, nodes, classes)."""
        logits = last.at(nodes).mT
        if logits.shape[-1] == 1:
            logits = xp.concatenate([xp.zeros_like(logits), logits], axis=-1)
        logits += to_rank(self.bias.astype(logits.dtype), logits.ndim)
        return special().log_softmax(logits, axis=-1)


@cache
def _normal_rule(n_dims: int) -> tuple[Floats, Floats]:
    """Return nodes and weights for an expectation over independent standard normals."""
    if n_dims == 1:
        return gauss_hermite(_NODES)
    half = sobol_normals(_FIXED_PAIRS, n_dims, np.random.default_rng(0))
    return np.vstack([half, -half]).T, np.full(2 * _FIXED_PAIRS, 0.5 / _FIXED_PAIRS)
