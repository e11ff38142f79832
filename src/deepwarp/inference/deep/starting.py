"""What a deep GP takes over from the exact GPs that were fitted before it."""

import equinox as eqx
import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.flows.inputs import PrincipalComponents, warp_inputs
from deepwarp.core.likelihoods import Likelihood
from deepwarp.core.quadrature import sobol_normals
from deepwarp.inference.base import Job
from deepwarp.models.dsvi.model import DeepGP
from deepwarp.predictive.transformed import TransformedGP
from deepwarp.runtime.backend import on_numpy

# A deep GP takes over this share of the exact GP's log lengthscales, and at most so much.
_TRUST, _FARTHEST = 0.5, 1.0
_CHANCE = 1.0  # Log lengthscales differ by so much even between inputs that matter alike.


def from_shallow(model: DeepGP, job: Job) -> DeepGP:
    """Start the lengthscales of each layer that passes the inputs on from the exact GP's."""
    n_inputs, gps = job.dataset.sample.x.shape[1], (candidate.gp for candidate in job.shallow)
    exact = (gp.model for gp in gps if isinstance(gp, TransformedGP))
    unrotated = (m for m in exact if not any(isinstance(f, PrincipalComponents) for f in m.flows))
    if (shallow := next(unrotated, None)) is None or not job.spec.is_usual:
        return model
    width = warp_inputs(shallow.flows, shallow.x[:1]).shape[1]
    with on_numpy():
        log = -0.5 * np.log(shallow.covariance.ard_weights(width)[:n_inputs])
    apart = log - np.median(log)
    change = np.clip(_TRUST * (apart - np.clip(apart, -_CHANCE, _CHANCE)), -_FARTHEST, _FARTHEST)
    for depth, layer in enumerate(model.layers):
        if layer.n_inputs < n_inputs:
            break
        if (lengthscale := getattr(layer.kernel, "lengthscale", None)) is not None:
            moved = lengthscale.log + np.pad(change, (0, layer.n_inputs - n_inputs))
            model = eqx.tree_at(lambda m: m.layers[depth].kernel.lengthscale.log, model, moved)  # noqa: B023
    return model


def noise_draws(job: Job, likelihood: Likelihood, count: int) -> Floats | None:
    """Draw standard normals for the log variance of varying noise, the same for all members."""
    if not likelihood.gps:
        return None
    rng = np.random.default_rng([job.seed, 5])
    return rng.permutation(sobol_normals(count, 1, rng)[:, 0])
