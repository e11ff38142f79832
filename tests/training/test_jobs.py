import gc
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from fits import FITS, answer, fit, unfitted
from helpers import compilations
from marks import slow, slow_except
from threadpoolctl import threadpool_info

from deepwarp import rank_depths
from deepwarp.runtime.compiling import numerics
from deepwarp.training import jobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_jobs_run_in_other_processes_and_their_warnings_come_back():
    def job():
        warnings.warn("from afar", stacklevel=1)
        return os.getpid()

    with pytest.warns(UserWarning, match="from afar"):
        assert os.getpid() not in jobs.run_all([job, job], 2)


@pytest.mark.parametrize(
    ("name", "many"), [("regressor", {"n_members": 2}), slow("lvm", {"n_init": 2})]
)
def test_n_jobs_changes_no_result(name, many):
    np.testing.assert_array_equal(answer(fit(name, **many)), answer(fit(name, **many, n_jobs=2)))


@pytest.mark.slow
def test_depths_are_ranked_side_by_side():
    model, (y,) = unfitted("lvm", latent_dims=(2, 2), n_jobs=2), FITS["lvm"][2]
    found = rank_depths(model, y)
    assert (
        found.loc[1, "lower_bound"]
        == fit("lvm", latent_dims=(2,)).lower_bound_
        != found.loc[2, "lower_bound"]
    )


def test_blas_keeps_to_one_thread_whichever_thread_came_first():
    def threads():
        with numerics():
            return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}

    before = threadpool_info()
    assert [threads(), *jobs.run_all([threads], 1), threads()] == [{1}] * 3
    assert threadpool_info() == before


@pytest.mark.slow
def test_fits_in_threads_agree_with_serial_ones():
    def run(case):
        name, seed = case
        return answer(unfitted(name, random_state=seed).fit(*FITS[name][2]))

    cases = [(name, seed) for name in FITS for seed in (1, 2)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, cases))
    np.testing.assert_equal(together, list(map(run, cases)))


@pytest.fixture
def frozen_heap():
    """A collection then walks only the objects of this test, and not those of all before it."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.usefixtures("frozen_heap")
@pytest.mark.parametrize("name", slow_except(FITS, "regressor", "lvm"))
def test_another_fit_leaves_no_program_and_no_array_behind(name):
    def held(seed):
        answer(fit(name, random_state=seed))
        gc.collect()
        return len(jax.live_arrays())

    before = held(1)
    with compilations() as seen:
        assert held(2) <= before
    assert not seen


def test_a_job_that_nobody_waits_for_stops():
    begun, ended = threading.Event(), threading.Event()

    def job():
        begun.set()
        while not jobs.is_cancelled():
            ended.wait(0.01)
        ended.set()

    with jobs.in_background(job):
        assert begun.wait(30) and not ended.is_set()
    assert ended.wait(30)
