"""Maps from two coordinates alone, beside PyKrige's ordinary kriging with a fitted variogram.

    python benchmarks/kriging.py DATA [--scene]

Two surveys are scored by five random folds, and by five folds of blocks. Only the scores that
results/kriging.csv lacks are run. `--scene` instead fills the clouds of a satellite scene, which
needs all cores of a quiet machine, and writes results/scene.csv.
"""

import resource
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from leaderboard import answer, common, entrant, python_of
from scipy import special, stats
from step import HERE
from wide import LEVELS
from wide_sets import read

from deepwarp import DeepGPRegressor
from deepwarp.analysis import splits

SURVEYS = {"meuse": "maps", "sic97": "small"}
# Each peer has a variogram, and takes the target as it is or after a transform.
TRANSFORMS = {"plain": 1.0, "root": 0.5, "log": 0.0}
PEERS = [f"{v} {t}" for v in ("exponential", "spherical", "gaussian") for t in TRANSFORMS]


def scores(data, environments, method, name, split):
    warnings.simplefilter("ignore")
    table = read(data / SURVEYS[name] / f"{name}.csv")
    x, y = table.iloc[:, :2].astype(float), table.iloc[:, -1].to_numpy(float)
    by_blocks = splits.by_blocks(x.to_numpy(), None, 0, "")
    folds = (by_blocks if split == "blocks" else splits.at_random(np.arange(len(y)), None, 0)).folds
    quantiles = np.zeros((len(LEVELS), len(y)))
    for train, test in folds:
        if method == "deepwarp":
            model = DeepGPRegressor(random_state=0, verbose=False).fit(x.iloc[train], y[train])
            quantiles[:, test] = model.predict_dist(x.iloc[test]).ppf(LEVELS)
        else:
            variogram, power = method.split()[0], TRANSFORMS[method.split()[1]]
            z = special.boxcox1p(y[train], power)
            rows = {"x": x.iloc[train], "y": z, "x_test": x.iloc[test], "more": variogram}
            mean, std, _ = answer(entrant("kriging", environments, "pykrige"), **rows)
            z = np.maximum(stats.norm(mean[:, 0], std[:, 0]).ppf(LEVELS), 0)
            quantiles[:, test] = special.inv_boxcox1p(z, power)
    errors = y - quantiles
    return {
        "crps": 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean(),
        "held_90": np.mean((quantiles[4] <= y) & (y <= quantiles[94])),
    }


def scene(data):
    table, start = read(data / "maps" / "land_temperature.csv.gz"), time.perf_counter()
    clear, cloudy, places = table[table.test == 0], table[table.test == 1], ["lon", "lat"]
    model = DeepGPRegressor(random_state=0, verbose=False).fit(clear[places], clear.temperature)
    fit_seconds, blocks, seconds = time.perf_counter() - start, [], 0.0
    for at in range(0, len(cloudy), 8192):  # A distribution of so many rows is worked out once.
        rows, start = cloudy[at : at + 8192], time.perf_counter()
        distribution, y = model.predict_dist(rows[places]), rows.temperature.to_numpy()
        mean, (lower, upper) = distribution.mean(), distribution.interval(0.95)
        seconds += time.perf_counter() - start
        blocks.append([(mean - y) ** 2, distribution.crps(y), (lower <= y) & (y <= upper)])
    square, crps, held = np.hstack(blocks).mean(axis=1)
    found = {"rmse": square**0.5, "crps": crps, "held_95": held}
    found |= {"fit_seconds": fit_seconds, "predict_seconds": seconds}
    return found | {"gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    parser.add_argument("--scene", action="store_true")
    options = parser.parse_args()
    if options.scene:
        print(found := pd.DataFrame([scene(options.data)]).round(3))
        return found.to_csv(HERE / "results" / "scene.csv", index=False)
    tasks = [
        {"method": method, "name": name, "split": split}
        for method in ["deepwarp", *PEERS]
        for name in SURVEYS
        for split in ("random", "blocks")
    ]
    python_of("pykrige", options.environments)
    run = partial(scores, options.data, options.environments)
    table = common.run_missing(run, tasks, HERE / "results" / "kriging.csv", options.jobs)
    best = table.sort_values("crps").groupby(["name", "split", table.method == "deepwarp"]).head(1)
    print(common.markdown(best.set_index(["name", "split", "method"]).sort_index().round(2)))


if __name__ == "__main__":
    main()
