"""The posteriors of the 2023 model. Each gives normals for its last GP, under a likelihood."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar, cast, final

import equinox as eqx
import numpy as np
from jaxtyping import Array

from deepwarp.arrays import Floats, Tensor, Vector
from deepwarp.core.conditional import left_out
from deepwarp.core.kernels import Kernel
from deepwarp.core.likelihoods import Likelihood, Softmax
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.models.dsvi import paths
from deepwarp.models.dsvi.interpolation import ExactLastLayer
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.models.dsvi.predict import components, fixed_draws, tiled
from deepwarp.predictive.posterior import Function, Predictor, Sampler, Source
from deepwarp.runtime import memory
from deepwarp.runtime.compiling import compiled, in_pieces, numerics

_PATH_PIECE = 256  # rows to a call of a drawn function


class GP(eqx.Module):
    title: ClassVar[str]  # in `members_`
    model: eqx.AbstractVar[object]

    @property
    @abstractmethod
    def likelihood(self) -> Likelihood:
        """With any warp in it."""

    @property
    @abstractmethod
    def kernels(self) -> list[Kernel]:
        """One for each layer."""

    @property
    def is_noise_free(self) -> bool:
        return not np.any(self.likelihood.noise_variance)

    def described(self) -> dict[str, object]:
        target = "plain" if getattr(self.likelihood, "warp", None) is None else "as given"
        layers = {"n_layers": len(self.kernels), "kernel": type(self.kernels[-1]).__name__}
        return layers | {"inputs": "plain", "target": target}

    @abstractmethod
    def source(self, *, many: bool = False) -> Source:
        """From rows to the last GP there."""

    @abstractmethod
    def _paths(self) -> paths.Sampler: ...

    def observed(self, f: LatentMoments, *, noise: bool) -> Marginals:
        return self.likelihood.predictive(f, getattr(self, "noise_draws", None), noise=noise)

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        return partial(_predicted, self, self.source(many=many), noise)

    def sampler(self) -> Sampler:
        with numerics():
            draw = self._paths()

        def function(rng: np.random.Generator) -> Function:
            with numerics():
                return partial(_along, draw(rng))

        return function


@final
class SparseGP(GP):
    """Sparse layers, through which all rows take the same sampled paths."""

    title = "deep GP"
    model: DeepGP
    draws: Draws
    noise_draws: Vector | None = None  # standard normals for the log variance of varying noise

    @property
    def likelihood(self) -> Likelihood:
        return self.model.observation

    @property
    def kernels(self) -> list[Kernel]:
        return [layer.kernel for layer in self.model.layers]

    def source(self, *, many: bool = False) -> Source:
        return components(self.model, self.draws, many=many)

    def classifier(self, *, many: bool = False) -> Callable[[Floats], Floats]:
        """From rows to the probability of each class."""
        return tiled(_probabilities, self.model, self.draws, many=many)

    def sparse(self) -> "SparseGP":
        return self

    def _paths(self) -> paths.Sampler:
        return paths.sparse_sampler(self.model)


@final
class InterpolatingGP(GP):
    """Whole hidden functions, each with a last layer that is conditioned on every row."""

    title = "deep GP with an exact last layer"
    model: ExactLastLayer
    draws: Draws

    @property
    def likelihood(self) -> Likelihood:
        return self.model.model.observation

    @property
    def kernels(self) -> list[Kernel]:
        return [layer.kernel for layer in self.model.model.layers]

    def source(self, *, many: bool = False) -> Source:
        require_memory_for_factors(len(self.draws.hidden), len(self.model.y))
        with numerics():
            return partial(InterpolatingGP._at, self, self.model.factors(self.draws), many)

    def left_out(self, share: Floats) -> LatentMoments:
        with numerics():
            roots = self.model.roots(self.draws)
        by_draw = [left_out(root, self.model.y, self.model.noise, share) for root in roots]
        return LatentMoments(*np.stack(by_draw, axis=-1))

    def sparse(self) -> SparseGP:
        """Its own hidden layers, under a last layer that has some rows as inducing points."""
        with numerics():
            model = self.model.sparse()
        return SparseGP(model, fixed_draws(model, len(self.draws.hidden), 0))

    def _at(self, factors: tuple[Array, Array, Array], many: bool, x: Floats) -> LatentMoments:
        with numerics():
            return LatentMoments(*self.model.marginals(self.draws, factors, x, many=many))

    def _paths(self) -> paths.Sampler:
        return paths.interpolating_sampler(self.model, self.draws)


def _predicted(gp: GP, source: Source, noise: bool, x: Floats) -> Marginals:
    return gp.observed(source(x), noise=noise)


def _along(path: paths.SamplePath, x: Floats, rng: np.random.Generator | None) -> Floats:
    with numerics():
        f, log_scale = in_pieces(partial(compiled(paths.evaluate), path), x, _PATH_PIECE)
    return path.likelihood.draw(np.asarray(f), log_scale, rng)


def _probabilities(model: DeepGP, draws: Draws, x: Array) -> Tensor:
    return cast(Softmax, model.likelihood).probabilities(model.outputs(x, draws))


def require_memory_for_factors(count: int, n_rows: int) -> None:
    need = memory.Requirement(8 * (count + 2) * n_rows**2, "Use a machine with more")
    memory.require([need], what="This model's predictions need")
