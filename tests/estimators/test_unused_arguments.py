"""No argument is dropped in silence."""

import numpy as np
import pytest
from fits import FITS, unfitted

from deepwarp import DeepGPRegressor, nn


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("width", {"n_layers": 1, "width": 3}),
        ("flow", {"n_layers": 1, "flow": "spline"}),
        ("flow_type", {"flow": None, "flow_type": "bayesian"}),
        ("n_inducing", {"n_layers": 1, "noise": 0, "n_inducing": 8}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_an_argument_that_the_model_has_no_use_for_is_named(name, arguments):
    with pytest.raises(UserWarning, match=f"^{name} has no effect"):
        DeepGPRegressor(**arguments).fit(*(a[:30] for a in FITS["regressor"][2]))


@pytest.mark.parametrize("arguments", [{"time_kernel": "rbf"}, {"min_snr": 5}, {"init": "pca"}])
@pytest.mark.filterwarnings("error")
def test_an_argument_that_the_latent_model_has_no_use_for_is_named(arguments):
    with pytest.raises(UserWarning, match=f"^{next(iter(arguments))} has no effect"):
        unfitted("lvm", **arguments).fit(*FITS["lvm"][2])


def test_counts_take_no_warp():
    with pytest.raises(ValueError, match="Poisson likelihood cannot take target_warp"):
        nn.DeepGP([nn.Layer(np.eye(2))], likelihood="poisson", target_warp="log")
