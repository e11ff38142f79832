"""Pickles of the first release, which hold the objects themselves and name their modules.

Such a pickle builds today's classes, with the fields that they had then. It is then encoded as a
file of version 1, and migrated like one.
"""

from collections import namedtuple
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

from deepwarp.persistence.codec import Writer
from deepwarp.persistence.legacy.format_2 import RENAMED_PARTS
from deepwarp.persistence.model_file import attributes_from_pickle, encode_estimator
from deepwarp.persistence.parts import PARTS, stored_class
from deepwarp.persistence.schema import Fields

# These packages held the stored classes, in these modules. One that still exists is used as it is.
_MODULES = {
    "collapsed": "encoder expectations forecast posterior",
    "core": "discrete kernels layer likelihoods parameters",
    "core.flows": "base elementary layer_flow network spline",
    "dsvi": "exact interpolation model",
    "estimators": "cascade columns committee embedding encoding gaps latent_layer posterior "
    "scaling times views",
}

# These containers have no class today.
_CONTAINERS = {
    name: namedtuple(name, fields)
    for name, fields in {
        "Posterior": "model draws x_scaling y_scaling others noise_draws bounds",
        "Member": "model draws weight",
        "Committee": "models draws x_scaling",
        "Cascade": "levels draws x_scaling y_scaling",
    }.items()
}
_PRIVATE = ("posterior", "encoding", "encodings", "fingerprints", "runs", "unnamed_width")


def find_removed_module(name: str) -> ModuleSpec | None:
    """A stand-in for a module of the first release that no longer exists."""
    name_within = name.removeprefix("deepwarp.")
    package, _, module = name_within.rpartition(".")
    if name_within in _MODULES or module in _MODULES.get(package, "").split():
        return ModuleSpec(name, _StandInLoader(), is_package=name_within in _MODULES)
    return None


class _StandInLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _find_class


def _find_class(name: str) -> type:
    """The classes of the first release had the names that they have in its files."""
    if name in _CONTAINERS:
        return _CONTAINERS[name]
    if (name_on_disk := RENAMED_PARTS.get(name, name)) in PARTS:
        return stored_class(name_on_disk)
    raise AttributeError(name)


def convert_attributes(estimator: str, state: Fields) -> Fields:
    """Today's attributes of an estimator, given those that the first release pickled."""
    state, writer = dict(state), Writer(for_pickle=True)
    former = {new: old for old, new in RENAMED_PARTS.items()}
    writer.names = {kind: former.get(name, name) for kind, name in writer.names.items()}
    private = {k: _as_dicts(state.pop(f"_{k}")) for k in _PRIVATE if f"_{k}" in state}
    content = encode_estimator(estimator, {}, state, writer)
    content |= {name: writer.encode(value, name) for name, value in private.items()}
    return attributes_from_pickle(1, content, writer.arrays, writer.custom, writer.pickled) | state


def _as_dicts(value: object) -> object:
    """Replace each container by a dictionary, which is how a file of version 1 holds it."""
    if isinstance(value, tuple) and type(value) in _CONTAINERS.values():
        return dict(zip(value._fields, map(_as_dicts, value), strict=True))  # type: ignore[attr-defined]
    return tuple(map(_as_dicts, value)) if type(value) is tuple else value
