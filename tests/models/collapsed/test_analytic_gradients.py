"""The written-out gradients against JAX's, and filled gaps against gaps that are integrated out."""

from functools import partial

import numpy as np
import pytest
from scipy.optimize import minimize

from deepwarp.kernels import RBF, Bias, Linear
from deepwarp.models.collapsed import new_rows as row_bounds
from deepwarp.models.collapsed.analytic import AnalyticBound, has_analytic_gradient
from deepwarp.models.collapsed.bound import Data, Hierarchy, Latents, terms
from deepwarp.models.collapsed.mapping import Mapping
from deepwarp.models.collapsed.outputs import compress, impute_block, output_blocks, reweight
from deepwarp.models.collapsed.posterior import Decoder, export, marginals
from deepwarp.nn import Positive
from deepwarp.training.terms import SumOfTerms, flatten, positions

pytestmark = pytest.mark.usefixtures("x64")

BUMP, PLANE = RBF([0.9, 1.4, 2.0], 1.3), Linear([2.0, 1.0, 1.5], 0.4)


def model_of(*kernels, n_rows=20, variance=0.3):
    rng = np.random.default_rng(0)
    mappings = tuple(Mapping(k, rng.normal(size=(6, 3)), Positive(0.4)) for k in kernels)
    spread = Positive(variance * rng.uniform(0.3, 1, (n_rows, 3)))
    return Hierarchy((mappings,), (Latents(rng.normal(size=(n_rows, 3)), spread),))


def table(width, gaps=0.0, n_rows=20):
    rng = np.random.default_rng(width)
    return np.where(rng.random((n_rows, width)) < gaps, np.nan, rng.normal(size=(n_rows, width)))


def filled_in(model, y):
    ((columns, block),) = output_blocks(y, may_impute=True)
    return columns, impute_block(model.mappings[0][0], model.latents[0].normals, block)


def quick(model, *views):
    return AnalyticBound(positions(model), Data(views, ()))(flatten(model))[0]


def test_the_analytic_bound_and_gradient_are_those_of_jax():
    model, wide, absent = model_of(BUMP + PLANE, BUMP, BUMP + PLANE), table(50, 0.1), table(5)
    wide[3], absent[:4] = np.nan, np.nan
    columns, block = filled_in(model, wide)
    views = (
        [(columns, reweight(compress(block), 0.7))],
        output_blocks(absent),
        output_blocks(table(4, 0.3)),
    )
    data, vector = Data(views, ()), flatten(model)
    assert has_analytic_gradient(model, data)
    ours = AnalyticBound(positions(model), data)(vector)
    theirs = SumOfTerms(model, partial(terms, data=data), small=True)(vector)
    assert ours[0] == pytest.approx(theirs[0], rel=1e-10)
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-7)


def test_a_parameter_beyond_its_limit_is_read_as_the_model_reads_it():
    model = model_of(BUMP + Linear(np.exp([20.0, 20, 20]), np.exp(40.0)))
    data = Data((output_blocks(table(4)),), ())
    ours = AnalyticBound(positions(model), data)(flatten(model))
    theirs = SumOfTerms(model, partial(terms, data=data), small=True)(flatten(model))
    np.testing.assert_allclose(np.r_[ours], np.r_[theirs], atol=1e-7)


@pytest.mark.parametrize("kernel", [PLANE, BUMP + Bias(), BUMP + BUMP, RBF([1.0], columns=[1])])
def test_other_kernels_are_left_to_jax(kernel):
    assert not has_analytic_gradient(model_of(kernel), Data((output_blocks(table(4)),), ()))


def test_a_weight_multiplies_a_term():
    model = model_of(BUMP + PLANE)
    columns, block = filled_in(model, table(50, 0.1))
    none, half, whole = (quick(model, [(columns, reweight(block, w))]) for w in (0, 0.5, 1))
    assert half == pytest.approx(0.5 * (none + whole)) and none > whole + 100


def test_filled_gaps_give_a_bound_just_below_that_of_gaps_integrated_out():
    model, y = model_of(BUMP + PLANE, n_rows=60, variance=1e-3), table(40, 0.05, n_rows=60)
    z = model.latents[0].mean[
        :40
    ]  # so many leave next to no variance, which a filled cell pays for
    model = model._replace(mappings=((Mapping(RBF([2.0] * 3), z, Positive(0.4)),),))
    exact, ours = quick(model, output_blocks(y)), quick(model, [filled_in(model, y)])
    assert 0 < exact - ours < 0.02 * np.isnan(y).sum()


def test_no_other_filling_has_a_higher_bound():
    model, y = model_of(BUMP + PLANE), table(24, 0.1)
    (columns, block), gaps = filled_in(model, y), np.nonzero(np.isnan(y))

    def loss(change):
        values, (count, variance) = block.values.copy(), block.latent_cells
        values[0][gaps] += change[1:]
        latent_cells = block.latent_cells._make([count, variance * np.exp(change[0])])
        return -quick(model, [(columns, block._replace(values=values, latent_cells=latent_cells))])

    best = minimize(loss, np.full(1 + len(gaps[0]), 0.2), method="L-BFGS-B")
    np.testing.assert_allclose(best.x, 0, atol=0.01)


@pytest.mark.parametrize("gaps", [0, 0.3, 0.8])
def test_analytic_row_bounds_are_those_of_jax(gaps, monkeypatch):
    model, data = model_of(BUMP + PLANE), Data((output_blocks(table(5, 0.2)),), ())
    (x,) = marginals(model, data)
    decoders = [[Decoder.of(link)] for (link,) in export(model, data, [x], [np.arange(5)])]
    rows = np.array([7, 7, 0, 19])
    point = np.hstack([x.mean, np.log(x.variance)])[:4]
    ours = row_bounds.NewRowBound(decoders, table(5, gaps), 1.0)(point, rows)
    monkeypatch.setattr(row_bounds, "analytic_terms", lambda kernel: [])
    theirs = row_bounds.NewRowBound(decoders, table(5, gaps), 1.0)(point, rows)
    np.testing.assert_allclose(np.c_[ours], np.c_[theirs], atol=1e-9)
