"""Three things that sections 3.1 and 5 of the 2013 paper only propose, each tried once."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from common import IMAGES, parser
from latent_common import gp_draws, neighbour_errors, plain_gp, usps
from scipy.stats import norm
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import cosine_similarity

from deepwarp import CollapsedDeepGPRegressor, DeepGPLVM, plot


def related_outputs(ax):
    """Three families of four outputs. Each output is its own function of its family's signal."""
    rng = np.random.default_rng(0)
    signals = rng.standard_normal((3, 120, 1))
    y = np.hstack([gp_draws(signal, 4, rng, lengthscale=1.5) for signal in signals])
    y = y / y.std(axis=0) + 0.1 * rng.standard_normal(y.shape)
    model = DeepGPLVM(6, views="each", n_inducing=20, n_init=3, random_state=0).fit(y)
    alike, family = cosine_similarity(model.layers_[0].relevance), np.arange(12) // 4
    same = family[:, None] == family
    within, between = alike[same & ~np.eye(12, dtype=bool)].mean(), alike[~same].mean()
    print(f"Cosine of two outputs' relevances: {within:.2f} in a family, {between:.2f} between")
    plot.relevance(model, axes=ax)
    ax.set_ylabel("output")


def jump(axes):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1050, 1))
    y = (x[:, 0] > 0) + 0.02 * rng.standard_normal(len(x))
    with warnings.catch_warnings(action="ignore"):
        gp = plain_gp(x[:50], y[:50])
    deep = CollapsedDeepGPRegressor((1, 1), random_state=0).fit(x[:50], y[:50])
    models = {"GP": lambda at: norm(*gp.predict(at, return_std=True)), "deep GP": deep.predict_dist}
    grid = np.linspace(-1, 1, 400)
    for ax, (name, predict) in zip(axes, models.items(), strict=True):
        nll = -predict(x[50:]).logpdf(y[50:])
        print(f"Jump, {name}: test NLL {nll.mean():.2f}, median {np.median(nll):.2f}")
        dist = predict(grid[:, None])
        ax.fill_between(grid, *dist.interval(0.95), alpha=0.25, linewidth=0)
        ax.plot(grid, dist.mean())
        ax.plot(x[:50], y[:50], ".", color="#222222")
        ax.set(ylim=(-0.5, 1.5), xlabel="x")
        ax.set_title(name, loc="left")
        ax.spines[["top", "right"]].set_visible(False)


def class_densities(folder):
    """All ten digits: a model of 50 images each, and the next 50 of each to classify."""
    (y, labels), (y_new, new_labels) = (usps(folder, range(10), a, a + 50) for a in (0, 50))
    errors = {"nearest neighbour": neighbour_errors(y, labels, y_new, new_labels)}
    makers = {
        "probabilistic PCA": lambda: PCA(10),
        "one layer": lambda: DeepGPLVM(10, n_inducing=30, scale="view", random_state=0),
        "two layers": lambda: DeepGPLVM((10, 5), n_inducing=30, scale="view", random_state=0),
    }
    # A pixel that one class never inks would drop out of that class's density alone.
    y = y + 0.01 * np.random.default_rng(0).standard_normal(y.shape)
    for name, make in makers.items():
        scores = [make().fit(y[labels == digit]).score_samples(y_new) for digit in range(10)]
        errors[name] = int(np.sum(np.argmax(scores, axis=0) != new_labels))
    print(f"Errors among {len(y_new)} digits: {errors}")


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
    related_outputs(axes[0])
    jump(axes[1:])
    figure.savefig(IMAGES / "proposals.png", dpi=85)
    class_densities(options.data)
