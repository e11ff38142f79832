"""How observations scatter around the latent function. Importing these does not import JAX."""

from collections.abc import Callable

from deepwarp.arguments import look_up
from deepwarp.core.likelihoods.base import Likelihood, Observed
from deepwarp.core.likelihoods.classes import Softmax
from deepwarp.core.likelihoods.counts import NegativeBinomial, Poisson
from deepwarp.core.likelihoods.noise import Gaussian, Known, StudentT
from deepwarp.core.likelihoods.outputs import Outputs, PerOutput
from deepwarp.core.likelihoods.varying import Heteroscedastic
from deepwarp.core.likelihoods.warped import Warped, with_warp

__all__ = [
    "LIKELIHOODS",
    "Gaussian",
    "Heteroscedastic",
    "Known",
    "Likelihood",
    "NegativeBinomial",
    "Observed",
    "Outputs",
    "PerOutput",
    "Poisson",
    "Softmax",
    "StudentT",
    "Warped",
    "as_likelihood",
    "with_warp",
]

LIKELIHOODS: dict[str, Callable[[], Likelihood]] = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "heteroscedastic": Heteroscedastic,
    "heteroscedastic_student_t": lambda: Heteroscedastic(StudentT()),
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
}


def as_likelihood(spec: object) -> Likelihood:
    return spec if isinstance(spec, Likelihood) else look_up(str(spec), LIKELIHOODS, "likelihood")()
