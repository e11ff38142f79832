import json
from functools import partial

import jax
import numpy as np
import pytest
from helpers import DATA
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

from deepwarp import DeepGPLVM
from deepwarp.kernels import RBF, Bias, Linear, Matern32, White
from deepwarp.models.collapsed.bound import Data, Hierarchy, Latents, bound, terms
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.mapping import JITTER, Mapping
from deepwarp.models.collapsed.new_rows import NewRowBound
from deepwarp.models.collapsed.optimisation import step_sizes
from deepwarp.models.collapsed.outputs import compress, output_blocks
from deepwarp.models.collapsed.posterior import (
    Decoder,
    export,
    level_marginals,
    marginals,
    propagate_moments,
)
from deepwarp.models.collapsed.priors import Dynamics, Timeline, smooth
from deepwarp.nn import Positive
from deepwarp.training.lbfgs import maximise
from deepwarp.training.terms import SumOfTerms, flatten

pytestmark = pytest.mark.usefixtures("x64")

GPY = json.loads((DATA / "gpy_bounds.json").read_text())


def value(model, data):
    return float(jax.jit(partial(bound, data=data))(model))


def rbf_matrix(kernel, a, b):
    """In NumPy, and with any leading axes."""
    gaps = (a[..., :, None, :] - b[..., None, :, :]) / kernel.lengthscale.value
    return kernel.variance.value * np.exp(-0.5 * np.sum(gaps**2, axis=-1))


def random_hierarchy(n_rows, dims, n_inducing, seed=0):
    rng = np.random.default_rng(seed)
    mappings = tuple(
        (Mapping(RBF(rng.uniform(1, 2, q), 1.2), rng.normal(size=(m, q)), Positive(0.3)),)
        for q, m in zip(dims, n_inducing, strict=True)
    )
    latents = tuple(
        Latents(rng.normal(size=(n_rows, q)), Positive(rng.uniform(0.1, 0.4, (n_rows, q))))
        for q in dims
    )
    y = rng.normal(size=(n_rows, 2))
    data = Data((output_blocks(y),), tuple((tuple(range(q)),) for q in dims[:-1]))
    return Hierarchy(mappings, latents), data, y


@pytest.mark.parametrize("case", GPY["bounds"])
def test_one_layer_equals_gpy(case):
    a, b, z, mean, variance = (np.array(GPY[k]) for k in ("a", "b", "z", "mean", "variance"))
    first, second = (RBF(lengthscale, 1.3) for lengthscale in GPY["lengthscales"])
    kernels, views = {
        "rbf": ([first], [a]),
        "linear+bias": ([Linear(GPY["lengthscales"][1], 0.4) + Bias(0.3)], [a]),
        "rbf+bias+white": ([first + Bias(0.3) + White(0.02)], [a]),
        "views": ([first, second], [a, b]),
        "gaps": ([first, second], [np.where(GPY["gaps"], np.nan, a), b]),
    }[case]
    mappings = tuple(
        Mapping(k, z, Positive(s)) for k, s in zip(kernels, GPY["noises"], strict=False)
    )
    model = Hierarchy((mappings,), (Latents(mean, Positive(variance)),))
    ours = value(model, Data(tuple(map(output_blocks, views)), ()))
    assert ours == pytest.approx(GPY["bounds"][case], rel=1e-6)


def test_deep_bound_equals_a_monte_carlo_estimate_of_eq_13():
    """Every variable of Q is drawn, and the log ratio of Eq. 12 is averaged."""
    model, data, y = random_hierarchy(6, (2, 2, 1), (4, 3, 3))
    rng, count = np.random.default_rng(1), 200_000

    def draw(q):
        return q.mean + np.sqrt(q.variance.value) * rng.standard_normal((count, *q.mean.shape))

    x = [draw(q) for q in model.latents]
    total = norm.logpdf(x[-1]).sum(axis=(1, 2))
    for q, drawn in zip(model.latents, x, strict=True):
        total -= norm.logpdf(drawn, q.mean, np.sqrt(q.variance.value)).sum(axis=(1, 2))
    for (mapping,), q, inputs, outputs in zip(
        model.mappings, model.latents, x, [y, *x], strict=False
    ):
        k, z, noise = mapping.kernel, mapping.inducing, mapping.noise.value
        kuu = rbf_matrix(k, z, z) + JITTER * k.variance.value * np.eye(len(z))
        # The best q(u) given the outputs, from kernel expectations that are themselves drawn.
        other = rbf_matrix(k, draw(q), z)
        inner = np.linalg.inv(kuu + np.einsum("sni,snj->ij", other, other) / count / noise)
        centre, covariance = kuu @ inner @ other.mean(axis=0).T @ outputs / noise, kuu @ inner @ kuu
        offset = multivariate_normal(cov=covariance).rvs((count, outputs.shape[-1]), rng)
        u = centre + offset.mT
        total += multivariate_normal(cov=kuu).logpdf(u.mT).sum(axis=1)
        total -= multivariate_normal(cov=covariance).logpdf(offset).sum(axis=1)
        kfu = rbf_matrix(k, inputs, z)
        a = kfu @ np.linalg.inv(kuu)
        std = np.sqrt(k.variance.value - np.sum(a * kfu, axis=-1, keepdims=True))
        f = a @ u + std * rng.standard_normal((count, 6, outputs.shape[-1]))
        total += norm.logpdf(outputs, f, np.sqrt(noise)).sum(axis=(1, 2))
    error = total.std() / np.sqrt(count)
    assert error < 0.1
    assert value(model, data) == pytest.approx(total.mean(), abs=4 * error)


def test_the_best_bound_lies_just_below_the_log_evidence():
    model, data, y = random_hierarchy(3, (1, 1), (6, 6))
    rng = np.random.default_rng(2)

    def covariance(mapping, x):
        return rbf_matrix(mapping.kernel, x, x) + mapping.noise.value * np.eye(3)

    (lower,), (upper,) = model.mappings
    z, normals = rng.standard_normal((2, 400_000, 3, 1))
    k = covariance(lower, np.linalg.cholesky(covariance(upper, z)) @ normals)
    log = (
        -0.5 * np.sum(y * np.linalg.solve(k, y), axis=(1, 2)) - np.linalg.slogdet(2 * np.pi * k)[1]
    )
    evidence = logsumexp(log) - np.log(len(log))

    def only_variational(m):
        mappings, *rest = step_sizes(m, data)
        return [[(0 * flatten(k), z, 0.0)] for ((k, z, _),) in mappings], rest

    objective = SumOfTerms(model, partial(terms, data=data), small=True)
    best = objective(
        flatten(maximise(lambda m: objective, model, only_variational, 500, 1e-6).model)
    )[0]
    assert value(model, data) + 2 < best < evidence
    # Other starts and 14 inducing points end here too. Independent normals alone would leave 0.7;
    # the rest comes from q(u) being independent of the latents.
    assert evidence - best == pytest.approx(1.91, abs=0.05)


def test_observed_inputs_at_the_inducing_points_give_the_exact_gp():
    """With X_1 all but fixed, r_X is the log density of an exact GP, for each group."""
    model, data, _ = random_hierarchy(7, (3,), (4,))
    inputs, mean = np.linspace(-4, 4, 7)[:, None], model.latents[0].mean
    model = model._replace(latents=(Latents(mean, Positive(np.full((7, 3), 1e-9))),))
    upper = tuple(Mapping(RBF([s], 1.2), inputs, Positive(s / 4)) for s in (0.8, 1.1))
    groups = ((0, 2), (1,))
    deep = model._replace(mappings=(*model.mappings, upper))
    gain = value(deep, Data(data.views, (groups,), inputs)) - value(model, data)
    expected = -norm.logpdf(mean).sum()
    for mapping, dims in zip(upper, groups, strict=True):
        k = rbf_matrix(mapping.kernel, inputs, inputs) + mapping.noise.value * np.eye(7)
        expected += multivariate_normal(cov=k).logpdf(mean[:, dims].T).sum()
    assert gain == pytest.approx(expected, abs=1e-3)


def test_wide_and_gappy_tables_equal_their_columns_one_by_one(monkeypatch):
    monkeypatch.setattr("deepwarp.models.collapsed.outputs.MAX_SETS", 3)
    model, _, _ = random_hierarchy(10, (2,), (4,))
    rng = np.random.default_rng(3)
    y = rng.normal(size=(10, 45))
    y[0] = np.nan
    y[rng.integers(1, 10, 5), np.arange(5)] = np.nan
    bound_data = [(columns, compress(block)) for columns, block in output_blocks(y)]
    assert [block.values.shape for _, block in bound_data] == [(1, 32, 32), (3, 32, 1), (3, 32, 1)]
    run = jax.jit(lambda block: bound(model, Data(([(None, block)],), ())))
    prior = run(output_blocks(np.full((10, 1), np.nan))[0][1])
    by_column = prior + sum(run(output_blocks(column[:, None])[0][1]) - prior for column in y.T)
    assert value(model, Data((bound_data,), ())) == pytest.approx(float(by_column), rel=1e-10)


TIMES, SEQUENCES = np.array([3.0, 0.5, 2, 2, 0, 1, 7, 4]), np.array([0, 1, 0, 0, 2, 1, 0, 3])
TIME_KERNEL = (Matern32(2.0) + White(0.05)).for_inputs(1)


def test_time_prior_equals_dense_formulas():
    sites = random_hierarchy(8, (2,), (3,))[0].latents[0].normals
    (mean, variance), kl = jax.jit(smooth)(TIME_KERNEL, sites, Timeline.of(TIMES, SEQUENCES))
    t = TIMES[:, None]
    k = np.asarray(TIME_KERNEL(t, t)) * (SEQUENCES[:, None] == SEQUENCES)
    new = Dynamics(TIME_KERNEL, sites, TIMES, SEQUENCES).at(np.array([2.5]), 0)
    reach = np.asarray(TIME_KERNEL(np.array([[2.5]]), t))[0] * (SEQUENCES == 0) @ np.linalg.inv(k)
    expected = 0
    for q in range(2):
        s = np.linalg.inv(np.linalg.inv(k) + np.diag(1 / sites.variance[:, q]))
        m = s @ (sites.mean / sites.variance)[:, q]
        np.testing.assert_allclose([mean[:, q], variance[:, q]], [m, np.diag(s)])
        at_new = reach @ m, 1.05 - reach @ (k - s) @ reach
        np.testing.assert_allclose([new.mean[0, q], new.variance[0, q]], at_new)
        ratio = np.linalg.solve(k, s)
        expected += np.trace(ratio) + m @ np.linalg.solve(k, m) - 8 - np.linalg.slogdet(ratio)[1]
    assert kl == pytest.approx(expected / 2)


def test_terms_give_the_bound_and_its_finite_differences():
    model, data, _ = random_hierarchy(8, (2, 2), (4, 3))
    model = model._replace(time_kernel=TIME_KERNEL)
    data = data._replace(timeline=Timeline.of(TIMES, SEQUENCES))
    objective, vector = SumOfTerms(model, partial(terms, data=data), small=True), flatten(model)
    total, gradient = objective(vector)
    assert total == pytest.approx(value(model, data), rel=1e-10)
    steps = 1e-5 * np.eye(len(vector))
    differences = [(objective(vector + h)[0] - objective(vector - h)[0]) / 2e-5 for h in steps]
    np.testing.assert_allclose(gradient, differences, atol=1e-5)
    assert flatten(step_sizes(model, data)).shape == vector.shape


def exported(model, data):
    layers = marginals(model, data)
    levels = export(model, data, layers, [np.arange(2)])
    return layers, levels, [[Decoder.of(link) for link in level] for level in levels]


def test_the_rows_own_bounds_add_up_to_the_bound():
    """With the exported q(u), the uncollapsed bound is the collapsed one."""
    model, data, y = random_hierarchy(6, (2,), (4,))
    y[1, 0] = np.nan
    data = data._replace(views=(output_blocks(y),))
    (q,), ((link,),), decoders = exported(model, data)
    rows = NewRowBound(decoders, y, 1.0)(np.hstack([q.mean, np.log(q.variance)]), np.arange(6))[0]
    assert rows.sum() - link.layer.kl() == pytest.approx(value(model, data), rel=1e-9)


def test_a_deep_row_bound_matches_monte_carlo_and_finite_differences():
    model, data, y = random_hierarchy(6, (2, 2), (4, 4))
    layers, levels, decoders = exported(model, data)
    mean, variance = (np.hstack(part) for part in zip(*layers, strict=True))
    bounds = partial(NewRowBound(decoders, y, 1.5), rows=np.arange(6))
    point = np.hstack([mean, np.log(variance)])
    values, gradient = bounds(point)
    differences = [(bounds(point + h)[0] - bounds(point - h)[0]) / 2e-5 for h in 1e-5 * np.eye(8)]
    np.testing.assert_allclose(gradient.T, differences, atol=1e-5)

    x = norm(mean[0], np.sqrt(variance[0])).rvs((100_000, 4), random_state=0)
    total = norm.logpdf(x[:, 2:], 0, 1.5**0.5).sum(1) + norm.entropy(0, variance[0] ** 0.5).sum()
    for level, inputs, outputs in zip(levels, (x[:, :2], x[:, 2:]), (y[0], x[:, :2]), strict=True):
        f, spread = level_marginals(level, inputs)
        total += np.sum(norm.logpdf(outputs, f, 0.3**0.5) - spread / 0.6, axis=1)
    assert values[0] == pytest.approx(total.mean(), abs=4 * total.std() / np.sqrt(len(x)))

    f, spread = level_marginals(levels[0], x[:, :2])
    moments = propagate_moments(decoders[:1], Normals(mean[:1, :2], variance[:1, :2]), noise=True)
    drawn = [f.mean(axis=0)], [f.var(axis=0) + spread.mean(axis=0) + 0.3]
    np.testing.assert_allclose(moments, drawn, atol=0.005)


def test_the_estimator_reports_the_plain_bound_in_the_units_of_the_data(monkeypatch):
    from deepwarp.inference.collapsed import fit as collapsed_fit

    seen, sort = [], collapsed_fit.sort_by_relevance
    monkeypatch.setattr(
        collapsed_fit, "sort_by_relevance", lambda *a: seen.append(sort(*a)) or seen[0]
    )
    y = (
        50 * random_hierarchy(30, (2,), (4,))[2] @ np.ones((2, 3))
        + np.arange(90).reshape(30, 3) % 7
    )
    # So high a floor, after so few iterations, leaves a large penalty.
    model = DeepGPLVM((2, 2), n_inducing=8, min_snr=1e9, max_iter=2, random_state=0)
    with pytest.warns(Warning):
        model.fit(y)
    plain = value(*seen[0][:2])
    assert model.lower_bound_ == pytest.approx(plain - 30 * np.log(y.std(axis=0)).sum())
