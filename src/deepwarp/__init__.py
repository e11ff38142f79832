"""Deep Gaussian processes for tables: predictions with error bars, in one call."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepwarp.estimators.loading import load
    from deepwarp.estimators.regressor import DeepGPRegressor

__version__ = "0.1.0"
__all__ = ["DeepGPRegressor", "load"]

# Imported on first use, so that `deepwarp --help` does not wait for JAX.
_HOMES = {"DeepGPRegressor": "estimators.regressor", "load": "estimators.loading"}
_MODULES = ("flows", "kernels", "likelihoods", "nn", "plot")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"deepwarp.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"deepwarp.{name}")
    raise AttributeError(f"module 'deepwarp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
