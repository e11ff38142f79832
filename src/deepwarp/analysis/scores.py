"""How good a predictive distribution is, and a linear model to hold it against."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import norm
from sklearn.linear_model import BayesianRidge

from deepwarp.core.quadrature import Floats
from deepwarp.estimators.distribution import PredictiveDistribution
from deepwarp.estimators.marginals import Marginals
from deepwarp.estimators.mixture import Mixture
from deepwarp.estimators.scaling import Scaling


class Scores(NamedTuple):
    """Means over the rows, in the target's units. `coverage` is that of the 95% intervals."""

    nll: float
    rmse: float
    crps: float
    coverage: float
    rows: int


def score(distribution: PredictiveDistribution, y: Any) -> Scores:
    y = np.asarray(y, np.float64)
    level = distribution.cdf(y)
    return Scores(
        nll=float(-distribution.logpdf(y).mean()),
        rmse=float(norm(distribution.mean() - y) / np.sqrt(len(y))),
        crps=float(distribution.crps(y).mean()),
        coverage=float(np.mean(np.abs(level - 0.5) <= 0.475)),
        rows=len(y),
    )


def linear_baseline(x: Floats, y: Floats, x_new: Floats) -> PredictiveDistribution:
    """The predictions of Bayesian linear regression."""
    x_scaling, y_scaling = Scaling.of(x), Scaling.of(y)
    line = BayesianRidge().fit(x_scaling.apply(x), y_scaling.apply(y))

    def marginals(rows: Floats) -> Marginals:
        mean, std = line.predict(rows, return_std=True)
        return Marginals(Mixture(np.ones(1), mean[:, None], std[:, None]), None, None)

    return PredictiveDistribution(marginals, x_scaling.apply(x_new), y_scaling)
