"""Figure 4 of the 2023 paper: seconds for 1000 steps by depth, for the DGP and each kind of flow.

    python reproductions/step_time.py

The models take turns, and a flow's cost is the median of its ratios to the DGP's turn beside it.
"""

import sys
import time
from pathlib import Path

import common
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

sys.path.append(str(Path(__file__).parent.parent / "benchmarks" / "peers"))
from deepwarp_step import make_burst

MODELS = {"DGP": {"flow": None}} | {t: {"flow_type": t} for t in ("fixed", "input", "bayesian")}
ROUNDS = 40


def measure(layers):
    bursts = {name: make_burst(n_layers=layers, **options) for name, options in MODELS.items()}
    rng, times = np.random.default_rng(0), {name: [] for name in MODELS}
    for _ in range(1 + ROUNDS):
        for name in rng.permutation(list(MODELS)):
            start = time.perf_counter()
            steps = bursts[name](50)
            times[name].append(1000 * (time.perf_counter() - start) / steps)
    times = pd.DataFrame(times)[1:]  # the first round compiles
    return times["DGP"].median() * times.div(times["DGP"], axis=0).median()


def main():
    table = pd.DataFrame({n: measure(n) for n in (2, 3, 4, 5)}).T.rename_axis("layers")
    table.round(3).to_csv(common.RESULTS / "step_time.csv")
    extra = (table.div(table["DGP"], axis=0) - 1).map("{:+.1%}".format)
    print(common.markdown(extra.assign(DGP=table["DGP"].map("{:.2f} s".format))))
    ax = plt.subplots(figsize=(6, 3.4), layout="constrained")[1]
    table.plot.bar(ax=ax, rot=0, ylabel="seconds for 1000 steps", width=0.8).legend(frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.figure.savefig(common.IMAGES / "step-time.png", dpi=100)


if __name__ == "__main__":
    main()
