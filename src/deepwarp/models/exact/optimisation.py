"""The MAP estimate of the hyperparameters by Newton's method, with a Laplace approximation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.parameters import from_vector, to_vector
from deepwarp.models.exact.ep import AnySolver, ExpectationPropagation, has_converged
from deepwarp.models.exact.priors import NormalPrior, Prior
from deepwarp.models.exact.solver import Solver

Secants = list[tuple[Floats, Floats]]  # These are BFGS pairs (s, y).

_TOLERANCE = 0.05  # A step that promises fewer nats is not worth a factorisation.
_MEMORY = 3  # This many secants correct the curvature.
_BACKTRACKING = 0.5, 0.15, 0.03  # If the BFGS step fails, these shares of Newton's are tried.


class MapEstimate(NamedTuple):
    """The end of an optimisation. It holds no matrix of rows by rows, so a checkpoint keeps it."""

    theta: Floats
    theta_covariance: Floats
    n_effective: float  # This is the effective number of hyperparameters.
    curve: Floats  # This is the log marginal likelihood at the start and after each step.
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

    @classmethod
    def of(
        cls, solver: Solver, theta_covariance: Floats, n_effective: float, curve: Floats
    ) -> "MapEstimate":
        theta, y = to_vector(solver.covariance), solver.data.y
        extra_noise = np.full(len(y), solver.data.extra_noise, np.float64)
        loo_mean, loo_variance = solver.leave_one_out(theta_covariance)
        by_row = y, extra_noise, solver.noise, solver.alpha, loo_mean, loo_variance
        return cls(theta, theta_covariance, n_effective, curve, *by_row)

    @property
    def theta_root(self) -> Floats:
        """A square root of `theta_covariance`."""
        values, vectors = np.linalg.eigh(self.theta_covariance)
        return vectors * np.sqrt(np.maximum(values, 0))

    def log_evidence(self, prior: Prior) -> float:
        """Return Laplace's approximation of the marginal likelihood, with theta integrated out."""
        normal = prior.minorant(self.theta)
        occam_factor = 0.5 * np.linalg.slogdet(normal.precision @ self.theta_covariance)[1]
        return float(self.curve[-1] + normal.log_density(self.theta) + occam_factor)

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
        moved = _newton_step(solver, prior.minorant(theta), secants[-_MEMORY:])
        if ep is not None:
            theta_changed = moved is not None
            moved = (moved or solver).with_data(ep.sweep(solver))
            if not theta_changed and has_converged(solver, moved):
                break
        elif moved is None:
            break
        else:
            secants.append((to_vector(moved.covariance) - theta, solver.gradient - moved.gradient))
        solver = moved
        curve.append(solver.log_marginal_likelihood)
    else:  # The steps ran out, so the EP sites must catch up with theta.
        if ep is not None and max_steps:
            solver = ep.converge(solver)
            curve[-1] = solver.log_marginal_likelihood
    theta = to_vector(solver.covariance)
    curvature = solver.information + prior.minorant(theta).derivatives(theta)[1]
    covariance = np.linalg.inv(curvature).astype(np.float64)
    n_effective = float(np.vdot(covariance, solver.information))
    return MapEstimate.of(solver, covariance, n_effective, np.array(curve))


def _newton_step(solver: AnySolver, prior: NormalPrior, secants: Secants) -> AnySolver | None:
    """Return None if no step is worth its cost."""
    prior_gradient, prior_curvature = prior.derivatives(theta := to_vector(solver.covariance))
    gradient = solver.gradient + prior_gradient
    curvature = information = solver.information + prior_curvature
    for step, change in secants:  # Along a flat ridge, the information overstates the curvature.
        curvature = _bfgs_update(curvature, step, change + prior_curvature @ step)
    bfgs, newton = (np.linalg.solve(matrix, gradient) for matrix in (curvature, information))
    if not 0.5 * gradient @ bfgs > _TOLERANCE:
        return None
    bfgs = np.clip(bfgs, -prior.max_step, prior.max_step)
    newton /= max(np.abs(newton / prior.max_step).max(), 1)
    log_posterior = solver.log_marginal_likelihood + prior.log_density(theta)
    for step in (bfgs, *np.outer(_BACKTRACKING, newton)):
        try:
            moved = solver.with_covariance(from_vector(solver.covariance, theta + step))
        except np.linalg.LinAlgError:
            continue
        if moved.log_marginal_likelihood + prior.log_density(theta + step) > log_posterior:
            return moved
    return None


def _bfgs_update(curvature: Floats, step: Floats, change: Floats) -> Floats:
    """The update is damped, so that the curvature stays positive definite (Powell 1978)."""
    expected = curvature @ step
    predicted, observed = step @ expected, step @ change
    if observed < 0.2 * predicted:
        change = expected + 0.8 * predicted / (predicted - observed) * (change - expected)
    removed = np.outer(expected, expected) / predicted
    return curvature - removed + np.outer(change, change) / (step @ change)
