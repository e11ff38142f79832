"""When depth pays: the shallow model, a DGP, a DTGP and the default, which chooses.

    python benchmarks/depth.py DATA

Scores are kept in results/depth.csv, and only missing ones are run, each on one thread.
"""

import sys
import time
import warnings
from functools import partial

import jax
import matplotlib.pyplot as plt
import numpy as np
from simulators import SCORED, design, friedman, xiong
from step import HERE

sys.path.append(str(HERE.parent / "reproductions"))
import common
from steps import staircase

from deepwarp import DeepGPRegressor
from deepwarp.analysis.scores import score
from deepwarp.report.style import SERIES

MODELS = {
    "shallow": {"n_members": 0},
    "DGP": {"exact_gp": False, "flow": None},
    "DTGP": {"exact_gp": False, "flow": "sinh_arcsinh"},
    "default": {},
}


def jump(x):
    beyond = x[:, 0] + 0.4 * x[:, 1] ** 2 > 0.6
    return np.where(beyond, 2 + x[:, 1], np.sin(3 * x[:, 0]))


def diagonal_wave(x):
    return np.sin(14 * x.sum(axis=1)) + x[:, 0]


def ridge(x):
    return np.sin(3 * x @ [1, -1, 0.7, 0.5, -0.6, 0.8])


# Each has its function on the unit cube, its inputs, its rows and the deviation of its noise.
NOISY = {
    "jump": (jump, 2, 100, 0.02),
    "diagonal wave": (diagonal_wave, 2, 150, 0.1),
    "ridge": (ridge, 6, 200, 0.1),
    "noisy xiong": (xiong, 1, 30, 0.005),
    "friedman": (friedman, 5, 200, 0.5),
}
SIMULATORS = ["cliff", "gramacy", "xiong", "borehole"]
PROBLEMS = [*NOISY, "staircase", *SIMULATORS, "kin8nm", "concrete", "yacht"]


def rows_of(folder, problem, seed):
    if problem == "staircase":
        return *staircase(300, seed), *staircase(2000, 100 + seed)
    if problem in NOISY:
        (function, n_inputs, n_rows, noise), rng = NOISY[problem], np.random.default_rng(seed)
        x = rng.random((n_rows + 500, n_inputs))
        y = rng.normal(function(x), noise)
        return x[:n_rows], y[:n_rows], x[n_rows:], y[n_rows:]
    if problem not in SIMULATORS:
        return common.split(folder, problem, seed)
    function, n_inputs, n_rows = SCORED[problem]
    x, x_test = design(n_rows, n_inputs, seed), design(500, n_inputs, 100 + seed)
    return x, function(x), x_test, function(x_test)


def fitted(problem, model, seed, x, y):
    noise = 0 if problem in SIMULATORS else "auto"
    regressor = DeepGPRegressor(noise=noise, random_state=seed, verbose=False, **MODELS[model])
    with warnings.catch_warnings(action="ignore"):
        return regressor.fit(x, y)


def run(folder, problem, model, seed):
    x, y, x_test, y_test = rows_of(folder, problem, seed)
    jax.clear_caches()  # so that every deep fit pays for compiling
    start = time.process_time()
    regressor = fitted(problem, model, seed, x, y)
    seconds = time.process_time() - start
    scores = score(distribution := regressor.predict_dist(x_test), y_test)
    lower, upper = distribution.interval(0.9)
    return {
        "rows": len(y),
        "crps": scores.crps / y_test.std(),
        "nll": scores.nll,
        "coverage": scores.coverage,
        "coverage90": np.mean((lower <= y_test) & (y_test <= upper)),
        "deep_share": regressor.weights_["deep"],
        "seconds": seconds,
    }


def ratios(results):
    """Each fit's CRPS over that of the shallow fit to the same rows."""
    crps = results.pivot(index=["problem", "seed"], columns="model", values="crps")
    return crps.div(crps["shallow"], axis=0)[list(MODELS)]


def table(results):
    ratio = ratios(results).groupby("problem").mean().sort_values("default")
    seconds = results.pivot_table("seconds", "problem", "model", "median")
    cells = ratio.map("{:.2f}".format) + seconds.map(" in {:.2g} s".format)
    cells.insert(0, "rows", results.groupby("problem").rows.first())
    return cells.loc[ratio.index, ["rows", *MODELS]]


def draw_cliff(ax, model):
    """The predicted mean over the unit square, and the runs behind it."""
    x, y, *_ = rows_of(None, "cliff", 0)
    grid = np.stack(np.meshgrid(*2 * [np.linspace(0, 1, 120)]), axis=-1)
    mean = fitted("cliff", model, 0, x, y).predict(grid.reshape(-1, 2)).reshape(grid.shape[:2])
    ax.contourf(
        *grid.transpose(2, 0, 1), mean, np.linspace(0, 1.3, 14), cmap="Blues", extend="both"
    )
    ax.scatter(*x.T, s=4, color="0.15")
    ax.set(xticks=[], yticks=[], aspect="equal")
    ax.set_title(f"cliff: {model}", loc="left")


def figure(results):
    ratio = ratios(results)
    order = ratio.groupby("problem").default.mean().sort_values().index
    fig, axes = plt.subplot_mosaic(
        [["shallow", "scores"], ["default", "scores"]],
        figsize=(9, 5.5),
        width_ratios=[1, 2.2],
        layout="constrained",
    )
    for model in ("shallow", "default"):
        draw_cliff(axes[model], model)
    ax, place = axes["scores"], order.get_indexer(ratio.index.get_level_values("problem"))
    for shift, model, colour in zip((-0.2, 0, 0.2), list(MODELS)[1:], SERIES, strict=False):
        ax.scatter(ratio[model], place + shift, s=22, color=colour, label=model)
    ax.axvline(1, color="0.6", linewidth=1, zorder=0)
    ax.set_xscale("log")
    ax.set_xticks(ticks := [0.25, 0.5, 1, 2, 4], map("{:g}".format, ticks))
    ax.minorticks_off()
    ax.set_yticks(range(len(order)), order)
    ax.set(xlabel="CRPS over the shallow model's (lower is better)", ylim=(len(order) - 0.5, -0.5))
    ax.set_title("a dot for each seed or split", loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="lower left")
    fig.savefig(common.IMAGES / "depth.png", dpi=90)


if __name__ == "__main__":
    options = common.parser(__doc__).parse_args()
    tasks = [
        {"problem": problem, "model": model, "seed": seed}
        for seed in range(3)
        for problem in PROBLEMS
        for model in MODELS
    ]
    path = HERE / "results" / "depth.csv"
    results = common.run_missing(partial(run, options.data), tasks, path, options.jobs)
    print(common.markdown(table(results)))
    print(common.markdown(results.pivot_table("coverage90", "problem", "model").round(2)))
    figure(results)
