"""A numerical check that a flow, such as a user's own, keeps the contract of `Flow`."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from deepwarp.arrays import Floats
from deepwarp.core.flows.base import Flow, Growth
from deepwarp.runtime.compiling import compiled, numerics

_TRIALS = 10


def check_flow(flow: Flow, *, random_state: int = 0) -> None:
    """Raise a ValueError that says what is wrong, unless `flow` is a sound flow.

    At its own parameters and at random ones around them, near zero and far into the tails, it
    must be finite and strictly increasing, with finite gradients. `inverse` must undo it, and
    `log_derivative` must agree with automatic differentiation.
    """
    if not isinstance(flow, Flow):
        raise ValueError(f"check_flow takes an instance of a Flow subclass, got {flow!r}.")
    rng = np.random.default_rng(random_state)
    f = _test_points(flow)
    with numerics():
        for trial in range(_TRIALS):
            radius = trial / _TRIALS
            perturbed = jax.tree.map(
                lambda a, s=radius: a + s * rng.uniform(-1, 1, np.shape(a)), flow
            )
            fault = _first_fault(f, *jax.device_get(compiled(_evaluate)(perturbed, f)))
            if fault:
                where = "its own parameters" if trial == 0 else f"the parameters {perturbed!r}"
                raise ValueError(f"{type(flow).__name__} {fault}, with {where}.")


def _test_points(flow: Flow) -> Floats:
    slow_growth = flow.traits.whole_range and flow.traits.growth <= Growth.POWER
    half = np.r_[np.linspace(0.03, 5, 40), np.geomspace(6, 1e6 if slow_growth else 20, 12)]
    return np.r_[-half[::-1], 0, half] if flow.traits.whole_domain else half


def _evaluate(flow: Flow, points: Array) -> tuple[Array, ...]:
    def at(f: Array) -> tuple[Array, ...]:
        g, (by_flow, slope) = jax.value_and_grad(lambda flow, f: flow(f), (0, 1))(flow, f)
        gradients = sum(jnp.sum(leaf) for leaf in jax.tree.leaves(by_flow)) + slope
        return g, slope, flow.log_derivative(f), flow.inverse(g), gradients

    return jax.vmap(at)(points)


def _first_fault(
    f: Floats, g: Floats, slope: Floats, log_slope: Floats, round_trip: Floats, gradients: Floats
) -> str | None:
    with np.errstate(all="ignore"):
        rounding = 1e-12 * (1 + np.abs(g))
        agrees = np.abs(log_slope - np.log(slope)) < 1e-6
        inverted = np.abs(round_trip - f) < 1e-7 * (1 + np.abs(f)) + rounding / slope
        faults = {
            "is not finite": ~np.isfinite(g),
            "has a gradient that is not finite": ~np.isfinite(gradients),
            "is not strictly increasing": (slope <= 0) | (np.diff(g, prepend=-np.inf) < -rounding),
            "has a log_derivative that disagrees with its slope": ~agrees,
            "is not undone by its inverse": ~inverted,
        }
    return next((f"{text} at f = {f[bad][0]:g}" for text, bad in faults.items() if bad.any()), None)
