"""How observations scatter around the latent function."""

from deepwarp.core.likelihoods.base import Likelihood, Observed
from deepwarp.core.likelihoods.classes import Softmax
from deepwarp.core.likelihoods.counts import NegativeBinomial, Poisson
from deepwarp.core.likelihoods.named import as_likelihood
from deepwarp.core.likelihoods.noise import Gaussian, Known, StudentT
from deepwarp.core.likelihoods.outputs import Outputs, PerOutput
from deepwarp.core.likelihoods.varying import Heteroscedastic
from deepwarp.core.likelihoods.warped import Warped, with_warp

__all__ = [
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
