"""Rough estimates of the memory that a fit will need. The factors are bytes for each entry."""

from typing import TYPE_CHECKING

from deepwarp.runtime.backend import thread_count
from deepwarp.runtime.memory import Requirement

if TYPE_CHECKING:
    from deepwarp.inference.deep.spec import DeepSpec

_COMPILING = 40e6  # Compiling takes this many bytes for each layer.


def of_compiling(n_layers: int) -> Requirement:
    return Requirement(_COMPILING * n_layers, "Lower n_layers")


def of_deep_gps(spec: "DeepSpec", n_rows: int, n_inputs: int) -> list[Requirement]:
    (widths, n_inducing, *_), n_paths = spec.architecture, spec.n_predict_samples
    needs = [
        of_mixture(n_paths * spec.n_members),
        # Each path of an exact last layer has a factor of all rows.
        Requirement(8 * 3 * n_paths * n_rows**2 * spec.interpolates, "Lower n_predict_samples"),
    ]
    for h, (m, width, inputs) in enumerate(
        zip(n_inducing, widths, (n_inputs, *widths), strict=False)
    ):
        # All paths agree until they have passed the first layer.
        samples, paths = (spec.n_train_samples, n_paths) if h else (1, 1)
        needs += _of_layer(m, width, inputs, spec.batch_size * samples, paths)
        needs.append(
            Requirement(8 * spec.n_members * width * m * m, "Lower n_members, n_inducing or width")
        )
    return needs


def _of_layer(m: int, width: int, n_inputs: int, n_rows: int, n_paths: int) -> list[Requirement]:
    """A sparse layer through which a step sends `n_rows`, and a prediction `n_paths` a row."""
    return [
        Requirement(m * m * (56 * width + 100), "Lower n_inducing or width"),
        Requirement(8 * n_inputs * (10 * m + 10 * width), "Lower width or n_inducing"),
        Requirement(
            n_rows * (m * (12 * width + 16) + 40 * (width + n_inputs)),
            "Lower batch_size, n_train_samples, width or n_inducing",
        ),
        Requirement(n_paths * m * 24 * (width + 2), "Lower n_predict_samples"),
    ]


def of_mixture(n_paths: int) -> Requirement:
    """The predictive distributions of a block of rows in each thread."""
    return Requirement(
        thread_count() * n_paths * 256 * 16 * 8 * 6, "Lower n_predict_samples or n_members"
    )


def of_mapping(m: int, n_dims: int, n_rows: int, n_outputs: int, n_sets: int) -> list[Requirement]:
    """A mapping of the 2013 model, `n_sets` of whose outputs have their own M x M matrices."""
    searching = 384 * 3  # new rows' Psi2
    return [
        Requirement(
            m * m * 8 * (12 * min(n_sets, 256) + 3 * n_sets + 6 * n_dims + searching),
            "Lower n_inducing",
        ),
        Requirement(n_rows * 8 * 6 * (m + n_outputs), "Lower n_inducing, or give fewer rows"),
    ]


def of_latents(n_rows: int, n_dims: int) -> Requirement:
    """Mostly L-BFGS's history of their means and variances, and BFGS's matrices for new rows."""
    return Requirement(
        8 * n_dims * (100 * n_rows + 1500 * n_dims), "Lower latent_dims, or give fewer rows"
    )


def of_time_prior(n_bins: int, length: int, n_dims: int) -> Requirement:
    return Requirement(
        8 * 8 * n_bins * n_dims * length**2,
        "Cut the rows into shorter sequences, or lower latent_dims",
    )
