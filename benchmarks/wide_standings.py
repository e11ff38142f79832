"""The wide benchmark's tables: our scores over the peers', in this run and in the last."""

import numpy as np
import pandas as pd
from common import markdown

SCORED_BY = {
    "assorted": ["crps", "rmse"],
    "edge": ["crps", "rmse"],
    "classes": ["log_loss"],
    "arena": ["tabpfn3", "catboost"],
    "series": ["crps"],
}


def report(now, last, peers, published):
    lines, moves = [], []
    for kind in now.kind.unique():
        runs = [
            run[run.kind == kind].groupby("name").mean(numeric_only=True) for run in (now, last)
        ]
        for score in SCORED_BY[kind]:
            (mean, each), (last_mean, last_each) = (
                ratios(kind, score, run, peers[peers.kind == kind], published) for run in runs
            )
            line = {"set": kind, "score": f"over {score}" if kind == "arena" else score}
            line |= {"mean": mean, "last mean": last_mean}
            line |= {"worst": each.max(), "last worst": last_each.max(), "on": each.idxmax()}
            change = (each / last_each).dropna()
            if len(change):
                line["change"] = paired(change)
                moves.append(most_moved(line["set"], line["score"], change))
            line |= {"90% hold": runs[0].coverage.mean(), "last held": runs[1].coverage.mean()}
            lines.append(line | {"s": runs[0].seconds.mean(), "last s": runs[1].seconds.mean()})
    print(markdown(pd.DataFrame(lines).set_index("set").round(3)), *moves, sep="\n")


def ratios(kind, score, ours, peers, published):
    """The set's figure, and by table our score over that of whichever peer is best there."""
    if kind == "arena":
        rows = published.set_index("table").reindex(ours.index)
        errors = [ours.at[name, metric] for name, metric in rows.metric.items()]
        each = errors / rows[score]
    else:
        theirs = peers.groupby(["name", "method"])[score].mean().unstack()
        if kind == "series":  # One series is too short to tell which peer is best on it.
            best = theirs[theirs.mean().idxmin()]
            return ours[score].mean() / best.mean(), ours[score] / best
        each = ours[score] / theirs.min(axis=1)
    return np.exp(np.log(each).mean()), each


def paired(change):
    """The geometric mean of the tables' changes, with its standard error."""
    logs = np.log(change)
    return f"{np.expm1(logs.mean()):+.1%}" + (f" ± {logs.sem():.1%}" if len(logs) > 1 else "")


def most_moved(kind, score, change):
    ends = (f"{change[name] - 1:+.1%} on {name}" for name in (change.idxmin(), change.idxmax()))
    return f"{kind}, {score}: from {' to '.join(ends)}"
