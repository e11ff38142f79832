"""Our side of benchmarks/latent.py: `evaluate` with the rows repeated, `fit`, or `wide`."""

import json
import sys
import time
from functools import partial
from unittest import mock

import numpy as np
from protocol import serve

from deepwarp import DeepGPLVM
from deepwarp.inference.collapsed import training
from deepwarp.models.collapsed.bound import Data, Hierarchy, terms
from deepwarp.models.collapsed.initialise import HierarchySpec, with_layer
from deepwarp.models.collapsed.outputs import output_blocks
from deepwarp.runtime.compiling import numerics
from deepwarp.training.lbfgs import maximise
from deepwarp.training.terms import SumOfTerms, flatten


def evaluate(y, repeats):
    y = np.tile(y - y.mean(axis=0), (repeats, 1))
    spec = HierarchySpec((10,), (("rbf",),), ((50,),), ())
    with numerics():
        model = with_layer(Hierarchy((), ()), spec, [y], np.random.default_rng(0))
        objective = SumOfTerms(model, partial(terms, data=Data((output_blocks(y),), ())))
        vector = flatten(model)
        serve(lambda: len([objective(vector) for _ in range(max(30 // repeats, 1))]))


def fit(y, target):
    """With one scale for all columns, the model is GPy's and so are the bound's units."""
    shift, reached = y.size * np.log(np.sqrt(y.var(axis=0).mean())), []

    def watched(*arguments):
        def tick(value):
            if value - shift >= target:
                reached.append(time.perf_counter() - start)

        return maximise(*arguments[:5], tick)

    start = time.perf_counter()
    with mock.patch.object(training, "maximise", watched):
        model = DeepGPLVM(10, n_inducing=50, scale="view", max_iter=1500)
        model.set_params(random_state=0, verbose=False).fit(y)
    seconds = time.perf_counter() - start
    return {"bound": model.lower_bound_, "seconds": seconds, "reached": min(reached, default=None)}


def wide():
    """Twenty signals drive only the wide view, two only the narrow one, and one both."""
    rng = np.random.default_rng(0)
    signals = rng.standard_normal((300, 23))

    def view(own, columns):
        hidden = np.tanh(own @ rng.standard_normal((own.shape[1], 60)) / np.sqrt(own.shape[1]))
        f = hidden @ rng.standard_normal((60, columns))
        return f / f.std() + 0.5 * rng.standard_normal(f.shape)

    views = {"wide": view(signals[:, :21], 5000), "narrow": view(signals[:, 20:], 50)}
    start = time.perf_counter()
    model = DeepGPLVM(random_state=0, verbose=False).fit(views)
    seconds = time.perf_counter() - start
    alone = DeepGPLVM(random_state=0, verbose=False).fit(views["narrow"])
    together, alone = (m.layers_[0].variance_explained[-1].sum() for m in (model, alone))
    return {"seconds": seconds, "narrow_explained": together, "narrow_explained_alone": alone}


path, task, number = sys.argv[1:]
oil = np.loadtxt(path, delimiter=",", skiprows=1)[:, :-1]
if task == "evaluate":
    evaluate(oil, int(number))
else:
    print(json.dumps(fit(oil, float(number)) if task == "fit" else wide()))
