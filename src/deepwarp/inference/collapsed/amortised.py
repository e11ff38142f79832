"""Training of a hierarchy by minibatches, with an encoder in place of each row's latents."""

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.inference.collapsed.configuration import LatentConfig
from deepwarp.models.collapsed.bound import Data, Hierarchy, terms
from deepwarp.models.collapsed.encoder import Encoder, fit_encoder
from deepwarp.models.collapsed.optimisation import leading_dims, snr_penalties
from deepwarp.models.collapsed.stochastic import (
    AmortisedModel,
    AmortisedProblem,
    inducing_posteriors,
    optimal_posteriors,
)
from deepwarp.runtime.compiling import compiled_wide, numerics
from deepwarp.training.context import RunContext
from deepwarp.training.loop import train
from deepwarp.training.minibatches import Minibatches
from deepwarp.training.natural import NaturalGradient
from deepwarp.training.schedule import Schedule

_SECOND_BATCH = 128  # the size of a step's second minibatch
_RATE, _NATURAL_RATE = 0.01, 0.1


@numerics()
def train_amortised(
    config: LatentConfig,
    cells: Floats,
    data: Data,
    pilot: Hierarchy,
    rows: Ints,
    rng: np.random.Generator,
    context: RunContext,
) -> tuple[Hierarchy, float, Floats, Encoder]:
    """Go on from a `pilot` that was fitted to some `rows`. Return the bound and its curve too."""
    assert config.batch_size is not None
    gapped = np.flatnonzero(np.isnan(cells).any(axis=0))
    encoder = fit_encoder(cells[rows], [x.normals for x in pilot.latents], gapped, rng)
    model = AmortisedModel(pilot.mappings, (), encoder)
    model = model._replace(inducing=optimal_posteriors(model.with_latents(cells), data))
    first, second = (
        Minibatches(len(cells), size, int(rng.integers(2**31))).steps
        for size in (config.batch_size, _SECOND_BATCH if data.groups else 1)
    )
    penalties = snr_penalties(pilot, data, config.min_snr, leading_dims(pilot))
    model, curve, _ = train(
        AmortisedProblem(cells, data, first, second, [fixed for _, _, fixed in penalties]),
        model,
        Schedule(config.max_iter, _RATE, anneal=True, early_stopping=False),
        context.substage("minibatches"),
        NaturalGradient(inducing_posteriors, _NATURAL_RATE / _RATE, float(len(cells))),
    )
    whole = model.with_latents(cells)
    value = float(sum(compiled_wide(term)(*given) for term, *given in terms(whole, data)))
    return whole, value, curve, model.encoder
