"""Knowledge distillation: a network learns a model's predictions, until it passes a test."""

from typing import NamedTuple

import numpy as np

from deepwarp.analysis.distillation.network import Basis, Network
from deepwarp.analysis.distillation.points import Points
from deepwarp.analysis.distillation.teacher import (
    LESSON,
    N_CHECKED,
    TOLERANCE,
    Answers,
    Teacher,
    is_count_model,
)
from deepwarp.analysis.distillation.training import Examples, Trainer, Whitening
from deepwarp.core.kernels.stationary import LaplaceProduct
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.warped import WarpedGP
from deepwarp.runtime.backend import one_blas_thread
from deepwarp.runtime.progress import DELAY, progress_bar

REQUIRED = 0.99  # This share of the points must lie within the tolerance.


class Stage(NamedTuple):
    n_points: int  # These are added to those of earlier stages.
    width: int
    batch_size: int
    n_steps: int
    # The next stage follows only if the share of points within the tolerance is between these.
    min_share: float
    target_share: float


# About half of all models need only the first stage. Real rows differ from made-up ones, so the
# targets lie above what is required.
_STAGES = (
    Stage(16_000, 64, 192, 2_000, 0.0, 0.996),
    Stage(48_000, 144, 512, 3_000, 0.5, 0.996),
    Stage(160_000, 144, 1280, 5_000, 0.95, 0.993),
    Stage(320_000, 144, 2560, 10_000, 1.0, 1.0),
)


class Fidelity(NamedTuple):
    """How closely an exported copy follows its model, on points that it was not fitted to."""

    within: float  # the share of points like the data where every output is within the tolerance
    within_along_controls: float  # the same, where a few inputs are moved across their ranges

    @classmethod
    def of(cls, network: Network, *tests: Answers) -> "Fidelity":
        errors = (np.abs(network(test.x) - test.y) / test.std for test in tests)
        return cls(*(float(np.mean(own.max(axis=1) <= TOLERANCE)) for own in errors))

    def __str__(self) -> str:
        return (
            "The copy is within a tenth of a standard deviation of the model on "
            f"{self.within:.1%} of {N_CHECKED:,} fresh points like the data, and on "
            f"{self.within_along_controls:.1%} where inputs are moved across their ranges."
        )


class Student(NamedTuple):
    network: Network  # It gives `SUMMARIES` for each target, or each class's probability.
    points: Points
    fidelity: Fidelity


def distil(fitted: Fitted, confidence: float, *, of_classes: bool, verbose: bool | str) -> Student:
    """Raise a ValueError, with the reason, if no copy passes."""
    teacher = Teacher(fitted, confidence, of_classes=of_classes)
    points, rng = teacher.points, teacher.rng
    basis = Basis.of(
        fitted.encoding, points.controls, points.like_data(N_CHECKED, rng), fine=_has_kinks(fitted)
    )
    validation, seen, trainer = teacher.test(), list[Examples](), None
    link = teacher.link(validation[0])
    whitening = Whitening.of(basis(np.vstack([test.x for test in validation])))

    def examples() -> Examples:
        (x, y, std), weights = teacher.lesson()
        sides = 1.0 * (y >= link.high) - (y <= link.low)
        parts = link.inverse(y), weights[:, None] * link.slope(y) / std, sides
        return Examples(whitening(basis(x)), *(part.astype(np.float32) for part in parts))

    for number, stage in enumerate(_STAGES, 1):
        seen += [examples() for _ in range(stage.n_points // LESSON)]
        if trainer is None or trainer.width != stage.width:
            trainer = Trainer(seen[0], stage.width, rng)
        doing = f"Fitting the copy, stage {number} of at most {len(_STAGES)}"
        with progress_bar(stage.n_steps, verbose, doing=doing, delay=DELAY) as bar, one_blas_thread:
            trainer.run(seen, stage.batch_size, stage.n_steps, bar.update)
        so_far = Fidelity.of(
            network := Network(basis, trainer.layers(whitening), link), *validation
        )
        if not stage.min_share <= so_far.within < stage.target_share:
            break
    if (found := Fidelity.of(network, *teacher.test())).within < REQUIRED:
        raise ValueError(_refusal(fitted, found))
    return Student(network, points, found)


def _has_kinks(fitted: Fitted) -> bool:
    """Under a product of Laplace kernels, the mean bends at every training value of each input."""
    exact = (leaf.gp.model for leaf in fitted.leaves if isinstance(leaf.gp, WarpedGP))
    parts = (part for model in exact for part in model.covariance.kernel.parts())
    return any(isinstance(part, LaplaceProduct) for part in parts)


def _refusal(fitted: Fitted, found: Fidelity) -> str:
    if all(getattr(leaf.gp, "is_noise_free", False) for leaf in fitted.leaves):
        reason = "It has no noise, so its error bars all but vanish beside each training row"
    elif any(map(is_count_model, fitted.leaves)):
        reason = "The ends of its intervals are small whole numbers, which jump"
    else:
        reason = "Its predictions have more detail, beside their error bars, than the copy can hold"
    return (
        f"No small copy follows this model closely enough: the best is within a tenth of a "
        f"standard deviation on {found.within:.1%} of fresh points, and {REQUIRED:.0%} are needed. "
        f"{reason}. Hand over the model file, or a table from `deepwarp predict`."
    )
