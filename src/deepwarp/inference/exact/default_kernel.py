"""The covariance that a search starts from, which is also the centre of its prior."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.kernels import (
    ARDKernel,
    Bias,
    Feature,
    Kernel,
    MainEffects,
    MaternMixture,
)
from deepwarp.core.parameters import Positive
from deepwarp.inference.exact.groups import initial_effects
from deepwarp.inference.targets import is_continuous
from deepwarp.models.exact.covariance import Covariance


class Variances(NamedTuple):
    """The default kernel's prior median variances, for a standardised target."""

    smooth: float = 0.7
    rough: float = 0.03
    linear: float = 0.2
    nonlinear: float = 0.1
    noise: float = 0.2


GENERAL = Variances()
# Under this prior the main effects explain nearly all, as in an additive Poisson model.
ADDITIVE = Variances(0.01, 0.0003, 0.4, 0.8, 0.003)
_NUGGET = 0.03  # This is the noise of a table that has only a time or a place.
_ARD_TOTAL = 0.4  # The prior's 1 / lengthscale^2 add up to this, so two typical rows correlate.
_MAX_LENGTHSCALES = 256  # Any more columns share one, since Newton's method would be too slow.


def initial_covariance(
    given: Kernel | None,
    features: list[Feature],
    x: Floats,
    variances: Variances = GENERAL,
    hidden: Sequence[int] = (),
) -> Covariance:
    """The default is a Matern mixture of all columns together, plus each column's main effect."""
    column_of = [feature.group for feature in features]
    _, groups, sizes = np.unique(column_of, return_inverse=True, return_counts=True)
    roles = ["hidden" if j in hidden else feature.role for j, feature in enumerate(features)]
    continuous = np.flatnonzero((sizes[groups] == 1) & is_continuous(x) & np.equal(roles, ""))
    if (count := max(len(sizes) - sum(map(bool, roles)), 1)) > _MAX_LENGTHSCALES:
        groups, continuous = np.zeros_like(groups), continuous[:0]

    def with_groups(part: Kernel) -> Kernel:
        if not isinstance(part, ARDKernel) or (part.lengthscale and part.lengthscale.log.size > 1):
            return part
        distinct, index = np.unique(groups[part.positions(len(groups))], return_inverse=True)
        return part if len(distinct) == len(index) else part.replace(groups=tuple(index.tolist()))

    kernel = given or MaternMixture(np.sqrt(count / _ARD_TOTAL), variances.smooth, variances.rough)
    kernel = kernel.map_parts(with_groups).for_inputs(len(groups))
    if given is None:
        relevance = Positive(np.ones(groups.max() + 1))
        linear, nonlinear = (
            Positive(variances.linear / count),
            Positive(variances.nonlinear / count),
        )
        levels = tuple((j, f.n_levels) for j, f in enumerate(features) if f.n_levels)
        layout = tuple(groups.tolist()), tuple(continuous.tolist()), levels
        kernel += MainEffects(relevance, linear, nonlinear, *layout)
    exposure = roles.index("exposure") if "exposure" in roles else None
    effects = tuple(initial_effects(features, x))
    covariance = Covariance.of(kernel, variances.noise)
    if hidden and all(roles):  # No input is left for a kernel to read.
        covariance = Covariance(Bias(variances.linear), (), Positive(_NUGGET))
    return covariance.replace(effects=effects, exposure=exposure, axes=tuple(hidden))
