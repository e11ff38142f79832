"""A likelihood of the target after a learned map: T(y) = G(f) + noise."""

from typing import TYPE_CHECKING, cast, final

import numpy as np

from deepwarp.arrays import Floats, Tensor
from deepwarp.core.flows.monotone import Increasing, apply, elementwise
from deepwarp.core.likelihoods.base import InvalidTargets, Likelihood, Observed, Wrapper, unwrapped
from deepwarp.core.likelihoods.noise import check_growth
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.families import ContinuousMarginals
from deepwarp.core.marginals.mixture import LatentMoments, LogScale

if TYPE_CHECKING:
    from deepwarp.core.flows.base import Flow
    from deepwarp.core.layer_output import LayerOutput


@final
class Warped(Wrapper):
    """A warped likelihood (Snelson et al. 2004): `noise` applies to warp(y)."""

    warp: "Flow"

    @property
    def needs_uncentred_target(self) -> bool:
        return self.warp.traits.anchored or not self.warp.traits.whole_domain

    def warped(self, y: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(y, np.ndarray):
            return apply(self.warp, y), apply(self.warp, y, "log_derivative")
        return elementwise(self.warp, y), elementwise(self.warp, y, "log_derivative")

    def variational_expectations(self, observed: Observed, last: "LayerOutput") -> Tensor:
        z, log_slope = self.warped(observed.y)
        return self.noise.variational_expectations(observed._replace(y=z), last) + log_slope

    def censored_expectation(self, observed: Observed, last: "LayerOutput") -> Tensor:
        return self.noise.censored_expectation(
            observed._replace(y=self.warped(observed.y)[0]), last
        )

    def predictive(self, f: LatentMoments, draws: Floats | None, *, noise: bool) -> Marginals:
        unwarped = self.noise.predictive(f, draws, noise=True)
        assert isinstance(unwarped, ContinuousMarginals)
        return unwrapped(self).observe(unwarped.latent, unwarped.noise, self.warp, noisy=noise)

    def draw(self, f: Floats, log_scale: LogScale, rng: np.random.Generator | None) -> Floats:
        """Sample y given f or, without `rng`, return E[y | f]."""
        if rng is not None:
            return apply(self.warp, self.noise.draw(f, log_scale, rng), "inverse")
        mean, variance = (np.broadcast_to(a, f.shape).reshape(-1, 1) for a in log_scale)
        column = f.reshape(-1, 1)
        known = LatentMoments(column, 0 * column, None, (mean + variance / 2, 0.0))
        return self.predictive(known, None, noise=True).moments()[0].reshape(f.shape)

    def invalid_targets(self, y: Floats) -> InvalidTargets:
        inside = np.isfinite(self.warped(y)).all(axis=0)
        remedy = (
            "'log' needs targets above 0; 'boxcox' and 'sinh_arcsinh' take zeros and negative "
            "values"
        )
        return InvalidTargets(
            ~np.asarray(inside), "have a target outside the domain of target_warp", remedy
        )

    def check_flow(self, flow: "Flow | None") -> None:
        """Refuse a predictive distribution that is improper or could have no variance."""
        from deepwarp.core.flows.base import Growth

        stretch = self.warp.traits.inverse_growth
        if self.is_discrete:
            raise ValueError(
                f"A {type(self.noise).__name__} likelihood cannot take target_warp, which is for "
                "continuous targets. Leave one of the two out."
            )
        if not self.warp.traits.whole_range:
            raise ValueError(
                "target_warp must map onto the whole real line, as the noise does. For a positive "
                "target use target_warp='log' or 'boxcox', or output_flow='softplus'."
            )
        check_growth((Growth.LINEAR if flow is None else flow.traits.growth).then(stretch))
        if (self.is_heavy_tailed and stretch > Growth.LINEAR) or (
            self.is_heteroscedastic and stretch > Growth.POWER
        ):
            raise ValueError(
                "Under this target_warp, Student-t or varying noise could have an infinite "
                "predictive variance. Use likelihood='gaussian', or drop the warp."
            )


def with_warp(likelihood: Likelihood, warp: Increasing | None) -> Likelihood:
    return likelihood if warp is None else Warped(likelihood, cast("Flow", warp))
