"""The MAP estimate of the hyperparameters by Newton's method, with a Laplace approximation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.parameters import from_vector, to_vector
from deepwarp.models.exact.ep import AnySolver, ExpectationPropagation, has_converged
from deepwarp.models.exact.priors import NormalPrior, Prior
from deepwarp.models.exact.solver import Solver

Secants = list[tuple[Floats, Floats]]  # Each is a step in theta, and the fall of the gradient.

_TOLERANCE = 0.05  # A step that promises fewer nats is not worth a factorisation.
_MEMORY = 3  # So many secants correct the curvature.
_BACKTRACKING = (
    0.5,
    0.15,
    0.03,
)  # After the corrected step, these shares of a plain one are tried.


class MapEstimate(NamedTuple):
    """The end of an optimisation. It holds no matrix of rows by rows, so a checkpoint keeps it."""

    theta: Floats
    theta_covariance: Floats
    n_effective: float  # So many of the hyperparameters are determined by the data.
    curve: Floats  # This is the log marginal likelihood after each step.
    y: Floats  # The targets, with the means of any EP sites.
    extra_noise: Floats
    noise: Floats
    alpha: Floats
    loo_mean: Floats
    loo_variance: Floats
    # Only the Vecchia approximation has inducing points, and a posterior of the features' weights.
    inducing: Floats | None = None
    beta_mean: Floats | None = None
    beta_root: Floats | None = None

    @property
    def theta_root(self) -> Floats:
        """A square root of `theta_covariance`."""
        values, vectors = np.linalg.eigh(self.theta_covariance)
        return vectors * np.sqrt(np.maximum(values, 0))

    @property
    def loo_errors(self) -> Floats:
        return self.y - self.loo_mean

    @property
    def posterior_mean(self) -> Floats:
        return self.y - self.noise * self.alpha


def optimise(
    solver: Solver,
    prior: Prior,
    max_steps: int,
    ep: ExpectationPropagation | None = None,
    on_step: Callable[[], object] = lambda: None,
) -> MapEstimate:
    """Maximise the log posterior of theta. Under `ep`, each step is followed by a sweep."""
    curve, secants = [solver.log_marginal_likelihood], Secants()
    for _ in range(max_steps):
        on_step()
        theta = to_vector(solver.covariance)
        moved = _newton_step(solver, prior.near(theta), secants[-_MEMORY:])
        if ep is not None:
            has_moved, moved = moved is not None, (moved or solver).with_data(ep.sweep(solver))
            if not has_moved and has_converged(solver, moved):
                break
        elif moved is None:
            break
        else:
            secants.append((to_vector(moved.covariance) - theta, solver.gradient - moved.gradient))
        solver = moved
        curve.append(solver.log_marginal_likelihood)
    else:
        if ep is not None and max_steps:
            solver = ep.converge(solver)
            curve[-1] = solver.log_marginal_likelihood
    theta = to_vector(solver.covariance)
    curvature = solver.information + prior.near(theta).derivatives(theta)[1]
    covariance = np.linalg.inv(curvature).astype(np.float64)
    laplace = theta, covariance, float(np.vdot(covariance, solver.information)), np.array(curve)
    return MapEstimate(*laplace, *row_results(solver, covariance))


def row_results(
    solver: Solver, theta_covariance: Floats | None = None
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
    """Return the fields of a `MapEstimate` that have an entry for each row."""
    y, extra_noise = solver.data.y, solver.data.extra_noise + 0 * solver.data.y
    return y, extra_noise, solver.noise, solver.alpha, *solver.leave_one_out(theta_covariance)


def _newton_step(solver: AnySolver, prior: NormalPrior, secants: Secants) -> AnySolver | None:
    """Return None if no step is worth its cost."""
    prior_gradient, prior_curvature = prior.derivatives(theta := to_vector(solver.covariance))
    gradient = solver.gradient + prior_gradient
    curvature = information = solver.information + prior_curvature
    for step, fall in secants:  # Along a flat ridge, the information overstates the curvature.
        curvature = _bfgs_update(curvature, step, fall + prior_curvature @ step)
    corrected, plain = (np.linalg.solve(matrix, gradient) for matrix in (curvature, information))
    if not 0.5 * gradient @ corrected > _TOLERANCE:
        return None
    corrected = np.clip(corrected, -prior.max_step, prior.max_step)
    plain /= max(np.abs(plain / prior.max_step).max(), 1)
    log_posterior = solver.log_marginal_likelihood + prior.log_density(theta)
    for step in (corrected, *np.outer(_BACKTRACKING, plain)):
        try:
            moved = solver.with_covariance(from_vector(solver.covariance, theta + step))
        except np.linalg.LinAlgError:
            continue
        if moved.log_marginal_likelihood + prior.log_density(theta + step) > log_posterior:
            return moved
    return None


def _bfgs_update(curvature: Floats, step: Floats, fall: Floats) -> Floats:
    """The update is damped, so that the curvature stays positive definite (Powell 1978)."""
    expected = curvature @ step
    predicted, observed = step @ expected, step @ fall
    if observed < 0.2 * predicted:
        fall = expected + 0.8 * predicted / (predicted - observed) * (fall - expected)
    return (
        curvature - np.outer(expected, expected) / predicted + np.outer(fall, fall) / (step @ fall)
    )
