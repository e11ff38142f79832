"""Initialisation of a deep GP from the data, after Salimbeni and Deisenroth (2017)."""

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

_MAX_ROWS = 10_000  # These many rows place the inducing points and find the principal directions.
_LOGIT_VARIANCE = 9.0


class InitialValues(NamedTuple):
    """Initial hyperparameters. A kernel that is given as an object keeps its own."""

    lengthscale: float | None  # None means the square root of the number of inputs.
    hidden_variance: float
    white: float  # the variance of the noise between layers
    q_hidden: float  # the standard deviation of q(v) in the hidden layers
    q_last: float


INITIAL_VALUES = {
    "shallow": InitialValues(None, 0.05, 0.0, 0.01, 0.1),
    # The 2017 values give so large a first gradient that Adam, which remembers it, leaves the
    # variances stuck for thousands of steps.
    "dsvi": InitialValues(1.0, 1.0, 2e-6, 1e-5, 1.0),
}


class Architecture(NamedTuple):
    """The shape of a model. The first four fields have an entry for each layer."""

    widths: tuple[int, ...]
    n_inducing: tuple[int, ...]
    kernels: tuple[str | Kernel, ...]
    flows: tuple[Flow | None, ...]
    flow_type: str
    likelihoods: tuple[Likelihood, ...]  # by output
    warps: tuple[Flow | None, ...]
    n_classes: int | None = None
    start: InitialValues = INITIAL_VALUES["shallow"]

    @property
    def observations(self) -> list[Likelihood]:
        """The likelihood of each output, including its target warp."""
        return list(map(with_warp, self.likelihoods, self.warps))


def initialise(plan: Architecture, x: Floats, y: Floats, seed: int) -> DeepGP:
    """Each hidden layer starts as its linear mean function, so the model starts as a shallow GP."""
    rng = np.random.default_rng([seed, 2])
    if len(x) > _MAX_ROWS:
        rows = rng.choice(len(x), _MAX_ROWS, replace=False)
        x, y = x[rows], y[rows]
    (warps, y), output_flow, start = _standardise_warps(plan, y), plan.flows[-1], plan.start
    last = as_kernel(plan.kernels[-1], _LOGIT_VARIANCE if plan.n_classes else 1, start.lengthscale)
    if output_flow is not None and not plan.n_classes:
        output_flow = _scale_to_targets(output_flow, y)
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
        skip = _skip_matrix(x, width)
        # A layer that narrows has to learn what its linear mean function discards.
        variance = 1.0 if width < x.shape[1] else start.hidden_variance
        kernel = as_kernel(spec, variance, start.lengthscale)
        kernel = kernel + as_kernel("white", start.white) if start.white else kernel
        layers.append(Layer(points[m], width, kernel=kernel, skip=skip, q_scale=start.q_hidden))
        x = _prior_mean(x, skip, flow)
        points = {m: _prior_mean(z, skip, flow) for m, z in points.items()}
    z = points[plan.n_inducing[-1]]
    layers.append(Layer(z, plan.widths[-1], kernel=last, q_scale=start.q_last))
    likelihood, warp = plan.likelihoods[0], warps[0]
    if y.shape[1] > 1:
        by_output = for_outputs(list(map(with_warp, plan.likelihoods, warps)))
        likelihood, warp = Outputs(by_output, _initial_mixing(y)), None
    model = DeepGP(layers, flows, likelihood=likelihood.initialise(x, y, rng), target_warp=warp)
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), model)


def _standardise_warps(plan: Architecture, y: Floats) -> tuple[list[Flow | None], Floats]:
    """Append to each warp the affine map that standardises it. Also return the warped targets."""
    # An output flow of limited range could not reach centred targets.
    centred = plan.flows[-1] is None or plan.flows[-1].traits.whole_range
    warps, z = list(plan.warps), y.copy()
    for output, warp in enumerate(plan.warps):
        if warp is not None:
            values = apply(warp, y[:, output])
            std = _std(values)
            shift = -np.nanmean(values) / std * centred
            warps[output] = Compose(warp, Affine(1 / std, shift))
            z[:, output] = values / std + shift
    return warps, z


def _scale_to_targets(output_flow: Flow, y: Floats) -> Flow:
    """Prepend the affine map with which a standard GP covers the range of the targets."""
    f = apply(output_flow, y, "inverse")
    f = f[np.isfinite(f)]  # Noise may put a target outside the flow's range.
    if f.size == 0:
        raise ValueError(
            "No target lies in the range of output_flow: 'softplus' and 'exp' give positive "
            "values only. Drop output_flow, or change the target's sign."
        )
    return Compose(Affine(_std(f), f.mean()), output_flow)


def _initial_mixing(y: Floats) -> Tensor:
    """A mixing matrix that reproduces the outputs' pairwise correlations."""
    seen = 1.0 * ~np.isnan(y)
    z = np.nan_to_num(
        np.transpose([(column - np.nanmean(column)) / _std(column) for column in y.T])
    )
    values, vectors = np.linalg.eigh(z.T @ z / np.maximum(seen.T @ seen, 1))
    return (vectors * np.sqrt(np.maximum(values, 0.05)))[:, ::-1]


def _skip_matrix(x: Floats, width: int) -> Floats:
    """The linear mean function: a padded identity, or the top principal directions to narrow."""
    if width >= x.shape[1]:
        return np.eye(x.shape[1], width)
    directions = np.linalg.svd(x - x.mean(axis=0), full_matrices=len(x) < width)[2]
    return directions[:width].T


def _prior_mean(x: Floats, skip: Floats, flow: Flow | None) -> Floats:
    return x @ skip if flow is None else apply(flow, x @ skip)


def _std(values: Floats) -> float:
    """The standard deviation, or 1 if the values are constant up to rounding."""
    std = float(np.nanstd(values))
    return std if std > 1e-12 else 1.0
