"""What is to be fitted and how, with every argument checked and every "auto" resolved."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

from jaxtyping import Array
from numpy.typing import DTypeLike

from deepwarp.arguments import one_or_each
from deepwarp.core.likelihoods import as_likelihood
from deepwarp.inference.configuration import OutputSpec
from deepwarp.models.dsvi.initialise import Architecture
from deepwarp.models.dsvi.model import DeepGP
from deepwarp.training.natural import NaturalGradient
from deepwarp.training.schedule import Schedule

SIMULATOR_KERNELS = ("matern52", "rbf")  # Members take turns, since a simulator may be rough.
# The natural gradient's rate is at most this multiple of Adam's.
_NATURAL_RATE, _MAX_RATIO = 0.1, 10


class DeepSpec(NamedTuple):
    architecture: Architecture
    max_iter: int
    min_iter: int  # Early stopping waits for this step.
    early_stopping: bool
    anneal: bool
    batch_size: int
    learning_rate: float
    n_train_samples: int
    n_predict_samples: int
    may_drop_paths: bool  # If so, fewer paths are kept when they predict the same.
    precision: DTypeLike
    natural: bool
    n_members: int
    has_default_architecture: bool  # If so, the layers are those that "auto" gives.
    interpolates: bool  # If so, the last layer is exact.
    any_kernel: bool  # If so, no kernel was given, and members may differ in theirs.
    auto_likelihood: str  # This name stands for the likelihood "auto".
    outputs: tuple[OutputSpec, ...]
    likelihoods: dict[str, object]  # Each output's likelihood is named as its argument would be.
    chosen: dict[str, object]  # These are the other arguments, with every "auto" filled in.

    @property
    def settings(self) -> dict[str, object]:
        """The arguments that would give this fit."""
        names, values = zip(*self.likelihoods.items(), strict=True)
        return self.chosen | {"likelihood": one_or_each(names, values)}

    def with_noise(self, name: str) -> "DeepSpec":
        plan, is_auto = self.architecture, [output.auto_likelihood for output in self.outputs]
        pairs = zip(is_auto, plan.likelihoods, strict=True)
        likelihoods = (as_likelihood(name) if auto else old for auto, old in pairs)
        changed = dict.fromkeys(compress(self.likelihoods, is_auto), name)
        return self._replace(
            architecture=plan._replace(likelihoods=tuple(likelihoods)),
            auto_likelihood=name,
            likelihoods=self.likelihoods | changed,
        )

    def schedule(self) -> Schedule:
        options = {"anneal": self.anneal, "early_stopping": self.early_stopping}
        return Schedule(self.max_iter, self.learning_rate, min_iter=self.min_iter, **options)

    def natural_steps(
        self, select: Callable[[DeepGP], list[tuple[Array, Array]]], n_rows: float
    ) -> NaturalGradient | None:
        ratio = min(_NATURAL_RATE / self.learning_rate, _MAX_RATIO)
        return NaturalGradient(select, ratio, float(n_rows)) if self.natural else None
