"""What is to be fitted and how, with every argument checked and every "auto" settled."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jaxtyping import Array
from numpy.typing import DTypeLike

from deepwarp.arguments import one_or_each
from deepwarp.core.likelihoods import as_likelihood
from deepwarp.inference.configuration import Observation
from deepwarp.models.dsvi.initialise import Architecture
from deepwarp.models.dsvi.model import DeepGP
from deepwarp.training.natural import NaturalGradient
from deepwarp.training.schedule import Schedule

SIMULATOR_KERNELS = ("matern52", "rbf")  # for those that are rough, and smooth
_NATURAL_RATE, _MOST_RATIO = 0.1, 10  # the second is to Adam's rate


class Spec(NamedTuple):
    architecture: Architecture
    max_iter: int
    fewest: int  # steps that early stopping leaves
    early_stopping: bool
    anneal: bool
    batch_size: int
    learning_rate: float
    n_train_samples: int
    n_predict_samples: int
    spares_paths: bool  # whether fewer may do, if they predict the same
    precision: DTypeLike
    natural: bool
    n_members: int
    is_usual: bool  # whether the layers are those that "auto" gives
    interpolates: bool  # whether the last layer is exact
    any_kernel: bool  # whether the kernel is the usual one, and so may vary between members
    auto_likelihood: str  # the name that stands for "auto"
    observations: tuple[Observation, ...]
    likelihoods: dict[str, object]  # by output, as the argument would give it
    chosen: dict[str, object]  # the other arguments, with every "auto" filled in

    @property
    def settings(self) -> dict[str, object]:
        """The arguments that would give this fit."""
        names, values = zip(*self.likelihoods.items(), strict=True)
        return self.chosen | {"likelihood": one_or_each(names, values)}

    @property
    def learns_warp(self) -> bool:
        return bool(jax.tree.leaves(self.architecture.warps))

    def with_noise(self, name: str) -> "Spec":
        plan, is_open = self.architecture, [output.is_open for output in self.observations]
        likelihoods = (
            as_likelihood(name) if o else old
            for o, old in zip(is_open, plan.likelihoods, strict=True)
        )
        opened = {output: name for output, o in zip(self.likelihoods, is_open, strict=True) if o}
        return self._replace(
            architecture=plan._replace(likelihoods=tuple(likelihoods)),
            auto_likelihood=name,
            likelihoods=self.likelihoods | opened,
        )

    def schedule(self) -> Schedule:
        options = {"anneal": self.anneal, "early_stopping": self.early_stopping}
        return Schedule(self.max_iter, self.learning_rate, fewest=self.fewest, **options)

    def natural_steps(
        self, select: Callable[[DeepGP], list[tuple[Array, Array]]], n_rows: float
    ) -> NaturalGradient | None:
        ratio = min(_NATURAL_RATE / self.learning_rate, _MOST_RATIO)
        return NaturalGradient(select, ratio, float(n_rows)) if self.natural else None
