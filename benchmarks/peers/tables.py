"""One entrant of the leaderboard: `python tables.py NAME`, in that entrant's environment.

Each line on standard input names an .npz file with x, y, x_test, and `more`: a budget of seconds or
the positions of categories. It is answered, in place, by a mixture of normals for each test row,
and the seconds of the fit, on the processors and by the clock. In the mixture's place, a classifier
gives its probabilities, and a forecaster 99 quantiles and the mean.
"""

import itertools
import os
import sys
import time
import warnings
from functools import partial

import numpy as np


def exact_gp(x, y, x_test, _):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    matern = Matern(np.full(x.shape[1], np.sqrt(x.shape[1])), (1e-2, 1e3), nu=2.5)
    gp = GaussianProcessRegressor(ConstantKernel() * matern + WhiteKernel(0.05, (1e-6, 10)))
    gp.fit(x, y)
    return lambda: gp.predict(x_test, return_std=True)


def ridge(x, y, x_test, _):
    from sklearn.linear_model import BayesianRidge

    line = BayesianRidge().fit(x, y)
    return lambda: line.predict(x_test, return_std=True)


def forest(x, y, x_test, _):
    """Its quantiles, as so many points."""
    from quantile_forest import ExtraTreesQuantileRegressor

    trees = ExtraTreesQuantileRegressor(500, max_samples_leaf=None, random_state=0).fit(x, y)
    levels = list((np.arange(100) + 0.5) / 100)
    return lambda: (trees.predict(x_test, levels), np.full((len(x_test), 100), 1e-9))


def bart(x, y, x_test, _):
    """Its default 200 trees, and every fourth of 400 draws."""
    from stochtree import BARTModel

    model, options = BARTModel(), {"random_seed": 0, "keep_every": 4, "num_threads": 1}
    model.sample(x, y, num_gfr=10, num_mcmc=100, general_params=options)
    noise = np.tile(np.sqrt(model.global_var_samples), (len(x_test), 1))
    return lambda: (model.predict(x_test, terms="y_hat"), noise)


def interpolating_gp(x, y, x_test, _):
    gp = noise_free_gp(x, y)
    return lambda: gp.predict(x_test, return_std=True)


def noise_free_gp(x, y):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern

    matern = Matern(np.full(x.shape[1], np.sqrt(x.shape[1])), (1e-2, 1e3), nu=2.5)
    options = {"alpha": 1e-8, "n_restarts_optimizer": 3, "random_state": 0}
    return GaussianProcessRegressor(ConstantKernel() * matern, **options).fit(x, y)


def dgpsi(x, y, x_test, _):
    """Its default two layers, 500 iterations and 10 imputations, on the unit cube."""
    import dgpsi

    low, span = x.min(axis=0), np.ptp(x, axis=0)
    np.random.seed(0)  # noqa: NPY002
    dgpsi.nb_seed(0)
    model = dgpsi.dgp((x - low) / span, y[:, None])
    model.train(disable=True)
    emulator = dgpsi.emulator(model.estimate())

    def predict():
        moments = emulator.predict((x_test - low) / span, aggregation=False)
        mean, variance = (np.hstack(part) for part in moments)
        return mean, np.sqrt(np.maximum(variance, 1e-12))

    return predict


def held_out(x, y):
    """A fifth of the rows choose the number of trees. The model is then refitted to all."""
    rows = np.random.default_rng(0).permutation(len(y)) < 0.8 * len(y)
    return (x[rows], y[rows]), (x[~rows], y[~rows])


def ngboost(x, y, x_test, _):
    from ngboost import NGBRegressor

    large = len(y) > 20_000  # the settings of its paper's benchmark
    options = {"learning_rate": 0.1 if large else 0.01, "verbose": False, "random_state": 0}
    train, check = held_out(x, y)
    trial = NGBRegressor(n_estimators=500 if large else 2000, **options)
    trial.fit(*train, X_val=check[0], Y_val=check[1], early_stopping_rounds=50)
    model = NGBRegressor(n_estimators=trial.best_val_loss_itr + 1, **options).fit(x, y)
    return lambda: [model.pred_dist(x_test).params[name] for name in ("loc", "scale")]


def boosted(kind, x, y, x_test, categories, **options):
    """One of CatBoost's estimators, fitted, and the test rows as it takes them."""
    import pandas as pd

    x, x_test = (pd.DataFrame(a).astype(dict.fromkeys(categories, int)) for a in (x, x_test))
    options |= {"learning_rate": 0.03, "thread_count": int(os.environ.get("OMP_NUM_THREADS", -1))}
    options |= {"verbose": False, "allow_writing_files": False, "cat_features": categories}
    train, check = held_out(x, y)
    trial = kind(iterations=3000, **options)
    trial.fit(*train, eval_set=check, early_stopping_rounds=50)
    return kind(iterations=trial.best_iteration_ + 1, **options).fit(x, y), x_test


def catboost(x, y, x_test, categories):
    from catboost import CatBoostRegressor

    loss = {"loss_function": "RMSEWithUncertainty"}
    model, x_test = boosted(CatBoostRegressor, x, y, x_test, categories, **loss)
    return lambda: (model.predict(x_test) ** [1, 0.5]).T


def vecchia(x, y, x_test, _, *, order):
    """GPBoost's GP with a lengthscale for each input, a fitted mean, and its 20 neighbours."""
    from gpboost import GPModel

    kernel = {"cov_function": "matern_ard", "cov_fct_shape": order}
    gp = GPModel(gp_coords=x, gp_approx="vecchia", likelihood="gaussian", **kernel)
    gp.fit(y=y, X=np.ones((len(y), 1)))

    def predict():
        found = gp.predict(
            gp_coords_pred=x_test, X_pred=np.ones((len(x_test), 1)), predict_var=True
        )
        return found["mu"], np.sqrt(found["var"])

    return predict


gpboost_matern12, gpboost_matern32 = (partial(vecchia, order=order) for order in (0.5, 1.5))


def gpytorch(x, y, x_test, seconds):
    from gpytorch_table import DeepFit

    fit, start = DeepFit(x, y), time.process_time()
    for step in itertools.count():  # a negative budget counts steps
        left = 1 - (time.process_time() - start if seconds > 0 else -step) / seconds
        if left <= 0:
            break
        fit.step(0.02 * min(1, 0.01 + 3 * left))
    return lambda: fit.predict(x_test)


def logistic(x, y, x_test, _):
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    line = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    model = make_pipeline(StandardScaler(), line).fit(x, y)
    return lambda: [model.predict_proba(x_test)] * 2


def random_forest(x, y, x_test, _):
    from sklearn.ensemble import RandomForestClassifier

    trees = RandomForestClassifier(500, random_state=0).fit(x, y)
    # Half a vote for each class keeps the log loss finite.
    p = (500 * trees.predict_proba(x_test) + 0.5) / (500 + 0.5 * len(trees.classes_))
    return lambda: [p] * 2


def catboost_classes(x, y, x_test, categories):
    from catboost import CatBoostClassifier

    model, x_test = boosted(CatBoostClassifier, x, y, x_test, categories)
    return lambda: [model.predict_proba(x_test)] * 2


def forecaster(_, y, steps, season, *, name):
    from statsforecast import models

    model, levels = (
        getattr(models, name)(season_length=season).fit(y.astype(float)),
        range(2, 99, 2),
    )

    def predict():
        found = model.predict(len(steps), level=list(levels))
        lower, upper = ([found[f"{side}-{level}"] for level in levels] for side in ("lo", "hi"))
        return np.column_stack([*lower[::-1], found["mean"], *upper]), found["mean"]

    return predict


auto_ets, auto_theta, auto_arima = (
    partial(forecaster, name=name) for name in ("AutoETS", "AutoTheta", "AutoARIMA")
)


def kriging(x, y, x_test, variogram):
    """Ordinary kriging, with a variogram that is fitted with more weight on short lags."""
    from pykrige.ok import OrdinaryKriging

    model = OrdinaryKriging(*x.T, y, variogram, nlags=30, weight=True, exact_values=False)
    nugget = model.variogram_model_parameters[-1]

    def predict():
        mean, variance = model.execute("points", *x_test.T)
        return np.asarray(mean), np.sqrt(np.maximum(np.asarray(variance), nugget))

    return predict


def main():
    entrant = globals()[sys.argv[1]]
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        x, y, x_test, more = (np.load(line.strip())[k] for k in ("x", "y", "x_test", "more"))
        start = np.array([time.process_time(), time.perf_counter()])
        predict = entrant(x, y, x_test, more.tolist())
        seconds = [time.process_time(), time.perf_counter()] - start
        loc, scale = (np.reshape(a, (len(x_test), -1)) for a in predict())
        np.savez(line.strip(), loc=loc, scale=scale, seconds=seconds)
        print("done", flush=True)


if __name__ == "__main__":
    main()
