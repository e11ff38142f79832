"""What a deep GP takes over from the exact GPs that were fitted before it."""

import equinox as eqx
import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.likelihoods import Likelihood
from deepwarp.core.quadrature import sobol_normals
from deepwarp.inference.base import Job
from deepwarp.models.dsvi.model import DeepGP
from deepwarp.predictive.transformed import TransformedGP

_TRUST, _FARTHEST = 0.5, 1.0  # in the shallow fit's log lengthscales, and the limit on the change
_CHANCE = 1.0  # by so much they differ even between inputs that matter alike


def from_shallow(model: DeepGP, job: Job) -> DeepGP:
    """Each layer that sees the inputs side by side starts by knowing which of them matter."""
    gps = [c.posterior for c in job.shallow if isinstance(c.posterior, TransformedGP)]
    n_inputs = job.dataset.sample.x.shape[1]
    gp = next((gp for gp in gps if gp.model.keeps_inputs), None)
    if gp is None or not job.spec.is_usual:
        return model
    log = -0.5 * np.log(gp.model.kernel.reach[:n_inputs])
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
    """Standard normals for the log variance of varying noise, the same for all members."""
    if not likelihood.gps:
        return None
    rng = np.random.default_rng([job.seed, 5])
    return rng.permutation(sobol_normals(count, 1, rng)[:, 0])
