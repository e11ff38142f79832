import jax.numpy as jnp
import numpy as np
import pytest

from deepwarp.training.lbfgs import maximise
from deepwarp.training.terms import SumOfTerms

pytestmark = pytest.mark.usefixtures("x64")


def hill(x, _):
    """Highest at 0.1, and not finite below 0."""
    return jnp.sum(jnp.log(x) - 10 * x)


def run(start, sizes):
    objective = SumOfTerms(start, lambda x: [(hill, x, ())], small=True)
    return maximise(lambda x: objective, start, lambda x: np.array(sizes), 500, 0.0)


def test_lbfgs_backs_off_from_nan_holds_what_it_is_told_to_and_ends_at_the_maximum():
    result = run(np.array([0.5, 3.0]), [2.0, 0.0])
    np.testing.assert_allclose(result.model, [0.1, 3.0], rtol=1e-4)
    assert result.n_iter < 100


def test_a_start_that_is_not_finite_is_an_error():
    with pytest.raises(FloatingPointError, match="starting values"):
        run(np.array([-1.0, 3.0]), [1.0, 1.0])
