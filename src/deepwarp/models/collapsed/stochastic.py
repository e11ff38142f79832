"""The uncollapsed bound, a sum over rows that a minibatch can estimate (Hensman et al. 2013).

At the optimal q(u) it equals the collapsed bound. For that, the q(u) of a hidden layer must depend
on that layer's uncertain outputs: q(v | x) = N(mean + S P^T (x - <x>) / noise, S), P = Psi1 L^-T.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from deepwarp.arrays import Floats, Ints, Tensor
from deepwarp.core.linalg import transposed
from deepwarp.core.parameters import Positive
from deepwarp.models.collapsed.bound import Data, Hierarchy, Latents
from deepwarp.models.collapsed.encoder import Encoder
from deepwarp.models.collapsed.expectations import Normals, expectations, to_square
from deepwarp.models.collapsed.mapping import Mapping, OutputBlock, OutputBlocks, whitening
from deepwarp.models.collapsed.optimisation import PenaltyConstants, snr_penalty
from deepwarp.models.collapsed.posterior import level_outputs, optimal_inducing
from deepwarp.models.collapsed.priors import standard_kl
from deepwarp.runtime.sharding import replicate, shard

Mappings = tuple[tuple[Mapping, ...], ...]
_RowSampler = Callable[[int, int], tuple[Ints, Floats]]  # gives some steps' rows and weights

_MAX_PREFETCH = 2**22  # At most this many cells are gathered ahead.


class InducingPosterior(NamedTuple):
    """q(v) = N(mean, root root^T) of a block's whitened inducing values, one root per set."""

    mean: Float[Array, "P C M"]
    root: Float[Array, "P M M"]


# The q(v) of a model are listed by level, mapping and block.
InducingPosteriors = tuple[tuple[tuple[InducingPosterior, ...], ...], ...]


class EncodedBatch(NamedTuple):
    """q(x) of some rows in every layer, and the number of rows that each stands for."""

    layers: list[Normals]
    weight: Array


def _term(
    mapping: Mapping, q: InducingPosterior, x: Normals, block: OutputBlock, weight: Array
) -> tuple[Array, tuple[Array, ...]]:
    """<log p(Y | F)> - KL(q(u) || p(u)), and the matrices L^-1, P, L^-1 Psi2 L^-T and S."""
    (values, seen, count, _), noise, m = block, mapping.noise_variance, len(mapping.inducing)
    seen, root, whiten = seen * weight[None], jnp.tril(q.root), whitening(mapping)[1]
    psi0, psi1, psi2 = expectations(mapping.kernel, mapping.inducing, x, seen)
    projection, a = psi1 @ whiten.T, whiten @ to_square(psi2, m) @ whiten.T
    covariance = root @ root.mT
    projected = transposed(projection * weight[:, None]) @ values
    squares = jnp.sum(weight[None, :, None] * values**2, axis=(1, 2))
    residual = squares + jnp.sum(q.mean * (q.mean @ a - 2 * projected.mT), axis=(1, 2))
    change = covariance - jnp.eye(m)[None]
    residual += count * (seen @ psi0 + jnp.sum(a * change, axis=(1, 2)))
    normaliser = jnp.sum(seen, axis=1) * jnp.log(2 * math.pi * noise)
    log_det = jnp.sum(jnp.log(jnp.diagonal(root, axis1=1, axis2=2) ** 2), axis=1)
    kl = count * (jnp.sum(root**2, axis=(1, 2)) - log_det - m) + jnp.sum(q.mean**2, axis=(1, 2))
    value = -0.5 * jnp.sum(count * normaliser + residual / noise + kl)
    return value, (whiten, projection, a, covariance)


class AmortisedModel(NamedTuple):
    """A hierarchy whose latents come from an encoder, and whose q(u) are explicit."""

    mappings: Mappings
    inducing: InducingPosteriors
    encoder: Encoder

    def with_latents(self, cells: Floats) -> Hierarchy:
        """The hierarchy with the encoder's q(x) of these rows."""
        latents = (Latents(x.mean, Positive(x.variance)) for x in self.encoder.encode(cells))
        return Hierarchy(self.mappings, tuple(latents))


def minibatch_bound(
    mappings: Mappings,
    inducing: InducingPosteriors,
    data: Data,
    rows: EncodedBatch,
    others: EncodedBatch,
) -> Float[Array, ""]:
    """An unbiased estimate of the bound. `data` holds the cells of the `rows`.

    A hidden layer's term has a sum over pairs of rows, for which the `others` must be a second,
    independent minibatch. With all rows in both, the estimate is exact.
    """

    def hidden_term(mapping: Mapping, q: InducingPosterior, h: int, dims: Array) -> Array:
        x, weight, noise = rows.layers[h], rows.weight, mapping.noise_variance
        mean, variance = (moment[:, dims] for moment in rows.layers[h - 1])
        block = OutputBlock(mean[None], jnp.ones((1, len(mean))), mean.shape[1])
        value, (whiten, projection, (a,), (covariance,)) = _term(mapping, q, x, block, weight)
        leverage = jnp.sum(projection @ covariance * projection, axis=1) / noise
        diagonal = (weight * (1 - 2 * leverage)) @ jnp.sum(variance, axis=1)
        psi1 = expectations(mapping.kernel, mapping.inducing, others.layers[h]).psi1
        gain = psi1 @ whiten.T @ covariance / noise
        other_variance = others.weight * jnp.sum(others.layers[h - 1].variance[:, dims], axis=1)
        pairwise = transposed(gain) * other_variance[None] @ gain
        cost = jnp.trace(pairwise) + jnp.sum(pairwise * a) / noise
        entropy = jnp.sum(weight @ jnp.log(2 * math.pi * math.e * variance))
        return value + 0.5 * (entropy - diagonal / noise - cost)

    total = -standard_kl(rows.layers[-1], rows.weight)
    for mapping, by_block, view in zip(mappings[0], inducing[0], data.views, strict=True):
        for q, (columns, block) in zip(by_block, view, strict=True):
            noise = jax.tree.map(lambda a, c=columns: a[c] if a.ndim else a, mapping.noise)
            of_block = Mapping(mapping.kernel, mapping.inducing, noise)
            total += _term(of_block, q, rows.layers[0], block, rows.weight)[0]
    for h, groups in enumerate(data.groups, start=1):
        for mapping, (q,), dims in zip(mappings[h], inducing[h], groups, strict=True):
            total += hidden_term(mapping, q, h, jnp.asarray(dims))
    return total


def take_rows(data: Data, rows: Ints) -> Data:
    """Select rows and drop padding columns. Each set keeps one column to index its noise."""

    def take(columns: Ints, block: OutputBlock) -> tuple[Ints, OutputBlock]:
        values, seen = block.values[:, rows, : int(block.count.max())], block.seen[:, rows]
        return np.resize(columns, len(values)), OutputBlock(values, seen, block.count)

    return Data(tuple([take(*entry) for entry in view] for view in data.views), data.groups)


def optimal_posteriors(model: Hierarchy, data: Data) -> InducingPosteriors:
    """The q(u) at which `minibatch_bound` is the collapsed bound."""
    layers = [latents.normals for latents in model.latents]

    def best(mapping: Mapping, x: Normals, columns: Ints, block: OutputBlock) -> InducingPosterior:
        stats, mean = optimal_inducing(mapping, x, columns, block)
        sets, size = len(block.seen), len(mapping.inducing)
        mean = np.pad(mean, ((0, -len(mean) % sets), (0, 0))).reshape(sets, -1, size)
        root = np.linalg.cholesky(stats.covariance + 1e-16 * np.eye(size))
        return InducingPosterior._make([mean, root])

    return tuple(
        tuple(
            tuple(best(mapping, layers[h], *entry) for entry in view)
            for mapping, view in zip(level, level_outputs(data, layers, h), strict=True)
        )
        for h, level in enumerate(model.mappings)
    )


def inducing_posteriors(model: AmortisedModel) -> list[InducingPosterior]:
    return [q for level in model.inducing for by_block in level for q in by_block]


class _Step(NamedTuple):
    cells: Tensor
    weight: Tensor
    views: tuple[OutputBlocks, ...]  # the same cells, laid out as in `Data.views`
    others: tuple[Tensor, Tensor]  # cells and weights of the second minibatch
    groups: PyTree  # `Data.groups`, as arrays
    penalties: list[PenaltyConstants]  # the constants of each hidden mapping's SNR penalty, if any
    n_rows: Tensor


def _bound_per_row(model: AmortisedModel, step: _Step) -> Array:
    rows, others = (EncodedBatch(model.encoder(c), w) for c, w in (step[:2], step.others))
    data = Data(step.views, step.groups)
    value = minibatch_bound(model.mappings, model.inducing, data, rows, others) / step.n_rows
    penalties = iter(step.penalties)
    for h, groups in enumerate(step.groups if step.penalties else ()):
        for mapping, dims in zip(model.mappings[h + 1], groups, strict=True):
            mean = others.layers[h].mean[:, dims]
            value += snr_penalty((mean, mapping.noise.log), next(penalties)) / len(mean)
    return value


def _add_axis(
    views: tuple[OutputBlocks, ...], count: int, split: Callable[[Floats], Floats]
) -> tuple[OutputBlocks, ...]:
    """Give the blocks a new first axis: the cells by `split`, and the rest by repetition."""

    def add(block: OutputBlock) -> OutputBlock:
        return OutputBlock(split(block.values), split(block.seen), replicate(block.count, count))

    return tuple([(replicate(at, count), add(block)) for at, block in view] for view in views)


@final
class AmortisedProblem:
    """The minibatch bound of a table, with the interface that the training loop needs."""

    def __init__(
        self,
        cells: Floats,
        data: Data,
        rows: _RowSampler,
        others: _RowSampler,
        penalties: list[PenaltyConstants],
    ) -> None:
        self._cells, self._data, self._rows, self._others = cells, data, rows, others
        groups = [[np.array(dims) for dims in layer] for layer in data.groups]
        self._fixed = groups, penalties, 1.0 * len(cells)
        self.objective: Callable[[AmortisedModel, _Step], Array] = _bound_per_row
        numbers = rows(0, 1)[0].size * cells.shape[1]
        self.steps_per_call = next(n for n in (50, 10, 1) if n == 1 or n * numbers <= _MAX_PREFETCH)

    def batches(self, start: int) -> _Step:
        count = self.steps_per_call
        rows, weight = self._rows(start, count)
        others, other_weight = self._others(start, count)
        views = _add_axis(take_rows(self._data, rows).views, count, lambda a: a.swapaxes(0, 1))
        second = self._cells[others], other_weight
        return _Step(self._cells[rows], weight, views, second, *replicate(self._fixed, count))

    def sharded_batches(self, start: int, count: int) -> _Step:
        step = self.batches(start)
        views = _add_axis(step.views, count, lambda a: shard(a, count, 2))
        cells, weight = shard(step.cells, count, 1), shard(step.weight, count, 1, weights=True)
        return _Step(cells, weight, views, *replicate(step[3:], count))

    def adjust_precision(self, model: AmortisedModel) -> AmortisedModel:
        return model

    def increase_jitter(self, model: AmortisedModel) -> AmortisedModel:
        return model
