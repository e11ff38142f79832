"""Maps from two coordinates alone, beside PyKrige's ordinary kriging with a fitted variogram.

    python benchmarks/kriging.py DATA

Two surveys are scored by five random folds, and by five folds of blocks. Only the scores that
results/kriging.csv lacks are run.
"""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
from leaderboard import answer, common, entrant, python_of
from scipy import stats
from step import HERE
from wide import LEVELS
from wide_sets import read

from deepwarp import DeepGPRegressor
from deepwarp.analysis import splits

SURVEYS = {"meuse": "maps", "sic97": "small"}
VARIOGRAMS = ["exponential", "spherical", "gaussian"]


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
            distribution = model.predict_dist(x.iloc[test])
        else:
            rows = {"x": x.iloc[train], "y": y[train], "x_test": x.iloc[test], "more": method}
            mean, std, _ = answer(entrant("kriging", environments, "pykrige"), **rows)
            distribution = stats.norm(mean[:, 0], std[:, 0])
        quantiles[:, test] = distribution.ppf(LEVELS)
    errors = y - quantiles
    return {
        "crps": 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean(),
        "held_90": np.mean((quantiles[4] <= y) & (y <= quantiles[94])),
    }


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options = parser.parse_args()
    tasks = [
        {"method": method, "name": name, "split": split}
        for method in ["deepwarp", *VARIOGRAMS]
        for name in SURVEYS
        for split in ("random", "blocks")
    ]
    python_of("pykrige", options.environments)
    run = partial(scores, options.data, options.environments)
    table = common.run_missing(run, tasks, HERE / "results" / "kriging.csv", options.jobs)
    print(common.markdown(table.set_index(["name", "split", "method"]).sort_index().round(2)))


if __name__ == "__main__":
    main()
