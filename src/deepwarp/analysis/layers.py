"""What happens inside a fitted model, layer by layer."""

from typing import Any

import jax

from deepwarp.arrays import Floats
from deepwarp.models.dsvi.model import DeepGP, Pass
from deepwarp.predictive.posterior import Posterior
from deepwarp.runtime.compiling import compiled, numerics


def passes(posterior: Posterior, x: Floats) -> list[Pass]:
    """Each layer's inputs, moments and flows on the model's own sample paths, in scaled units."""
    with numerics():
        run, (model, draws) = compiled(DeepGP.propagate), posterior.first
        return jax.device_get(run(model, posterior.scaled(x), draws))


def layer_moments(posterior: Posterior, index: int, inputs: Floats) -> tuple[Any, Any]:
    """The mean and variance of one layer's GPs at inputs of its own."""
    layer = posterior.first[0].layers[index]
    with numerics():
        return jax.device_get(compiled(type(layer).marginals)(layer, inputs))
