"""Tables of the kinds that break other GP libraries, and what counts as coping with one."""

import re
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from deepwarp import load


def _set(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


def _cells(x, rng, share):
    return rng.random(x.shape) < share


def _close(x, y, rng):
    return 30 + np.resize(x[:5], x.shape) + 1e-8 * rng.standard_normal(x.shape), y


TWISTS = {
    "constant column": lambda x, y, rng: (_set(x, np.s_[:, -1], 7), y),
    "column of zeros": lambda x, y, rng: (_set(x, np.s_[:, -1], 0), y),
    "all constant": lambda x, y, rng: (np.ones_like(x), y),
    "copied column": lambda x, y, rng: (_set(x, np.s_[:, -1], x[:, 0]), y),
    "one spike": lambda x, y, rng: (_set(x, np.s_[:, -1], np.arange(len(x)) == 0), y),
    "copied rows": lambda x, y, rng: (np.resize(x[:3], x.shape), y),
    "rows 1e-8 apart": _close,
    "huge inputs": lambda x, y, rng: (x * 1e150, y),
    "tiny inputs": lambda x, y, rng: (x * 1e-150, y),
    "unlike scales": lambda x, y, rng: (x * np.geomspace(1e-9, 1e9, x.shape[1]), y),
    "far from zero": lambda x, y, rng: (x + 1.7e9, y + 1e9),
    "far input": lambda x, y, rng: (_set(x, (0, 0), 1e12), y),
    "infinite input": lambda x, y, rng: (_set(x, (0, 0), np.inf), y),
    "some gaps": lambda x, y, rng: (_set(x, _cells(x, rng, 0.1), np.nan), y),
    "mostly gaps": lambda x, y, rng: (_set(x, _cells(x, rng, 0.8), np.nan), y),
    "empty row": lambda x, y, rng: (_set(x, 0, np.nan), y),
    "empty column": lambda x, y, rng: (_set(x, np.s_[:, -1], np.nan), y),
    "constant target": lambda x, y, rng: (x, np.full_like(y, 3)),
    "target of zeros": lambda x, y, rng: (x, np.zeros_like(y)),
    "huge target": lambda x, y, rng: (x, y * 1e100),
    "tiny target": lambda x, y, rng: (x, y * 1e-100),
    "far target": lambda x, y, rng: (x, _set(y, 0, 1e8)),
    "missing target": lambda x, y, rng: (x, _set(y, 0, np.nan)),
    "two levels": lambda x, y, rng: (x, 1.0 * (y > np.median(y))),
    "heavy tail": lambda x, y, rng: (x, np.exp(np.clip(5 * y, -30, 30))),
    "pure noise": lambda x, y, rng: (x, rng.standard_normal(y.shape)),
    "one row": lambda x, y, rng: (x[:1], y[:1]),
    "two rows": lambda x, y, rng: (x[:2], y[:2]),
    "no rows": lambda x, y, rng: (x[:0], y[:0]),
}
FORMS = {
    "array": lambda x, y: (x, y),
    "float32": lambda x, y: (x.astype(np.float32), y),
    "integers": lambda x, y: (np.nan_to_num(4 * x).clip(-1e15, 1e15).astype(int), y),
    "objects": lambda x, y: (x.astype(object), y),
    "lists": lambda x, y: (x.tolist(), y.tolist()),
    "column target": lambda x, y: (np.asfortranarray(x), y[:, None] if y.ndim == 1 else y),
    "frame": lambda x, y: (pd.DataFrame(x).add_prefix("x"), y),
}


def table(twists, form, seed, shape, labels=False, outputs=1):
    """The twists apply in the order of `TWISTS`."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, shape)
    y = np.sin(x[:, :1] + np.arange(outputs)) + 0.1 * rng.standard_normal((len(x), outputs))
    y = y[:, 0] if outputs == 1 else y
    with np.errstate(all="ignore"):
        for name in (name for name in TWISTS if name in twists):
            x, y = TWISTS[name](x, y, rng)
        return FORMS[form](x, np.digitize(y, [-0.4, 0.4]) if labels else y)


def is_clear(error):
    """Whether we, or scikit-learn's checks of input, raised it on purpose."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    meant = {"deepwarp", "sklearn"} & set(Path(last.filename).parts[-4:])
    return isinstance(error, ValueError | TypeError) and bool(meant) and "raise" in last.line


def answers(model, x):
    if is_classifier(model):
        return [model.predict_proba(x)]
    if is_regressor(model):
        return [*model.predict(x, return_std=True), *model.predict_dist(x).interval(0.9)]
    return [model.transform(x), np.asarray(model.impute(x), float)]


WARNED = "The mean misses|far too narrow"  # of a poor fit


def outcome(model, x, y):
    """A clear refusal's text, or None after a fit with finite, sensible answers that it keeps."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("error", RuntimeWarning)
        try:
            model.fit(x, y)
        except Exception as error:
            if not is_clear(error):
                raise
            return str(error)
        found = answers(model, x)
        assert all(np.isfinite(part).all() for part in (*found, model.lower_bound_))
        if is_classifier(model):
            assert found[0].min() >= 0
            np.testing.assert_allclose(found[0].sum(axis=1), 1)
        elif is_regressor(model) and not any(re.search(WARNED, str(w.message)) for w in caught):
            _check_regression(np.reshape(y, found[0].shape), *found)
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder) / "m.dw")
            np.testing.assert_equal(answers(load(path), x), found)
    return None


def _check_regression(y, mean, std, low, high):
    assert (std >= 0).all() and (low <= high).all()
    slack = 1e-3 * np.nanmax(np.abs(y - np.nanmean(y, axis=0)), axis=0) + 1e-12 * np.abs(y)
    inside = (low - slack <= y) & (y <= high + slack) | np.isnan(y)
    assert inside.mean() >= 0.5, "the 90% intervals miss most training rows"
    reach = np.nanmax(y, axis=0) - np.nanmin(y, axis=0) + np.nanmax(np.abs(y), axis=0)
    typical = np.median(np.abs(mean - np.nanmean(y, axis=0)), axis=0)
    assert (typical <= np.where(reach > 0, 10 * reach, 1)).all(), "the means lie far from all rows"
