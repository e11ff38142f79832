"""The leaderboard's tables and its picture, from the scores that leaderboard.py has kept."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import IMAGES, markdown

PEERS = {
    "ridge": "ridge",
    "exact_gp": "exact GP",
    "forest": "extra trees",
    "catboost": "CatBoost",
    "bart": "BART",
    "ngboost": "NGBoost",
    "gpytorch": "GPyTorch",
}
NAMES = {"deepwarp": "deepwarp", "fast": "deepwarp, fast", "best": "deepwarp, best"} | PEERS
FORMS = {"crps": ".3g", "rmse": ".3g", "coverage": ".3f", "nll": ".2f", "seconds": ".2g"}


def with_error(values, form):
    error = f" ± {values.sem():{form}}" if len(values) > 1 else ""
    return f"{values.mean():{form}}{error}"


def report(rows, groups):
    """`groups` has lists of tables, by a title."""
    rows = rows.assign(nll=rows.nll.mask(rows.method == "forest"))  # which has no density
    ours = rows[rows.method == "deepwarp"]
    paired = rows.merge(ours, on=["name", "split"], suffixes=("", "_ours"))
    means = paired.drop(columns="method_ours").groupby(["name", "method"]).mean()
    for title, sets in groups.items():
        print(f"## {title}\n")
        for column, form in FORMS.items():
            cells = rows[rows.name.isin(sets)].groupby(["name", "method"])[column]
            cells = cells.agg(with_error, form).unstack()
            cells = cells.reindex(index=sets, columns=[name for name in NAMES if name in cells])
            print(f"{column}\n{markdown(cells.rename(columns=NAMES).rename_axis('table'))}")
        if scored := [name for name in sets if name in means.index]:
            summary = pd.DataFrame({name: standing(means.loc[name]) for name in scored}).T
            print(markdown(summary.rename_axis("table")))
            ratios = summary[["CRPS ratio", "RMSE ratio"]].astype(float)
            print("Geometric means:", np.exp(np.log(ratios).mean()).round(2).to_dict(), "\n")
    if len(ours):
        draw(means)


def standing(means):
    """On one table, against whichever peer is best by each score, on the splits that both ran."""
    ours, peers = means.loc["deepwarp"], means[means.index.isin(PEERS)]
    crps, rmse = (peers[f"{score}_ours"] / peers[score] for score in ("crps", "rmse"))
    return {
        "Our CRPS": f"{ours.crps:.{3 if ours.crps < 1000 else 5}g}",
        "Best baseline": PEERS.get(crps.idxmax()) if len(peers) else "",
        "CRPS ratio": f"{crps.max():.2f}",
        "RMSE ratio": f"{rmse.max():.2f}",
        "90% coverage": f"{ours.coverage90:.0%}",
        "NLL lead": f"{(peers.nll - peers.nll_ours).min():+.2f}",
        "Seconds": f"{ours.seconds:.{int(ours.seconds < 10)}f}",
    }


def draw(means):
    ratios = (means.crps / means.crps_ours).unstack().reindex(columns=list(PEERS))
    ratios = ratios.loc[ratios.min(axis=1).sort_values().index]
    figure, ax = plt.subplots(figsize=(8, 0.9 + 0.24 * len(ratios)), layout="constrained")
    ax.axvline(1, color="#555555", linewidth=1, zorder=0)
    for (method, name), marker in zip(PEERS.items(), "osD^Pv*", strict=True):
        ax.scatter(ratios[method], range(len(ratios)), marker=marker, label=name, alpha=0.85)
    ax.set_xscale("log")
    ax.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16], map("{:g}".format, ticks))
    ax.set_yticks(range(len(ratios)), ratios.index)
    ax.minorticks_off()
    ax.grid(axis="y", color="#eeeeee")
    ax.set(xlabel="a peer's CRPS over ours; left of the line, it wins", axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(IMAGES / "leaderboard.png", dpi=100)
