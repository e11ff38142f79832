import io
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from deepwarp.runtime.progress import progress_bar
from deepwarp.training.loop import train
from deepwarp.training.minibatches import Minibatches
from deepwarp.training.schedule import Schedule


def bowl(model, goal):
    return -jnp.sum((model["small"] - goal) ** 2) - jnp.mean((model["large"] - goal) ** 2)


class Bowl:
    """Its batches are NaN from step 100 until it has been hardened `needs` times."""

    objective, steps_per_call = staticmethod(bowl), 50

    def __init__(self, needs=0):
        self.needs = needs

    def batches(self, start):
        return np.full(50, np.nan if self.needs > 0 and start >= 100 else 1.0)

    def adjust_precision(self, model):
        return model

    def increase_jitter(self, model):
        self.needs -= 1
        return model


START = {"small": np.array([0.0, 3.0]), "large": np.linspace(-1, 2, 5000)}


def steady(steps):
    return Schedule(steps, 0.05, anneal=False, early_stopping=False)


def test_compiled_runs_equal_a_plain_optax_loop(x64):
    outcome = train(Bowl(), START, steady(73))
    adam, model = optax.adam(0.05), START
    state = adam.init(model)
    for _ in range(73):
        with jax.numpy_dtype_promotion("standard"):
            updates, state = adam.update(jax.grad(lambda m: -bowl(m, 1.0))(model), state)
        model = optax.apply_updates(model, updates)
    assert len(outcome.curve) == 73
    assert outcome.value == pytest.approx(float(bowl(model, 1.0)))
    for name in model:
        np.testing.assert_allclose(outcome.model[name], model[name], atol=1e-9)


def test_a_non_finite_run_is_taken_back(x64):
    outcome = train(Bowl(needs=2), START, steady(600))
    assert len(outcome.curve) == 600
    assert np.isfinite(outcome.curve).all()
    np.testing.assert_allclose(outcome.model["small"], 1, atol=0.01)


def test_a_failure_that_stays_is_raised(x64):
    with pytest.raises(FloatingPointError, match=r"near step 100.*learning_rate"):
        train(Bowl(needs=99), START, steady(600))


def test_schedule_cools_down_once_the_curve_levels_off():
    schedule = Schedule(9000, 0.1, anneal=True, early_stopping=True)
    curve = np.minimum(np.arange(9000) / 500, 1)
    for step in range(50, 1300, 50):
        schedule.observe(curve[:step])
        assert (schedule.end < 9000) == (step >= 1250)
    assert schedule.end == 1875
    np.testing.assert_allclose(schedule.rates(1250, 626)[[0, -1]], [0.1, 0], atol=1e-12)


@pytest.mark.parametrize("n_rows", [1, 7, 16, 17, 100])
def test_every_row_carries_the_same_weight(n_rows):
    batches = Minibatches(n_rows, 16, seed=0)
    rows, weights = batches.steps(0, n_rows)
    np.testing.assert_allclose(np.bincount(rows.ravel(), weights.ravel()), n_rows)
    np.testing.assert_array_equal(batches.steps(n_rows - 1, 1)[0], rows[-1:])


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "notebook", "verbose", "shown"),
    [
        (Terminal, False, "auto", True),
        (io.StringIO, True, "auto", True),
        (io.StringIO, False, "auto", False),
        (io.StringIO, False, True, True),
        (Terminal, False, False, False),
    ],
)
def test_progress_shows_where_someone_watches(monkeypatch, stream, notebook, verbose, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    if notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    progress_bar(10, verbose).close()
    assert ("Fitting" in sys.stderr.getvalue()) == shown
