import numpy as np
import pytest
from helpers import small, wave

from deepwarp.data.scaling import is_constant

JITTER, SINGLE = np.random.default_rng(0).uniform(-1, 1, 200), np.float32(0.3)


@pytest.mark.parametrize(
    ("values", "constant"),
    [
        (0.3 + 1e-14 * JITTER, True),
        (-3e200 * (1 + 1e-13 * JITTER), True),
        ([0.3, SINGLE, np.nan], True),
        ([SINGLE, np.nextafter(SINGLE, np.float32(1))], True),
        ([0, 0], True),
        (1e-150 * JITTER, False),
        (1.7e9 + 0.01 * JITTER, False),
        ([2**24, 2**24 + 2], False),
        ([2460000.25, 2460000.5], False),
        (0.3 + 1e-9 * JITTER, False),
    ],
)
def test_rounding_is_told_from_signal(values, constant):
    assert is_constant(np.array(values, np.float64)) == constant


def test_new_rows_may_round_a_constant_column_otherwise():
    x, y = wave()
    x = np.c_[x[:, 0], 0.3 + 1e-14 * JITTER]
    model, rounded = small().fit(x, y), x.astype(np.float32)
    np.testing.assert_allclose(model.predict(rounded, True), model.predict(x, True), atol=1e-4)
    assert not any(model.flag_rows(rounded))
