"""What happens inside a fitted model, layer by layer."""

import jax

from deepwarp.arrays import Floats
from deepwarp.core.layer import Layer
from deepwarp.core.layer_output import LayerOutput
from deepwarp.models.dsvi.model import DeepGP
from deepwarp.predictive.fitted import Fitted
from deepwarp.runtime.compiling import compiled, numerics


def passes(fitted: Fitted, x: Floats) -> list[LayerOutput]:
    """Each layer's inputs, moments and flows on the model's own sample paths, in scaled units."""
    first = fitted.first_deep_gp()
    with numerics():
        return jax.device_get(
            compiled(DeepGP.propagate)(first.model, fitted.scaled(x), first.draws)
        )


def layer_moments(layer: Layer, inputs: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of one layer's GPs at inputs of its own."""
    with numerics():
        return jax.device_get(compiled(Layer.marginals)(layer, inputs))
