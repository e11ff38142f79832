"""A new kernel, likelihood or move is one class and one row, and reaches the default."""

import numpy as np
import pytest
from scipy import stats

from deepwarp import DeepGPRegressor
from deepwarp.core.kernels import KERNELS, ARDKernel
from deepwarp.core.likelihoods import LIKELIHOODS
from deepwarp.core.likelihoods.noise import Additive
from deepwarp.core.parameters import Positive
from deepwarp.core.quadrature import gauss_hermite
from deepwarp.inference.exact import moves
from deepwarp.runtime.backend import xp

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (150, 1))


class Quadratic(ARDKernel):
    def __call__(self, a, b):
        return self.variance.value * (1 + self._scaled(a) @ self._scaled(b).T) ** 2

    def diagonal(self, a):
        return self.variance.value * (1 + xp.sum(self._scaled(a) ** 2, axis=1)) ** 2


def test_a_new_kernel(monkeypatch):
    monkeypatch.setitem(KERNELS, "quadratic", Quadratic)
    y = 2 * X[:, 0] ** 2 - X[:, 0] + RNG.normal(0, 0.01, 150)
    model = DeepGPRegressor(kernel="quadratic", target_warp=None, input_warp=None).fit(X, y)
    assert model.members_.kernel[0].startswith("Quadratic(x0: ")
    assert model.predict([[10.0]]) == pytest.approx(190, rel=0.02)


class Laplace(Additive):
    variance: Positive
    is_heavy_tailed = True

    def __init__(self):
        self.variance = Positive(0.05)

    @property
    def noise_variance(self):
        return self.variance.value

    def log_density(self, square):
        return -xp.sqrt(2 * square / self.variance.value) - xp.log(2 * self.variance.value) / 2

    def normal_score(self, noise):
        raise NotImplementedError("Only censored targets under a deep GP need this.")

    def gaussian_components(self):
        nodes, weights = gauss_hermite(12)
        return self.variance.value * stats.expon.isf(stats.norm.sf(nodes)), weights


def test_a_new_likelihood(monkeypatch):
    monkeypatch.setitem(LIKELIHOODS, "laplace", Laplace)
    model = DeepGPRegressor(likelihood="laplace").fit(X, X[:, 0] + RNG.laplace(0, 0.3, 150))
    median, upper, far = model.predict_dist([[0.0]]).ppf([[0.5], [0.75], [0.99]])[:, 0]
    # This ratio is 5.6 under a Laplace distribution, and 3.4 under a normal one.
    assert (far - median) / (upper - median) == pytest.approx(5.6, rel=0.12)
    assert set(model.members_.model) == {"exact GP"}


def test_a_new_move(monkeypatch):
    def quadratic_kernel(state):
        found = state.best.specification
        covariance = found.covariance.replace(kernel=Quadratic().for_inputs(1), basis=())
        yield found._replace(covariance=covariance, prior=type(found.prior)(covariance))

    move = moves.Move("quadratic kernel", quadratic_kernel, moves.Stage.STRUCTURE)
    monkeypatch.setattr(moves, "MOVES", [*moves.MOVES, move])
    model = DeepGPRegressor().fit(X[:30], X[:30, 0] ** 2 + RNG.normal(0, 0.02, 30))
    assert model.members_.kernel[0].startswith("Quadratic")
