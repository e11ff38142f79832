"""Data, splits, and a resumable runner for the reproductions."""

import argparse
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from deepwarp.analysis.scores import score

RESULTS = Path(__file__).parent / "results"
IMAGES = Path(__file__).parent.parent / "docs" / "images"


def parser(description, *, data=True):
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if data:
        options.add_argument("data", type=Path, help="the folder of docs/data.md")
    options.add_argument("--jobs", type=int, default=os.cpu_count(), help="fits at a time")
    return options


def split(folder, name, number):
    """Training inputs and targets, then test ones. "protein-F9" predicts F9 from the rest."""
    stem, _, target = name.partition("-")
    paths = sorted(folder.glob(f"*/{stem}.csv*"))
    if not paths:
        raise SystemExit(f"No {stem}.csv in a subfolder of {folder}: see docs/data.md.")
    table = pd.read_csv(paths[0], keep_default_na=False, na_values=[""])
    y = table.pop(target or table.columns[-1]).to_numpy()
    listed = paths[0].with_name(f"{stem}.splits.json")
    as_it_comes = paths[0].parent.name == "field"  # with text and gaps
    if not listed.exists():
        test = list(KFold(5 if as_it_comes else 10, shuffle=True, random_state=0).split(y))[number][
            1
        ]
    elif number < len(splits := json.loads(listed.read_text())):
        test = splits[number]
    else:  # protein has only five standard splits
        test = np.random.default_rng(number).permutation(len(y))[: len(splits[0])]
    x, x_test = table.drop(index=test), table.iloc[test]
    if not as_it_comes:
        x, x_test = x.to_numpy(), x_test.to_numpy()
    return x, np.delete(y, test), x_test, y[test]


def fit_and_score(model, x, y, x_test, y_test):
    start = time.perf_counter()
    model.set_params(verbose=False).fit(x, y)
    seconds = time.perf_counter() - start
    rows = np.random.default_rng(0).permutation(len(y))[:1000]
    return score(model.predict_dist(x_test), y_test)._asdict() | {
        "train_nll": -model.predict_dist(x[rows]).logpdf(y[rows]).mean(),
        "elbo": model.lower_bound_ / len(y),
        "seconds": seconds,
    }


def run_missing(function, tasks, path, jobs):
    """The rows of `path` for these tasks, after running those that it lacks, one on each core."""
    keys = list(tasks[0])
    done = set(pd.read_csv(path)[keys].itertuples(index=False)) if path.exists() else set()
    missing = [task for task in tasks if tuple(task.values()) not in done]
    context = multiprocessing.get_context("spawn")  # JAX does not survive a fork
    with ProcessPoolExecutor(jobs, context, _one_thread) as pool:
        futures = {pool.submit(function, **task): task for task in missing}
        try:
            for count, future in enumerate(as_completed(futures), start=1):
                row = pd.DataFrame([futures[future] | future.result()]).round(5)
                row.to_csv(path, mode="a", header=not path.exists(), index=False)
                print(f"{count}/{len(missing)}", futures[future], flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    return pd.DataFrame(tasks).merge(pd.read_csv(path), on=keys)


def _one_thread():
    os.environ["PJRT_NPROC"] = "1"  # XLA reads it when it starts, and sizes its pool by it


def mean_and_error(values, digits=3):
    return f"{values.mean():.{digits}f} ± {values.sem():.{digits}f}"


def markdown(table):
    table = table.reset_index()
    lines = [table.columns, ["---"] * table.shape[1], *table.fillna("").to_numpy()]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines) + "\n"
