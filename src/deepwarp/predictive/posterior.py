"""All that a fitted regressor needs in order to predict: a deep GP, and any others beside it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.discrete import Counts
from deepwarp.core.flows.named import as_flow
from deepwarp.core.likelihoods import Known, Likelihood, log_factor, parts
from deepwarp.core.marginals.clipped import Clipped
from deepwarp.core.marginals.continuous import Marginals
from deepwarp.core.marginals.counted import Counted
from deepwarp.core.marginals.mixture import Mixture, Noise
from deepwarp.data.scaling import Scaling
from deepwarp.models.dsvi.exact import ExactPosterior
from deepwarp.models.dsvi.interpolation import Conditioned
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.models.dsvi.predict import Components, components
from deepwarp.predictive.distribution import Block, PredictiveDistribution
from deepwarp.runtime.compiling import compiled, in_pieces, numerics
from deepwarp.runtime.memory import Need, require

FAR = 1e9  # standard deviations; farther inputs are moved here, so that squares stay finite
_PIECE = 64  # rows to a call of the exact GP


class Member(NamedTuple):
    model: DeepGP | ExactPosterior | Conditioned
    draws: Draws | None
    weight: float


class Posterior(NamedTuple):
    """`model` has the weight that `others` leave. They share its likelihood's kind and no warp.

    Where they leave none, it only stands for them in figures.
    """

    model: DeepGP
    draws: Draws
    x_scaling: Scaling
    y_scaling: Scaling
    others: tuple[Member, ...] = ()
    noise_draws: Any = None  # standard normals for the log variance of varying noise
    bounds: Any = None  # of the target, in the user's units

    @property
    def members(self) -> list[Member]:
        rest = 1 - sum(other.weight for other in self.others)
        return [Member(self.model, self.draws, rest)] * (rest > 1e-9) + list(self.others)

    @property
    def first(self) -> tuple[DeepGP, Draws]:
        return self.model, self.draws

    @property
    def interpolates(self) -> bool:
        return isinstance(self.members[0].model, Conditioned)

    @property
    def is_exact(self) -> bool:
        """Whether a run would give the same again."""
        return isinstance(noise := self.model.likelihood, Known) and not noise.variance

    def predict(self, x: Floats, *, noise: bool) -> PredictiveDistribution:
        return PredictiveDistribution(
            self.marginals(noise=noise), self.scaled(x), self.y_scaling, self.bounds
        )

    def marginals(self, *, noise: bool) -> Callable[[Floats], Block]:
        """A function from scaled rows to their distribution in scaled units."""
        return partial(self._marginals, [source(member) for member in self.members], noise)

    def scaled_mean(self, x: Floats) -> Floats:
        """Of scaled rows."""
        marginals = self.marginals(noise=self.bounds is not None)  # which alone moves no mean
        ones = np.ones_like(self.y_scaling.scale)
        return PredictiveDistribution(marginals, x, Scaling(0 * ones, ones)).mean()

    def scaled(self, x: Floats) -> Floats:
        return np.clip(self.x_scaling.apply(x), -FAR, FAR)

    def _marginals(self, sources: list[Any], noise: bool, x: Floats) -> Block:
        if isinstance(counts := self.model.likelihood, Counts):
            mean, variance, *_ = sources[0](x)
            even = np.full(mean.shape[1], 1 / mean.shape[1])
            log_rate = Mixture(even, mean + float(counts.offset), np.sqrt(variance))
            rate = Marginals(log_rate, None, as_flow("log"))
            return Counted(rate, float(counts.dispersion)) if noise else rate
        pieces = [
            noisy_mixture(of_rows(x), member.model.likelihood, self.noise_draws if noise else None)
            for of_rows, member in zip(sources, self.members, strict=True)
        ]
        mixture, added = pieces[0]
        if len(pieces) > 1:
            shares = (
                m.weight * own.weight for m, (own, _) in zip(self.members, pieces, strict=True)
            )
            loc, scale = np.concatenate([[own.loc, own.scale] for own, _ in pieces], axis=2)
            mixture = Mixture(np.concatenate(list(shares)), loc, scale)
            added = added._replace(variance=np.hstack([own.variance for _, own in pieces]))
        free = Marginals(mixture, added if noise else None, self.model.target_warp)
        if self.bounds is None:
            return free
        ends = zip(self.bounds, (-np.inf, np.inf), strict=True)
        low, high = (far if end is None else float(self.y_scaling.apply(end)) for end, far in ends)
        return Clipped(free, low, high, float(self.y_scaling.scale))


def source(member: Member) -> Callable[[Floats], Components]:
    """A function from rows to the member's components."""
    if isinstance(member.model, DeepGP):
        assert member.draws is not None
        return components(member.model, member.draws)
    matrices = 1 if member.draws is None else len(member.draws.hidden)
    need = Need(8 * (matrices + 2) * len(member.model.y) ** 2, "Use a machine with more")
    require([need], what="This model's predictions need")
    with numerics():
        if isinstance(member.model, ExactPosterior):
            return partial(_exact_components, member.model, member.model.factor())
        assert member.draws is not None
        return partial(_conditioned_components, member, member.model.factors(member.draws))


def _conditioned_components(member: Any, factors: Any, x: Floats) -> Components:
    with numerics():
        mean, variance = member.model.marginals(member.draws, factors, x)
    return Components(mean, variance, None, (np.zeros_like(mean), np.zeros_like(mean)))


def left_out_components(model: ExactPosterior, share: Floats | float) -> Components:
    """Of the training rows, each without this share of itself."""
    with numerics():
        return _with_noise(model, model.x, *model.left_out(share))


def _exact_components(model: ExactPosterior, factor: Floats, x: Floats) -> Components:
    with numerics():
        return _with_noise(model, x, *in_pieces(partial(model.marginals, factor), x, _PIECE))


def _with_noise(model: ExactPosterior, x: Floats, mean: Floats, variance: Floats) -> Components:
    noise = np.zeros((2, len(x)))
    if parts(model.likelihood)[1] is not None:
        noise[:] = in_pieces(partial(compiled(log_factor), model.likelihood), x, _PIECE)
    return Components(
        mean[:, None], variance[:, None], None, (noise[0, :, None], noise[1, :, None])
    )


def noisy_mixture(found: Components, likelihood: Likelihood, draws: Any) -> tuple[Mixture, Noise]:
    """Each path takes its own of the `draws` for the noise. A single path takes some in turn."""
    mean, variance, flow, (log_mean, log_variance) = found
    if draws is not None:
        if mean.shape[1] == 1 and len(draws) > 1:
            draws = np.sort(draws)[len(draws) // 16 :: max(len(draws) // 8, 1)]
            draws = (draws - draws.mean()) / draws.std()
            mean, variance, flow = jax.tree.map(lambda a: a.repeat(len(draws), 1), found[:3])
        log_mean = log_mean + np.sqrt(log_variance) * draws
    variances, weights = parts(likelihood)[0].normals()
    if variances.ndim == 2:  # by output
        variances = np.tile(variances, (len(mean) // len(variances), 1))[:, None]
    mixture = Mixture(np.full(mean.shape[1], 1 / mean.shape[1]), mean, np.sqrt(variance), flow)
    return mixture, Noise(np.exp(log_mean)[..., None] * variances, weights)
