"""What is taken out of a table before the latent model sees it, and put back after."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats
from deepwarp.data.samples.counts import Counts
from deepwarp.data.samples.covariates import Covariate


class Rows(NamedTuple):
    values: Floats  # as they were given, with NaN in the gaps
    ids: pd.Index | None
    design: Floats


class Adjustment(NamedTuple):
    """Library sizes first, and then the effects of the covariates."""

    counts: tuple[Counts, ...] = ()
    covariates: tuple[Covariate, ...] = ()
    effects: Floats | None = None  # (the design's columns, the table's)

    def apply(self, rows: Rows) -> Floats:
        values = rows.values.copy() if self.counts else rows.values
        for view in self.counts:
            values[:, view.columns] = view.logged(rows.values)
        return values if self.effects is None else values - rows.design @ self.effects

    def undo(self, mean: Floats, std: Floats, rows: Rows | None = None) -> tuple[Floats, Floats]:
        """Moments in the user's units. Without `rows`, they are those of an average sample."""
        if rows is not None and self.effects is not None:
            mean = mean + rows.design @ self.effects
        mean, std = (np.array(a, copy=bool(self.counts) or None) for a in (mean, std))
        for view in self.counts:
            at, given = (slice(None), view.columns), None if rows is None else rows.values
            mean[at], std[at] = view.moments(mean[at], std[at], given)
        return mean, std
