"""The classical models of studies. Each line of input is a request, and gets a line in reply."""

import io
import json
import sys
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import WeibullAFTFitter
from patsy import build_design_matrices, dmatrix


def mixed(train, test, target, fixed, random, group):
    """The predictive mean and deviation of a linear mixed model, whose variances come from REML."""
    fit = smf.mixedlm(f"{target} ~ {fixed}", train, groups=train[group], re_formula=random)
    fit = fit.fit(method=["bfgs", "powell"])
    rows, n = pd.concat([train, test]), len(train)
    x, z = (
        np.asarray(build_design_matrices([dmatrix(terms, train).design_info], rows)[0])
        for terms in (fixed, random)
    )
    same = rows[group].to_numpy()[:, None] == rows[group].to_numpy()
    k = same * (z @ fit.cov_re.to_numpy() @ z.T) + fit.scale * np.eye(len(rows))
    gain, beta = np.linalg.solve(k[:n, :n], k[:n, n:]).T, fit.fe_params.to_numpy()
    rest, of_beta = x[n:] - gain @ x[:n], np.linalg.inv(x[:n].T @ np.linalg.solve(k[:n, :n], x[:n]))
    variance = np.diag(k[n:, n:] - gain @ k[:n, n:] + rest @ of_beta @ rest.T)
    return [gain @ train[target] + rest @ beta, np.sqrt(variance)]


def poisson(train, test, target, fixed, exposure):
    fit = smf.glm(
        f"{target} ~ {fixed}", train, family=sm.families.Poisson(), exposure=train[exposure]
    )
    return [fit.fit().predict(test, exposure=test[exposure])]


def weibull(train, test, target, fixed, event):
    """The log density of each event, or else the log probability of a later one."""
    fit = WeibullAFTFitter().fit(train, target, event, formula=fixed)
    times = np.unique(test[target])
    own = np.searchsorted(times, test[target]), np.arange(len(test))
    hazard = fit.predict_hazard(test, times=times).to_numpy()[own]
    total = fit.predict_cumulative_hazard(test, times=times).to_numpy()[own]
    return [test[event] * np.log(hazard) - total]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        model, tables, settings = json.loads(line)
        answer = globals()[model](*(pd.read_csv(io.StringIO(t)) for t in tables), **settings)
        print(json.dumps(np.array(answer, float).tolist()), flush=True)
