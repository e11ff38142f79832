"""A hierarchy whose latents come from an encoder, and its bound on a minibatch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from deepwarp.arrays import Floats, Ints
from deepwarp.core.parameters import Positive
from deepwarp.models.collapsed.amortised.encoder import Encoder
from deepwarp.models.collapsed.amortised.stochastic import (
    Inducing,
    Passage,
    hidden_term,
    observed_term,
)
from deepwarp.models.collapsed.bound import Data, Hierarchy, Latents
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.mapping import Mapping, Sheet
from deepwarp.models.collapsed.parents import standard_kl
from deepwarp.models.collapsed.posterior import best_inducing, output_sheets

Levels = tuple[tuple[Mapping, ...], ...]
Distributions = tuple[tuple[tuple[Inducing, ...], ...], ...]  # by level, mapping and sheet


class Amortised(NamedTuple):
    mappings: Levels
    inducing: Distributions
    encoder: Encoder

    def on(self, cells: Floats) -> Hierarchy:
        """With these rows' latents written out."""
        latents = (Latents(x.mean, Positive(x.variance)) for x in self.encoder.encode(cells))
        return Hierarchy(self.mappings, tuple(latents))


class Placed(NamedTuple):
    """Some rows' q(x) in every layer, and how many rows each stands for."""

    layers: list[Normals]
    weight: Array

    def through(self, h: int, dims: Array) -> Passage:
        outputs = jax.tree.map(lambda a: a[:, dims], self.layers[h - 1])
        return Passage(self.layers[h], outputs, self.weight)


def minibatch_bound(
    mappings: Levels, inducing: Distributions, data: Data, rows: Placed, others: Placed
) -> Float[Array, ""]:
    """An unbiased estimate of the bound. `data` holds the cells of the `rows`.

    The `others` are a second, independent minibatch. With all rows for both, it is exact.
    """
    total = -standard_kl(rows.layers[-1], rows.weight)
    for mapping, by_sheet, view in zip(mappings[0], inducing[0], data.views, strict=True):
        for q, (columns, sheet) in zip(by_sheet, view, strict=True):
            noise = jax.tree.map(lambda a, c=columns: a[c] if a.ndim else a, mapping.noise)
            of_sheet = Mapping(mapping.kernel, mapping.inducing, noise)
            total += observed_term(of_sheet, q, rows.layers[0], sheet, rows.weight)
    for h, groups in enumerate(data.groups, start=1):
        for mapping, (q,), dims in zip(mappings[h], inducing[h], groups, strict=True):
            places = jnp.asarray(dims)
            total += hidden_term(mapping, q, rows.through(h, places), others.through(h, places))
    return total


def rows_of(data: Data, rows: Ints) -> Data:
    """Just these rows' cells, without padding columns, and a column to name each set's noise."""

    def cut(columns: Ints, sheet: Sheet) -> tuple[Ints, Sheet]:
        values = sheet.values[:, rows, : int(sheet.count.max())]
        return np.resize(columns, len(values)), Sheet(values, sheet.seen[:, rows], sheet.count)

    return Data(tuple([cut(*entry) for entry in view] for view in data.views), data.groups)


def best_distributions(model: Hierarchy, data: Data) -> Distributions:
    """The q(u) at which `minibatch_bound` is the collapsed bound."""
    layers = [latents.normals for latents in model.latents]

    def best(mapping: Mapping, x: Normals, columns: Ints, sheet: Sheet) -> Inducing:
        parts, mean = best_inducing(mapping, x, columns, sheet)
        sets, size = len(sheet.seen), len(mapping.inducing)
        mean = np.pad(mean, ((0, -len(mean) % sets), (0, 0))).reshape(sets, -1, size)
        root = np.linalg.cholesky(parts.covariance + 1e-16 * np.eye(size))
        return Inducing._make([mean, root])

    return tuple(
        tuple(
            tuple(best(mapping, layers[h], *entry) for entry in view)
            for mapping, view in zip(level, output_sheets(data, layers, h), strict=True)
        )
        for h, level in enumerate(model.mappings)
    )


def distributions(model: Amortised) -> list[Inducing]:
    return [q for level in model.inducing for by_sheet in level for q in by_sheet]
