"""The class behind each name on disk. A class may be renamed or moved; its name here may not."""

from deepwarp.collapsed import amortised, bound, mapping, stochastic
from deepwarp.collapsed.encoder import Encoder
from deepwarp.collapsed.expectations import Normals
from deepwarp.collapsed.forecast import Dynamics
from deepwarp.collapsed.posterior import Link
from deepwarp.core import discrete, kernels, likelihoods
from deepwarp.core.flows import base, elementary, network, spline
from deepwarp.core.flows.layer_flow import LayerFlow
from deepwarp.core.layer import Layer
from deepwarp.core.parameters import Positive
from deepwarp.dsvi.exact import Exact, ExactPosterior
from deepwarp.dsvi.interpolation import Conditioned
from deepwarp.dsvi.model import DeepGP, Draws
from deepwarp.estimators import columns
from deepwarp.estimators.cascade import Cascade
from deepwarp.estimators.committee import Committee
from deepwarp.estimators.embedding import Embedding
from deepwarp.estimators.encoding import Encoding
from deepwarp.estimators.gaps import Gaps
from deepwarp.estimators.latent_layer import LatentLayer
from deepwarp.estimators.posterior import Member, Posterior
from deepwarp.estimators.scaling import Scaling
from deepwarp.estimators.times import Clock
from deepwarp.estimators.views import View

CLASSES: dict[str, type] = {
    "RBF": kernels.RBF,
    "Matern12": kernels.Matern12,
    "Matern32": kernels.Matern32,
    "Matern52": kernels.Matern52,
    "RationalQuadratic": kernels.RationalQuadratic,
    "Periodic": kernels.Periodic,
    "Linear": kernels.Linear,
    "Bias": kernels.Bias,
    "White": kernels.White,
    "Sum": kernels.Sum,
    "Product": kernels.Product,
    "Affine": elementary.Affine,
    "Arcsinh": elementary.Arcsinh,
    "SinhArcsinh": elementary.SinhArcsinh,
    "StepTanh": elementary.StepTanh,
    "BoxCox": elementary.BoxCox,
    "Softplus": elementary.Softplus,
    "Exp": elementary.Exp,
    "Spline": spline.Spline,
    "Compose": base.Compose,
    "Inverse": base.Inverse,
    "LayerFlow": LayerFlow,
    "PointNetwork": network.PointNetwork,
    "BayesianNetwork": network.BayesianNetwork,
    "DropoutNetwork": network.DropoutNetwork,
    "Gaussian": likelihoods.Gaussian,
    "StudentT": likelihoods.StudentT,
    "Known": likelihoods.Known,
    "Heteroscedastic": likelihoods.Heteroscedastic,
    "Outputs": likelihoods.Outputs,
    "Poisson": discrete.Poisson,
    "NegativeBinomial": discrete.NegativeBinomial,
    "Softmax": discrete.Softmax,
    "Positive": Positive,
    "Layer": Layer,
    "DeepGP": DeepGP,
    "Draws": Draws,
    "ExactPosterior": ExactPosterior,
    "Conditioned": Conditioned,
    "Member": Member,
    "Posterior": Posterior,
    "Committee": Committee,
    "Link": Link,
    "Normals": Normals,
    "Dynamics": Dynamics,
    "Clock": Clock,
    "View": View,
    "Encoder": Encoder,
    "Embedding": Embedding,
    "Cascade": Cascade,
    "LatentLayer": LatentLayer,
    "Numeric": columns.Numeric,
    "Boolean": columns.Boolean,
    "Dated": columns.Dated,
    "Categorical": columns.Categorical,
    "Ignored": columns.Ignored,
    "Scaling": Scaling,
    "Gaps": Gaps,
    "Encoding": Encoding,
    "Exact": Exact,
    "Mapping": mapping.Mapping,
    "Latents": bound.Latents,
    "Hierarchy": bound.Hierarchy,
    "Inducing": stochastic.Inducing,
    "Amortised": amortised.Amortised,
}
NAMES = {kind: name for name, kind in CLASSES.items()}
