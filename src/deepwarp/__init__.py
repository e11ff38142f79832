"""Deep Gaussian processes for tables: predictions with error bars, in one call."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepwarp.analysis.campaign.suggestions import suggest
    from deepwarp.analysis.depths import rank_depths
    from deepwarp.analysis.questions.contrasts import average, compare, slopes
    from deepwarp.analysis.questions.inversion import invert
    from deepwarp.analysis.sensitivity import sobol_indices
    from deepwarp.analysis.shapley import explain
    from deepwarp.estimators.classifier import DeepGPClassifier
    from deepwarp.estimators.collapsed_regressor import CollapsedDeepGPRegressor
    from deepwarp.estimators.lvm import DeepGPLVM
    from deepwarp.estimators.regressor import DeepGPRegressor
    from deepwarp.estimators.saving import load
    from deepwarp.report.export import export

__version__ = "0.1.0"
__all__ = [
    "CollapsedDeepGPRegressor",
    "DeepGPClassifier",
    "DeepGPLVM",
    "DeepGPRegressor",
    "average",
    "compare",
    "explain",
    "export",
    "invert",
    "load",
    "rank_depths",
    "slopes",
    "sobol_indices",
    "suggest",
]

# Imported on first use, so that `deepwarp --help` does not wait for JAX.
_HOMES = {
    "DeepGPRegressor": "estimators.regressor",
    "CollapsedDeepGPRegressor": "estimators.collapsed_regressor",
    "DeepGPLVM": "estimators.lvm",
    "average": "analysis.questions.contrasts",
    "compare": "analysis.questions.contrasts",
    "slopes": "analysis.questions.contrasts",
    "invert": "analysis.questions.inversion",
    "explain": "analysis.shapley",
    "export": "report.export",
    "load": "estimators.saving",
    "rank_depths": "analysis.depths",
    "DeepGPClassifier": "estimators.classifier",
    "sobol_indices": "analysis.sensitivity",
    "suggest": "analysis.campaign.suggestions",
}
_MODULES = ("flows", "kernels", "likelihoods", "nn", "plot")


class _RemovedModuleFinder:
    """Pickles of the first release name modules that are gone.

    Python asks this finder only for a module that no other has found.
    """

    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not name.startswith("deepwarp.") or name.startswith("deepwarp.persistence"):
            return None
        return import_module("deepwarp.persistence.legacy.pickles").find_removed_module(name)


sys.meta_path.append(_RemovedModuleFinder)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"deepwarp.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"deepwarp.{name}")
    raise AttributeError(f"module 'deepwarp' has no attribute {name!r}")


def _unfitted(name: str) -> object:
    """An estimator for a pickle to fill. Pickles name this function, so it stays here for good."""
    return object.__new__(__getattr__(name))


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
