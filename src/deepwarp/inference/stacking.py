"""How much say each member gets, from how well it predicts rows that are left out."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import PyTree
from scipy.special import softmax

from deepwarp.arrays import Floats
from deepwarp.core.layer import Layer
from deepwarp.core.likelihoods import Components, Likelihood
from deepwarp.core.quadrature import even_normals
from deepwarp.data.readings import Readings
from deepwarp.inference.base import Family, Job
from deepwarp.predictive.gps import GP
from deepwarp.predictive.posterior import Ensemble, Member

WORST = -50.0  # log density of a row; only an outlier has less
# A lead of so many nats a row multiplies a weight by e, and a family keeps at least so much.
# Between the rows of a known noise, a little of a worse model does more harm.
_NOISY, _INTERPOLATING = (0.25, 0.02), (0.2, 0.005)


def stacked(families: Sequence[Family], job: Job) -> Ensemble:
    """Scores are rough, and a blend of near equals beats each of them, so the weights are soft."""
    if len(families) == 1:
        members = families[0].members
        return Ensemble(tuple(Member(member, 1 / len(members)) for member in members))
    temperature, least = _INTERPOLATING if job.spec.interpolates else _NOISY
    scores = [np.nan_to_num(family.left_out(), nan=WORST) for family in families]
    shares = softmax([each.mean() / temperature for each in scores])
    low = shares < least
    shares = np.where(low, least, shares * (1 - least * low.sum()) / shares[~low].sum())
    in_units = job.dataset.log_jacobian / job.dataset.total
    return Ensemble(
        tuple(
            Member(member, float(share / len(each)), float(score - in_units))
            for family, share, each in zip(families, shares, scores, strict=True)
            for member, score in zip(family.members, each, strict=True)
        )
    )


def left_out_score(member: GP, f: Components, rows: Readings) -> float:
    """The mean log density of the rows under `f`, or their chance to lie beyond their bound."""
    if rows.std is not None:
        f = f._replace(variance=f.variance + rows.std**2)
    marginals, y, side = member.observed(f, noise=rows.std is None), rows.y[:, 0], rows.sides[:, 0]
    log = marginals.logpdf(y)
    if side.any():
        beyond = np.where(side > 0, marginals.at_least(y), marginals.cdf(y))
        log = np.where(side == 0, log, np.log(np.maximum(beyond, 1e-300)))
    return float(np.average(np.maximum(log, WORST), weights=rows.weights))


def n_parameters(layers: Sequence[Layer], others: PyTree) -> float:
    """The effective number in these layers' q(u) and kernels, and in some point estimates."""
    learned = sum(layer.q_mean.size - np.sum(np.tril(layer.q_root) ** 2) for layer in layers)
    # A point estimate counts half, as ARD leaves many with nothing to do.
    tuned = jax.tree.leaves(([layer.kernel for layer in layers], others))
    return float(learned + 0.5 * sum(leaf.size for leaf in tuned))


def noise_draws(job: Job, likelihood: Likelihood) -> Floats | None:
    """Standard normals for the log variance of varying noise, the same for all members."""
    if not likelihood.gps:
        return None
    rng = np.random.default_rng([job.seed, 5])
    return rng.permutation(even_normals(job.spec.n_predict_samples, 1, rng)[:, 0])
