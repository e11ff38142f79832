"""The posteriors of the 2023 model. Each gives the moments of its last GP, under a likelihood."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, cast, final

import equinox as eqx
import numpy as np
from jaxtyping import Array

from deepwarp.arrays import Floats, Tensor, Vector
from deepwarp.core.conditional import leave_one_out, whitened
from deepwarp.core.kernels import Feature, Kernel
from deepwarp.core.likelihoods import Likelihood, Softmax
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.models.dsvi import paths
from deepwarp.models.dsvi.interpolation import ExactLastLayer
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.models.dsvi.predict import components, fixed_draws, tiled
from deepwarp.predictive.posterior import Function, Latent, Predictor, Sampler
from deepwarp.runtime import memory
from deepwarp.runtime.backend import on_numpy
from deepwarp.runtime.compiling import compiled, in_pieces, numerics

_PATH_PIECE = 256  # A drawn function is evaluated at this many rows at a time.


class GP(eqx.Module):
    title: ClassVar[str]  # `members_` shows it.
    is_deep: ClassVar[bool] = True
    model: eqx.AbstractVar[object]

    @property
    @abstractmethod
    def likelihood(self) -> Likelihood:
        """The likelihood, with any warp of the target in it."""

    @property
    @abstractmethod
    def kernels(self) -> list[Kernel]:
        """The kernel of each layer."""

    @property
    def is_noise_free(self) -> bool:
        return not np.any(self.likelihood.noise_variance)

    def describe(self, features: Sequence[Feature] = ()) -> dict[str, object]:
        """Only a first layer has the user's columns as its inputs."""
        count, warp = len(self.kernels), getattr(self.likelihood, "warp", None)
        with on_numpy():
            kernel = self.kernels[-1].describe(features if features and count == 1 else None)
        layers = {"model": self.title, "n_layers": count, "kernel": kernel}
        return layers | {"inputs": "plain", "target": "plain" if warp is None else "as given"}

    @abstractmethod
    def latent(self, *, many: bool = False) -> Latent:
        """Return a map from rows to the moments of the last GP."""

    @abstractmethod
    def _paths(self) -> paths.Sampler: ...

    def observe(self, f: LatentMoments, *, noise: bool) -> Marginals:
        return self.likelihood.predictive(f, getattr(self, "noise_draws", None), noise=noise)

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        return partial(_predicted, self, self.latent(many=many), noise)

    def sampler(self) -> Sampler:
        with numerics():
            draw = self._paths()

        def function(rng: np.random.Generator) -> Function:
            with numerics():
                return partial(_evaluate, draw(rng))

        return function


@final
class SparseGP(GP):
    """Sparse layers, through which all rows take the same sampled paths."""

    title = "deep GP"
    model: DeepGP
    draws: Draws
    noise_draws: Vector | None = None  # These are normals for a varying noise's log variance.

    @property
    def likelihood(self) -> Likelihood:
        return self.model.observation

    @property
    def kernels(self) -> list[Kernel]:
        return [layer.kernel for layer in self.model.layers]

    def latent(self, *, many: bool = False) -> Latent:
        return components(self.model, self.draws, many=many)

    def classifier(self, *, many: bool = False) -> Callable[[Floats], Floats]:
        """Return a map from rows to the probability of each class."""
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

    def latent(self, *, many: bool = False) -> Latent:
        require_memory_for_factors(len(self.draws.hidden), len(self.model.y))
        with numerics():
            return partial(InterpolatingGP._at, self, self.model.factors(self.draws), many)

    def left_out(self, share: Floats) -> LatentMoments:
        with numerics():
            roots = self.model.roots(self.draws)
        (y, noise), by_draw = (self.model.y, self.model.noise), []
        for inverse in (whitened(root, np.eye(len(y))) for root in roots):
            precision, alpha = np.sum(inverse**2, axis=0), inverse @ y @ inverse
            by_draw.append(leave_one_out(precision, alpha, y, noise, share))
        return LatentMoments(*np.stack(by_draw, axis=-1))

    def sparse(self) -> SparseGP:
        """Keep the hidden layers, under a last layer that has some rows as inducing points."""
        with numerics():
            model = self.model.sparse()
        return SparseGP(model, fixed_draws(model, len(self.draws.hidden), 0))

    def _at(self, factors: tuple[Array, Array, Array], many: bool, x: Floats) -> LatentMoments:
        with numerics():
            return LatentMoments(*self.model.marginals(self.draws, factors, x, many=many))

    def _paths(self) -> paths.Sampler:
        return paths.interpolating_sampler(self.model, self.draws)


def _predicted(gp: GP, latent: Latent, noise: bool, x: Floats) -> Marginals:
    return gp.observe(latent(x), noise=noise)


def _evaluate(path: paths.SamplePath, x: Floats, rng: np.random.Generator | None) -> Floats:
    with numerics():
        f, log_scale = in_pieces(partial(compiled(paths.evaluate), path), x, _PATH_PIECE)
    return path.likelihood.draw(np.asarray(f), log_scale, rng)


def _probabilities(model: DeepGP, draws: Draws, x: Array) -> Tensor:
    return cast(Softmax, model.likelihood).probabilities(model.outputs(x, draws))


def require_memory_for_factors(count: int, n_rows: int) -> None:
    need = memory.Requirement(8 * (count + 2) * n_rows**2, "Use a machine with more")
    memory.require([need], what="This model's predictions need")
