"""Whole functions drawn from a fitted regressor."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, final

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.discrete import Counts
from deepwarp.core.flows.host import apply
from deepwarp.core.likelihoods import Outputs, parts
from deepwarp.core.marginals.counted import draw_counts
from deepwarp.data.columns.encoding import Encoding, Rows
from deepwarp.models.dsvi.paths import Path, follow, sampler
from deepwarp.predictive.distribution import unscaled
from deepwarp.predictive.posterior import Posterior
from deepwarp.runtime.compiling import compiled, in_pieces, numerics

_PIECE = 256


@final
class Functions:
    """Call it with rows to get each function's values: (rows, functions).

    With several outputs the shape is (rows, outputs, functions). The functions are the same at
    every call, and have no noise.
    """

    def __init__(
        self,
        posterior: Posterior,
        encoding: Encoding,
        read: Callable[[Any], Rows],
        count: int,
        rng: np.random.Generator,
    ) -> None:
        self._posterior, self._encoding, self._read = posterior, encoding, read
        members = posterior.members
        # Each member gets its share of the functions, to within one.
        places = rng.permutation(np.arange(count) + rng.uniform()) / count
        chosen = np.searchsorted(np.cumsum([member.weight for member in members])[:-1], places)
        with numerics():
            samplers = {m: sampler(members[m].model, members[m].draws) for m in set(chosen)}
            self._paths = [samplers[m](rng) for m in chosen]
        self._turns = rng.integers(2**16, size=count)

    def __len__(self) -> int:
        return len(self._paths)

    def __repr__(self) -> str:
        return f"<{len(self)} functions>"

    def __call__(self, X: Any) -> Floats:
        return self._at(self._read(X))

    def _at(self, rows: Rows, noise: np.random.Generator | None = None) -> Floats:
        """With a generator for the `noise`, new observations."""
        posterior, found = self._posterior, []
        with numerics():
            for path, x in zip(self._paths, self._inputs(rows), strict=True):
                f, of_noise = in_pieces(
                    partial(compiled(follow), path), posterior.scaled(x), _PIECE
                )
                values = self._observed(path, f, of_noise, noise)
                values = values.reshape(len(x), *np.shape(posterior.y_scaling.scale))
                found.append(unscaled(values, posterior.y_scaling, posterior.bounds))
        if not np.isfinite(stacked := np.stack(found, axis=-1)).all():
            raise FloatingPointError(
                "A function overflowed. Check that the inputs are in the units of training."
            )
        return stacked

    def _inputs(self, rows: Rows) -> Iterator[Floats]:
        """Each function takes its own fill for a gap."""
        stacked, fills, _ = self._encoding.filled(rows)
        return (stacked[fills[:, turn % fills.shape[1]]] for turn in self._turns)

    def _observed(self, path: Path, f: Floats, of_noise: Any, rng: Any) -> Floats:
        likelihood, warp = path.likelihood, self._posterior.model.target_warp
        if isinstance(likelihood, Counts):
            rate = np.exp(f + likelihood.offset)
            return rate if rng is None else draw_counts(rate, float(likelihood.dispersion), rng)
        if isinstance(likelihood, Outputs):
            f = f @ np.transpose(likelihood.mixing)
        if rng is not None:
            variances, weights = parts(likelihood)[0].normals()
            kinds = rng.choice(len(weights), f.shape, p=weights)
            variance = np.atleast_2d(variances)[np.arange(f.shape[1]), kinds]
            factor = np.exp(rng.normal(of_noise[0], np.sqrt(of_noise[1])))
            f = rng.normal(f, np.sqrt(variance * factor))
        return f if warp is None else apply(warp, f, "inverse")


def covariance(draws: Floats, of_model: Floats, total: Floats) -> Floats:
    """(rows, rows), or (rows, rows, outputs): the correlations of `draws` at exact variances."""
    centred = draws - draws.mean(axis=-1, keepdims=True)
    size = np.linalg.norm(centred, axis=-1, keepdims=True)
    scaled = centred / np.where(size > 0, size, 1) * np.sqrt(of_model)[..., None]
    found = np.einsum("i...s,j...s->ij...", scaled, scaled, optimize=True)
    found[np.diag_indices(len(found))] = total
    return found
