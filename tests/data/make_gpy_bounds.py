"""Writes gpy_bounds.json: GPy's bounds at random parameters. Run it where GPy is installed."""

import json
from pathlib import Path

import GPy
import numpy as np
from GPy.inference.latent_function_inference.var_dtc import VarDTC

JITTER = 1e-6  # of the mean of diag K_uu, as in deepwarp

rng = np.random.default_rng(0)
mean, variance = rng.normal(size=(25, 3)), rng.uniform(0.05, 0.6, (25, 3))
z = rng.normal(size=(7, 3))
views = [np.sin(mean @ rng.normal(size=(3, d))) + 0.2 * rng.normal(size=(25, d)) for d in (4, 6)]
gappy = np.where(rng.random(views[0].shape) < 0.2, np.nan, views[0])
lengthscales, noises = [[0.8, 1.5, 3.0], [2.0, 0.9, 1.2]], [0.07, 0.2]


def rbf(number):
    return GPy.kern.RBF(3, 1.3, lengthscales[number], ARD=True)


def linear():
    return GPy.kern.Linear(3, 0.4 / np.square(lengthscales[1]), ARD=True)


def single(kernel):
    method = VarDTC(const_jitter=JITTER * kernel.Kdiag(z).mean())
    model = GPy.models.BayesianGPLVM(
        views[0], 3, mean, variance, Z=z, num_inducing=7, kernel=kernel, inference_method=method
    )
    model.likelihood.variance = noises[0]
    return float(np.squeeze(model.log_likelihood()))


def several(tables):
    count = len(tables)
    methods = GPy.inference.latent_function_inference.InferenceMethodList()
    methods.extend(VarDTC(const_jitter=JITTER * 1.3) for _ in tables)
    model = GPy.models.MRD(
        tables,
        3,
        mean,
        variance,
        Z=z,
        kernel=[rbf(number) for number in range(count)],
        inference_method=methods,
        likelihoods=[GPy.likelihoods.Gaussian(variance=noise) for noise in noises[:count]],
    )
    return float(np.squeeze(model.log_likelihood()))


bounds = {
    "rbf": single(rbf(0)),
    "linear+bias": single(linear() + GPy.kern.Bias(3, 0.3)),
    "rbf+bias+white": single(rbf(0) + GPy.kern.Bias(3, 0.3) + GPy.kern.White(3, 0.02)),
    "views": several(views),
    "gaps": several([gappy, views[1]]),
}
arrays = {"mean": mean, "variance": variance, "z": z, "a": views[0], "b": views[1]}
content = {name: array.tolist() for name, array in (arrays | {"gaps": np.isnan(gappy)}).items()}
content |= {
    "lengthscales": lengthscales,
    "noises": noises,
    "bounds": bounds,
    "gpy": GPy.__version__,
}
Path(__file__).with_name("gpy_bounds.json").write_text(json.dumps(content))
print(bounds)
