from itertools import product

import jax
import numpy as np
import pytest
from marks import slow

from deepwarp.kernels import RBF, Linear
from deepwarp.models.collapsed.bound import Data, Hierarchy, Latents, bound
from deepwarp.models.collapsed.mapping import Mapping
from deepwarp.models.collapsed.outputs import output_blocks
from deepwarp.models.collapsed.stochastic import (
    EncodedBatch,
    minibatch_bound,
    optimal_posteriors,
    take_rows,
)
from deepwarp.nn import Positive

pytestmark = pytest.mark.usefixtures("x64")

ROWS = 12


@pytest.fixture(scope="module", params=[(2,), slow((3, 2, 2))], ids=["depth 1", "depth 3"])
def case(request):
    """Two views, one with gaps, and latents at random."""
    dims, rng = request.param, np.random.default_rng(0)

    def mapping(q, plus_linear):
        kernel = RBF(rng.uniform(1, 2, q), 1.2)
        kernel = kernel + Linear(np.ones(q)) if plus_linear else kernel
        return Mapping(kernel, rng.normal(size=(5, q)), Positive(rng.uniform(0.2, 0.4)))

    mappings = tuple(tuple(mapping(q, h) for _ in range(1 if h else 2)) for h, q in enumerate(dims))
    latents = tuple(
        Latents(rng.normal(size=(ROWS, q)), Positive(rng.uniform(0.1, 0.4, (ROWS, q))))
        for q in dims
    )
    whole, gapped = rng.normal(size=(2, ROWS, 3))
    gapped[rng.random(gapped.shape) < 0.2] = np.nan
    data = Data(
        (output_blocks(whole), output_blocks(gapped)), tuple((tuple(range(q)),) for q in dims[:-1])
    )
    model = Hierarchy(mappings, latents)

    compiled = jax.jit(
        lambda q, views, *own: minibatch_bound(mappings, q, Data(views, data.groups), *own)
    )

    def placed(rows):
        layers = jax.tree.map(lambda a: a[rows], [own.normals for own in latents])
        return EncodedBatch(layers, np.full(len(rows), ROWS / len(rows)))

    def estimate(inducing, rows, others):
        return compiled(inducing, take_rows(data, rows).views, placed(rows), placed(others))

    return model, data, estimate


def test_with_the_best_q_u_on_all_rows_and_on_average_over_minibatches_it_is_the_collapsed_bound(
    case,
):
    model, data, estimate = case
    best, every = optimal_posteriors(model, data), np.arange(ROWS)
    collapsed = float(jax.jit(lambda m: bound(m, data))(model))
    assert float(estimate(best, every, every)) == pytest.approx(collapsed, abs=1e-8, rel=0)
    for factor in (0.99, 1.01):
        assert estimate(jax.tree.map(lambda a, f=factor: a * f, best), every, every) < collapsed

    batches = np.random.default_rng(1).permutation(ROWS).reshape(3, -1)
    estimates = [float(estimate(best, *pair)) for pair in product(batches, repeat=2)]
    assert np.std(estimates) > 0.1
    assert np.mean(estimates) == pytest.approx(collapsed, abs=1e-8, rel=0)
