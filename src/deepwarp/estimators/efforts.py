"""What "auto" stands for. It depends on the effort and the table's size, and on nothing else."""

from typing import Any, NamedTuple

from deepwarp.core.names import look_up

FEW_ROWS = 2048  # up to here an exact GP is affordable, and a third layer is not worth its time
_MANY_ROWS = 20_000
_WIDEST = 16


class Effort(NamedTuple):
    steps: float  # as a multiple of the balanced number
    inducing: float
    n_members: int  # deep GPs
    exact_iterations: int  # of each of its two stages, and twice that on very few rows


_EFFORTS = {
    "fast": Effort(0.3, 2 / 3, 1, 8),
    "balanced": Effort(1, 1, 1, 20),
    "best": Effort(2, 4 / 3, 3, 25),
}


def effort_named(name: Any) -> Effort:
    return look_up(str(name), _EFFORTS, "effort")


def automatic(effort: Effort, n_rows: int, n_inputs: int, n_layers: int | None) -> dict[str, Any]:
    few, many = n_rows <= FEW_ROWS, n_rows > _MANY_ROWS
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
        "likelihood": "heteroscedastic_student_t",
        "n_members": effort.n_members,
        "natural_gradients": True,
        "max_iter": round(effort.steps * steps),
        "batch_size": 512 if many else 256,
        # Faster, and two hidden layers switch off inputs before they have learned to use them.
        "learning_rate": 0.03 if few else 0.015,
        "n_train_samples": 1,
        "n_predict_samples": 32,
    }
