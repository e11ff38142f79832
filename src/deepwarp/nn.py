"""The layer, the model and the ELBO, for your own `jit`, `grad`, `vmap` and Optax loop.

Every leaf of these modules is a float array. Use them inside `jax.enable_x64(True)`.
"""

from deepwarp.core.flows.layer_flow import LayerFlow
from deepwarp.core.layer import Layer
from deepwarp.core.parameters import Positive
from deepwarp.models.dsvi.model import DeepGP, elbo

__all__ = ["DeepGP", "Layer", "LayerFlow", "Positive", "elbo"]
