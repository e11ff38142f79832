"""Table 1 and Figure 3 of the 2023 paper: test NLL of the DGP and the DTGP on eight sets.

    python reproductions/uci.py DATA            the full protocol, over 100 core-hours
    python reproductions/uci.py DATA --short    the published part

Stop it at any time: the same command goes on from the last finished fit.
"""

from functools import partial

import common
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from deepwarp import DeepGPRegressor

SETS = ["boston", "concrete", "energy", "kin8nm", "power", "protein-F9", "redwine", "yacht"]
FLOWS = {"DGP": None, "DTGP": "arcsinh"}


def run(folder, set, layers, model, split, steps):
    regressor = DeepGPRegressor.from_paper(
        n_layers=layers, flow=FLOWS[model], max_iter=steps, random_state=split
    )
    return common.fit_and_score(regressor, *common.split(folder, set, split))


def tasks(sets, depths, splits, steps):
    return [
        {"set": name, "layers": layers, "model": model, "split": split, "steps": steps}
        for layers in depths
        for name in sets
        for split in range(splits)
        for model in FLOWS
    ]


def compare(results):
    """Our cells beside the paper's. `z` is the gap in standard errors of the difference."""
    keys = ["layers", "set", "model"]
    ours = results.groupby(keys)["nll"].agg(["mean", "sem"])
    paper = pd.read_csv(common.RESULTS / "paper_table_1.csv", index_col=keys)
    cells = ours.join(paper.add_suffix("_paper"))
    cells["z"] = (cells["mean"] - cells["mean_paper"]) / np.hypot(cells["sem"], cells["sem_paper"])
    return cells


def table(results, cells):
    columns = {}
    for model in FLOWS:
        part = cells.xs(model, level="model")
        columns[model] = part.apply("{0[mean]:.3f} ± {0[sem]:.3f}".format, axis=1)
        paper = "{0[mean_paper]:.3f} ± {0[sem_paper]:.3f} ({0[z]:+.1f})"
        columns[f"paper's {model} (z)"] = part.dropna().apply(paper.format, axis=1)
    pairs = results.pivot(index=["layers", "set", "split"], columns="model", values="nll")
    gain = (pairs["DTGP"] - pairs["DGP"]).groupby(["layers", "set"])
    return pd.DataFrame(columns | {"DTGP minus DGP": gain.apply(common.mean_and_error)})


def figure(cells, path):
    fig, axes = plt.subplots(2, 4, figsize=(11, 5.6), layout="constrained")
    for ax, name in zip(axes.flat, SETS, strict=True):
        part = cells.xs(name, level="set")
        rows = np.arange(len(part))
        style = {"fmt": "o", "ms": 4, "capsize": 2}
        ax.errorbar(part["mean"], rows - 0.12, xerr=part["sem"], label="deepwarp", **style)
        ax.errorbar(
            part["mean_paper"],
            rows + 0.12,
            xerr=part["sem_paper"],
            label="paper",
            c="0.55",
            **style,
        )
        ax.set_yticks(rows, [f"{layers}-{model}" for layers, model in part.index])
        ax.set(title=name, ylim=(len(part) - 0.5, -0.5))
        ax.locator_params(axis="x", nbins=3)
    fig.supxlabel("test NLL, with its standard error (lower is better)", fontsize="medium")
    fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    fig.savefig(path, dpi=100)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--short", action="store_true")
    options = parser.parse_args()
    sets = [*SETS, "protein"]
    if options.short:
        wanted = tasks(sets, [2], 5, 20_000) + tasks(["boston", "yacht"], [3, 4, 5], 3, 20_000)
    else:
        wanted = tasks(sets, [2, 3, 4, 5], 20, 80_000)
    path = common.RESULTS / "uci.csv"
    results = common.run_missing(partial(run, options.data), wanted, path, options.jobs)
    cells = compare(results)
    print(common.markdown(table(results, cells)))
    figure(cells, common.IMAGES / ("uci.png" if options.short else "uci-full.png"))


if __name__ == "__main__":
    main()
