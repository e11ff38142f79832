"""What each part of the default is worth: the test CRPS after a change, over that without it.

python benchmarks/levers.py DATA
"""

import sys
from functools import partial

from step import HERE

sys.path.append(str(HERE.parent / "reproductions"))
import common

from deepwarp import DeepGPRegressor

SETS = ["cpu_performance", "tecator_fat", "yacht", "mcycle", "gagurine"]
CHANGES = {
    "nothing": {},
    "no warps of the inputs": {"input_warp": None},
    "no warp of the target": {"target_warp": None},
    "nor varying noise": {"likelihood": "student_t"},
    "nor heavy tails": {"likelihood": "gaussian"},
    "a deep GP alone": {"exact_gp": False},
    "a deep GP beside the exact ones": {"n_layers": 2},
}


def run(folder, name, change, split):
    x, y, x_test, y_test = common.split(folder, name, split)
    model = DeepGPRegressor(random_state=0, verbose=False, **CHANGES[change]).fit(x, y)
    return {"crps": model.predict_dist(x_test).crps(y_test).mean()}


if __name__ == "__main__":
    options = common.parser(__doc__).parse_args()
    tasks = [{"name": n, "change": c, "split": s} for n in SETS for c in CHANGES for s in range(2)]
    path = HERE / "results" / "levers.csv"
    rows = common.run_missing(partial(run, options.data), tasks, path, options.jobs)
    table = rows.pivot_table("crps", "change", "name", sort=False)
    print(common.markdown((table / table.loc["nothing"]).iloc[1:].map("{:.2f}".format)))
