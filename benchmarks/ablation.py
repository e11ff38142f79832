"""What each move and statistical constant of the shallow model is worth: the fit without it.

    python benchmarks/ablation.py DATA [--without NAME ...]

The public tables are the wide benchmark's and the leaderboard's, up to 2,048 rows, in their first
split. The designed tables each call for one move. A change is that of the geometric mean of the
CRPS, or of the log loss for classes, so a positive one means that the part pays. Delete
results/ablation.csv to rerun.
"""

import warnings
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import simulators
import wide_sets
from leaderboard import SMALL, common
from scipy import stats
from sklearn.metrics import log_loss
from step import HERE

from deepwarp import DeepGPClassifier, DeepGPRegressor
from deepwarp.inference import plan, preparation, stacking
from deepwarp.inference.exact import candidates, moves, selection
from deepwarp.models.exact import calibration, priors, solver
from deepwarp.persistence.codec import checksum
from deepwarp.predictive import warped

LEADERBOARD = [*SMALL, "boston", "concrete", "energy", "yacht", "mcycle", "lidar", "gagurine"]
LEAVE_ONE_OUT = solver.DenseSolver.leave_one_out
SHALLOW = [move for move in moves.MOVES if moves.Stage.DEPTH not in move.stages]

WITHOUT = {m.name: (moves, "MOVES", [o for o in moves.MOVES if o is not m]) for m in SHALLOW}
WITHOUT |= {
    "standard error in the rule": (selection, "improves", lambda a, b, w: w @ (a - b) > 1),
    "point masses": (preparation, "find_point_masses", lambda rows: (None, None)),
    "extreme targets": (preparation, "find_extremes", lambda y: ()),
    "short-lengthscale penalty": (priors, "_SHORT", -99),
    "heavy-tailed lengthscale prior": (priors, "_DF", 1e6),
    "correlated relevances": (priors, "_CORRELATION", 0),
    "leverage of theta": (solver.DenseSolver, "leave_one_out", lambda s, _=None: LEAVE_ONE_OUT(s)),
    "optimism": (candidates, "_OPTIMISM", 0),
    "outlier component": (candidates, "_outlier_component", lambda d, *_: (d.y != d.y, None)),
    "temperature": (calibration, "inverse_temperature", lambda *_: 1.0),
    "variance by input": (calibration, "_MAX_INPUTS", 0),
    "noise-free widening": (calibration, "_MAX_WIDENING", 1),
    "range prior": (calibration.RangePrior, "of", lambda *_: None),
    "far variance": (warped, "_FAR_VARIANCE", np.inf),
    "penalty of a warp": (moves, "_WARP_PENALTY", 0),
    "test of a rank warp": (moves, "_MAX_CORRELATION", 2),
    "test of collinearity": (moves, "_COLLINEAR", 2),
    "test of low noise": (moves, "_LOW_NOISE", 9),
    "test of varying noise": (moves, "_MIN_LOG_NOISE_STD", 0),
    "unbiased means": (stacking, "are_unbiased", lambda _, means, w: np.ones(len(means), bool)),
    "CRPS and RMSE in the stack": (stacking, "_mixture_errors", lambda *_: None),
    "Dirichlet prior": (stacking, "_PRIOR_ROWS", 1e-9),
}
# A checkpoint's hash does not cover these, so their fits are optimised afresh.
UNHASHED = ("short-lengthscale penalty", "leverage of theta")


def wave(x):
    return np.sin(3 * x[:, 0]) + x[:, 1] ** 2


def diverging(x):
    return stats.norm(np.where(x[:, 2] > 0.8, 1e6, wave(x)), np.where(x[:, 2] > 0.8, 1e5, 0.1))


def contaminated(x, mean):
    wild = np.random.default_rng(len(x)).random(len(x)) < 0.06
    return stats.norm(wave(x) + mean * wild, np.where(wild, 2, 0.05))


# Each has its rows and columns, and the distribution of y at x.
DESIGNED = {
    "quiet": (100, 3, lambda x: stats.norm(wave(x), 1e-3)),
    "skewed": (200, 3, lambda x: stats.lognorm(0.4, scale=np.exp(2 * wave(x)))),
    "cycle": (200, 2, lambda x: stats.norm(np.sin(120 * x[:, 0]) + x[:, 1], 0.2)),
    "given rbf": (120, 1, lambda x: stats.norm(np.sin(20 * x[:, 0]), 0.1)),
    "given periodic": (120, 1, lambda x: stats.norm(np.sin(120 * x[:, 0]), 0.1)),
    "diverged runs": (200, 3, diverging),
    "outliers": (200, 3, partial(contaminated, mean=0)),
    "one-sided outliers": (200, 3, partial(contaminated, mean=4)),
    "varying noise": (200, 3, lambda x: stats.norm(wave(x), np.exp(2.5 * x[:, 2] - 2.5))),
    "2 of 60 columns": (120, 60, lambda x: stats.norm(np.sin(3 * x[:, 0]) * x[:, 1], 0.05)),
    "20 rows": (20, 5, lambda x: stats.norm(wave(x), 0.3)),
    "rounded": (200, 3, lambda x: stats.binom(4, stats.norm.cdf(2 * wave(x) - 0.5))),
    "random labels": (150, 6, lambda x: stats.bernoulli(0.3 + 0 * x[:, 0])),
    "separable labels": (150, 3, lambda x: stats.bernoulli(1.0 * (wave(x) > 0.3))),
}
SIMULATORS = {"branin": (30, 2), "borehole": (60, 8), "franke": (40, 2), "friedman": (80, 5)}


def table(data, kind, name, split):
    if kind == "leaderboard":
        return common.split(data, name, split)
    if kind in wide_sets.SETS:
        return wide_sets.split(data, kind, name, split)
    rng = np.random.default_rng(split)
    if kind == "noise-free":
        (rows, columns), truth = SIMULATORS[name], getattr(simulators, name)
        x, new = simulators.design(rows, columns, split), rng.random((500, columns))
        return x, truth(x), new, truth(new)
    rows, columns, truth = DESIGNED[name]
    x, new = (rng.uniform(-1, 1, (count, columns)) for count in (rows, 500))
    return x, truth(x).rvs(random_state=rng), new, truth(new).rvs(random_state=rng)


def scores(model, x, y):
    if isinstance(model, DeepGPClassifier):
        return [loss := log_loss(y, model.predict_proba(x), labels=model.classes_), np.nan, loss]
    distribution = model.predict_dist(x)
    rmse, nll = np.sqrt(np.mean((distribution.mean() - y) ** 2)), -distribution.logpdf(y)
    return [distribution.crps(y).mean(), rmse, np.minimum(nll, 50).mean()]


class Store(dict):
    """A checkpoint in memory, which spares the optimisations that a variant leaves the same."""

    read, write = dict.get, dict.__setitem__


def variants(model, x, y, names):
    """Yield the model as it is, and then without each part. The table is prepared only once."""
    store = shared = Store()
    fit = plan.fit

    def with_store(job):
        return fit(job._replace(context=job.context._replace(store=store)))

    with mock.patch.object(plan, "fit", side_effect=with_store) as spy:
        yield model.fit(x, y)
        (job,), whole = spy.call_args_list[0].args, model._model
        for part in names:
            store = Store() if part in UNHASHED else shared
            with mock.patch.object(*WITHOUT[part]):
                if WITHOUT[part][0] is preparation:
                    is_split = (
                        job.dataset.units.has_point_masses or job.configuration.outputs[0].extremes
                    )
                    model._model = model.fit(x, y)._model if is_split else whole
                else:
                    dataset, posterior, *_ = with_store(job)
                    model._model = whole._replace(posterior=posterior, units=dataset.units)
                yield model


def run(data, names, kind, name, split):
    """Return each score's change without each part."""
    warnings.simplefilter("ignore")
    x, y, x_test, y_test = table(data, kind, name, split)
    columns = [f"{score} {part}" for part in names for score in ("crps", "rmse", "nll")]
    if len(y) > 2048:
        return dict.fromkeys(columns, np.nan)
    model = DeepGPRegressor(n_members=0, noise=0 if kind == "noise-free" else "auto")
    if kind == "classes" or "labels" in name or (kind == "arena" and len(set(y)) <= 3):
        model = DeepGPClassifier(n_members=0)
    if name.startswith("given "):
        model.set_params(kernel=name.removeprefix("given "))
    scored, each = {}, []
    for variant in variants(model.set_params(n_members=0, random_state=0), x, y, names):
        # These two constants act in predictions, and leave no trace in the model.
        key = checksum(variant._model.posterior), warped._FAR_VARIANCE, calibration._MAX_WIDENING
        if key not in scored:
            scored[key] = scores(variant, x_test[:400], y_test[:400])
        each.append(scored[key])
    full, *others = np.column_stack([np.log(np.array(each)[:, :2]), np.array(each)[:, 2]])
    return dict(zip(columns, (others - full).ravel(), strict=True))


def report(rows, names):
    tables = rows.groupby(["kind", "name"]).mean()
    is_designed = tables.index.get_level_values("kind").isin(["designed", "noise-free"])
    # The 60 short series would outvote the tables, so each set counts once.
    by_set, lines = tables[~is_designed].groupby("kind").mean().mean(), []
    for part in names:
        crps = tables[f"crps {part}"].drop("series", level="kind")
        line = {"without": part, "CRPS": f"{by_set[f'crps {part}']:+.1%}"}
        line |= {"RMSE": f"{by_set[f'rmse {part}']:+.1%}", "NLL": f"{by_set[f'nll {part}']:+.3f}"}
        for column, name in ("worst", crps.idxmax()), ("best", crps.idxmin()):
            line[column] = f"{np.expm1(crps[name]):+.0%} {name[1]} ({name[0]})"
        nll = tables[f"nll {part}"].drop("series", level="kind")
        lines.append(line | {"worst NLL": f"{nll.max():+.2f} {nll.idxmax()[1]}"})
    print(common.markdown(pd.DataFrame(lines).set_index("without")))


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--without", nargs="+", default=list(WITHOUT), choices=WITHOUT)
    options = parser.parse_args()
    splits = [("designed", name, seed) for name in DESIGNED for seed in range(3)]
    splits += [("noise-free", name, seed) for name in SIMULATORS for seed in range(3)]
    splits += [("leaderboard", name, 0) for name in LEADERBOARD]
    for kind in wide_sets.SETS:
        firsts = dict(reversed(wide_sets.splits_of(options.data, kind)))
        splits += [(kind, *split) for split in reversed(firsts.items())]
    tasks = [dict(zip(("kind", "name", "split"), split, strict=True)) for split in splits]
    job, path = partial(run, options.data, options.without), HERE / "results" / "ablation.csv"
    report(common.run_missing(job, tasks, path, options.jobs), options.without)


if __name__ == "__main__":
    main()
