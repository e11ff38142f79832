"""From a hierarchy that was fitted to some rows to one for all, by minibatches."""

from collections.abc import Sequence

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.inference.collapsed.recipe import Recipe
from deepwarp.models.collapsed.amortised.encoder import imitating
from deepwarp.models.collapsed.amortised.model import Amortised, best_distributions, distributions
from deepwarp.models.collapsed.amortised.problem import AmortisedProblem
from deepwarp.models.collapsed.bound import Data, Hierarchy
from deepwarp.models.collapsed.guides import leading, snr_floor
from deepwarp.training.context import RunContext
from deepwarp.training.loop import TrainingResult, train
from deepwarp.training.minibatches import Minibatches
from deepwarp.training.natural import NaturalGradient
from deepwarp.training.schedule import Schedule

_PILOT_ROWS, _ROWS_A_POINT = 1024, 4
_OTHERS = 128  # rows of a step's second minibatch
_RATE, _NATURAL_RATE = 0.01, 0.1


def pilot_rows(views: Sequence[Floats], recipe: Recipe, rng: np.random.Generator) -> Ints:
    """Some at random, with a value of every column."""
    count = max(_PILOT_ROWS, _ROWS_A_POINT * max(map(max, recipe.plan.n_inducing)))
    rows = rng.permutation(len(views[0]))[:count]
    lacking = (view[:, np.isnan(view[rows]).all(axis=0)] for view in views)
    return np.union1d(rows, np.concatenate([np.isnan(cells).argmin(axis=0) for cells in lacking]))


def amortised(
    pilot: Hierarchy,
    rows: Ints,
    cells: Floats,
    data: Data,
    recipe: Recipe,
    context: RunContext,
    rng: np.random.Generator,
) -> TrainingResult[Amortised]:
    """`pilot` has the latents of `rows`. `cells` are all views side by side."""
    assert recipe.batch_size is not None
    gapped, layers = np.flatnonzero(np.isnan(cells).any(axis=0)), [x.normals for x in pilot.latents]
    model = Amortised(pilot.mappings, (), imitating(cells[rows], layers, gapped, rng))
    model = model._replace(inducing=best_distributions(model.on(cells), data))
    floors = snr_floor(pilot, data, recipe.min_snr, leading(pilot)) if recipe.min_snr else []
    first, second = (
        Minibatches(len(cells), size, int(rng.integers(2**31))).steps
        for size in (recipe.batch_size, _OTHERS if data.groups else 1)
    )
    problem = AmortisedProblem(cells, data, first, second, [fixed for _, _, fixed in floors])
    schedule = Schedule(recipe.max_iter, _RATE, anneal=True, early_stopping=False)
    natural = NaturalGradient(distributions, _NATURAL_RATE / _RATE, float(len(cells)))
    return train(problem, model, schedule, context, natural)
