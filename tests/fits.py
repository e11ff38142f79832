"""A brief fit for each way of training. Tests of how fits are run share these, and their code."""

import warnings

import numpy as np
from helpers import sheet, small, small_classifier, small_lvm, wave

from deepwarp import CollapsedDeepGPRegressor


def _collapsed(**arguments):
    shape = {"latent_dims": 1, "n_inducing": 12, "n_init": 1, "n_predict_samples": 32}
    return CollapsedDeepGPRegressor(**shape | {"random_state": 0} | arguments)


X, Y = wave()
FITS = {
    "regressor": (small, {"max_iter": 200}, (X, Y)),
    "classifier": (small_classifier, {"max_iter": 200}, (X, Y > 0)),
    "collapsed": (_collapsed, {"max_iter": 60}, wave(64)),
    "lvm": (small_lvm, {"max_iter": 60}, (sheet()[1],)),
    "minibatch": (small_lvm, {"max_iter": 200, "batch_size": 16}, (sheet()[1],)),
}


def unfitted(name, **arguments):
    make, own, _ = FITS[name]
    return make(**own | arguments)


def fit(name, **arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return unfitted(name, **arguments).fit(*FITS[name][2])


def answer(model):
    """The bound, and what the model makes of some rows."""
    if hasattr(model, "embedding_"):
        return np.append(model.embedding_, model.lower_bound_)
    found = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X, True)
    return np.append(found, model.lower_bound_)
