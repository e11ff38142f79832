"""Emulating deterministic simulators from a few runs, beside an exact GP and dgpsi.

    python benchmarks/surrogates.py [--methods NAME ...] [--tuning]

Scores are kept in results/surrogates.csv, and only missing ones are run, each on one thread.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import pandas as pd
from leaderboard import common, entrant, peer_fit
from simulators import SCORED, TUNING, design
from step import HERE

from deepwarp import DeepGPRegressor
from deepwarp.analysis.scores import score

RESULTS = HERE / "results" / "surrogates.csv"
METHODS = ["deepwarp", "interpolating_gp", "dgpsi"]


def run(environments, method, name, seed):
    function, n_inputs, n_rows = (SCORED | TUNING)[name]
    x, x_test = design(n_rows, n_inputs, seed), design(500, n_inputs, 100 + seed)
    if method == "deepwarp":
        start = time.process_time()
        model = DeepGPRegressor(noise=0, random_state=seed, verbose=False).fit(x, function(x))
        seconds, distribution = time.process_time() - start, model.predict_dist(x_test)
    else:
        distribution, seconds, _ = peer_fit(
            entrant(method, environments), x, function(x), x_test, 0
        )
    return score(distribution, function(x_test))._asdict() | {"seconds": seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="*", default=METHODS, choices=METHODS)
    parser.add_argument("--tuning", action="store_true", help="the other five functions")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options = parser.parse_args()
    names = list(TUNING if options.tuning else SCORED)
    for method in options.methods:
        seeds = range(options.seeds)
        tasks = [{"method": method, "name": n, "seed": seed} for seed in seeds for n in names]
        common.run_missing(partial(run, options.environments), tasks, RESULTS, options.jobs)
    groups = pd.read_csv(RESULTS).query("name in @names").groupby(["name", "method"], sort=False)
    print(common.markdown(groups.crps.agg(lambda v: f"{v.mean():.3g} ± {v.sem():.1g}").unstack()))
    for column, how in (("coverage", "mean"), ("seconds", "median"), ("seconds", "max")):
        print(how, column, common.markdown(groups[column].agg(how).round(2).unstack()), sep="\n")
