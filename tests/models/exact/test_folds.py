import numpy as np

from deepwarp.models.exact.folds import CrossValidation, Fold


def conditioned(k, y, noise, given, at):
    gain = np.linalg.solve(k[np.ix_(given, given)] + np.diag(noise[given]), k[np.ix_(given, at)]).T
    return gain @ y[given], k[np.ix_(at, at)] - gain @ k[np.ix_(given, at)]


def test_under_fixed_hyperparameters_folds_give_the_plain_leave_one_out():
    rng, rows = np.random.default_rng(0), np.arange(12)
    x, y, noise = rng.random(12), rng.standard_normal(12), rng.uniform(0.05, 0.3, 12)
    k = np.exp(-20 * (x[:, None] - x) ** 2)
    parts = [rows[first::3] for first in range(3)]
    folds = [Fold(p, *conditioned(k, y, noise, np.setdiff1d(rows, p), p)) for p in parts]
    plain = [[a.item() for a in conditioned(k, y, noise, np.delete(rows, i), [i])] for i in rows]
    found = CrossValidation(tuple(folds)).leave_one_out(y, noise, np.ones(12))
    np.testing.assert_allclose(np.transpose(found), plain, atol=1e-10)
