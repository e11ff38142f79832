"""Calibrate the classes' probit GPs together, and add a forest if left-out rows favour it."""

import numpy as np
from scipy.optimize import minimize

from deepwarp.arrays import Floats
from deepwarp.core.flows.inputs import warp_inputs
from deepwarp.data.dataset import FEW_DISTINCT_INPUTS, group_ids, rounded
from deepwarp.data.observations import Observations
from deepwarp.inference.base import Job
from deepwarp.inference.validation import improves
from deepwarp.models.forest import fit_forest
from deepwarp.predictive.classes import KnownInputs, LogarithmicPool, OneVsRest
from deepwarp.predictive.members import loo_posterior
from deepwarp.predictive.posterior import Ensemble
from deepwarp.training import jobs

# The exponents have these prior means, of the GPs alone and with a forest, and this deviation.
_ALONE, _WITH_FOREST, _EXPONENT_STD = (1.0,), (0.6, 0.4), 0.3
_CONCENTRATIONS = np.geomspace(0.1, 1000, 17)


def combine(gates: tuple[Ensemble, ...], rows: Observations, job: Job) -> OneVsRest:
    """Every probability that is scored here was predicted without any row of the same inputs."""
    frequencies, group = job.configuration.task.class_frequencies, group_ids(rounded(rows.x))
    assert frequencies is not None
    first = np.unique(group, return_index=True)[1]
    # A calibration on the rows of known groups would not hold for new groups.
    if len(first) <= FEW_DISTINCT_INPUTS or "groups" in job.configuration.task.roles:
        return OneVsRest(gates)
    x, counts = rows.x[first], np.zeros((len(first), len(frequencies)))
    np.add.at(counts, (group, rows.y[:, 0].astype(int)), rows.weights)
    of_gps = OneVsRest(tuple(map(loo_posterior, gates))).classifier()(first[:, None].astype(float))
    base, seen = LogarithmicPool(frequencies / frequencies.sum(), np.ones(1)), counts > 0
    pool, left_out = _fit_pool(base, base.log_ratios(of_gps, None), counts, _ALONE)
    if job.configuration.may_deepen:
        flows = job.layout.flows
        forest, of_forest = fit_forest(warp_inputs(flows, x), counts, jobs.raise_if_cancelled)
        both, pooled = _fit_pool(base, base.log_ratios(of_gps, of_forest), counts, _WITH_FOREST)
        if improves(np.log(pooled[seen]), np.log(left_out[seen]), counts[seen]):
            pool, left_out = both._replace(forest=forest, flows=flows), pooled
    return OneVsRest(gates, pool, _known_inputs(x, counts, left_out))


def _fit_pool(
    pool: LogarithmicPool, log_ratios: Floats, counts: Floats, prior: tuple[float, ...]
) -> tuple[LogarithmicPool, Floats]:
    """Return the pool with its most probable exponents, and its probabilities."""

    def loss(exponents: Floats) -> tuple[float, Floats]:
        p = np.maximum(pool._replace(exponents=exponents).pooled(log_ratios), 1e-300)
        z, errors = (exponents - prior) / _EXPONENT_STD, counts.sum(1, keepdims=True) * p - counts
        gradient = np.einsum("rk,rkm->m", errors, log_ratios) + z / _EXPONENT_STD
        return float(0.5 * z @ z - np.vdot(counts, np.log(p))), gradient

    pool = pool._replace(
        exponents=minimize(loss, prior, jac=True, bounds=[(0, None)] * len(prior)).x
    )
    return pool, np.maximum(pool.pooled(log_ratios), 1e-300)


def _known_inputs(x: Floats, counts: Floats, left_out: Floats) -> KnownInputs | None:
    """Give each input its own probabilities, under a Dirichlet prior around the `left_out` ones.

    The concentration is chosen by leaving out one row at a time, among inputs that have others.
    """
    totals = counts.sum(axis=1, keepdims=True)
    recurs = (counts > 0) & (totals > np.minimum(counts, 1))
    if not recurs.any():
        return None
    weight, expected = counts[recurs], left_out[recurs]
    same, others = ((a - np.minimum(counts, 1))[recurs] for a in (counts, totals))
    strengths = _CONCENTRATIONS[:, None]
    scores = np.log((same + strengths * expected) / (others + strengths))
    best = np.argmax(scores @ weight)
    if not improves(scores[best], np.log(expected), weight):
        return None
    posterior = counts + _CONCENTRATIONS[best] * left_out
    return KnownInputs(x, posterior / posterior.sum(axis=1, keepdims=True))
