"""A `DeepGP` for `model_` and for the figures of layers, whatever kind of model was fitted."""

from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.kernels import as_kernel
from deepwarp.core.layer import Layer
from deepwarp.core.likelihoods import Gaussian, Likelihood, Softmax
from deepwarp.data.files.tables import spread
from deepwarp.models.dsvi.model import DeepGP
from deepwarp.models.dsvi.predict import fixed_draws
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.gps import InterpolatingGP, SparseGP
from deepwarp.predictive.hurdles import OneVsRest
from deepwarp.predictive.transformed import TransformedGP
from deepwarp.runtime.compiling import numerics

_POINTS, _JITTER = 256, 1e-6


def first_deep_gp(fitted: Fitted) -> SparseGP:
    """Without any, one sparse layer that passes through the first exact GP's predictions."""
    match next((leaf for leaf in fitted.leaves if leaf.is_deep), fitted.leaves[0]).gp:
        case SparseGP() as gp:
            return gp
        case InterpolatingGP() as gp:
            return gp.sparse()
    with numerics():
        model = jax.device_get(_one_layer(fitted))
    return SparseGP(model, fixed_draws(model, 1, 0))


def _one_layer(fitted: Fitted) -> DeepGP:
    gp, whole = cast(TransformedGP, fitted.leaves[0].gp), fitted.posterior.members[0].posterior
    z = np.unique(gp.model.x, axis=0)
    z = z[spread(len(z), _POINTS)]
    likelihood: Likelihood
    if isinstance(whole, OneVsRest):
        log = np.log(whole.classifier()(z))
        values = np.diff(log) if len(whole.gates) == 1 else log - log.mean(axis=1, keepdims=True)
        doubt, likelihood = 0 * values + 0.1, Softmax(np.ones(log.shape[1]))
    else:
        marginals = gp.predictor(noise=True)(z)
        (of_model, of_noise), values = marginals.variance_parts(), marginals.moments()[0][:, None]
        doubt, likelihood = of_model[:, None], Gaussian(max(float(of_noise.mean()), 1e-5))
    kernel = as_kernel("matern52", max(float(np.mean(values**2)), 1e-3)).for_inputs(z.shape[1])
    kernel = eqx.tree_at(lambda k: k.lengthscale.log, kernel, np.log(_lengthscales(gp)))
    layer = Layer(z, values.shape[1], kernel=kernel)
    k = np.asarray(kernel(*jnp.asarray([z, z])))
    root = np.linalg.cholesky(k + layer.jitter * np.diag(np.diag(k)))
    # The whitened q(u) that readings of this doubt would leave.
    means, roots = [], []
    for y, variance in zip(values.T, doubt.T + _JITTER * k[0, 0], strict=True):
        covariance = np.linalg.inv(np.eye(len(z)) + root.T / variance @ root)
        means.append(covariance @ root.T @ (y / variance))
        roots.append(np.linalg.cholesky(0.5 * (covariance + covariance.T)))
    layer = eqx.tree_at(lambda a: (a.q_mean, a.q_root), layer, (np.array(means), np.array(roots)))
    return DeepGP([layer], [None], likelihood=likelihood)


def _lengthscales(gp: TransformedGP) -> Floats:
    count = gp.model.x.shape[1]
    reach = gp.model.kernel.reach[:count] if gp.model.keeps_inputs else np.full(count, 1 / count)
    return reach**-0.5
