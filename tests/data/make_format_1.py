"""Wrote the format-1 files and their predictions, which every later release must reproduce.

Do not run it again: add a file for a new format.
"""

import json
from pathlib import Path

import numpy as np

from deepwarp import DeepGPRegressor, kernels, likelihoods

rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, (60, 2))
y = np.exp(np.sin(x[:, 0]) + 0.1 * rng.standard_normal(60))
model = DeepGPRegressor(
    n_inducing=4,
    kernel=(kernels.Periodic(columns=[0]) * kernels.RBF() + kernels.Linear(), "rational_quadratic"),
    flow="arcsinh+sinh_arcsinh+steptanh+spline+inverse_boxcox",
    output_flow="softplus",
    target_warp="boxcox",
    likelihood=likelihoods.Gaussian(0.1),
    max_iter=100,
    n_predict_samples=4,
    random_state=0,
)
bayesian = DeepGPRegressor(
    n_inducing=4, width=1, flow_type="bayesian", max_iter=100, n_predict_samples=4, random_state=0
)
for name, estimator in (("format-1", model), ("format-1-bayesian", bayesian)):
    path = Path(__file__).with_name(f"{name}.dw")
    estimator.fit(x, y).save(path)
    mean, std = estimator.predict(x[:4], return_std=True)
    record = {"x": x[:4].tolist(), "mean": mean.tolist(), "std": std.tolist()}
    path.with_suffix(".json").write_text(json.dumps(record) + "\n")
