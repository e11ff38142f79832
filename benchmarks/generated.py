"""The defaults on generated tables of seven awkward kinds, beside an exact GP and the truth.

python benchmarks/generated.py
"""

import sys
import warnings

import numpy as np
from scipy import stats
from step import HERE
from threadpoolctl import threadpool_limits

sys.path += [str(HERE.parent / "reproductions"), str(HERE / "peers")]
import common
from tables import exact_gp

from deepwarp import DeepGPRegressor


def smooth(x):
    return np.sin(3 * x[:, 0]) + x[:, 1] ** 2


def jumpy(x):
    return 2.0 * (x[:, 0] + 0.5 * x[:, 1] > 0) + 0.3 * x[:, 1]


# Rows, columns, and the distribution of y at x.
KINDS = {
    "smooth": (300, 3, lambda x: stats.norm(smooth(x), 0.1)),
    "jumpy": (300, 3, lambda x: stats.norm(jumpy(x), 0.05)),
    "noise-free": (300, 3, lambda x: stats.norm(smooth(x), 1e-9)),
    "skewed": (300, 3, lambda x: stats.lognorm(0.4, scale=np.exp(smooth(x)))),
    "tiny": (15, 3, lambda x: stats.norm(smooth(x), 0.1)),
    "gross outlier": (300, 3, lambda x: stats.norm(smooth(x), 0.1)),
    "2 of 100 columns": (150, 100, lambda x: stats.norm(smooth(x), 0.1)),
}


def run(kind, seed):
    rows, columns, truth = KINDS[kind]
    rng = np.random.default_rng(seed)
    x, x_test = rng.uniform(-1, 1, (rows, columns)), rng.uniform(-1, 1, (500, columns))
    y, y_test = truth(x).rvs(random_state=rng), truth(x_test).rvs(random_state=rng)
    y[0] += 1000 * (kind == "gross outlier")
    model = DeepGPRegressor(random_state=0, verbose=False).fit(x, y)
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        mean, std = exact_gp(x, (y - y.mean()) / y.std(), x_test, 0)()
    entrants = {
        "deepwarp": model.predict_dist(x_test),
        "exact GP": stats.norm(y.mean() + y.std() * mean, y.std() * std),
        "truth": truth(x_test),
    }
    scores = {name: -entrant.logpdf(y_test).mean() for name, entrant in entrants.items()}
    covered = np.abs(entrants["deepwarp"].cdf(y_test) - 0.5) <= 0.475
    return scores | {"our coverage": covered.mean(), "deep share": model.weights_["deep"]}


if __name__ == "__main__":
    options = common.parser(__doc__, data=False).parse_args()
    tasks = [{"kind": kind, "seed": 0} for kind in KINDS]
    rows = common.run_missing(run, tasks, HERE / "results" / "generated.csv", options.jobs)
    print(common.markdown(rows.drop(columns="seed").set_index("kind").round(2)))
