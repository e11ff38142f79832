"""Beyond the 2023 paper: does a posterior over the flow's network curb overfitting?

    python reproductions/flow_types.py DATA

The paper's 2-layer model, with a sinh-arcsinh flow on both layers and a cooling learning rate.
"""

from functools import partial

import common
import pandas as pd

from deepwarp import DeepGPRegressor

SETS = ["mcycle", "boston", "energy", "power"]
TYPES = ["fixed", "input", "bayesian", "dropout"]


def run(folder, set, flow_type, split):
    model = DeepGPRegressor.from_paper(
        flow="sinh_arcsinh",
        output_flow="sinh_arcsinh",
        flow_type=flow_type,
        max_iter=5000,
        anneal=True,
        random_state=split,
    )
    return common.fit_and_score(model, *common.split(folder, set, split))


def main():
    options = common.parser(__doc__).parse_args()
    tasks = [{"set": s, "flow_type": t, "split": n} for s in SETS for t in TYPES for n in range(5)]
    path = common.RESULTS / "flow_types.csv"
    results = common.run_missing(partial(run, options.data), tasks, path, options.jobs)
    fixed = results[results["flow_type"] == "fixed"]
    results = results.merge(fixed, on=["set", "split"], suffixes=("", "_fixed"))
    results["gain"] = results["nll"] - results["nll_fixed"]
    groups = results.groupby(["set", "flow_type"], sort=False)
    table = {
        "training NLL": groups["train_nll"].mean().map("{:.2f}".format),
        "test NLL": groups["nll"].apply(common.mean_and_error, 2),
        "less fixed": groups["gain"].apply(common.mean_and_error, 2).drop("fixed", level=1),
        "CRPS": groups["crps"].mean().map("{:#.3g}".format),
        "95% coverage": groups["coverage"].mean().map("{:.0%}".format),
    }
    print(common.markdown(pd.concat(table, axis=1)))


if __name__ == "__main__":
    main()
