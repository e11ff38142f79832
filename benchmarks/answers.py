"""Predictions with intervals from a loaded model, beside scikit-learn's exact GP, in turns.

    python benchmarks/answers.py DATA [--repeats N]

Times are medians of wall time on all cores. scikit-learn's GP has an ARD Matern 5/2 kernel, whose
parameters do not change its speed, and gives `return_std`.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from simulators import friedman
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from step import HERE

sys.path.append(str(HERE.parent / "reproductions"))
import common

from deepwarp import DeepGPRegressor, load


def smooth(n_rows):
    rng = np.random.default_rng(n_rows)
    return pd.DataFrame(x := rng.uniform(size=(n_rows, 8))).add_prefix("x"), rng.normal(friedman(x))


def public(path):
    table = pd.read_csv(path).dropna()
    table = table.sample(min(len(table), 500), random_state=0)
    return table.iloc[:, :-1], table.iloc[:, -1]


def loaded(x, y):
    """Our model and the peer's, each as a function of rows, and our count of members."""
    with tempfile.TemporaryDirectory() as folder:
        DeepGPRegressor(random_state=0, verbose=False).fit(x, y).save(path := Path(folder) / "m.dw")
        model = load(path)
    numbers = x.select_dtypes("number")
    kernel = 1.0 * Matern(3 * numbers.std().to_numpy(), nu=2.5) + WhiteKernel(0.1)
    peer = GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True).fit(numbers, y)

    def ours(rows):
        distribution = model.predict_dist(rows)
        return distribution.interval(0.95), distribution.mean()

    return ours, partial(peer.predict, return_std=True), len(model.members_)


def milliseconds(jobs, repeats):
    def timed(job):
        start = time.perf_counter()
        job()
        return 1e3 * (time.perf_counter() - start)

    return np.median([list(map(timed, jobs)) for _ in range(1 + repeats)][1:], axis=0)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    options, rows = parser.parse_args(), {}
    tables = {
        "Friedman": smooth(500),
        "concrete": public(options.data / "uci" / "concrete.csv"),
        "penguins": public(options.data / "field" / "penguin_mass.csv"),
    }
    for name, (x, y) in tables.items():
        ours, peer, count = loaded(x, y)
        jobs = partial(ours, x[:1]), partial(peer, x[:1].select_dtypes("number"))
        rows[f"one row of {name}"] = count, *milliseconds(jobs, 100 * options.repeats)
    (ours, peer, count), new = loaded(*smooth(2000)), smooth(200_000)[0]
    some = new[:20_000]
    jobs = [partial(peer, some), partial(ours, some), partial(ours, some.assign(x0=np.nan))]
    theirs, complete, empty = milliseconds(jobs, options.repeats)
    rows["20,000 rows"] = count, complete, theirs
    rows["20,000 rows with an empty column"] = count, empty, np.nan
    rows["200,000 rows"] = count, *milliseconds([partial(ours, new)], 1), np.nan
    table = pd.DataFrame(rows, ["members", "deepwarp", "scikit-learn"]).T.round(2).rename_axis("ms")
    table.to_csv(HERE / "results" / "answers.csv")
    print(common.markdown(table))


if __name__ == "__main__":
    main()
