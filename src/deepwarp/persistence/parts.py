"""The class behind each name on disk.

A class may be renamed or moved freely. A change of its name on disk needs a migration.
"""

import sys
from importlib import import_module

PARTS = {
    "RBF": "core.kernels.RBF",
    "Matern12": "core.kernels.Matern12",
    "Matern32": "core.kernels.Matern32",
    "Matern52": "core.kernels.Matern52",
    "RationalQuadratic": "core.kernels.RationalQuadratic",
    "Periodic": "core.kernels.Periodic",
    "Linear": "core.kernels.Linear",
    "Bias": "core.kernels.Bias",
    "White": "core.kernels.White",
    "MaternMixture": "core.kernels.MaternMixture",
    "MainEffects": "core.kernels.MainEffects",
    "LaplaceProduct": "core.kernels.LaplaceProduct",
    "Interactions": "core.kernels.Interactions",
    "HiddenUnit": "core.kernels.HiddenUnit",
    "HiddenLayer": "core.kernels.HiddenLayer",
    "Cokriging": "core.kernels.Cokriging",
    "Sum": "core.kernels.Sum",
    "Product": "core.kernels.Product",
    "Affine": "core.flows.elementary.Affine",
    "Arcsinh": "core.flows.elementary.Arcsinh",
    "SinhArcsinh": "core.flows.elementary.SinhArcsinh",
    "StepTanh": "core.flows.elementary.StepTanh",
    "BoxCox": "core.flows.elementary.BoxCox",
    "Softplus": "core.flows.elementary.Softplus",
    "Exp": "core.flows.elementary.Exp",
    "Spline": "core.flows.spline.Spline",
    "Compose": "core.flows.base.Compose",
    "Inverse": "core.flows.base.Inverse",
    "LayerFlow": "core.flows.layer_flow.LayerFlow",
    "PointNetwork": "core.flows.network.PointNetwork",
    "BayesianNetwork": "core.flows.network.BayesianNetwork",
    "DropoutNetwork": "core.flows.network.DropoutNetwork",
    "Gaussian": "core.likelihoods.Gaussian",
    "StudentT": "core.likelihoods.StudentT",
    "Known": "core.likelihoods.Known",
    "Heteroscedastic": "core.likelihoods.Heteroscedastic",
    "Outputs": "core.likelihoods.Outputs",
    "PerOutput": "core.likelihoods.PerOutput",
    "Warped": "core.likelihoods.Warped",
    "Poisson": "core.likelihoods.Poisson",
    "NegativeBinomial": "core.likelihoods.NegativeBinomial",
    "Softmax": "core.likelihoods.Softmax",
    "Positive": "core.parameters.Positive",
    "Layer": "core.layer.Layer",
    "DeepGP": "models.dsvi.model.DeepGP",
    "Draws": "models.dsvi.model.Draws",
    "Conditioned": "models.dsvi.interpolation.ExactLastLayer",
    "SparseGP": "predictive.gps.SparseGP",
    "InterpolatingGP": "predictive.gps.InterpolatingGP",
    "Member": "predictive.posterior.Member",
    "Ensemble": "predictive.posterior.Ensemble",
    "SideBySide": "predictive.posterior.IndependentOutputs",
    "Units": "data.dataset.Units",
    "Fitted": "predictive.fitted.Fitted",
    "Link": "models.collapsed.posterior.SparseMapping",
    "Normals": "models.collapsed.expectations.Normals",
    "Dynamics": "models.collapsed.priors.Dynamics",
    "Clock": "predictive.latent.times.TimeIndex",
    "View": "data.columns.views.View",
    "Encoder": "models.collapsed.encoder.Encoder",
    "Precedents": "predictive.latent.imputation.TrainingRows",
    "Adjustment": "data.samples.adjustment.Adjustment",
    "Counts": "data.samples.adjustment.CountNormaliser",
    "Covariate": "data.samples.adjustment.Covariate",
    "Embedding": "predictive.latent.embedding.Embedding",
    "CollapsedGP": "predictive.collapsed.CollapsedGP",
    "LatentLayer": "predictive.latent.layers.LatentLayer",
    "Numeric": "data.columns.kinds.Numeric",
    "Boolean": "data.columns.kinds.Boolean",
    "Dated": "data.columns.kinds.Datetime",
    "Categorical": "data.columns.kinds.Categorical",
    "Ignored": "data.columns.kinds.Ignored",
    "Dialect": "data.files.dialect.Dialect",
    "Scaling": "data.scaling.Scaling",
    "Gaps": "data.columns.encoding.NeighbourImputer",
    "Encoding": "data.columns.encoding.Encoding",
    "Mapping": "models.collapsed.mapping.Mapping",
    "Latents": "models.collapsed.bound.Latents",
    "Hierarchy": "models.collapsed.bound.Hierarchy",
    "Inducing": "models.collapsed.stochastic.InducingPosterior",
    "Amortised": "models.collapsed.stochastic.AmortisedModel",
    "Logged": "core.flows.inputs.LogWarp",
    "Ranked": "core.flows.inputs.RankWarp",
    "Rotated": "core.flows.inputs.PrincipalComponents",
    "Cycled": "core.flows.inputs.PeriodicFeatures",
    "Embedded": "core.flows.inputs.LevelEmbedding",
    "WithIndicator": "core.flows.inputs.Indicator",
    "Standardised": "core.flows.targets.Standardised",
    "PowerWarp": "core.flows.targets.PowerWarp",
    "Covariance": "models.exact.covariance.Covariance",
    "Calibration": "models.exact.calibration.Calibration",
    "ExactModel": "models.exact.posterior.ExactModel",
    "WeightPosterior": "models.exact.posterior.WeightPosterior",
    "RangePrior": "models.exact.calibration.RangePrior",
    "Outliers": "models.exact.calibration.Outliers",
    "TransformedGP": "predictive.warped.WarpedGP",
    "Hurdle": "predictive.hurdles.Hurdle",
    "OneVsRest": "predictive.classes.OneVsRest",
    "LogarithmicPool": "predictive.classes.LogarithmicPool",
    "KnownInputs": "predictive.classes.KnownInputs",
    "Forest": "models.forest.Forest",
    "MixtureOfExperts": "predictive.hurdles.MixtureOfExperts",
    "Borrowing": "predictive.autoregressive.AutoregressiveOutput",
    "LegacyExactGP": "persistence.legacy.exact_gp.LegacyExactGP",
    "LegacyExactPosterior": "persistence.legacy.exact_gp.LegacyExactPosterior",
}


def stored_class(name: str) -> type:
    """Import the class only now, since most need JAX and many files need none of those."""
    module, _, attribute = PARTS[name].rpartition(".")
    return getattr(import_module(f"deepwarp.{module}"), attribute)


def names_on_disk() -> dict[type, str]:
    """The name of each stored class that is imported already, and so may have instances."""
    modules = {name: f"deepwarp.{path.rpartition('.')[0]}" for name, path in PARTS.items()}
    return {stored_class(name): name for name, module in modules.items() if module in sys.modules}


def name_on_disk(kind: type) -> str:
    return names_on_disk()[kind]
