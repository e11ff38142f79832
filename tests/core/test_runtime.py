import functools
import subprocess
import sys
import weakref

import jax
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from deepwarp.runtime import compiling as runtime
from deepwarp.runtime.backend import one_blas_thread as limit
from deepwarp.runtime.compiling import numerics


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_limit_lasts_until_its_last_holder_leaves():
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        limit.__enter__()
        with numerics():
            limit.__exit__()  # as another thread's fit would, when it ends first
            assert blas_threads() == {1}
        assert blas_threads() == before


def test_importing_and_fitting_change_no_global_setting():
    program = """
import os, jax, numpy as np, matplotlib, sklearn.cluster
look = lambda: (dict(jax.config.values), dict(os.environ), np.geterr(), np.random.get_state()[2])
before = look()
import deepwarp.flows, deepwarp.kernels, deepwarp.nn, deepwarp.plot
model = deepwarp.DeepGPRegressor(n_layers=1, n_inducing=4, max_iter=2, random_state=0)
assert model.fit(np.eye(5), np.arange(5)).predict(np.eye(5)).dtype == np.float64
assert look() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_programs_are_shared_and_let_go_when_there_are_many(monkeypatch):
    monkeypatch.setattr(runtime, "_kept", functools.cache(runtime._kept.__wrapped__))
    monkeypatch.setattr(runtime, "_programs", [])
    monkeypatch.setattr(runtime, "_MAX_PROGRAMS", 3)
    shapes = []

    def total(x):
        shapes.append(len(x))
        return x.sum()

    first = weakref.ref(runtime.compiled(total))
    for size in (1, 2, 1, 3, 4, 1):
        assert runtime.compiled(total)(np.ones(size)) == size
    assert shapes == [1, 2, 3, 4, 1]
    assert first() is None


def test_a_compiler_option_that_the_user_has_set_stands(monkeypatch):
    applies = runtime._applies.__wrapped__
    monkeypatch.setenv("XLA_FLAGS", "")
    assert applies(*runtime._LIGHT) == (jax.default_backend() == "cpu")
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=2")
    assert not applies(*runtime._LIGHT)
