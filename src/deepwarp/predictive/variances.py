"""How much of a target's variation lies between its groups, and how much within them."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, evenly_spaced
from deepwarp.core.flows.inputs import warp_features, warp_inputs
from deepwarp.core.flows.targets import warped
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.warped import WarpedGP
from deepwarp.runtime.backend import on_numpy

_ROWS = 512
WITHIN = "within groups"


def variance_components(fitted: Fitted, outputs: Sequence[object]) -> pd.DataFrame:
    """Return each source's standard deviation and share, averaged over the training rows."""
    records = []
    for leaf in fitted.leaves:
        gp, is_class = cast(WarpedGP, leaf.gp), fitted.response_shape != fitted.units.y.scale.shape
        features = warp_features(gp.model.flows, fitted.features)
        groups = (part.ids for part in gp.model.covariance.effects)
        names = [f"between {' by '.join(features[j].label for j in ids)}" for ids in groups]
        unit = np.ravel(fitted.units.y.scale)[0 if is_class else leaf.output or 0]
        variances = _variances(gp, is_class) * unit**2 * leaf.member.weight
        output = outputs[leaf.output or 0]
        records += [(output, *pair) for pair in zip([*names, WITHIN], variances, strict=True)]
    table = pd.DataFrame(records, columns=["output", "source", "variance"])
    variance = table.groupby(["output", "source"], sort=False)["variance"].sum()
    share = variance / variance.groupby(level=0).transform("sum")
    table = pd.DataFrame({"std": np.sqrt(variance), "share": share})
    return table if len(table.index.unique("output")) > 1 else table.droplevel("output")


@on_numpy()
def _variances(gp: WarpedGP, is_class: bool) -> Floats:
    """Convert the variances of the warped target by the delta method. Classes keep a probit's."""
    rows = gp.model.x[evenly_spaced(len(gp.model.x), _ROWS)]
    x, f, scale = warp_inputs(gp.model.flows, rows), gp.latent()(rows), gp.target.scale
    between = np.array([part.variances(x) / part.inflation for part in gp.model.covariance.effects])
    if is_class:
        return np.append(between.mean(axis=1) / gp.noise_variance, 1.0)
    link, observed = gp.link, gp.observe(f, noise=True)
    at = warped(link, observed.latent.loc[:, 0], "inverse")
    slope = scale * (1.0 if link is None else np.exp(-warped(link, at, "log_derivative")))
    return np.append(np.mean(between * slope**2, axis=1), observed.variance_parts()[1].mean())
