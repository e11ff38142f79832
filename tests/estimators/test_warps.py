"""Fits with a flow on the last layer, a warp on the target, or flows that read the input."""

import numpy as np
import pytest
from helpers import small, wave
from marks import slow

from deepwarp import load


def lognormal(n, seed):
    x, log = wave(n, seed, noise=0.3)
    return x, 50 * np.exp(log)


@pytest.mark.parametrize("warp", ["log", slow("boxcox")])
def test_a_warp_recovers_lognormal_noise_in_the_targets_units(warp):
    (x, y), (new, truth) = lognormal(300, 0), lognormal(1000, 1)
    plain, warped = (
        small(n_layers=1, target_warp=w, max_iter=1500).fit(x, y) for w in (None, warp)
    )
    best = np.log(truth).mean() + 0.5 * np.log(2 * np.pi * np.e * 0.3**2)
    scores = [-model.predict_dist(new).logpdf(truth).mean() for model in (plain, warped)]
    assert best - 0.05 < scores[1] < best + 0.15 < scores[0]
    assert -best - 0.5 < warped.lower_bound_ / len(y) < -best + 0.1


def test_a_target_outside_the_warps_domain_is_named_and_boxcox_takes_it():
    x, y = lognormal(100, 0)
    y[7] = 0
    with pytest.raises(ValueError, match=r"outside the domain of target_warp.*0 at row 7"):
        small(target_warp="log").fit(x, y)
    assert np.isfinite(
        small(n_layers=1, target_warp="boxcox").fit(x, y).predict_dist(x).logpdf(y)
    ).all()


def test_softplus_keeps_the_function_positive_even_where_targets_are_not():
    x, f = wave(noise=0)
    y = np.maximum(f, 0) + 0.05 * np.random.default_rng(0).standard_normal(len(f))
    model = small(n_layers=1, output_flow="softplus").fit(x, y)
    function = model.predict_dist(np.vstack([x, 10 * x]), noise=False)
    assert y.min() < 0 < min(function.ppf(1e-4).min(), function.rvs(50, random_state=0).min())
    assert model.score(x, y) > 0.9
    with pytest.raises(ValueError, match="No target lies in the range"):
        model.fit(x, -1 - np.abs(y))


@pytest.mark.slow
@pytest.mark.parametrize("flow_type", ["input", "bayesian", "dropout"])
def test_a_network_of_the_input_carries_what_two_inducing_points_cannot(flow_type, tmp_path):
    (x, y), (new, truth) = wave(1000), wave(300, seed=1)
    options = {"n_layers": 1, "n_inducing": 2, "output_flow": "affine", "max_iter": 2500}
    fixed, model = (small(flow_type=t, **options).fit(x, y) for t in ("fixed", flow_type))
    assert fixed.score(new, truth) + 0.05 < model.score(new, truth) > 0.9
    model.save(tmp_path / "m.dw")
    np.testing.assert_array_equal(
        load(tmp_path / "m.dw").predict(new, True), model.predict(new, True)
    )
    np.testing.assert_allclose(model.predict(new[7:8]), model.predict(new)[7:8], atol=1e-12)
