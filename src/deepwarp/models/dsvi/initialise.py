"""A starting model from the data, after Salimbeni and Deisenroth (2017)."""

from typing import NamedTuple

import jax
import numpy as np

from deepwarp.arrays import Floats, Tensor
from deepwarp.core.flows.base import Compose, Flow
from deepwarp.core.flows.elementary import Affine
from deepwarp.core.flows.layer_flow import LayerFlow
from deepwarp.core.flows.monotone import apply
from deepwarp.core.inducing import inducing_points
from deepwarp.core.kernels import Kernel, as_kernel
from deepwarp.core.layer import Layer
from deepwarp.core.likelihoods import Likelihood, Outputs, with_warp
from deepwarp.core.likelihoods.outputs import for_outputs
from deepwarp.models.dsvi.model import DeepGP

_SAMPLE = 10_000  # rows that place the inducing points and find the principal directions
_LOGIT_VARIANCE = 9.0


class Start(NamedTuple):
    """Starting values. Those of a kernel count only if it is given by name."""

    lengthscale: float | None  # None for the root of the number of inputs
    hidden_variance: float
    white: float  # the variance of the noise between layers
    q_hidden: float  # the std of q(v)
    q_last: float


STARTS = {
    "shallow": Start(None, 0.05, 0.0, 0.01, 0.1),
    # Its first gradient is so large that Adam, which remembers it, leaves the variances stuck for
    # thousands of steps.
    "dsvi": Start(1.0, 1.0, 2e-6, 1e-5, 1.0),
}


class Architecture(NamedTuple):
    """The shape of a model. The first four have an entry for every layer, the last included."""

    widths: tuple[int, ...]
    n_inducing: tuple[int, ...]
    kernels: tuple[str | Kernel, ...]
    flows: tuple[Flow | None, ...]
    flow_type: str
    likelihoods: tuple[Likelihood, ...]  # by output
    warps: tuple[Flow | None, ...]
    n_classes: int | None = None
    start: Start = STARTS["shallow"]

    @property
    def observations(self) -> list[Likelihood]:
        """By output, the likelihood with the warp in it."""
        return list(map(with_warp, self.likelihoods, self.warps))


def initialise(plan: Architecture, x: Floats, y: Floats, seed: int) -> DeepGP:
    """Hidden layers start as their skip means, so the model starts as a shallow GP."""
    rng = np.random.default_rng([seed, 2])
    if len(x) > _SAMPLE:
        rows = rng.choice(len(x), _SAMPLE, replace=False)
        x, y = x[rows], y[rows]
    (warps, y), output_flow, start = standardised(plan, y), plan.flows[-1], plan.start
    last = as_kernel(plan.kernels[-1], _LOGIT_VARIANCE if plan.n_classes else 1, start.lengthscale)
    if output_flow is not None and not plan.n_classes:
        output_flow = _reaching(output_flow, y)
    flow_widths = (*plan.widths[:-1], plan.n_classes or plan.widths[-1])
    flows = [
        None
        if flow is None
        else LayerFlow(flow, width, flow_type=plan.flow_type, n_inputs=x.shape[1], seed=seed + i)
        for i, (flow, width) in enumerate(
            zip((*plan.flows[:-1], output_flow), flow_widths, strict=True)
        )
    ]
    points = {m: inducing_points(x, m, rng) for m in dict.fromkeys(plan.n_inducing)}
    layers = []
    for width, m, spec, flow in zip(
        plan.widths[:-1], plan.n_inducing, plan.kernels, plan.flows, strict=False
    ):
        skip = _skip(x, width)
        # A layer that narrows has to learn what its skip mean drops.
        variance = 1.0 if width < x.shape[1] else start.hidden_variance
        kernel = as_kernel(spec, variance, start.lengthscale)
        kernel = kernel + as_kernel("white", start.white) if start.white else kernel
        layers.append(Layer(points[m], width, kernel=kernel, skip=skip, q_scale=start.q_hidden))
        x, points = _onward(x, skip, flow), {m: _onward(z, skip, flow) for m, z in points.items()}
    z = points[plan.n_inducing[-1]]
    layers.append(Layer(z, plan.widths[-1], kernel=last, q_scale=start.q_last))
    likelihood, warp = plan.likelihoods[0], warps[0]
    if y.shape[1] > 1:
        by_output = for_outputs(list(map(with_warp, plan.likelihoods, warps)))
        likelihood, warp = Outputs(by_output, _mixing(y)), None
    model = DeepGP(layers, flows, likelihood=likelihood.started(x, y, rng), target_warp=warp)
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), model)


def standardised(plan: Architecture, y: Floats) -> tuple[list[Flow | None], Floats]:
    """Each warp with an affine map after it that gives a variance of 1, and the warped targets."""
    # A flow of limited range needs the warped target where it is.
    centred = plan.flows[-1] is None or plan.flows[-1].traits.whole_range
    warps, z = list(plan.warps), y.copy()
    for output, warp in enumerate(plan.warps):
        if warp is not None:
            values = apply(warp, y[:, output])
            spread = _spread(values)
            shift = -np.nanmean(values) / spread * centred
            warps[output] = Compose(warp, Affine(1 / spread, shift))
            z[:, output] = values / spread + shift
    return warps, z


def _reaching(output_flow: Flow, y: Floats) -> Flow:
    """With the affine map before it that lets a zero-mean GP of unit variance reach the target."""
    f = apply(output_flow, y, "inverse")
    f = f[np.isfinite(f)]  # noise may put a target outside the flow's range
    if f.size == 0:
        raise ValueError(
            "No target lies in the range of output_flow: 'softplus' and 'exp' give positive "
            "values only. Drop output_flow, or change the target's sign."
        )
    return Compose(Affine(_spread(f), f.mean()), output_flow)


def _mixing(y: Floats) -> Tensor:
    """The outputs start as correlated as they are in the rows that they share."""
    seen = 1.0 * ~np.isnan(y)
    z = np.nan_to_num(
        np.transpose([(column - np.nanmean(column)) / _spread(column) for column in y.T])
    )
    values, vectors = np.linalg.eigh(z.T @ z / np.maximum(seen.T @ seen, 1))
    return (vectors * np.sqrt(np.maximum(values, 0.05)))[:, ::-1]


def _skip(x: Floats, width: int) -> Floats:
    """The identity, padded to widen, or the top principal directions to narrow."""
    if width >= x.shape[1]:
        return np.eye(x.shape[1], width)
    directions = np.linalg.svd(x - x.mean(axis=0), full_matrices=len(x) < width)[2]
    return directions[:width].T


def _onward(x: Floats, skip: Floats, flow: Flow | None) -> Floats:
    return x @ skip if flow is None else apply(flow, x @ skip)


def _spread(values: Floats) -> float:
    """The standard deviation, or 1 if that is only rounding."""
    std = float(np.nanstd(values))
    return std if std > 1e-12 else 1.0
