"""The leaderboard's tables and its picture, from the scores that leaderboard.py has kept."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import IMAGES, markdown

NAMES = {
    "deepwarp": "deepwarp",
    "exact_gp": "exact GP",
    "ngboost": "NGBoost",
    "catboost": "CatBoost",
    "gpytorch": "GPyTorch",
    "fast": "deepwarp, fast",
    "best": "deepwarp, best",
}


def with_error(values, form):
    error = f" ± {values.sem():{form}}" if len(values) > 1 else ""
    return f"{values.mean():{form}}{error}"


def report(rows, sets):
    def table(frame, column, cell):
        cells = frame.groupby(["name", "method"])[column].agg(cell).unstack()
        cells = cells.reindex(index=sets, columns=[m for m in NAMES if m in cells])
        return markdown(cells.rename(columns=NAMES).rename_axis("set"))

    forms = {"nll": ".2f", "rmse": ".3g", "crps": ".3g", "coverage": ".3f", "seconds": ".0f"}
    for column, form in forms.items():
        print(f"{column}\n{table(rows, column, lambda v, form=form: with_error(v, form))}")
    ours = rows[rows.method == "deepwarp"]
    paired = rows[rows.method != "deepwarp"].merge(
        ours, on=["name", "split"], suffixes=("", "_ours")
    )
    if paired.empty:
        return
    paired["behind"], paired["ratio"] = paired.nll - paired.nll_ours, paired.rmse / paired.rmse_ours
    print("NLL above ours on the same splits, and their number")
    print(table(paired, "behind", lambda v: f"{with_error(v, '.2f')} ({len(v)})"))
    print("RMSE over ours on the same splits")
    print(table(paired, "ratio", lambda v: f"{np.exp(np.log(v).mean()):.2f}"))
    draw(paired, ours)


def draw(paired, ours):
    own = ours.assign(behind=0.0)
    means = pd.concat([own, paired]).groupby(["method", "name"])[["seconds", "behind"]].mean()
    figure, ax = plt.subplots(figsize=(8, 4.2), layout="constrained")
    ax.axhline(0, color="#999999", linewidth=0.8, zorder=0)
    for (method, name), marker in zip(NAMES.items(), "osD^Pv*", strict=True):
        if method in means.index:
            ax.scatter(*means.loc[method].T.to_numpy(), marker=marker, label=name, alpha=0.85)
    ax.set_yscale("symlog", linthresh=0.1)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.set(
        xscale="log", xlabel="seconds a fit, on one thread", ylabel="test NLL above our default's"
    )
    ax.set_title("A point for each table; lower is better", loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(IMAGES / "leaderboard.png", dpi=100)
