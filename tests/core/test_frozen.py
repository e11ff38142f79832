import equinox as eqx
import numpy as np
import pytest
from helpers import jiggled

from deepwarp.core.layer import Layer, PrecomputedLayer


@pytest.mark.parametrize("roots", [1, 3], ids=["a shared root", "a root each"])
def test_a_frozen_layer_has_the_marginals_of_the_layer(x64, roots):
    z, x, skip = np.split(np.random.default_rng(0).standard_normal((30, 3)), [7, 27])
    layer = jiggled(Layer(z, 3, kernel="matern52+linear", skip=skip, q_scale=0.5))
    layer = eqx.tree_at(lambda own: own.q_root, layer, layer.q_root[:roots])
    frozen, plain = eqx.filter_jit(
        lambda own: (PrecomputedLayer(own).marginals(x), own.marginals(x))
    )(layer)
    np.testing.assert_allclose(frozen, plain, rtol=1e-8)
