"""What a deep GP takes over from the exact GPs that were fitted before it."""

import equinox as eqx
import numpy as np

from deepwarp.arrays import Floats, RandomStream
from deepwarp.core.flows.inputs import PrincipalComponents, warp_inputs
from deepwarp.core.likelihoods import Likelihood
from deepwarp.core.quadrature import sobol_normals
from deepwarp.inference.base import Job
from deepwarp.models.dsvi.model import DeepGP
from deepwarp.predictive.warped import WarpedGP
from deepwarp.runtime.backend import on_numpy

# A deep GP takes over this share of the exact GP's centred log lengthscales, up to this limit.
_SHRINKAGE, _MAX_SHIFT = 0.5, 1.0
_SOFT_THRESHOLD = 1.0  # Log lengthscales differ by this much even between inputs that matter alike.


def from_shallow(model: DeepGP, job: Job) -> DeepGP:
    """Start the lengthscales of each layer that passes the inputs on from the exact GP's."""
    n_inputs, gps = (
        job.dataset.sample.x.shape[1],
        (candidate.gp for candidate in job.exact_candidates),
    )
    exact = (gp.model for gp in gps if isinstance(gp, WarpedGP))
    unrotated = (m for m in exact if not any(isinstance(f, PrincipalComponents) for f in m.flows))
    if (shallow := next(unrotated, None)) is None or not job.spec.has_default_architecture:
        return model
    width = warp_inputs(shallow.flows, shallow.x[:1]).shape[1]
    with on_numpy():
        log = -0.5 * np.log(shallow.covariance.ard_weights(width)[:n_inputs])
    centred = log - np.median(log)
    change = np.clip(
        _SHRINKAGE * (centred - np.clip(centred, -_SOFT_THRESHOLD, _SOFT_THRESHOLD)),
        -_MAX_SHIFT,
        _MAX_SHIFT,
    )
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
    rng = np.random.default_rng([job.seed, RandomStream.NOISE])
    return rng.permutation(sobol_normals(count, 1, rng)[:, 0])
