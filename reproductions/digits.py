"""2013, section 4.3: 50 each of the digits 0, 1 and 6, at depths 1 to 5.

Each depth is fitted from three seeds, with the floor under the signal-to-noise ratio and without.
"""

import warnings
from functools import partial

import matplotlib.pyplot as plt
from common import IMAGES, RESULTS, markdown, parser, run_missing
from latent_common import neighbour_errors, usps

from deepwarp import DeepGPLVM, plot

DIMS = (15, 10, 8, 6, 4)


def fit(folder, depth, held, seed):
    images, labels = usps(folder, (0, 1, 6), 0, 50)
    model = DeepGPLVM(DIMS[:depth], scale="view", min_snr="auto" if held else None)
    with warnings.catch_warnings(action="ignore"):  # the table shows which layers collapse
        return model.set_params(random_state=seed, verbose=False).fit(images), labels


def run(folder, depth, held, seed):
    model, labels = fit(folder, depth, held, seed)
    return {
        "bound": model.lower_bound_,
        "bic": model.bic_,
        "active": " ".join(str(layer.n_active) for layer in model.layers_),
        "snr": " ".join(f"{layer.snr[0]:.0f}" for layer in model.layers_),
        "errors": " ".join(str(neighbour_errors(layer.mean, labels)) for layer in model.layers_),
    }


def draw(model, labels):
    figure, axes = plt.subplots(2, 5, figsize=(14, 5.2), layout="constrained")
    plot.relevance(model, axes=axes[0])
    for layer, ax in enumerate(axes[1]):
        plot.latent_space(model, labels, layer=layer, ax=ax)
    figure.savefig(IMAGES / "digits-layers.png", dpi=80)
    figure, axes = plt.subplots(5, 2, figsize=(11, 4.6), layout="constrained")
    for layer, pair in enumerate(axes):
        dims = (3, 5) if layer == 0 else (0, 1)
        plot.samples(model, layer=layer, dims=dims, row=0, shape=(16, 16), axes=pair)
    figure.savefig(IMAGES / "digits-samples.png", dpi=80)


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    tasks = [
        {"depth": depth, "held": held, "seed": seed}
        for seed in range(3)
        for depth in range(1, 6)
        for held in (True, False)[: 1 + (depth > 1)]
    ]
    rows = run_missing(partial(run, options.data), tasks, RESULTS / "digits.csv", options.jobs)
    best = rows.sort_values("bound").groupby(["held", "depth"]).last()
    best["worst"] = rows.groupby(["held", "depth"]).bound.min()
    print(markdown(best.round()))
    draw(*fit(options.data, 5, True, int(best.seed[True, 5])))
