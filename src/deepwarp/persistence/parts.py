"""The class behind each name on disk. A class may be renamed or moved; its name here may not."""

from deepwarp.core import kernels, likelihoods
from deepwarp.core.flows import base, elementary, network, spline
from deepwarp.core.flows.layer_flow import LayerFlow
from deepwarp.core.layer import Layer
from deepwarp.core.parameters import Positive
from deepwarp.data.columns import kinds as columns
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.gaps import Gaps
from deepwarp.data.columns.views import View
from deepwarp.data.dataset import Units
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
from deepwarp.predictive import gps, posterior
from deepwarp.predictive.collapsed import CollapsedGP
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.latent.embedding import Embedding
from deepwarp.predictive.latent.layers import LatentLayer
from deepwarp.predictive.latent.times import Clock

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
    "PerOutput": likelihoods.PerOutput,
    "Warped": likelihoods.Warped,
    "Poisson": likelihoods.Poisson,
    "NegativeBinomial": likelihoods.NegativeBinomial,
    "Softmax": likelihoods.Softmax,
    "Positive": Positive,
    "Layer": Layer,
    "DeepGP": DeepGP,
    "Draws": Draws,
    "ExactPosterior": ExactPosterior,
    "Conditioned": Conditioned,
    "SparseGP": gps.SparseGP,
    "ExactGP": gps.ExactGP,
    "InterpolatingGP": gps.InterpolatingGP,
    "Member": posterior.Member,
    "Ensemble": posterior.Ensemble,
    "SideBySide": posterior.SideBySide,
    "Units": Units,
    "Fitted": Fitted,
    "Link": Link,
    "Normals": Normals,
    "Dynamics": Dynamics,
    "Clock": Clock,
    "View": View,
    "Encoder": Encoder,
    "Embedding": Embedding,
    "CollapsedGP": CollapsedGP,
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
