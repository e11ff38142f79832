"""How much say the deep GPs and the exact one get, from how well they predict rows left out."""

import jax
import numpy as np
from scipy.special import softmax

from deepwarp.arrays import Floats
from deepwarp.core.likelihoods import parts
from deepwarp.core.marginals.continuous import Marginals
from deepwarp.data.copies import Merged
from deepwarp.models.dsvi.exact import ExactPosterior
from deepwarp.models.dsvi.model import DeepGP
from deepwarp.models.dsvi.predict import components
from deepwarp.predictive.posterior import Member, left_out_components, noisy_mixture

_TEMPERATURE = 0.25  # a lead of this many nats a row multiplies a weight by e
_LEAST_WEIGHT = 0.02
# With fewer rows than enough, the deep GP's score flatters it: this, over the rows, in log odds.
_DOUBT, _ENOUGH = 30, 100
_WORST = -1e3  # log density; only an outlier has less


def weighed(members: list[Member], rows: Merged, noise_draws: Floats | None) -> list[Member]:
    """Weights from estimates of each member's log density on new rows. The exact GP is the last.

    These are rough, and a blend of near equals beats each of them, so the weights are soft.
    """
    *deep, shallow = members
    count = max(rows.weight.sum(), len(rows.weight))
    scores = [
        np.mean([_score(m, rows, noise_draws) - _n_parameters(m) / count for m in own])
        for own in (deep, [shallow])
    ]
    scores[0] -= _TEMPERATURE * max(_DOUBT / count - _DOUBT / _ENOUGH, 0)
    share = float(
        np.clip(softmax(np.divide(scores, _TEMPERATURE))[0], _LEAST_WEIGHT, 1 - _LEAST_WEIGHT)
    )
    return [
        *(m._replace(weight=share / len(deep)) for m in deep),
        shallow._replace(weight=1 - share),
    ]


def _score(member: Member, rows: Merged, noise_draws: Floats | None) -> float:
    """On the training rows, which the exact GP leaves out in turn."""
    (x, y, (_, side, _)), model = rows.data, member.model
    if isinstance(model, DeepGP):
        assert member.draws is not None
        found = components(model, member.draws)(x)
    else:
        assert isinstance(model, ExactPosterior)
        found = left_out_components(model, rows.held_out)
    marginals = Marginals(*noisy_mixture(found, model.likelihood, noise_draws), None)
    scores = marginals.logpdf(y)
    if side is not None:
        beyond = np.abs((side > 0) - marginals.cdf(y))
        scores = np.where(side == 0, scores, np.log(np.maximum(beyond, 1e-300)))
    return float(np.average(np.maximum(scores, _WORST), weights=rows.weight))


def _n_parameters(member: Member) -> float:
    """The effective number that have seen the rows which `_score` is on."""
    model, of_noise = member.model, parts(member.model.likelihood)[1]
    layers = model.gps if isinstance(model, DeepGP) else () if of_noise is None else (of_noise,)
    learned = sum(layer.q_mean.size - np.sum(np.tril(layer.q_root) ** 2) for layer in layers)
    # A point estimate counts half, as ARD leaves many with nothing to do.
    tuned = [layer.kernel for layer in layers], getattr(model, "flows", None)
    leaves = jax.tree.leaves((tuned, getattr(model, "kernel", None)))
    return float(learned + 0.5 * sum(leaf.size for leaf in leaves))
