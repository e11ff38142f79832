import numpy as np
import pytest
from scipy import stats

from deepwarp.models.exact.censoring import log_evidence, stand_ins

X = np.array([0.0, 0.5, 3.0, 1.0, 1.3, 2.2])
COVARIANCE = np.exp(-0.5 * np.subtract.outer(X, X) ** 2) + 0.05 * np.eye(6)
Y, SIDE = np.array([0.4, 0.1, 0.8, 0.0, 0.0, 1.0]), np.array([0, 0, 0, -1, -1, 1.0])


def given(y, added, rows):
    """The mean and covariance of the censored rows, once these have been read."""
    own = COVARIANCE[rows][:, rows] + np.diag(added[rows])
    gain = np.linalg.solve(own, COVARIANCE[rows, 3:]).T
    return gain @ y[rows], COVARIANCE[3:, 3:] - gain @ COVARIANCE[rows, 3:]


@pytest.fixture(scope="module")
def beyond():
    """The draws of the censored rows that lie beyond their bounds, and their share."""
    draws = np.random.default_rng(0).multivariate_normal(*given(Y, 0 * Y, slice(3)), 10**6)
    kept = (SIDE[3:] * (draws - Y[3:]) > 0).all(axis=1)
    return draws[kept], kept.mean()


def test_stand_ins_give_the_moments_of_the_truncated_normal(beyond):
    y, added = stand_ins(COVARIANCE, Y, SIDE)
    mean, covariance = given(y, added, slice(6))
    np.testing.assert_array_equal([y[:3], added[:3]], [Y[:3], np.zeros(3)])
    np.testing.assert_allclose(mean, beyond[0].mean(axis=0), atol=0.01)
    np.testing.assert_allclose(np.diag(covariance) ** 0.5, beyond[0].std(axis=0), rtol=0.05)


def test_a_certain_row_leaves_no_room_inside_its_bound():
    mean, covariance = given(*stand_ins(COVARIANCE, Y, SIDE, True), slice(6))
    assert (SIDE[3:] * (mean - Y[3:]) > 3.9 * np.diag(covariance) ** 0.5).all()


def test_the_evidence_is_a_density_times_the_chance_beyond_the_bounds(beyond):
    root, rng = np.linalg.cholesky(COVARIANCE), np.random.default_rng(0)
    density = stats.multivariate_normal(cov=COVARIANCE[:3, :3]).pdf(Y[:3])
    found = np.exp([log_evidence(root, Y, SIDE, rng) for _ in range(300)])
    assert found.mean() == pytest.approx(density * beyond[1], rel=0.04)
    plain = stats.multivariate_normal(cov=COVARIANCE).logpdf(Y)
    assert log_evidence(root, Y, 0 * SIDE, rng) == pytest.approx(plain)
