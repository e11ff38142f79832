"""Pickles of the first release name each class by its module, and these modules have gone."""

import sys
from importlib import import_module
from types import ModuleType

_GONE = {
    "collapsed": "encoder expectations forecast posterior",
    "core": "discrete",
    "dsvi": "exact interpolation model",
    "estimators": "cascade columns committee embedding encoding gaps latent_layer posterior "
    "scaling times views",
}


def _former_class(name: str) -> type:
    """Classes then had the names that they have on disk."""
    if name[0].isupper():
        retired = import_module("deepwarp.persistence.format_1").RETIRED
        for known in (retired, import_module("deepwarp.persistence.parts").CLASSES):
            if name in known:
                return known[name]
    raise AttributeError(name)


def leave_forwarders() -> None:
    """They import nothing until a pickle asks for a class."""
    gone = [f"{package}.{name}" for package, names in _GONE.items() for name in names.split()]
    for name in ("collapsed", "dsvi", *gone):
        forwarder = ModuleType(f"deepwarp.{name}")
        vars(forwarder)["__getattr__"] = _former_class
        sys.modules[forwarder.__name__] = forwarder
