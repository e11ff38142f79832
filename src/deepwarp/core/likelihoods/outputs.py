"""Several outputs: how they share the last layer, and a likelihood for each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Self, final

import numpy as np

from deepwarp.arrays import Floats, Matrix, Tensor
from deepwarp.core.likelihoods.base import (
    Likelihood,
    Observed,
    Wrapper,
)
from deepwarp.core.likelihoods.warped import Warped
from deepwarp.core.marginals.base import MultiOutputMarginals, cells_of
from deepwarp.core.marginals.mixture import LatentMoments, LogScale
from deepwarp.core.parameters import STATIC, cast, tree_structure
from deepwarp.runtime.backend import xp
from deepwarp.runtime.trees import tree_map

if TYPE_CHECKING:
    from deepwarp.core.layer import Layer
    from deepwarp.core.layer_output import LayerOutput


@final
class Outputs(Wrapper):
    """Each output is a weighted sum of the last layer's GPs, observed through `noise`."""

    mixing: Matrix  # (outputs, GPs)

    def mix_outputs(self, last: "LayerOutput") -> "LayerOutput":
        mean, variance, flow = cast(last[1:], xp.float64)
        return type(last)(last.inputs, mean @ self.mixing.T, variance @ self.mixing.T**2, flow)

    def check_layer(self, last: "Layer") -> None:
        if last.width != self.mixing.shape[1]:
            raise ValueError(f"The last layer must have width {self.mixing.shape[1]}.")


@final
class PerOutput(Likelihood):
    """Each of `parts` serves the outputs at its `columns`."""

    parts: tuple[Likelihood, ...]
    columns: tuple[tuple[int, ...], ...] = field(metadata=STATIC)

    @property
    def noise_variance(self) -> Tensor:
        return xp.hstack([part.noise_variance for part in self.parts])

    @property
    def inner(self) -> tuple[Likelihood, ...]:
        return self.parts

    def variational_expectations(self, observed: Observed, last: "LayerOutput") -> Tensor:
        return self._joined(
            part.variational_expectations(y, f) for part, y, f in self._split(observed, last)
        )

    def censored_expectation(self, observed: Observed, last: "LayerOutput") -> Tensor:
        split = self._split(observed, last)
        return self._joined(part.censored_expectation(y, f) for part, y, f in split)

    def log_scale(self, inputs: Tensor) -> LogScale:
        means, variances = zip(*(part.log_scale(inputs) for part in self.parts), strict=True)
        return self._joined(means), self._joined(variances)

    def predictive(
        self, f: LatentMoments, draws: Floats | None, *, noise: bool
    ) -> MultiOutputMarginals:
        parts = [
            part.predictive(tree_map(lambda a, c=cells: a[c], f), draws, noise=noise)
            for part, cells in zip(self.parts, cells_of(self.columns, len(f.mean)), strict=True)
        ]
        return MultiOutputMarginals(parts, self.columns, len(f.mean) // sum(map(len, self.columns)))

    def draw(self, f: Floats, log_scale: LogScale, rng: np.random.Generator | None) -> Floats:
        values = np.empty_like(f)
        for part, at in self._pairs():
            values[:, at] = part.draw(f[:, at], (log_scale[0][:, at], log_scale[1][:, at]), rng)
        return values

    def initialise(self, x: Floats, y: Floats, rng: np.random.Generator) -> Self:
        parts = (part.initialise(x, y[:, at], rng) for part, at in self._pairs())
        return type(self)(tuple(parts), self.columns)

    def with_known(self, variance: Floats) -> Self:
        parts = (part.with_known(variance[at]) for part, at in self._pairs())
        return type(self)(tuple(parts), self.columns)

    def _pairs(self) -> Iterator[tuple[Likelihood, list[int]]]:
        return zip(self.parts, map(list, self.columns), strict=True)

    def _split(
        self, observed: Observed, last: "LayerOutput"
    ) -> Iterator[tuple[Likelihood, Observed, "LayerOutput"]]:
        for part, at in zip(self.parts, self.columns, strict=True):
            yield part, tree_map(lambda a, c=at: a[..., np.array(c)], observed), last.units(at)

    def _joined(self, by_part: Iterable[Tensor]) -> Tensor:
        """Join the parts' arrays in the order of the outputs. An axis of 1 is broadcast."""
        arrays = list(by_part)
        lead = xp.broadcast_shapes(*(a.shape[:-1] for a in arrays))
        whole = [
            xp.broadcast_to(a, (*lead, len(c))) for a, c in zip(arrays, self.columns, strict=True)
        ]
        return xp.concatenate(whole, axis=-1)[..., np.argsort(np.concatenate(self.columns))]


def for_outputs(likelihoods: Sequence[Likelihood]) -> Likelihood:
    """Join the outputs' likelihoods. Those of one kind are stacked, which is much faster."""
    kinds = dict[object, list[int]]()
    for output, likelihood in enumerate(likelihoods):
        alone = likelihood.gps or isinstance(likelihood, Warped)
        kinds.setdefault(output if alone else tree_structure(likelihood), []).append(output)
    parts = [_stacked([likelihoods[output] for output in outputs]) for outputs in kinds.values()]
    return (
        parts[0] if len(parts) == 1 else PerOutput(tuple(parts), tuple(map(tuple, kinds.values())))
    )


def _stacked(alike: Sequence[Likelihood]) -> Likelihood:
    return alike[0] if len(alike) == 1 else tree_map(lambda *leaves: np.stack(leaves), *alike)
