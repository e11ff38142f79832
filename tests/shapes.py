"""A checker for jaxtyping's import hook: the named axes of arguments and results must agree.

It takes NumPy's arrays for JAX's, as the maths does, and looks at no other annotation.
"""

import functools
import importlib.util
import inspect
import re
import types
import typing
from pathlib import Path

import jaxtyping
import numpy as np

SOURCE = Path(importlib.util.find_spec("deepwarp").origin).parent
# Hooking a module slows every call in it, so those that name no axes are left alone.
MODULES = [
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
    for name in ("core", "models", "training")
    for path in (SOURCE / name).rglob("*.py")
    if re.search(
        r"\b(Float|Int|Bool)\[|\b(LayerOutput|Minibatch|Draws|Normals|Observed)\b", path.read_text()
    )
]


def checked(function):
    signature = inspect.signature(function)
    hints = [signature.return_annotation, *(p.annotation for p in signature.parameters.values())]
    if not any(map(_has_axes, hints)):
        return function

    @functools.wraps(function)
    def run(*arguments, **named):
        for name, value in signature.bind(*arguments, **named).arguments.items():
            _check(value, signature.parameters[name].annotation)
        result = function(*arguments, **named)
        _check(result, signature.return_annotation)
        return result

    return run


def _has_axes(hint):
    if isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray):
        return True
    is_record = isinstance(hint, type) and issubclass(hint, tuple)
    inner = inspect.get_annotations(hint).values() if is_record else typing.get_args(hint)
    return any(map(_has_axes, inner))


def _check(value, hint):
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if value is None:
        return
    if origin in (typing.Union, types.UnionType):
        if len(others := [own for own in inner if own is not type(None)]) == 1:
            _check(value, others[0])
    elif origin in (tuple, list):
        if origin is tuple and inner[-1] is not ...:
            for item, own in zip(value, inner, strict=True):
                _check(item, own)
        else:
            for item in value:  # such as layers, each of its own size
                with jaxtyping.jaxtyped("context"):
                    _check(item, inner[0])
    elif not isinstance(hint, type):
        return
    elif issubclass(hint, jaxtyping.AbstractArray):
        if isinstance(value, int) or getattr(value, "dtype", None) == np.intp:
            return  # the optimisers lay out a model whose leaves are their own positions
        if not isinstance(value, hint.dtype[typing.Any, hint.dim_str]):
            raise TypeError(f"{value!r} is no {hint.__name__}")
    elif issubclass(hint, tuple) and isinstance(value, hint):
        for name, own in inspect.get_annotations(hint).items():
            _check(getattr(value, name), own)
