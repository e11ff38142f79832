"""Choosing runs: 10 to start with and 10 rounds of 3, beside a Latin hypercube and an exact GP.

    python benchmarks/experiments.py [--goals minimize learn] [--methods NAME ...]

Scores are kept in results/experiments.csv, and only missing ones are run. To minimise, the score
is the regret of the best run. To learn, it is the RMSE of the method's own final model, which for
the hypercube is the exact GP.
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd
from leaderboard import common
from scipy.optimize import minimize
from scipy.stats import norm, qmc
from simulators import SCORED, design
from sklearn.base import clone
from step import HERE

sys.path.append(str(HERE / "peers"))
from tables import noise_free_gp

from deepwarp import DeepGPRegressor, suggest

RESULTS = HERE / "results" / "experiments.csv"
START, ROUNDS, BATCH = 10, 10, 3
NAMES, METHODS = ["cliff", "gramacy", "branin"], ["deepwarp", "exact_gp", "hypercube"]


def lowest(function):
    grid = qmc.Sobol(2, rng=0).random_base2(20)
    start = grid[function(grid).argmin()]
    options = {"xatol": 1e-10, "fatol": 1e-12}
    return minimize(
        lambda u: function(u[None])[0], start, method="Nelder-Mead", options=options
    ).fun


def gp_predictor(x, y):
    gp = noise_free_gp(12**0.5 * x, (y - y.mean()) / y.std())
    return lambda rows: y.mean() + y.std() * gp.predict(12**0.5 * rows)


def gp_batch(x, y, goal, rng):
    """Expected improvement, or the variance removed; each pick is believed to give its mean."""
    x, y = 12**0.5 * x, (y - y.mean()) / y.std()
    gp = noise_free_gp(x, y)
    held = clone(gp).set_params(kernel=gp.kernel_, optimizer=None)
    points = qmc.Sobol(2, rng=rng).random_base2(9 if goal == "learn" else 11)
    if goal == "minimize":
        steps = 10 ** rng.uniform(-2.7, -0.7, (512, 1)) * rng.standard_normal((512, 2))
        points = np.vstack([points, np.clip(x[y.argmin()] / 12**0.5 + steps, 0, 1)])
    picks = []
    for _ in range(BATCH):
        if goal == "learn":
            mean, cov = held.fit(x, y).predict(12**0.5 * points, return_cov=True)
            gain = (cov**2).sum(axis=0) / (np.diag(cov) + 1e-8)
        else:
            mean, std = held.fit(x, y).predict(12**0.5 * points, return_std=True)
            z = (y.min() - mean) / (std + 1e-12)
            gain = std * (z * norm.cdf(z) + norm.pdf(z))
        picks.append(points[best := gain.argmax()])
        x, y = np.vstack([x, 12**0.5 * points[best]]), np.append(y, mean[best])
    return np.array(picks)


def run(goal, method, name, seed):
    warnings.simplefilter("ignore")
    function, rng = SCORED[name][0], np.random.default_rng(seed)
    x = design(START + ROUNDS * BATCH * (method == "hypercube"), 2, seed)
    model = DeepGPRegressor(noise=0, random_state=seed, verbose=False)
    for _ in range(ROUNDS * (method != "hypercube")):
        if method == "exact_gp":
            batch = gp_batch(x, function(x), goal, rng)
        else:
            model.fit(x, function(x))
            batch = suggest(model, BATCH, goal=goal, bounds=[(0, 1)] * 2, random_state=rng)
        x = np.vstack([x, batch])
    if goal == "minimize":
        return {"score": 1000 * (function(x).min() - lowest(function))}
    y, test = function(x), design(2000, 2, 100)
    predict = model.fit(x, y).predict if method == "deepwarp" else gp_predictor(x, y)
    return {"score": 1000 * np.sqrt(np.mean((predict(test) - function(test)) ** 2))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--goals", nargs="+", default=["minimize", "learn"])
    parser.add_argument("--methods", nargs="*", default=METHODS, choices=METHODS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    tasks = [
        {"goal": goal, "method": method, "name": name, "seed": seed}
        for goal in options.goals
        for seed in range(options.seeds)
        for name in NAMES
        for method in options.methods
    ]
    if tasks:
        common.run_missing(run, tasks, RESULTS, options.jobs)
    scores = pd.read_csv(RESULTS).groupby(["goal", "name", "method"], sort=False).score
    print("In thousandths: the median, its quartiles and the number of seeds")
    cell = "{:.3g} ({:.2g} to {:.2g}; {})".format
    print(
        common.markdown(
            scores.agg(lambda v: cell(*v.quantile([0.5, 0.25, 0.75]), len(v))).unstack()
        )
    )
