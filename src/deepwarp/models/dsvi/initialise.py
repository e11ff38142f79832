"""A starting model from the data, after Salimbeni and Deisenroth (2017)."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.discrete import Counts, Softmax
from deepwarp.core.flows.base import Compose, Flow
from deepwarp.core.flows.elementary import Affine
from deepwarp.core.flows.host import apply
from deepwarp.core.flows.layer_flow import LayerFlow
from deepwarp.core.inducing import inducing_points
from deepwarp.core.kernels import Kernel, as_kernel
from deepwarp.core.layer import Layer
from deepwarp.core.likelihoods import Heteroscedastic, Likelihood, Outputs, parts
from deepwarp.models.dsvi.model import DeepGP

_SAMPLE = 10_000  # rows that place the inducing points and find the principal directions
_NOISE_POINTS = 24
_HIDDEN_VARIANCE, _LOGIT_VARIANCE = 0.05, 9.0
# The std of q(v) at the start. With DSVI's 1e-5 the first gradient is so large that Adam, which
# remembers it, leaves the variances stuck for thousands of steps.
_Q_HIDDEN, _Q_LAST = 0.01, 0.1


class Architecture(NamedTuple):
    """The shape of a model. Each tuple has an entry for every layer, the last included."""

    widths: tuple[int, ...]
    n_inducing: tuple[int, ...]
    kernels: tuple[str | Kernel, ...]
    flows: tuple[Flow | None, ...]
    flow_type: str
    likelihood: Likelihood
    target_warp: Flow | None


def initialise(plan: Architecture, x: Floats, y: Floats, seed: int) -> DeepGP:
    """Hidden layers start as their skip means, so the model starts as a shallow GP."""
    rng = np.random.default_rng([seed, 2])
    if len(x) > _SAMPLE:
        rows = rng.choice(len(x), _SAMPLE, replace=False)
        x, y = x[rows], y[rows]
    output_flow, warp, widths = plan.flows[-1], None, list(plan.widths)
    last: str | Kernel = plan.kernels[-1]
    if isinstance(plan.likelihood, Softmax):
        last = as_kernel(last, _LOGIT_VARIANCE)
        widths[-1] = len(plan.likelihood.bias)  # of any flow: one for each class
    else:
        output_flow, warp = _standardised(output_flow, plan.target_warp, y)
    flows = [
        None
        if flow is None
        else LayerFlow(flow, width, flow_type=plan.flow_type, n_inputs=x.shape[1], seed=seed + i)
        for i, (flow, width) in enumerate(zip((*plan.flows[:-1], output_flow), widths, strict=True))
    ]
    points = {m: inducing_points(x, m, rng) for m in dict.fromkeys(plan.n_inducing)}
    layers = []
    for width, m, spec, flow in zip(
        plan.widths[:-1], plan.n_inducing, plan.kernels, plan.flows, strict=False
    ):
        skip = _skip(x, width)
        # A layer that narrows has to learn what its skip mean drops.
        kernel = as_kernel(spec, 1.0 if width < x.shape[1] else _HIDDEN_VARIANCE)
        layers.append(Layer(points[m], width, kernel=kernel, skip=skip, q_scale=_Q_HIDDEN))
        x, points = _onward(x, skip, flow), {m: _onward(z, skip, flow) for m, z in points.items()}
    layers.append(Layer(points[plan.n_inducing[-1]], plan.widths[-1], kernel=last, q_scale=_Q_LAST))
    likelihood = with_noise_gp(plan.likelihood, x, rng, y[0].size)
    if isinstance(likelihood, Counts):
        likelihood = eqx.tree_at(
            lambda own: own.offset, likelihood, np.log(y.mean() + 0.5 / len(y))
        )
    elif y.ndim == 2:
        likelihood = _for_outputs(likelihood, y)
    model = DeepGP(layers, flows, likelihood=likelihood, target_warp=warp)
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), model)


def with_noise_gp(
    likelihood: Likelihood, x: Floats, rng: np.random.Generator, width: int = 1
) -> Likelihood:
    """Varying noise gets its GP over `x`, which starts flat."""
    if not isinstance(likelihood, Heteroscedastic) or likelihood.layer is not None:
        return likelihood
    layer = Layer(
        inducing_points(x, _NOISE_POINTS, rng), width, kernel=as_kernel("rbf", 0.5), q_scale=0.3
    )
    return Heteroscedastic(likelihood.noise, layer)


def _for_outputs(likelihood: Any, y: Floats) -> Outputs:
    """The outputs start as correlated as they are in the rows that they share."""
    seen, filled = 1.0 * ~np.isnan(y), np.nan_to_num(y)
    values, vectors = np.linalg.eigh(filled.T @ filled / np.maximum(seen.T @ seen, 1))
    mixing = (vectors * np.sqrt(np.maximum(values, 0.05)))[:, ::-1]
    noise, layer = parts(likelihood)
    noise = jax.tree.map(lambda leaf: np.full(y.shape[1], leaf), noise)
    return Outputs(noise if layer is None else Heteroscedastic(noise, layer), mixing)


def _skip(x: Floats, width: int) -> Floats:
    """The identity, padded to widen, or the top principal directions to narrow."""
    if width >= x.shape[1]:
        return np.eye(x.shape[1], width)
    directions = np.linalg.svd(x - x.mean(axis=0), full_matrices=len(x) < width)[2]
    return directions[:width].T


def _onward(x: Floats, skip: Floats, flow: Flow | None) -> Floats:
    return x @ skip if flow is None else apply(flow, x @ skip)


def _standardised(
    output_flow: Flow | None, warp: Flow | None, y: Floats
) -> tuple[Flow | None, Flow | None]:
    """Add the affine maps that let a zero-mean GP of unit variance reach the target."""
    if warp is not None:
        z = apply(warp, y)
        spread = _spread(z)
        # A flow of limited range needs the warped target where it is.
        shift = -z.mean() / spread if output_flow is None or output_flow.traits.whole_range else 0
        warp, y = Compose(warp, Affine(1 / spread, shift)), z / spread + shift
    if output_flow is not None:
        f = apply(output_flow, y, "inverse")
        f = f[np.isfinite(f)]  # noise may put a target outside the flow's range
        if f.size == 0:
            raise ValueError(
                "No target lies in the range of output_flow: 'softplus' and 'exp' give positive "
                "values only. Drop output_flow, or change the target's sign."
            )
        output_flow = Compose(Affine(_spread(f), f.mean()), output_flow)
    return output_flow, warp


def _spread(values: Floats) -> float:
    """The standard deviation, or 1 if that is only rounding."""
    std = float(values.std())
    return std if std > 1e-12 else 1.0
