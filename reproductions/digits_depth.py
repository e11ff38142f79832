"""2013, section 4.3, with the settings of the authors' code, and with the entropy's two signs.

Their demonstration has layers of 15, 12, 10, 8 and 6 dimensions and 80 inducing points, starts from
stacked PCA, and holds high signal-to-noise ratios for 500 iterations. One revision of their bound
subtracts the entropy of the hidden layers, where Eq. 13 adds it.
"""

from functools import partial

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from common import RESULTS, markdown, parser, run_missing
from latent_common import neighbour_errors, usps

from deepwarp.core.parameters import Positive
from deepwarp.models.collapsed.bound import Data, Hierarchy, terms
from deepwarp.models.collapsed.initialise import HierarchySpec, with_layer
from deepwarp.models.collapsed.optimisation import step_sizes
from deepwarp.models.collapsed.outputs import compress, output_blocks
from deepwarp.models.collapsed.posterior import marginals
from deepwarp.models.collapsed.relevance import relevances
from deepwarp.runtime.compiling import numerics
from deepwarp.training.lbfgs import maximise
from deepwarp.training.terms import SumOfTerms, flatten

DIMS, SNRS, INDUCING = (15, 12, 10, 8, 6), (70, 100, 300, 2000, 3000), 80
HELD, FREE = 500, 2000  # iterations


def started(y, spec, rng):
    model = Hierarchy((), ())
    for _ in spec.dims:
        model = with_layer(model, spec, [y], rng)
    below = [y, *(latents.mean for latents in model.latents[:-1])]
    noises = [Positive(np.mean(signal**2) / snr) for signal, snr in zip(below, SNRS, strict=False)]
    return eqx.tree_at(lambda m: [level[0].noise for level in m.mappings], model, noises)


def less_twice_the_entropy(variance, _):
    return -jnp.sum(jnp.log(2 * np.pi * np.e * variance.value))


def objective(model, data, entropy):
    def summands(m):
        hidden = m.latents[:-1] if entropy == "subtracted" else ()
        return terms(m, data) + [(less_twice_the_entropy, x.variance, None) for x in hidden]

    return SumOfTerms(model, summands)


def run(folder, entropy, depth, seed):
    images, labels = usps(folder, (0, 1, 6), 0, 50)
    unit = np.sqrt(images.var(axis=0).mean())
    y, dims = (images - images.mean(axis=0)) / unit, DIMS[:depth]
    groups = tuple((tuple(range(count)),) for count in dims[:-1])
    data = Data(([(columns, compress(block)) for columns, block in output_blocks(y)],), groups)
    spec = HierarchySpec(dims, (("rbf",),) * depth, ((INDUCING,),) * depth, groups)
    with numerics():
        model = started(y, spec, np.random.default_rng(seed))
        for length, held in ((HELD, True), (FREE, False)):
            sizes = partial(step_sizes, data=data, warm_up=held)
            model = maximise(lambda m: objective(m, data, entropy), model, sizes, length, 0.0).model
        reported, bound = (
            objective(model, data, sign)(flatten(model))[0] - y.size * np.log(unit)
            for sign in (entropy, "added")
        )
        layers = marginals(model, data)
        uses = relevances(model, data, layers)
    seen = (x.mean * np.sqrt(use.weights[0]) for x, use in zip(layers, uses, strict=True))
    return {
        "reported": reported,
        "bound": bound,
        "snr": " ".join(f"{use.snr[0]:.0f}" for use in uses),
        "errors": " ".join(str(neighbour_errors(x, labels)) for x in seen),
    }


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    tasks = [
        {"entropy": entropy, "depth": depth, "seed": seed}
        for seed in range(2)
        for depth in range(1, 6)
        for entropy in ("added", "subtracted")[: 1 + (depth > 1)]
    ]
    path = RESULTS / "digits_depth.csv"
    rows = run_missing(partial(run, options.data), tasks, path, options.jobs)
    print(markdown(rows.set_index(["entropy", "depth", "seed"]).sort_index().round()))
