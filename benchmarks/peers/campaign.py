"""A peer that chooses runs: `python campaign.py botorch|botorch_mixed|baybe|sklearn`.

Each line that it reads is a request in JSON, and it answers with the picks. Inputs lie in the unit
cube, goals are to be maximised, and a limit holds where it is below 0.
"""

import json
import sys
import warnings
from functools import partial

import numpy as np


def botorch(x, y, limit, n, seed, pool, at_most, is_mixture, categories, *, mixed=False):
    """As in its tutorials: the default GP, and qLogNEI or qLogNEHVI, one pick after another."""
    import torch
    from botorch.acquisition import qLogNoisyExpectedImprovement
    from botorch.acquisition.multi_objective import qLogNoisyExpectedHypervolumeImprovement
    from botorch.acquisition.objective import GenericMCObjective
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import MixedSingleTaskGP, SingleTaskGP
    from botorch.optim import optimize_acqf, optimize_acqf_discrete
    from botorch.utils.multi_objective import infer_reference_point, is_non_dominated
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    torch.set_default_dtype(torch.float64)
    x, y, size = torch.tensor(x), torch.tensor(y), len(x[0])
    outputs = y if limit is None else torch.column_stack([y, torch.tensor(limit)])
    model = MixedSingleTaskGP(x, outputs, categories) if mixed else SingleTaskGP(x, outputs)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    if y.shape[1] > 1:
        corner = infer_reference_point(y[is_non_dominated(y)])
        rule = qLogNoisyExpectedHypervolumeImprovement(model, corner, x, prune_baseline=True)
    elif limit is None:
        rule = qLogNoisyExpectedImprovement(model, x)
    else:
        first = GenericMCObjective(lambda f, X=None: f[..., 0])
        rule = qLogNoisyExpectedImprovement(
            model, x, objective=first, constraints=[lambda f: f[..., 1]]
        )
    if pool is not None:
        picks = optimize_acqf_discrete(rule, n, pool := torch.tensor(pool), max_batch_size=256)[0]
        return torch.cdist(picks, pool).argmin(dim=1).tolist()
    every = torch.arange(size)
    picks, _ = optimize_acqf(
        rule,
        torch.stack([torch.zeros(size), torch.ones(size)]),
        n,
        num_restarts=10,
        raw_samples=512,
        inequality_constraints=at_most and [(every, -torch.tensor(at_most[0]), -at_most[1])],
        equality_constraints=[(every, torch.ones(size), 1.0)] if is_mixture else None,
        sequential=True,
    )
    return picks.tolist()


def baybe(x, y, limit, n, seed, pool, at_most, is_mixture, categories):
    """Its default recommender, which is told the categories. It has no limits on results."""
    import pandas as pd
    from baybe import constraints, objectives, parameters, recommenders, searchspace, targets
    from baybe.utils.random import set_random_seed

    def table(rows):
        frame = pd.DataFrame(rows)
        return frame.astype(dict.fromkeys(categories, str)).add_prefix("x")

    set_random_seed(seed)
    runs, results = table(x), pd.DataFrame(y).add_prefix("y")
    if pool is None:
        inputs = [parameters.NumericalContinuousParameter(name, (0, 1)) for name in runs]
        linear = partial(constraints.ContinuousLinearConstraint, list(runs))
        rules = [linear("=", rhs=1.0)] * is_mixture
        rules += [linear("<=", *at_most)] if at_most else []
        space = searchspace.SearchSpace.from_product(inputs, rules)
    else:
        kinds = (parameters.NumericalDiscreteParameter, parameters.CategoricalParameter)
        every = pd.concat([runs, pool := table(pool)])
        inputs = [
            kinds[j in categories](name, every[name].unique().tolist())
            for j, name in enumerate(every)
        ]
        space = searchspace.SearchSpace.from_dataframe(pool, inputs)
    goals = [targets.NumericalTarget(name) for name in results]
    goal = objectives.ParetoObjective(goals) if len(goals) > 1 else goals[0].to_objective()
    picks = recommenders.BotorchRecommender().recommend(n, space, goal, runs.join(results))
    return (
        picks[list(runs)].clip(0, 1).to_numpy().tolist() if pool is None else picks.index.tolist()
    )


def sklearn(x, y, limit, n, seed, pool, at_most, is_mixture, categories):
    """Expected improvement, times the chance of any limit. Each pick is believed to give its mean.

    Several goals become one under new random weights for each pick (ParEGO).
    """
    from scipy.stats import norm
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import Matern, WhiteKernel

    x, y, rng = np.array(x), np.array(y), np.random.default_rng(seed)
    size, picks = x.shape[1], []

    def fitted(values):
        smooth = 1.0 * Matern(np.full(size, size**0.5 / 2), (0.03, 100), nu=2.5)
        gp = GaussianProcessRegressor(smooth + WhiteKernel(0.05, (1e-6, 1)), random_state=seed)
        return gp.set_params(n_restarts_optimizer=1).fit(x, values)

    points = (
        np.array(pool) if pool else _points(x[np.argsort(y[:, 0])[-5:]], at_most, is_mixture, rng)
    )
    chance = np.ones(len(points))
    if limit is not None:
        centre, scale = np.mean(limit), np.std(limit)
        mean, std = fitted((limit - centre) / scale).predict(points, return_std=True)
        chance = norm.cdf(-centre / scale, mean, std)
    met = np.ones(len(x), bool) if limit is None else np.less_equal(limit, 0)
    for _ in range(n):
        if not picks or y.shape[1] > 1:
            short = (y.max(axis=0) - y) / np.ptp(y, axis=0) * rng.dirichlet(np.ones(y.shape[1]))
            value = -short.max(axis=1) - 0.05 * short.sum(axis=1)
            gp = fitted(value := (value - value.mean()) / value.std())
            best = gp.predict(x)[met].max(initial=value.min())
        believed = gp.predict(points[picks]) if picks else []
        held = GaussianProcessRegressor(gp.kernel_, optimizer=None)
        held.fit(np.vstack([x, points[picks]]), np.append(value, believed))
        mean, std = held.predict(points, return_std=True)
        std = np.sqrt(np.maximum(std**2 - gp.kernel_.k2.noise_level, 1e-12))
        z = (mean - max([best, *believed])) / std
        gain = chance * std * (z * norm.cdf(z) + norm.pdf(z))
        gain[picks] = -1
        picks.append(int(gain.argmax()))
    return picks if pool else points[picks].tolist()


def _points(best, at_most, is_mixture, rng):
    """All over the space, and around the best runs."""
    size = best.shape[1]
    steps = 10 ** rng.uniform(-2, -0.7, (2048, 1)) * rng.standard_normal((2048, size))
    wide = rng.dirichlet(np.ones(size), 4096) if is_mixture else rng.random((4096, size))
    points = np.vstack([wide, np.clip(rng.choice(best, 2048) + steps, 0, 1)])
    points = points / points.sum(axis=1, keepdims=True) if is_mixture else points
    return points[points @ at_most[0] <= at_most[1]] if at_most else points


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peers = {peer.__name__: peer for peer in (botorch, baybe, sklearn)}
    peers["botorch_mixed"] = partial(botorch, mixed=True)
    for line in sys.stdin:
        print(json.dumps(peers[sys.argv[1]](**json.loads(line))), flush=True)
