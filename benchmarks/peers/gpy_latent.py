"""GPy's Bayesian GP-LVM on the oil data: `evaluate`, or a fit that is `plain` or `staged`."""

import json
import sys
import time

import GPy
import numpy as np
from protocol import serve
from threadpoolctl import threadpool_limits

path, task, threads = sys.argv[1:]
threadpool_limits(int(threads))
y = np.loadtxt(path, delimiter=",", skiprows=1)[:, :-1]
y -= y.mean(axis=0)
np.random.seed(0)  # noqa: NPY002  (GPy draws from the global generator)
start = time.perf_counter()
model = GPy.models.BayesianGPLVM(y, 10, num_inducing=50, kernel=GPy.kern.RBF(10, ARD=True))

if task == "evaluate":
    vector = model.optimizer_array.copy()

    def burst(count=5):
        for _ in range(count):
            model._objective_grads(vector)
        return count

    serve(burst)
else:
    held = 200 * (task == "staged")
    if held:  # the authors' schedule: a signal-to-noise ratio of 100, held at first
        model.kern.variance.fix(y.var())
        model.likelihood.variance.fix(y.var() / 100)
        model.optimize("lbfgsb", max_iters=held)
        model.kern.variance.unfix()
        model.likelihood.variance.unfix()
    model.optimize("lbfgsb", max_iters=1700 - held)
    bound = float(np.squeeze(model.log_likelihood()))
    print(json.dumps({"bound": bound, "seconds": time.perf_counter() - start}))
