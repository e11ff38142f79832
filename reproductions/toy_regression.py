"""2013, Figure 3: ten outputs of a warped process, learned from 25 of 120 points."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from common import IMAGES, RESULTS, markdown, mean_and_error, parser, run_missing
from latent_common import gp_draws, plain_gp
from scipy.stats import norm

from deepwarp import CollapsedDeepGPRegressor


def warped_process(seed):
    rng = np.random.default_rng(seed)
    x = np.linspace(-3, 3, 120)[:, None]
    warp = gp_draws(x, 1, rng, linear=0.1)
    y = gp_draws(warp / warp.std(), 10, rng, lengthscale=0.7)
    return x, y + 0.05 * rng.standard_normal(y.shape), rng.permutation(120) < 25


def run(method, seed):
    x, y, train = warped_process(seed)
    if method == "GP":
        with warnings.catch_warnings(action="ignore"):
            mean, std = plain_gp(x[train], y[train]).predict(x[~train], return_std=True)
        dist = norm(mean, std)
    else:
        model = CollapsedDeepGPRegressor((3, 2), n_inducing=20, random_state=0, verbose=False)
        dist = model.fit(x[train], y[train]).predict_dist(x[~train])
    return {
        "mse": np.mean((dist.mean() - y[~train]) ** 2),
        "nll": -dist.logpdf(y[~train]).mean(),
        "coverage": np.mean(np.abs(dist.cdf(y[~train]) - 0.5) < 0.475),
    }


if __name__ == "__main__":
    options = parser(__doc__, data=False).parse_args()
    tasks = [{"method": method, "seed": seed} for seed in range(10) for method in ("deep GP", "GP")]
    rows = run_missing(run, tasks, RESULTS / "toy_regression.csv", options.jobs)
    print(markdown(rows.groupby("method")[["mse", "nll", "coverage"]].agg(mean_and_error)))
    figure, axes = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
    for ax, score, name in zip(axes, ("mse", "nll"), ("squared error", "NLL"), strict=True):
        table = rows.pivot(index="seed", columns="method", values=score)
        print(f"{name}: the deep GP wins {(table['deep GP'] < table['GP']).sum()} of 10")
        table[["deep GP", "GP"]].plot.bar(ax=ax, rot=0, xlabel="repeat", ylabel=f"test {name}")
        ax.legend(frameon=False)
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(IMAGES / "toy-regression.png", dpi=90)
