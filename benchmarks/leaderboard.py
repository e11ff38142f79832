"""The default regressor beside four peers, on twelve public tables.

    python benchmarks/leaderboard.py DATA [--methods NAME ...] [--sets NAME ...] [--splits N]

Scores are kept in results/leaderboard.csv, and only missing ones are run, each on one thread. To
score deepwarp anew, delete its rows. `--methods` with no name only prints the tables.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from step import HERE, peer_python

sys.path.append(str(HERE.parent / "reproductions"))
import common

from deepwarp import DeepGPRegressor
from deepwarp.analysis.scores import score
from deepwarp.core.marginals.continuous import Continuous
from deepwarp.core.marginals.mixture import Mixture
from deepwarp.data.scaling import Scaling
from deepwarp.predictive.distribution import PredictiveDistribution

RESULTS = HERE / "results" / "leaderboard.csv"
SPLITS = dict.fromkeys(["boston", "concrete", "energy"], 10) | {"kin8nm": 5, "power": 5}
SPLITS |= {"protein": 2} | dict.fromkeys(["redwine", "yacht", "mcycle", "lidar", "gagurine"], 10)
SPLITS |= {"sic97": 1}
TOO_LARGE = ("kin8nm", "power", "protein")  # for the exact GP
EFFORTS = {"deepwarp": "balanced", "fast": "fast", "best": "best"}
PEERS = ["exact_gp", "ngboost", "catboost", "gpytorch"]


@cache
def entrant(name, environments):
    python = sys.executable if name.endswith("_gp") else peer_python(name, environments)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
    command = [python, HERE / "peers" / "tables.py", name]
    return subprocess.Popen(command, env=os.environ | threads, **pipes)


def peer_fit(process, x, y, x_test, budget):
    """A peer gets standardised data, and its answer becomes the object that ours is."""
    x_scaling, y_scaling = Scaling.of(x), Scaling.of(y)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "task.npz"
        task = {"x": x_scaling.apply(x), "y": y_scaling.apply(y), "x_test": x_scaling.apply(x_test)}
        np.savez(path, seconds=budget, **task)
        print(path, file=process.stdin, flush=True)
        if process.stdout.readline().strip() != "done":
            raise RuntimeError(f"{process.args[-1]} failed.")
        loc, scale, seconds = (np.load(path)[name] for name in ("loc", "scale", "seconds"))

    def marginals(rows):
        weight = np.full(loc.shape[1], 1 / loc.shape[1])
        return Continuous(Mixture(weight, loc[rows], scale[rows]), None)

    return PredictiveDistribution(marginals, np.arange(len(loc)), y_scaling), float(seconds)


def run(options, method, name, split):
    x, y, x_test, y_test = common.split(options.data, name, split)
    if method in EFFORTS:
        start = time.process_time()
        model = DeepGPRegressor(effort=EFFORTS[method], random_state=0, verbose=False).fit(x, y)
        seconds = time.process_time() - start
        distribution = model.predict_dist(x_test)
    else:
        budget = 0.0
        if method == "gpytorch":
            budget = (
                2
                * pd.read_csv(RESULTS)
                .query("method == 'deepwarp' and name == @name")
                .seconds.mean()
            )
        distribution, seconds = peer_fit(
            entrant(method, options.environments), x, y, x_test, budget
        )
    return score(distribution, y_test)._asdict() | {"seconds": seconds}


def main():
    parser = common.parser(__doc__)
    parser.add_argument(
        "--methods", nargs="*", default=["deepwarp", *PEERS], choices=[*EFFORTS, *PEERS]
    )
    parser.add_argument("--sets", nargs="+", default=list(SPLITS), choices=list(SPLITS))
    parser.add_argument("--splits", type=int, default=10, help="at most this many of each set")
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options = parser.parse_args()
    for method in options.methods:
        if method in PEERS[1:]:
            peer_python(method, options.environments)
        tasks = [
            {"method": method, "name": name, "split": split}
            for split in range(options.splits)
            for name in options.sets
            if split < SPLITS[name] and not (method == "exact_gp" and name in TOO_LARGE)
        ]
        common.run_missing(partial(run, options), tasks, RESULTS, options.jobs)
    from standings import report

    report(pd.read_csv(RESULTS), list(SPLITS))


if __name__ == "__main__":
    main()
