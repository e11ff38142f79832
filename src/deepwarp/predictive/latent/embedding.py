"""The posterior of a `DeepGPLVM`, which projects, reconstructs and imputes rows."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints, Vector
from deepwarp.data.columns.views import View
from deepwarp.data.samples.adjustment import Adjustment, SampleRows
from deepwarp.data.scaling import Scaling
from deepwarp.models.collapsed.encoder import Encoder
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.posterior import (
    Decoder,
    Levels,
    join_outputs,
    propagate_moments,
    sample_down,
)
from deepwarp.models.collapsed.priors import Dynamics
from deepwarp.predictive.latent.imputation import FoldModels, TrainingRows, impute_rows, row_hash
from deepwarp.predictive.latent.projection import Projector
from deepwarp.predictive.latent.times import TimeIndex
from deepwarp.runtime.compiling import in_blocks, numerics

_DECODE_ROWS = 128
# Imputation stores training rows up to this many cells, but no fewer than this many rows.
_MAX_STORED_CELLS, _MIN_STORED_ROWS = 2**23, 256
_PROJECTION_STARTS, _IMPUTATION_STARTS = 3, 4  # Imputation averages over the modes that it finds.
_RIDGE = 0.01  # This penalty keeps loadings small where dimensions are nearly collinear.
_MAX_Z = 1e6  # Cells are clipped to this many standard deviations, so that squares stay finite.


class Embedding(NamedTuple):
    """The trained mappings, with what converts between them and the user's table.

    The `anchors` are q(x) of a sample of training rows, by layer, from which a new row's projection
    starts. Imputation learns from the `training_rows`.
    """

    levels: Levels
    anchors: tuple[Normals, ...]
    units: tuple[Vector, ...]  # the factors that scale each layer's dimensions for the user
    scaling: Scaling
    views: tuple[View, ...]
    dynamics: Dynamics | None
    time_index: TimeIndex | None
    encoder: Encoder | None = None
    training_rows: TrainingRows | None = None
    adjustment: Adjustment | None = None

    @property
    def varying(self) -> Ints:
        """The columns that the model predicts. The others are constant."""
        return np.sort(self._encoded)

    def project(self, rows: SampleRows) -> list[Normals]:
        """Each row's q(x) in every layer.

        An encoder gives it, unless there is none or it never saw the row's columns missing.
        """
        y = self._scaled(rows)
        if self.encoder is None:
            return self._infer(y)[0]
        cells = y[:, np.searchsorted(self.varying, self._encoded)]
        with numerics():
            layers = list(map(rescaled, self.encoder.encode(cells), self.units))
        if (new := ~self.encoder.knows(cells)).any():
            for layer, projected in zip(layers, self._infer(y[new])[0], strict=True):
                layer.mean[new], layer.variance[new] = projected
        return layers

    @property
    def _encoded(self) -> Ints:
        return np.concatenate([mapping.outputs for mapping in self.levels[0]])

    def bounds(self, rows: SampleRows) -> Floats:
        """Each row's own bound on log p(y), in the units of the adjusted data."""
        y = self._scaled(rows)
        return self._infer(y)[1] - ~np.isnan(y) @ np.log(self.scaling.scale[self.varying])

    def impute(self, rows: SampleRows, *, noise: bool = True) -> tuple[Floats, Floats]:
        """The predictive mean and standard deviation of each row's missing cells."""
        y = self._scaled(rows)
        with numerics():
            projector = self._projector(_IMPUTATION_STARTS)
            if self.training_rows is None:  # A model of the first release has no training rows.
                mean, variance = projector.moments(y)
                return self._in_units(Normals(mean, variance + noise * projector.noise), rows)
            models = FoldModels(self.training_rows, self.levels, self.anchors, projector)
            return self._in_units(impute_rows(models, y, noise=noise), rows)

    def with_training_rows(self, scaled: Floats, design: Floats) -> "Embedding":
        """Keep the distinct rows among the anchors, which imputation learns from."""
        cells = scaled[:, self.varying]
        rows = np.unique([row_hash(row) for row in cells], return_index=True)[1]
        rows = np.sort(rows)[: max(_MAX_STORED_CELLS // cells.shape[1], _MIN_STORED_ROWS)]
        known, x = ~np.isnan(cells[rows]), Normals(*(a[rows] for a in self.anchors[0]))
        values = cells[rows] if known.all() else np.where(known, cells[rows], self._expected(x))
        design = np.column_stack([np.ones(len(rows)), design[rows]])
        return self._replace(training_rows=TrainingRows(values, known, rows, design))

    def loadings(self, dims: int) -> Floats:
        """The linear regression of each column's expected value on the first `dims` dimensions."""
        x, slopes = self.anchors[0], np.zeros((len(self.scaling.scale), len(self.units[0])))
        z = Scaling.of(x.mean).apply(x.mean)[:, :dims]
        gram = z.T @ z + _RIDGE * len(z) * np.eye(dims)
        slopes[self.varying, :dims] = np.linalg.solve(gram, z.T @ self._expected(x)).T
        return slopes

    def decode(self, x: Normals, layer: int, *, noise: bool) -> tuple[Floats, Floats]:
        """The mean and standard deviation of every column, in its units, given a layer."""
        x = rescaled(x, 1 / self.units[layer])
        with numerics():
            moments = partial(propagate_moments, self._decoders(layer), noise=noise)
            return self._in_units(in_blocks(moments, x, _DECODE_ROWS))

    def draw(self, count: int, layer: int, rng: np.random.Generator) -> Floats:
        """Sample a layer, from the parent's prior down through the mappings above it."""
        widths = [anchor.mean.shape[1] for anchor in self.anchors[layer:]]
        with numerics():
            parent = math.sqrt(self._prior_variance()) * rng.standard_normal((count, widths[-1]))
            levels = self.levels[layer + 1 :]
            points = sample_down(levels, parent, lambda h: rng.standard_normal((count, widths[h])))
        return points * self.units[layer]

    def parent_at(self, times: object, sequence: object) -> Normals:
        if self.dynamics is None or self.time_index is None:
            raise ValueError("forecast needs a model that was fitted with times: fit(Y, times=t).")
        with numerics():
            parent = self.dynamics.at(self.time_index.read(times), self.time_index.number(sequence))
        return rescaled(parent, self.units[-1])

    def _decoders(self, layer: int) -> list[list[Decoder]]:
        return [[Decoder.of(mapping) for mapping in level] for level in self.levels[: layer + 1]]

    def _prior_variance(self) -> float:
        return 1.0 if self.dynamics is None else self.dynamics.prior_variance()

    def _projector(self, starts: int) -> Projector:
        decoders = self._decoders(len(self.levels) - 1)
        return Projector(decoders, self.anchors, self._prior_variance(), starts)

    def _infer(self, y: Floats) -> tuple[list[Normals], Floats]:
        with numerics():
            projector = self._projector(_PROJECTION_STARTS)
            point, value = projector.best(y)
        return list(map(rescaled, projector.layers(point), self.units)), value

    def _expected(self, x: Normals) -> Floats:
        """The mean of the scaled, varying columns at x, in the first layer's internal units."""
        with numerics():
            (decoders,) = self._decoders(0)
            return join_outputs(self.levels[0], [decoder.mean(x) for decoder in decoders])

    def _scaled(self, rows: SampleRows) -> Floats:
        """The varying columns, adjusted and scaled."""
        values = (self.adjustment or Adjustment()).apply(rows)
        return np.clip(self.scaling.apply(values)[:, self.varying], -_MAX_Z, _MAX_Z)

    def _in_units(self, moments: Normals, rows: SampleRows | None = None) -> tuple[Floats, Floats]:
        mean, variance = np.zeros((2, len(moments.mean), len(self.scaling.scale)))
        mean[:, self.varying], variance[:, self.varying] = moments
        mean, std = self.scaling.undo(mean), self.scaling.scale * np.sqrt(variance)
        return (self.adjustment or Adjustment()).undo(mean, std, rows)


def rescaled(x: Normals, factors: Floats) -> Normals:
    return Normals(x.mean * factors, x.variance * factors**2)
