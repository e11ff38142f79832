"""The default regressor beside its peers, on 24 public tables.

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
from deepwarp.core.marginals.families import ContinuousMarginals
from deepwarp.core.marginals.mixture import Mixture
from deepwarp.data.scaling import Scaling
from deepwarp.predictive.distribution import PredictiveDistribution

RESULTS = HERE / "results" / "leaderboard.csv"
SPLITS = dict.fromkeys(["boston", "concrete", "energy"], 10) | {"kin8nm": 5, "power": 5}
SPLITS |= {"protein": 2} | dict.fromkeys(["redwine", "yacht", "mcycle", "lidar", "gagurine"], 10)
SPLITS |= {"sic97": 1}
SMALL = ["ethanol_engine", "chem_process_yield", "cpu_performance", "tecator_fat", "penguin_mass"]
SMALL += ["fiji_quakes", "hplc_peak", "pension_participation"]
LONG = ["ames_housing", "lasrosas_corn", "roadside_nox", "cran_check_time"]
FIELD = dict.fromkeys(SMALL, 5) | dict.fromkeys(LONG, 1)
TOO_LARGE = ("kin8nm", "power", "protein", *LONG)  # for the exact GP
EFFORTS = {"deepwarp": "balanced", "fast": "fast", "best": "best"}
PEERS = ["exact_gp", "ngboost", "catboost", "gpytorch"]
FIELD_PEERS = ["ridge", "exact_gp", "forest", "catboost", "bart"]
METHODS = list(dict.fromkeys([*EFFORTS, *PEERS, *FIELD_PEERS]))


def python_of(name, environments):
    own = (HERE / "peers" / f"{name}.txt").exists()
    return peer_python(name, environments) if own else sys.executable


@cache
def entrant(name, environments, environment=None):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
    command = [python_of(environment or name, environments), HERE / "peers" / "tables.py", name]
    return subprocess.Popen(command, env=os.environ | threads, **pipes)


def as_numbers(x, x_test, *, native):
    """Indicators for text and medians in gaps or, if a peer takes both, codes and their places."""
    both = pd.concat([pd.DataFrame(x), pd.DataFrame(x_test)])
    text = both.columns.difference(both.select_dtypes("number").columns)
    if native:
        both[text] = both[text].apply(lambda column: pd.factorize(column)[0])
    else:
        both = pd.get_dummies(both, columns=text, dtype=float)
        both = both.fillna(both[: len(x)].median())
    places = both.columns.get_indexer(text) if native else []
    return *np.split(both.to_numpy(float), [len(x)]), places


def answer(process, **task):
    """What an entrant of peers/tables.py gives for these arrays."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "task.npz", **task)
        print(path, file=process.stdin, flush=True)
        if "done\n" not in iter(process.stdout.readline, ""):  # a peer may print lines of its own
            raise RuntimeError(f"{process.args[-1]} failed.")
        return tuple(np.load(path)[name] for name in ("loc", "scale", "seconds"))


def peer_fit(process, x, y, x_test, more):
    """A peer gets standardised data, and its answer becomes the object that ours is.

    After it come the fit's seconds, on the processors and by the clock.
    """
    x_scaling, y_scaling = Scaling.of(x), Scaling.of(y)
    if np.ndim(more):  # the codes of categories stay as they are
        x_scaling.centre[more], x_scaling.scale[more] = 0, 1
    task = {"x": x_scaling.apply(x), "y": y_scaling.apply(y), "x_test": x_scaling.apply(x_test)}
    loc, scale, seconds = answer(process, more=more, **task)

    def marginals(rows):
        weight = np.full(loc.shape[1], 1 / loc.shape[1])
        return ContinuousMarginals(Mixture(weight, loc[rows], scale[rows]), None)

    return PredictiveDistribution(marginals, np.arange(len(loc)), y_scaling), *map(float, seconds)


def run(options, method, name, split):
    x, y, x_test, y_test = common.split(options.data, name, split)
    if method in EFFORTS:
        start = time.process_time()
        model = DeepGPRegressor(effort=EFFORTS[method], random_state=0, verbose=False).fit(x, y)
        seconds = time.process_time() - start
        distribution = model.predict_dist(x_test)
    else:
        x, x_test, more = as_numbers(x, x_test, native=method == "catboost")
        if method == "gpytorch":
            ours = pd.read_csv(RESULTS).query("method == 'deepwarp' and name == @name")
            more = max(2 * ours.seconds.mean(), 20)
        peer = entrant(method, options.environments)
        distribution, seconds, _ = peer_fit(peer, x, y, x_test, more)
    scores = scored(distribution, y, y_test)
    covered = scores.pop("coverage90")  # the file has it last
    return scores | {"seconds": seconds, "coverage90": covered}


def scored(distribution, y, y_test):
    low, high = distribution.interval(0.9)
    slack = 1e-6 * y.std()  # a quantile of the forest is itself a target
    covered = np.mean((low - slack <= y_test) & (y_test <= high + slack))
    return score(distribution, y_test)._asdict() | {"coverage90": covered}


def takes_part(method, name):
    peers = FIELD_PEERS if name in FIELD else PEERS
    return method in (*EFFORTS, *peers) and not (method == "exact_gp" and name in TOO_LARGE)


def main():
    parser = common.parser(__doc__)
    splits, usual = SPLITS | FIELD, [name for name in METHODS if name not in ("fast", "best")]
    parser.add_argument("--methods", nargs="*", default=usual, choices=METHODS)
    parser.add_argument("--sets", nargs="+", default=list(splits), choices=list(splits))
    parser.add_argument("--splits", type=int, default=10, help="at most this many of each set")
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options = parser.parse_args()
    for method in options.methods:
        python_of(method, options.environments)
        tasks = [
            {"method": method, "name": name, "split": split}
            for split in range(options.splits)
            for name in options.sets
            if split < splits[name] and takes_part(method, name)
        ]
        if tasks:
            common.run_missing(partial(run, options), tasks, RESULTS, options.jobs)
    from standings import report

    groups = {"Small, unprepared": SMALL, "Long, unprepared": LONG, "Classic": list(SPLITS)}
    report(pd.read_csv(RESULTS), groups)


if __name__ == "__main__":
    main()
