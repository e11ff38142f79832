import pickle

import numpy as np
import pytest
from helpers import small, unequal_weights, wave
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepwarp import DeepGPRegressor, flows, kernels


@parametrize_with_checks([small(n_layers=1, max_iter=200)], expected_failed_checks=unequal_weights)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_grid_search_over_a_pipeline_in_two_processes():
    grid = {"deepgpregressor__max_iter": [2, 300]}
    search = GridSearchCV(make_pipeline(StandardScaler(), small()), grid, cv=2, n_jobs=2)
    search.fit(*wave())
    assert search.best_params_ == {"deepgpregressor__max_iter": 300}
    assert search.best_score_ > 0.9


def test_pickle_keeps_float64(fitted):
    x = wave(9, seed=1)[0]
    copy = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(copy.predict(x, True), fitted.predict(x, True))


def test_clone_and_repr_with_objects_as_arguments():
    model = DeepGPRegressor(kernel=kernels.RBF(2.5) + kernels.Linear(), flow=flows.StepTanh(3))
    assert repr(clone(model)) == repr(model)
    assert "lengthscale=2.5" in repr(model.kernel)


def test_from_paper_settles_every_argument_and_keywords_override():
    arguments = DeepGPRegressor.from_paper(flow=None, n_layers=4).get_params()
    assert {name for name, value in arguments.items() if value == "auto"} == {
        "noise",
        "precision",
        "verbose",
    }
    expected = {"flow": None, "n_layers": 4, "width": 1, "n_inducing": 100, "max_iter": 80_000}
    expected |= {"batch_size": 200, "learning_rate": 0.01, "early_stopping": False}
    assert expected.items() <= arguments.items()


def test_the_start_of_dsvi_has_its_published_values():
    x = np.random.default_rng(0).normal(size=(40, 4))
    model = DeepGPRegressor.from_paper(init="dsvi", max_iter=1, learning_rate=1e-12, n_inducing=8)
    hidden, last = model.fit(x, x[:, 0]).model_.layers
    np.testing.assert_allclose(hidden.kernel.left.lengthscale.value, 1)
    np.testing.assert_allclose(hidden.kernel.right.variance.value, 2e-6)
    np.testing.assert_allclose(np.diag(hidden.q_root[0]), 1e-5, rtol=1e-5)
    np.testing.assert_allclose(np.diag(last.q_root[0]), 1)
