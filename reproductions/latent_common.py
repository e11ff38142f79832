"""What the reproductions of the 2013 paper share."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel


def labelled(folder, path):
    """The columns of a table, and its last one apart."""
    if not (folder / path).exists():
        raise SystemExit(f"No {path} in {folder}: see docs/data.md.")
    table = pd.read_csv(folder / path)
    return table.iloc[:, :-1].to_numpy(), table.iloc[:, -1].to_numpy()


def usps(folder, digits, start, stop):
    """Of each digit's images, those from `start` to `stop` in the order of the file."""
    images, labels = labelled(folder, "usps/usps_test.csv.gz")
    rows = np.concatenate([np.flatnonzero(labels == digit)[start:stop] for digit in digits])
    return images[rows], labels[rows]


def neighbour_errors(points, labels, new_points=None, new_labels=None):
    """Rows whose nearest training row, other than themselves, has another label."""
    if new_points is None:
        distances = cdist(points, points) + np.diag(np.full(len(points), np.inf))
        return int(np.sum(labels[distances.argmin(axis=1)] != labels))
    return int(np.sum(labels[cdist(new_points, points).argmin(axis=1)] != new_labels))


def gp_draws(x, count, rng, *, lengthscale=1.0, linear=0.0):
    """Functions at the rows of x, from an RBF kernel plus a linear one."""
    k = RBF(lengthscale)(x) + linear * x @ x.T + 1e-8 * np.eye(len(x))
    return np.linalg.cholesky(k) @ rng.standard_normal((len(x), count))


def plain_gp(x, y):
    """scikit-learn's exact GP, with the best of ten starts."""
    kernel = ConstantKernel() * RBF(1.0, (1e-2, 1e2)) + WhiteKernel(0.01, (1e-6, 10))
    gp = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=9, random_state=0)
    return gp.fit(x, y)
