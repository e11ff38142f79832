"""`DeepGPLVM` with its defaults beside PCA, MOFA, ridge regression and nearest-neighbour filling.

    python benchmarks/structure.py DATA [--jobs N]

Rows that results/structure.csv already holds are not run again. Errors are in each column's
standard deviations. Every peer gets standardised columns, and the best of a few settings, judged
by the very score that is reported.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from step import HERE, peer_python
from studies import PUBLISHED, study

from deepwarp import DeepGPLVM

sys.path.insert(0, str(HERE.parent / "reproductions"))
import common

SETS = (*PUBLISHED, "factors", "curved", "dense")
SEEDS = range(3)  # of the fit, the folds, the gaps, and the generated data
GAPS = 0.1


def ours(seed, **arguments):
    return DeepGPLVM(random_state=seed, verbose=False, **arguments)


def mofa(python, views, count):
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "views.npz"), Path(folder, "found.npz")
        np.savez(given, *(np.asarray(view, float) for view in views.values()))
        script = HERE / "peers" / "mofa_structure.py"
        subprocess.run([python, script, given, str(count), found], check=True, capture_output=True)
        return dict(np.load(found))


def standardised(views):
    table = np.hstack(list(views.values()))
    return (table - np.nanmean(table, axis=0)) / np.nanstd(table, axis=0)


def agreement(points, labels):
    """The share of a sample's three nearest neighbours that have its label."""
    distances, labels = cdist(points, points), np.asarray(labels)
    np.fill_diagonal(distances, np.inf)
    return np.mean(labels[np.argsort(distances, axis=1)[:, :3]] == labels[:, None])


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def from_others(views, sheet, seed, python):
    if len(views) == 1:  # every other column makes a view
        (table,) = views.values()
        views = {"even": table.iloc[:, ::2], "odd": table.iloc[:, 1::2]}
    parts = {name: [] for name in views}
    for train, test in KFold(5, shuffle=True, random_state=seed).split(sheet):
        model = ours(seed).fit({name: view.iloc[train] for name, view in views.items()})
        for name, view in views.items():
            others = {other: table for other, table in views.items() if other != name}
            given = {other: table.iloc[test] for other, table in others.items()}
            mean, std = model.predict_view(given, name, return_std=True)
            x, y = np.hstack(list(others.values())), view.to_numpy()
            x, scale = (x - x[train].mean(axis=0)) / x[train].std(axis=0), y.std(axis=0)
            ridge = RidgeCV(np.logspace(-2, 6, 33)).fit(x[train], y[train] / scale)
            theirs = ridge.predict(x[test]) - y[test] / scale
            parts[name].append([(mean - y[test]) / scale, theirs, std / scale])
    for name, folds in parts.items():
        errors, theirs, std = map(np.vstack, zip(*folds, strict=True))
        held = np.mean(np.abs(errors) < 1.96 * std)
        yield name, {"deepwarp": rms(errors), "ridge": rms(theirs), "coverage": held}


def gaps(views, sheet, seed, python):
    rng, truth = np.random.default_rng(seed), np.hstack(list(views.values()))
    given = {name: view.mask(rng.random(view.shape) < GAPS) for name, view in views.items()}
    table = np.hstack(list(given.values()))
    hidden, centre, scale = np.isnan(table), np.nanmean(table, axis=0), np.nanstd(table, axis=0)
    answers = ours(seed).fit(given).impute(given, return_std=True)
    mean, std = (np.hstack(list(answer.values())) for answer in answers)

    def error(filled):
        return rms(((filled - truth) / truth.std(axis=0))[hidden])

    imputers = (KNNImputer(n_neighbors=count, weights="distance") for count in (5, 10, 20))
    row = {
        "deepwarp": error(mean),
        "MOFA": min(error(mofa(python, given, count)["fitted"]) for count in (10, 15)),
        "neighbours": min(
            error(centre + scale * imputer.fit_transform(standardised(given)))
            for imputer in imputers
        ),
        "coverage": np.mean((np.abs(mean - truth) < 1.96 * std)[hidden]),
    }
    yield "", row


def labels(views, sheet, seed, python):
    for count in (2, 10):
        found = mofa(python, views, count)
        points = {
            "deepwarp": [ours(seed, latent_dims=count).fit_transform(views)],
            "PCA": [PCA(count, random_state=0).fit_transform(standardised(views))],
            "MOFA": [found["latents"], found["latents"] * found["sizes"]],
        }
        for name, label in sheet.items():
            row = {who: max(agreement(z, label) for z in each) for who, each in points.items()}
            yield f"{name}, {count} dimensions", row


def batch(views, sheet, seed, python):
    table, design = standardised(views), pd.get_dummies(sheet.batch).to_numpy(float)
    left = table - design @ np.linalg.lstsq(design, table)[0]
    points = {
        "deepwarp": ours(seed).fit_transform(views, covariates=sheet[["batch"]]),
        "without the covariate": ours(seed).fit_transform(views),
        "PCA of residuals": PCA(10, random_state=0).fit_transform(left),
    }
    for name, label in sheet.items():
        counts = label.value_counts()
        chance = counts @ (counts - 1) / (len(label) * (len(label) - 1))
        yield name, {who: agreement(z, label) for who, z in points.items()} | {"chance": chance}


def counts(views, sheet, seed, python):
    rng = np.random.default_rng(seed)
    for kept in (1, 0.25):  # of the reads
        table = rng.binomial(views["a"], kept)
        sizes = table.sum(axis=1, keepdims=True)
        logged = [np.log1p(table / sizes * total) for total in (np.median(sizes), 1e4)]
        for count in (2, 10):
            own = ours(seed, latent_dims=count, counts=True).fit_transform(table)
            theirs = (PCA(count, random_state=0).fit_transform(y) for y in logged)
            row = {"deepwarp": agreement(own, sheet.group)}
            row["PCA"] = max(agreement(z, sheet.group) for z in theirs)
            yield f"{3000 * kept:.0f} reads, {count} dimensions", row


TRIALS = {from_others: SETS, gaps: SETS, labels: SETS, batch: ["batches"], counts: ["counts"]}


def run(folder, python, trial, name, seed):
    function = next(function for function in TRIALS if function.__name__ == trial)
    with warnings.catch_warnings(action="ignore"):
        rows = dict(function(*study(name, folder, seed), seed, python))
    return {"scores": pd.DataFrame(rows).to_json(double_precision=5)}


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options = parser.parse_args()
    tasks = [
        {"trial": function.__name__, "name": name, "seed": seed}
        for seed in SEEDS
        for function, names in TRIALS.items()
        for name in names
    ]
    job = partial(run, options.data, peer_python("mofa", options.environments))
    results = common.run_missing(job, tasks, HERE / "results" / "structure.csv", options.jobs)
    for trial, rows in results.groupby("trial", sort=False):
        tables = [pd.DataFrame(json.loads(text)).T for text in rows.scores]
        table = pd.concat(tables, keys=rows.name, names=["set", "part"])
        means = table.groupby(["set", "part"], sort=False).mean()
        print(trial, common.markdown(means.round(4 if trial == "gaps" else 3)), sep="\n")
