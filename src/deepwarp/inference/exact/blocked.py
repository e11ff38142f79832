"""How a model of a time or a place predicts later rows and holes, which is what it is asked."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.kernels import Feature
from deepwarp.data.observations import Observations
from deepwarp.inference.axes import along, places
from deepwarp.inference.base import BlockedMoments
from deepwarp.inference.exact.groups import rows_of_some_groups
from deepwarp.inference.validation import log_scores
from deepwarp.models.exact.blocked import Blocked, forecasts, holes
from deepwarp.models.exact.extrapolation import Extrapolation, Volatility
from deepwarp.models.exact.optimisation import MapEstimate
from deepwarp.predictive.warped import WarpedGP

_MAX_ROWS = 1024  # A sample of this size is factorised. Its gaps grow with the table.
_MIN_ROWS = 8
_SERIAL_WEIGHT = 0.25  # The errors of one series are correlated, so each counts as this many.


def blocked_predictions(
    gp: WarpedGP, estimate: MapEstimate, features: Sequence[Feature], x: Floats
) -> list[Blocked]:
    """Return the forecasts and the filled holes, as far as the rows have a time and a place."""
    rows, found = np.arange(len(x)), list[Blocked]()
    if len(x) > _MAX_ROWS:
        rows = rows_of_some_groups(features, x, _MAX_ROWS)
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_ROWS])
    seen = gp.model.covariance, x[rows], estimate.y[rows], estimate.noise[rows]
    if (time := along(features, "time")) and len(rows) >= _MIN_ROWS:
        found.append(forecasts(*seen, x[rows, time[0]]))
    if along(features, "east") and len(rows) >= _MIN_ROWS:
        found.append(holes(*seen, places(features, x[rows])))
    return [part._replace(rows=rows[part.rows]) for part in found if len(part.rows)]


def calibrated(
    gp: WarpedGP, estimate: MapEstimate, x: Floats, blocked: Sequence[Blocked]
) -> WarpedGP:
    """Fit the volatility of each series, and then the variance that grows away from the rows."""
    model, noise = gp.model, estimate.noise

    def scales(at: Blocked) -> Floats:
        factor = model.variance_factor(x[at.rows], at.mean, at.variance)
        return factor * (model.calibration.scales @ model.calibration.weights)

    def squares(at: Blocked) -> Floats:
        return (estimate.y[at.rows] - at.mean) ** 2

    far, volatility = Blocked(*map(np.concatenate, zip(*blocked, strict=True))), None
    if series := [effects for effects in model.covariance.effects if effects.series]:
        alone = Blocked(np.arange(len(x)), estimate.loo_mean, estimate.loo_variance)
        z2 = [squares(at) / (at.variance + scales(at) * noise[at.rows]) for at in (alone, far)]
        weight = np.repeat(
            _SERIAL_WEIGHT * np.array([1, len(x) / len(far.rows)]), list(map(len, z2))
        )
        volatility = Volatility.of(
            np.vstack([x, x[far.rows]]), series[0].ids, np.hstack(z2), weight
        )
    factors = scales(far) * (1.0 if volatility is None else volatility(x[far.rows]))
    near = float(np.median(estimate.loo_variance))
    extrapolation = Extrapolation.of(near, squares(far), far.variance, noise[far.rows], factors)
    return replace(gp, model=model._replace(extrapolation=extrapolation, volatility=volatility))


def blended_scores(
    gp: WarpedGP, loo_scores: Floats, blocked: Sequence[BlockedMoments], rows: Observations
) -> Floats:
    """Average each row's score alone with its scores in blocks, so that filling in counts too."""
    totals, counts = np.zeros((2, len(loo_scores)))
    for index, moments in blocked:
        np.add.at(totals, index, log_scores(gp, moments, rows.rows(index)))
        np.add.at(counts, index, 1)
    return np.where(counts > 0, (loo_scores + totals / np.maximum(counts, 1)) / 2, loo_scores)
