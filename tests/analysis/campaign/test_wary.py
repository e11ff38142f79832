import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import multivariate_normal, qmc

from deepwarp import DeepGPRegressor
from deepwarp.data.columns.encoding import Rows
from deepwarp.estimators.supervised import fitted_of
from deepwarp.inference.exact.wary import wary
from deepwarp.models.exact import evidence
from deepwarp.models.exact.kernel import Kernel
from deepwarp.models.exact.newton import summit
from deepwarp.models.exact.priors import Bumpy
from deepwarp.runtime.namespace import on_numpy

X = qmc.Sobol(2, rng=0).random(32)
Y = np.sin(5 * X[:, 0]) + X[:, 1] + np.random.default_rng(0).normal(0, 0.05, 32)


def test_the_summit_is_the_one_that_scipy_finds():
    prior, rows = Bumpy.over(np.ones(2)), evidence.Rows(X, Y, np.ones(32), np.ones(32))
    density = multivariate_normal(prior.mean, np.linalg.inv(prior.precision))
    kernel = Kernel("matern52", np.arange(2), np.ones(2, bool), prior.mean)

    def depth(log):
        return -evidence.Evidence(kernel._replace(log=log), rows).value - density.logpdf(log)

    with on_numpy():
        top, _ = summit(evidence.Evidence(kernel, rows), prior, 30)
        assert depth(top.kernel.log) == pytest.approx(minimize(depth, prior.mean).fun, abs=0.2)


@pytest.mark.parametrize("noise", ["auto", 0])
def test_it_agrees_at_the_rows_and_doubts_a_trend_far_from_them(noise):
    fitted = fitted_of(DeepGPRegressor(n_members=0, noise=noise).fit(X, X @ [3, 1] + 0.01 * Y))
    near, far = (
        [own.distribution(Rows.of(x), noise=False) for own in (fitted, wary(fitted, np.full(2, 9)))]
        for x in (X, np.array([[9.0, 9]]))
    )
    np.testing.assert_allclose(near[1].mean(), near[0].mean(), atol=0.02 if noise else 1e-4)
    assert far[1].std() > 2 * far[0].std()
