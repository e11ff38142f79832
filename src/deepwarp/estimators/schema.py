"""Our own description of a model's parts, as JSON beside named arrays.

The type and field names below are those of the file format: renaming one needs a migration.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any, get_args

import equinox as eqx
import jax
import numpy as np

from deepwarp.collapsed.amortised import Amortised
from deepwarp.collapsed.bound import Hierarchy, Latents
from deepwarp.collapsed.encoder import Encoder
from deepwarp.collapsed.expectations import Normals
from deepwarp.collapsed.forecast import Dynamics
from deepwarp.collapsed.mapping import Mapping
from deepwarp.collapsed.posterior import Link
from deepwarp.collapsed.stochastic import Inducing
from deepwarp.core import kernels
from deepwarp.core.discrete import NegativeBinomial, Poisson, Softmax
from deepwarp.core.flows import base, elementary, network, spline
from deepwarp.core.flows.layer_flow import LayerFlow
from deepwarp.core.layer import Layer
from deepwarp.core.likelihoods import Gaussian, Heteroscedastic, Known, Outputs, StudentT
from deepwarp.core.parameters import Positive
from deepwarp.dsvi.exact import Exact, ExactPosterior
from deepwarp.dsvi.interpolation import Conditioned
from deepwarp.dsvi.model import DeepGP, Draws
from deepwarp.estimators.cascade import Cascade
from deepwarp.estimators.columns import Column
from deepwarp.estimators.committee import Committee
from deepwarp.estimators.embedding import Embedding
from deepwarp.estimators.encoding import Encoding
from deepwarp.estimators.field_types import check_fields
from deepwarp.estimators.gaps import Gaps
from deepwarp.estimators.latent_layer import LatentLayer
from deepwarp.estimators.posterior import Member, Posterior
from deepwarp.estimators.scaling import Scaling
from deepwarp.estimators.times import Clock
from deepwarp.estimators.views import View
from deepwarp.storage.archive import Arrays

_PARTS: list[type] = [Posterior, Scaling, Draws, DeepGP, Layer, LayerFlow, Gaussian, Positive]
_PARTS += [*kernels.KERNELS.values(), kernels.Sum, kernels.Product]
_PARTS += [base.Compose, base.Inverse, spline.Spline, elementary.Affine, elementary.Arcsinh]
_PARTS += [elementary.SinhArcsinh, elementary.StepTanh, elementary.BoxCox, elementary.Softplus]
_PARTS += [elementary.Exp, network.PointNetwork, network.BayesianNetwork, network.DropoutNetwork]
_PARTS += [Embedding, Cascade, Link, Normals, Dynamics, Clock, View, LatentLayer]
_PARTS += [StudentT, Heteroscedastic, Member, ExactPosterior]
_PARTS += [Encoding, Gaps, *get_args(Column)]
_PARTS += [Known, Outputs, Poisson, NegativeBinomial, Softmax, Conditioned, Committee]
_PARTS += [Encoder]
_PARTS += [Exact, Hierarchy, Mapping, Latents, Amortised, Inducing]  # in checkpoints
_TYPES = {kind.__name__: kind for kind in _PARTS}


class MissingClassError(ValueError):
    """The file is sound, but names a class that the caller has to supply."""


def encode(value: Any, path: str, arrays: Arrays) -> Any:
    """JSON for `value`. Its arrays are added to `arrays`, named by their place under `path`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":  # labels
        return {"labels": encode(tuple(value), path, arrays)}
    if isinstance(value, np.ndarray | jax.Array):
        arrays[path] = np.asarray(value)
        return {"array": path}
    kind = type(value)
    ours = _TYPES.get(kind.__name__) is kind
    if ours or isinstance(value, eqx.Module):
        fields = {name: getattr(value, name) for name in _field_names(kind)}
        return {"type" if ours else "custom": kind.__name__, **encode(fields, path, arrays)}
    if isinstance(value, dict):
        return {"fields": {k: encode(v, f"{path}.{k}", arrays) for k, v in value.items()}}
    if isinstance(value, tuple | list):
        items = [encode(item, f"{path}.{i}", arrays) for i, item in enumerate(value)]
        return items if isinstance(value, tuple) else {"list": items}
    raise TypeError(
        f"Cannot save {path}, a {kind.__name__}. A kernel or flow of your own may hold arrays, "
        "numbers, text, tuples and other modules; write anything else into its methods."
    )


def decode(node: Any, arrays: Arrays, custom: Iterable[type]) -> Any:
    """The inverse of `encode`. No code comes from the file: it can only name known classes."""
    if isinstance(node, list):
        return tuple(decode(item, arrays, custom) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    if "labels" in node:
        return np.array(decode(node["labels"], arrays, custom), dtype=object)
    if "list" in node:
        return list(decode(node["list"], arrays, custom))
    fields = {name: decode(item, arrays, custom) for name, item in node["fields"].items()}
    if "custom" in node:
        return _build(_custom_class(node["custom"], set(fields), custom), fields)
    if "type" in node and node["type"] not in _TYPES:
        raise MissingClassError(
            f"The model uses {node['type']}, which a newer release added. Upgrade deepwarp."
        )
    if "type" not in node:
        return fields
    check_fields(_TYPES[node["type"]], fields)
    return _build(_TYPES[node["type"]], fields)


def custom_types(value: Any) -> set[type]:
    """The classes of the user's own among these modules."""
    if isinstance(value, eqx.Module):
        own = set() if type(value) in _PARTS else {type(value)}
        return own | custom_types([getattr(value, name) for name in _field_names(type(value))])
    inner = (
        value.values()
        if isinstance(value, dict)
        else value
        if isinstance(value, tuple | list)
        else ()
    )
    return set().union(*map(custom_types, inner))


def _custom_class(name: str, fields: set[str], custom: Iterable[type]) -> type:
    for kind in custom:
        if kind.__name__ == name and set(_field_names(kind)) == fields:
            return kind
    raise MissingClassError(
        f"The model uses a class of your own, {name}, with the fields {sorted(fields)}. "
        f"Open it in Python with load(path, custom_objects=[{name}])."
    )


def _build(kind: Any, fields: dict[str, Any]) -> Any:
    if issubclass(kind, tuple):
        return kind(**fields)
    # Constructors take starting values, not fitted ones, so the fields are set directly.
    module = object.__new__(kind)
    for name in _field_names(kind):
        object.__setattr__(module, name, fields[name])
    return module


def _field_names(kind: Any) -> Iterable[str]:
    return kind._fields if issubclass(kind, tuple) else [f.name for f in dataclasses.fields(kind)]
