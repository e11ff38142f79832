"""A checker for jaxtyping's import hook: the named axes of arguments and results must agree.

It takes NumPy's arrays for JAX's, as the maths does, and looks at no other annotation.
"""

import functools
import inspect
import types
import typing

import jaxtyping
import numpy as np

PACKAGES = [f"deepwarp.{name}" for name in ("core", "models", "training")]


def checked(function):
    signature = inspect.signature(function)

    @functools.wraps(function)
    def run(*arguments, **named):
        for name, value in signature.bind(*arguments, **named).arguments.items():
            _check(value, signature.parameters[name].annotation)
        result = function(*arguments, **named)
        _check(result, signature.return_annotation)
        return result

    return run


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
