"""What "auto" resolves to for deep GPs, at sizes that are too costly to fit in a test."""

import numpy as np
import pytest

from deepwarp import DeepGPRegressor
from deepwarp.inference.deep.arguments import resolve
from deepwarp.inference.defaults import Task


@pytest.mark.parametrize("rows", [20, 500, 5000, 50_000])
@pytest.mark.parametrize("noise", [np.nan, 0.1])
def test_stating_any_default_changes_nothing(rows, noise):
    def spec(**arguments):
        return resolve(
            DeepGPRegressor(**arguments).get_params(), rows, 4, Task(noises=((noise, noise),))
        )

    usual = spec()
    for name, value in usual.settings.items():
        # For these, "auto" stands for several values in turn.
        several = "kernel" * usual.interpolates, "n_predict_samples" * usual.may_drop_paths
        if name not in ("likelihood", *several):
            stated = spec(**{name: value})._replace(
                any_kernel=usual.any_kernel, outputs=usual.outputs
            )
            assert repr(stated) == repr(usual), name


def test_a_long_table_gets_more_steps_and_keeps_them():
    def plan(rows, **arguments):
        return resolve(DeepGPRegressor(**arguments).get_params(), rows, 4)

    steps = [plan(rows).max_iter for rows in (10**5, 10**6, 10**8)]
    assert steps == [10**5 // 8, 16_000, -(-(10**8) // 512)]
    assert plan(10**6, max_iter=50).max_iter == 50
    schedule = plan(10**6, max_iter=60_000).schedule()
    schedule.observe([0.0] * 3000)
    assert schedule.end == 60_000
    schedule.observe([0.0] * 12_000)
    assert schedule.end == 18_000
