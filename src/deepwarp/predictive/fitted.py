"""All that a fitted regressor or classifier predicts from, and all that others may read of it."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats, Ints
from deepwarp.core.marginals.base import Marginals
from deepwarp.data import fingerprints
from deepwarp.data.columns.encoding import Encoding, Rows
from deepwarp.data.columns.kinds import Dated, Numeric
from deepwarp.data.dataset import Units
from deepwarp.data.spool import Spool
from deepwarp.predictive.distribution import PredictiveDistribution
from deepwarp.predictive.gps import GP, InterpolatingGP, SparseGP
from deepwarp.predictive.posterior import Ensemble, Predictor
from deepwarp.runtime.threads import in_threads

_FAR = 1e9  # standard deviations; farther inputs are moved here, so that squares stay finite
_PIECE = 1024  # rows of a classifier, to a thread
_STEP = 1e-3  # of an input's spread, for a slope


class Fitted(NamedTuple):
    encoding: Encoding
    units: Units
    posterior: Ensemble
    runs: Floats  # some training rows, as the encoding reads them
    fingerprints: Ints  # of the training rows
    unnamed_width: int | None = None  # of the training file, if it had no header

    @property
    def gps(self) -> list[GP]:
        return [m.posterior for _, m in self.posterior.leaves() if isinstance(m.posterior, GP)]

    @property
    def first(self) -> SparseGP:
        """The first deep GP, or what stands for it in figures."""
        first = self.gps[0]
        assert isinstance(first, SparseGP | InterpolatingGP)
        return first if isinstance(first, SparseGP) else first.sparse()

    @property
    def is_noise_free(self) -> bool:
        """Whether a run would give the same again."""
        return not any(np.any(gp.likelihood.noise_variance) for gp in self.gps)

    def members(self, output_names: list[str]) -> pd.DataFrame:
        rows = []
        for (output, member), gp in zip(self.posterior.leaves(), self.gps, strict=True):
            row: dict[str, object] = {} if output is None else {"output": output_names[output]}
            row |= {"model": gp.title, "n_layers": len(gp.kernels)}
            row["kernel"] = type(gp.kernels[-1]).__name__
            rows.append(row | {"left_out_score": member.left_out, "weight": member.weight})
        return pd.DataFrame(rows).astype({"left_out_score": float})

    def scaled(self, x: Floats) -> Floats:
        return np.clip(self.units.x.apply(x), -_FAR, _FAR)

    def distribution(self, rows: Rows | Spool, *, noise: bool = True) -> PredictiveDistribution:
        """A spool holds each row's values, and then which of them are unseen."""
        packed = rows if isinstance(rows, Spool) else np.hstack(rows, dtype=np.float64)
        predictor = partial(self._over_gaps, self.posterior.predictor(noise=noise))
        return PredictiveDistribution(predictor, packed, self.units.y, self.units.ends)

    def probabilities(self, rows: Rows) -> Floats:
        """(rows, classes)."""
        each = [gp.classifier() for gp in self.gps if isinstance(gp, SparseGP)]

        def piece(start: int) -> Floats:
            stacked, fills, _ = self.encoding.filled(rows.some(slice(start, start + _PIECE)))
            by_member = [classifier(self.scaled(stacked)) for classifier in each]
            return np.average(by_member, axis=0, weights=self.posterior.weights)[fills].mean(axis=1)

        whole = np.concatenate(list(in_threads(piece, range(0, len(rows.values), _PIECE))))
        if np.isnan(whole).any():
            raise FloatingPointError(
                "The prediction overflowed. Check that the inputs are in the units of training."
            )
        return np.maximum(whole, 1e-15)  # no class is ever ruled out

    def slopes(self, rows: Rows) -> Floats:
        """Of the mean along each column of numbers or dates, by central differences."""
        (values, unseen), encoding = rows, self.encoding
        slopes = np.zeros((*values.shape, *np.shape(self.units.y.scale)))
        starts = np.cumsum([0, *map(len, encoding.labels())])
        for j, column in enumerate(encoding.columns):
            if isinstance(column, Numeric | Dated):
                size = _STEP * self.units.x.scale[starts[j]]
                size = min(size, _STEP) if isinstance(column, Dated) else size
                step = size * (np.arange(len(encoding.names)) == j)
                up, down = (
                    self.distribution(Rows(values + s, unseen)).mean() for s in (step, -step)
                )
                slopes[:, j] = (up - down) / (2 * size)
        return slopes

    def count_known(self, rows: Rows, y: ArrayLike) -> tuple[int, int]:
        """How many of these rows it was fitted to, out of how many it can tell."""
        content = np.column_stack([rows.values[:, self.encoding.used], y])
        return fingerprints.count_known(self.fingerprints, content)

    def _over_gaps(self, predictor: Predictor, packed: Floats) -> Marginals:
        values, unseen = np.split(packed, 2, axis=1)
        stacked, fills, smoothing = self.encoding.filled(Rows(values, unseen != 0))
        marginals = predictor(self.scaled(stacked))
        whole = len(stacked) == len(packed)
        return marginals if whole else marginals.pooled(fills, smoothing, len(stacked))
