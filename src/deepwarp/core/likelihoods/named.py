"""The likelihoods behind the names."""

from collections.abc import Callable

from deepwarp.arguments import look_up
from deepwarp.core.likelihoods.base import Likelihood
from deepwarp.core.likelihoods.counts import NegativeBinomial, Poisson
from deepwarp.core.likelihoods.noise import Gaussian, StudentT
from deepwarp.core.likelihoods.varying import Heteroscedastic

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
