"""What "auto" stands for in a deep GP, by the effort, the task and the table's size alone."""

import math
from typing import NamedTuple

import numpy as np

from deepwarp.arguments import look_up
from deepwarp.arrays import Floats, Ints

# Each likelihood is tried if the one before has given a biased mean.
FALLBACK_LIKELIHOODS = ("heteroscedastic_student_t", "heteroscedastic", "gaussian")

PRECISIONS = {"auto": np.float32, "float64": np.float64}

# Up to here a dense solver is affordable, and a third layer is not worth its time.
MAX_DENSE_ROWS = 2048
FEW_INPUTS = 4  # With no more inputs, the rows of a long table lie close together.
MANY_ROWS = 20_000
_MAX_EXACT_LAYER_ROWS = 256  # Up to here, a deep GP with a known noise has an exact last layer.
_WIDEST = 16
_ROWS_PER_STEP, _MAX_REQUIRED_STEPS = 8, 16_000

# The protocol of the 2023 paper, section 5.
PAPER: dict[str, object] = {
    "n_layers": 2,
    "width": 1,
    "n_inducing": 100,
    "kernel": "rbf",
    "flow": "arcsinh",
    "flow_type": "fixed",
    "input_warp": None,
    "output_flow": None,
    "target_warp": None,
    "likelihood": "gaussian",
    "groups": None,
    "time": None,
    "coordinates": None,
    "n_members": 1,
    "exact_gp": False,
    "init": "shallow",
    "natural_gradients": False,
    "max_iter": 80_000,
    "early_stopping": False,
    "anneal": False,
    "batch_size": 200,
    "learning_rate": 0.01,
    "n_train_samples": 1,
    "n_predict_samples": 100,
}


class Effort(NamedTuple):
    steps: float  # This and the next are multiples of the balanced effort's.
    inducing: float
    n_members: int  # This is the number of deep GPs that are averaged.
    exact_steps: int  # This limits an exact GP's Newton steps.
    always_deep: bool = False


_EFFORTS = {
    "fast": Effort(0.3, 2 / 3, 1, 10),
    "balanced": Effort(1, 1, 1, 25),
    "best": Effort(2, 4 / 3, 3, 40, always_deep=True),
}


def effort_named(name: object) -> Effort:
    return look_up(str(name), _EFFORTS, "effort")


def required_steps(effort: Effort, n_rows: int) -> int:
    """On a long table the bound can look level for thousands of steps, and then rise again."""
    return round(effort.steps * min(n_rows // _ROWS_PER_STEP, _MAX_REQUIRED_STEPS))


def padded_size(n_rows: int) -> int:
    """Round up to a multiple of 32, so that tables of similar size share one compilation."""
    return 32 * math.ceil(n_rows / 32)


class Task(NamedTuple):
    """What is to be learned, as far as it bears on the model."""

    outputs: tuple[str, ...] = ("0",)
    class_frequencies: Floats | None = None
    shares_last_gp: bool = False  # If so, each class has its own flow of one last GP.
    # These are each output's least and greatest known noise. Both are NaN where it is learned.
    noises: tuple[tuple[float, float], ...] = ((np.nan, np.nan),)
    bounded: tuple[bool, ...] = (False,)
    has_deep_checkpoint: bool = False  # If so, one deep GP for all outputs has been begun.
    roles: tuple[str, ...] = ()  # These arguments, such as groups, are in use and need exact GPs.
    ranks: Ints | None = None  # If the classes are ordered, this is each one's place.

    @property
    def is_classification(self) -> bool:
        return self.class_frequencies is not None

    @property
    def width(self) -> int:
        """The width of the last layer."""
        if (frequencies := self.class_frequencies) is None:
            return len(self.outputs)
        return 1 if self.shares_last_gp or len(frequencies) == 2 else len(frequencies)

    @property
    def noise_free(self) -> bool:
        """Whether any row of any output has no noise."""
        return any(least == 0 for least, _ in self.noises)

    def with_noise(self, stds: Floats) -> "Task":
        return self._replace(noises=tuple(zip(stds.min(axis=0), stds.max(axis=0), strict=True)))

    def output(self, index: int) -> "Task":
        own = slice(index, index + 1)
        return self._replace(
            outputs=self.outputs[own],
            noises=self.noises[own],
            bounded=self.bounded[own],
            has_deep_checkpoint=False,
        )

    def has_exact_last_layer(self, n_rows: int) -> bool:
        """Whether the last layer is exact, unless a flow follows it."""
        few_and_known = (
            len(self.noises) == 1 and self.noises[0][0] > 0 and n_rows <= _MAX_EXACT_LAYER_ROWS
        )
        return self.noise_free or bool(few_and_known)


def task_defaults(
    task: Task, effort: Effort, n_rows: int, n_inputs: int, interpolates: bool
) -> dict[str, object]:
    """Return the arguments in which a task departs from `deep_defaults`."""
    if task.is_classification:
        return {
            "kernel": "matern52",
            "max_iter": round(effort.steps * (1000 if n_rows <= MAX_DENSE_ROWS else 3500)),
        }
    if interpolates:
        return {
            "width": min(n_inputs, _WIDEST) + 2,  # The spare units can tell regimes apart.
            "n_inducing": min(padded_size(n_rows), 96),
            "flow": None,  # Without noise, a flow would fold rows of like targets together.
            "n_members": effort.n_members + (effort.steps >= 1),
            "max_iter": round(700 * effort.steps),
            "batch_size": 128,
            # Each path stores a Cholesky factor.
            "n_predict_samples": 32 if n_rows <= _MAX_EXACT_LAYER_ROWS else 8,
        }
    return {}


def deep_defaults(
    effort: Effort, n_rows: int, n_inputs: int, n_layers: int | None
) -> dict[str, object]:
    few, many = n_rows <= MAX_DENSE_ROWS, n_rows > MANY_ROWS
    n_layers = n_layers or (2 if few else 3)
    # A hidden layer costs its width times the square of its points, so it gets fewer.
    hidden, last = (48, 96) if few else (96, 192) if many else (64, 160)
    steps = 2000 if few else 6000 if many else 3500
    return {
        "n_layers": n_layers,
        "width": min(n_inputs, _WIDEST),
        "n_inducing": tuple(
            8 * round(effort.inducing * m / 8) for m in [hidden] * (n_layers - 1) + [last]
        ),
        "kernel": "matern52" if few else "matern32",
        "flow": "sinh_arcsinh",
        "flow_type": "fixed",
        "output_flow": None,
        "target_warp": None,
        "likelihood": FALLBACK_LIKELIHOODS[0],
        "n_members": effort.n_members,
        "init": "shallow",
        "natural_gradients": True,
        "max_iter": round(effort.steps * steps),
        "batch_size": 512 if many else 256,
        # At a higher rate, two hidden layers switch off inputs before they learn to use them.
        "learning_rate": 0.03 if few else 0.015,
        "n_train_samples": 1,
        "n_predict_samples": 32,
    }
