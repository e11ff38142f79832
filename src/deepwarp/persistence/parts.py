"""The class behind each name on disk. A class may be renamed or moved; its name here may not."""

from deepwarp.core import discrete, kernels, likelihoods
from deepwarp.core.flows import base, elementary, network, spline
from deepwarp.core.flows.layer_flow import LayerFlow
from deepwarp.core.layer import Layer
from deepwarp.core.parameters import Positive
from deepwarp.data.columns import kinds as columns
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.gaps import Gaps
from deepwarp.data.columns.views import View
from deepwarp.data.scaling import Scaling
from deepwarp.models.collapsed import bound, mapping
from deepwarp.models.collapsed.amortised import model as amortised
from deepwarp.models.collapsed.amortised import stochastic
from deepwarp.models.collapsed.amortised.encoder import Encoder
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.forecast import Dynamics
from deepwarp.models.collapsed.posterior import Link
from deepwarp.models.dsvi.exact import Exact, ExactPosterior
from deepwarp.models.dsvi.interpolation import Conditioned
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.predictive.cascade import Cascade
from deepwarp.predictive.committee import Committee
from deepwarp.predictive.latent.embedding import Embedding
from deepwarp.predictive.latent.layers import LatentLayer
from deepwarp.predictive.latent.times import Clock
from deepwarp.predictive.posterior import Member, Posterior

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
