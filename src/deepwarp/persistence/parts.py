"""The class behind each name on disk. A class may be renamed or moved; its name here may not."""

import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import final

_HOMES = {
    "RBF": "core.kernels.RBF",
    "Matern12": "core.kernels.Matern12",
    "Matern32": "core.kernels.Matern32",
    "Matern52": "core.kernels.Matern52",
    "RationalQuadratic": "core.kernels.RationalQuadratic",
    "Periodic": "core.kernels.Periodic",
    "Linear": "core.kernels.Linear",
    "Bias": "core.kernels.Bias",
    "White": "core.kernels.White",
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
    "ExactPosterior": "models.dsvi.exact.ExactPosterior",
    "Conditioned": "models.dsvi.interpolation.ExactLastLayer",
    "SparseGP": "predictive.gps.SparseGP",
    "ExactGP": "predictive.gps.ExactGP",
    "InterpolatingGP": "predictive.gps.InterpolatingGP",
    "Member": "predictive.posterior.Member",
    "Ensemble": "predictive.posterior.Ensemble",
    "SideBySide": "predictive.posterior.SideBySide",
    "Units": "data.dataset.Units",
    "Fitted": "predictive.fitted.Fitted",
    "Link": "models.collapsed.posterior.Link",
    "Normals": "models.collapsed.expectations.Normals",
    "Dynamics": "models.collapsed.forecast.Dynamics",
    "Clock": "predictive.latent.times.Clock",
    "View": "data.columns.views.View",
    "Encoder": "models.collapsed.amortised.encoder.Encoder",
    "Precedents": "predictive.latent.precedents.Precedents",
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
    "Exact": "models.dsvi.exact.Exact",
    "Mapping": "models.collapsed.mapping.Mapping",
    "Latents": "models.collapsed.bound.Latents",
    "Hierarchy": "models.collapsed.bound.Hierarchy",
    "Inducing": "models.collapsed.amortised.stochastic.Inducing",
    "Amortised": "models.collapsed.amortised.model.Amortised",
    "Logged": "core.flows.inputs.Logged",
    "Ranked": "core.flows.inputs.Ranked",
    "Rotated": "core.flows.inputs.Rotated",
    "Cycled": "core.flows.inputs.Cycled",
    "Embedded": "core.flows.inputs.Embedded",
    "WithIndicator": "core.flows.inputs.WithIndicator",
    "Standardised": "core.flows.targets.Standardised",
    "PowerWarp": "models.exact.warps.PowerWarp",
    "SumOfParts": "models.exact.kernel.Kernel",
    "Spread": "models.exact.spread.Spread",
    "OnAllRows": "models.exact.posterior.Exact",
    "Shared": "models.exact.posterior.Shared",
    "RangePrior": "models.exact.extrapolation.RangePrior",
    "Outliers": "models.exact.spread.Outliers",
    "TransformedGP": "predictive.transformed.TransformedGP",
    "Hurdle": "predictive.hurdles.Hurdle",
    "OneVsRest": "predictive.events.OneVsRest",
    "MixtureOfExperts": "predictive.hurdles.MixtureOfExperts",
    "Borrowing": "predictive.borrowing.Borrowing",
}


@final
class _Classes(Mapping[str, type]):
    """Each is imported when a file names it, since most need JAX and many files need none."""

    def __getitem__(self, name: str) -> type:
        module, _, kind = f"deepwarp.{_HOMES[name]}".rpartition(".")
        return getattr(import_module(module), kind)

    def __iter__(self) -> Iterator[str]:
        return iter(_HOMES)

    def __len__(self) -> int:
        return len(_HOMES)


CLASSES = _Classes()


def imported() -> dict[str, type]:
    """Those that can have instances."""
    modules = ((name, f"deepwarp.{home}".rpartition(".")[0]) for name, home in _HOMES.items())
    return {name: CLASSES[name] for name, module in modules if module in sys.modules}


def name_on_disk(kind: type) -> str:
    return next(name for name, known in imported().items() if known is kind)
