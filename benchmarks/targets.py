"""Classes beside scikit-learn's GP classifier, a scarce output, and bounded rainfall.

    python benchmarks/targets.py DATA [--parts classes outputs rain]

The classes' scores are kept in results/classes.csv, and only missing ones are run.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from leaderboard import common
from sklearn import datasets
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from step import HERE

from deepwarp import DeepGPClassifier, DeepGPRegressor
from deepwarp.analysis.scores import score

FOLDS = {"breast_cancer": 5, "wine": 5, "oil": 1, "digits": 5}


def labelled(data, name, fold):
    if name == "oil":
        train, test = (pd.read_csv(data / "oil" / f"{n}.csv").values for n in ("oil", "oil_test"))
        return train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    train, test = list(StratifiedKFold(5, shuffle=True, random_state=0).split(x, y))[fold]
    return x[train], y[train], x[test], y[test]


def classify(data, method, name, fold):
    warnings.simplefilter("ignore")
    x, y, x_test, y_test = labelled(data, name, fold)
    model = DeepGPClassifier(last_layer=method, random_state=0, verbose=False)
    if method == "sklearn":
        peer = GaussianProcessClassifier(1.0 * RBF(np.sqrt(x.shape[1])), random_state=0)
        model = make_pipeline(StandardScaler(), peer)
    p = model.fit(x, y).predict_proba(x_test)
    right = model.classes_[p.argmax(axis=1)] == y_test
    return {"log_loss": log_loss(y_test, p), "accuracy": right.mean(), "sure": p.max(axis=1).mean()}


def classes(options):
    tasks = [
        {"method": method, "name": name, "fold": fold}
        for method in ("gps", "flows", "sklearn")
        for name, count in FOLDS.items()
        for fold in range(count)
        if (method, name) != ("sklearn", "digits")  # ten exact GPs of 1,400 rows each
    ]
    path = HERE / "results" / "classes.csv"
    rows = common.run_missing(partial(classify, options.data), tasks, path, options.jobs)
    print(common.markdown(rows.drop(columns="fold").groupby(["name", "method"]).mean().round(3)))


def outputs(_):
    """Two outputs of three inputs, of which the second is measured in 20 of 300 rows."""

    def measured(n_rows, rng):
        x = rng.uniform(-1, 1, (n_rows, 3))
        shared = np.sin(4 * x[:, 0]) * x[:, 1] + np.tanh(5 * x[:, 2])
        y = np.column_stack([shared, 0.5 * x[:, 0] - 2 * shared + 0.3 * shared**2])
        return x, y + 0.1 * rng.standard_normal(y.shape)

    found = []
    for seed in range(3):
        rng, model = np.random.default_rng(seed), DeepGPRegressor(random_state=0, verbose=False)
        (x, y), (x_test, y_test) = measured(300, rng), measured(500, rng)
        y[20:, 1] = np.nan
        for name, own, truth in (
            ("together", (x, y), y_test),
            ("alone", (x[:20], y[:20, 1]), y_test[:, 1]),
        ):
            dist = model.fit(*own).predict_dist(x_test)
            parts = (
                -dist.logpdf(truth),
                (dist.mean() - truth) ** 2,
                abs(dist.cdf(truth) - 0.5) < 0.475,
            )
            nll, square, inside = (part.reshape(500, -1)[:, -1].mean() for part in parts)
            found.append({"fit": name, "nll": nll, "rmse": square**0.5, "coverage": inside})
    print(common.markdown(pd.DataFrame(found).groupby("fit").agg(common.mean_and_error)))


def rain(options):
    x, y, x_test, y_test = common.split(options.data, "sic97", 0)
    for bounds in (None, (0, None)):
        model = DeepGPRegressor(target_bounds=bounds, random_state=0, verbose=False)
        dist = model.fit(x, y).predict_dist(x_test)
        print(
            bounds, score(dist, y_test), "negative lower ends:", (dist.interval(0.95)[0] < 0).sum()
        )


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", default=["classes", "outputs", "rain"])
    options = parser.parse_args()
    for part in options.parts:
        {"classes": classes, "outputs": outputs, "rain": rain}[part](options)
