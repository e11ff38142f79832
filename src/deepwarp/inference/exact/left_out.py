"""An exact GP's predictions of rows that are left out with their replicates or their group."""

import numpy as np

from deepwarp.arrays import Ints
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.data.dataset import group_ids
from deepwarp.inference.base import BlockedMoments
from deepwarp.inference.exact.candidates import ExactFit
from deepwarp.models.exact.solver import DenseSolver, Solver, TrainingSet
from deepwarp.models.neighbours.blocks import blocks
from deepwarp.models.neighbours.solver import VecchiaSolver
from deepwarp.runtime.backend import on_numpy


@on_numpy()
def leave_replicates_out(fit: ExactFit, group: Ints) -> LatentMoments:
    """Predict each row without any of its group, all of whose rows have the same inputs."""
    estimate, covariance = fit.estimate, fit.gp.model.covariance
    first = np.unique(group, return_index=True)[1]
    noise, ones = 1 / np.bincount(group, 1 / estimate.noise), np.ones(len(first))
    means = noise * np.bincount(group, estimate.y / estimate.noise)
    data = TrainingSet(fit.data.x[first], means, ones, ones, noise)
    if (folds := fit.specification.folds) is not None:
        mean, variance = folds.merged(group).leave_one_out(means, noise, ones)
        return fit.loo_moments._replace(mean=mean[group, None], variance=variance[group, None])
    if estimate.inducing is None:
        solver: Solver = DenseSolver(covariance, data)
    else:
        solver = VecchiaSolver(
            covariance, data, blocks(covariance.coordinates(data.x)), estimate.inducing
        )
    mean, variance = solver.leave_one_out()
    return fit.loo_moments._replace(mean=mean[group, None], variance=variance[group, None])


def leave_groups_out(fit: ExactFit) -> tuple[BlockedMoments, ...]:
    """Predict each row as one of a new group, by the column of ids that has the fewest."""
    model, ones = fit.gp.model, np.ones(len(fit.data.y))
    if not model.covariance.effects or model.vecchia is not None:
        return ()
    group = min(
        (group_ids(fit.data.x[:, part.ids]) for part in model.covariance.effects), key=np.max
    )
    solver = DenseSolver(
        model.covariance, TrainingSet(fit.data.x, model.y, ones, ones, model.noise)
    )
    mean, variance = solver.leave_groups_out(group)
    moments = fit.loo_moments._replace(mean=mean[:, None], variance=variance[:, None])
    return (BlockedMoments(np.arange(len(group)), moments),)
