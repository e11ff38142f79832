"""Long tables: maps beside GPBoost, a first fit beside CatBoost, growth, and learning curves.

    python benchmarks/long.py DATA [--parts maps first_fit growth curves]

Each fit is the first of a new process, on all cores, and is timed by the clock. Scores are kept in
results/long.csv, and only missing ones are run.
"""

import multiprocessing
import resource
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import scale
from leaderboard import common, peer_fit, scored
from simulators import friedman
from step import HERE, peer_python

from deepwarp import DeepGPRegressor

RESULTS = HERE / "results" / "long.csv"
GPBOOST = ("gpboost_matern12", "gpboost_matern32")
SIZES = (500, 1000, 2000, 2100, 3000, 5000, 10_000, 20_000)
TEN_COLUMNS = ("friedman", "ridges")
PARTS = {
    "maps": [
        (method, *table)
        for table in (("lasrosas", 2754), ("terrain", 20_000))
        for method in ("deepwarp", *GPBOOST)
    ],
    "first_fit": [(m, name, 10_000) for name in TEN_COLUMNS for m in ("deepwarp", "catboost")],
    "growth": [("deepwarp", name, n) for name in ("terrain", "ridges") for n in (10_000, 100_000)],
    "curves": [("deepwarp", name, n) for name in ("terrain", "ridges", "protein") for n in SIZES],
}
_TESTED = 4000


def terrain(n_rows, rng):
    """10 km square, from the spectrum of a Matern kernel of order 3/4, with 1 m of noise."""
    fixed = np.random.default_rng(0)
    waves = fixed.normal(size=(2, 2000)) / np.sqrt(fixed.chisquare(1.5, 2000) / 1.5) / 1000
    phases, x = fixed.uniform(0, 2 * np.pi, 2000), rng.uniform(0, 10_000, (n_rows, 2))
    pieces = np.array_split(x, n_rows // 500)
    return x, rng.normal(300 + np.concatenate([np.cos(p @ waves + phases).sum(1) for p in pieces]))


def generated(name, n_rows, seed):
    rng = np.random.default_rng(seed)
    if name == "terrain":
        return terrain(n_rows, rng)
    if name == "friedman":
        return (x := rng.uniform(size=(n_rows, 10))), rng.normal(friedman(x))
    return (cells := scale.rows(n_rows, seed))[:, :-1], cells[:, -1]


def table(data, name, n_rows):
    """The rows to fit to, of which fewer are a part of more, and those to test on."""
    if name == "lasrosas":
        x, y, x_test, y_test = common.split(data, "lasrosas_corn", 0)
        x, x_test = (own[["long", "lat", "year"]].to_numpy() for own in (x, x_test))
    elif name == "protein":
        x, y, x_test, y_test = common.split(data, name, 0)
    else:
        x, y, x_test, y_test = (
            *generated(name, max(n_rows, SIZES[-1]), 1),
            *generated(name, _TESTED, 2),
        )
    rows = np.random.default_rng(0).permutation(len(y))[:n_rows]
    return x[rows], y[rows], x_test, y_test


def run(options, method, name, n_rows):
    x, y, x_test, y_test = table(options.data, name, n_rows)
    if method != "deepwarp":
        python = peer_python(method.partition("_")[0], options.environments)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([python, HERE / "peers" / "tables.py", method], **pipes) as peer:
            distribution, _, seconds = peer_fit(peer, x, y, x_test, np.zeros(0, int))
        return scored(distribution, y, y_test) | {"seconds": seconds}
    start = time.perf_counter()
    model = DeepGPRegressor(random_state=0, verbose=False).fit(x, y)
    found = {"seconds": time.perf_counter() - start, "deep": model.weights_["deep"]}
    found["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return scored(model.predict_dist(x_test), y, y_test) | found


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="*", default=list(PARTS), choices=list(PARTS))
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options, keys = parser.parse_args(), ["method", "name", "n_rows"]
    rows = pd.read_csv(RESULTS).to_dict("records") if RESULTS.exists() else []
    for part in options.parts:
        for task in PARTS[part]:
            if task not in [tuple(row[key] for key in keys) for row in rows]:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    found = pool.submit(run, options, *task).result()
                rows.append(dict(zip(keys, task, strict=True)) | found)
                pd.DataFrame(rows).round(5).to_csv(RESULTS, index=False)
        shown = pd.DataFrame(PARTS[part], columns=keys).merge(pd.DataFrame(rows))
        print(
            part,
            shown.drop(columns=["rows", "coverage"]).to_string(index=False),
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
