"""What each part of the default is worth: the test NLL with that part taken away.

python benchmarks/levers.py DATA
"""

import sys
from functools import partial

from step import HERE

sys.path.append(str(HERE.parent / "reproductions"))
import common

from deepwarp import DeepGPRegressor

SETS = ["concrete", "yacht", "mcycle", "gagurine"]
WITHOUT = {
    "nothing": {},
    "the exact GP": {"exact_gp": False},
    "the exact GP and natural gradients": {"exact_gp": False, "natural_gradients": False},
    "varying noise": {"likelihood": "student_t"},
    "heavy tails": {"likelihood": "heteroscedastic"},
    "depth": {"n_layers": 1, "exact_gp": True},
}


def run(folder, name, without, split):
    x, y, x_test, y_test = common.split(folder, name, split)
    model = DeepGPRegressor(random_state=0, verbose=False, **WITHOUT[without]).fit(x, y)
    return {"nll": -model.predict_dist(x_test).logpdf(y_test).mean()}


if __name__ == "__main__":
    options = common.parser(__doc__).parse_args()
    tasks = [{"name": n, "without": w, "split": s} for n in SETS for w in WITHOUT for s in range(2)]
    path = HERE / "results" / "levers.csv"
    rows = common.run_missing(partial(run, options.data), tasks, path, options.jobs)
    table = rows.pivot_table("nll", "without", "name", sort=False)
    print(common.markdown((table - table.loc["nothing"]).iloc[1:].map("{:+.2f}".format)))
