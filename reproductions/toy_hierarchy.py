"""2013, Figure 2: recover a hierarchy of one signal, two signals and ten outputs.

The deep GP is offered 6 and 4 dimensions. Stacked PCA and Isomap are told the true 2 and 1.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from common import IMAGES, RESULTS, markdown, mean_and_error, parser, run_missing
from latent_common import gp_draws
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.manifold import Isomap

from deepwarp import DeepGPLVM

METHODS = ["deep GP", "stacked Isomap", "stacked PCA"]


def hierarchy(seed):
    rng = np.random.default_rng(seed)

    def layer(x, count, noise):
        f = gp_draws(x, count, rng)
        return (f - f.mean(axis=0)) / f.std(axis=0) + noise * rng.standard_normal(f.shape)

    top = layer(np.linspace(0, 6, 100)[:, None], 1, 0.0)
    middle = layer(top, 2, 0.1)
    return top, middle, layer(middle, 10, 0.05)


def recovered(method, y):
    """The top signal, the middle ones, and how many dimensions were found in each."""
    if method == "deep GP":
        model = DeepGPLVM((6, 4), n_inducing=30, n_init=5, random_state=0, verbose=False).fit(y)
        middle, top = model.layers_
        return top.mean[:, :1], middle.mean[:, :2], top.n_active, middle.n_active
    reducer = PCA if method == "stacked PCA" else lambda n: Isomap(n_components=n, n_neighbors=10)
    with warnings.catch_warnings(action="ignore"):  # Isomap joins a graph that falls apart
        middle = reducer(2).fit_transform(y)
        return reducer(1).fit_transform(middle), middle, 1, 2


def run(method, seed):
    top, middle, y = hierarchy(seed)
    found_top, found_middle, n_top, n_middle = recovered(method, y)
    return {
        "top_dims": n_top,
        "middle_dims": n_middle,
        "top_rank_correlation": abs(spearmanr(top, found_top).statistic),
        "middle_r2": LinearRegression().fit(found_middle, middle).score(found_middle, middle),
    }


def draw(seed):
    *truth, y = hierarchy(seed)
    figure, axes = plt.subplots(2, 4, figsize=(11, 4), sharey="row", layout="constrained")
    for column, name in zip(axes.T, ["truth", *METHODS], strict=True):
        signals = truth if name == "truth" else recovered(name, y)[:2]
        for ax, true, found in zip(column, truth, signals, strict=True):
            ax.plot(true, color="#bbbbbb", linewidth=1)
            ax.plot(LinearRegression().fit(found, true).predict(found))
            ax.spines[["top", "right"]].set_visible(False)
        column[0].set_title(name, loc="left")
        column[1].set_xlabel("row")
    axes[0, 0].set_ylabel("top layer")
    axes[1, 0].set_ylabel("middle layer")
    figure.savefig(IMAGES / "toy-hierarchy.png", dpi=90)


if __name__ == "__main__":
    options = parser(__doc__, data=False).parse_args()
    tasks = [{"method": method, "seed": seed} for seed in range(10) for method in METHODS]
    rows = run_missing(run, tasks, RESULTS / "toy_hierarchy.csv", options.jobs)
    scores = rows.groupby("method")[["top_rank_correlation", "middle_r2"]]
    print(markdown(scores.agg(lambda values: mean_and_error(values, 2))))
    print(rows[rows.method == "deep GP"].value_counts(["middle_dims", "top_dims"]))
    draw(0)
