"""What the user docs show: functions, classes, arguments, attributes and flags."""

import inspect
from importlib import import_module

import typer.main

import deepwarp
from deepwarp.cli.main import app

MODULES = ["", ".flows", ".kernels", ".likelihoods", ".nn", ".plot"]
SPECIAL = {"__call__", "__len__", "__add__", "__mul__"}
# Of the classes in these modules, the docs show how to construct them and just these members.
SHOWN = {
    "deepwarp.flows": {"__call__", "inverse", "log_derivative", "traits", "value"},
    "deepwarp.kernels": {"__call__", "__add__", "__mul__", "diagonal"},
    "deepwarp.likelihoods": set(),
    "deepwarp.nn": {"marginals", "kl", "components", "value"},
}


def surface(objects):
    """From a name to what it takes. `objects` are results, such as fitted models, by name."""
    found = {}
    for module in (import_module(f"deepwarp{suffix}") for suffix in MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            found[f"{module.__name__}.{name}"] = _parameters(thing)
            if inspect.isclass(thing):
                declared = set(_declared(thing))
                shown = declared & SHOWN.get(module.__name__, declared)
                found |= _members(f"{module.__name__}.{name}", thing, shown)
    for name, thing in objects.items():
        own = [n for n in getattr(thing, "__dict__", ()) if n.endswith("_")]
        found |= _members(name, type(thing), own + _declared(type(thing)))
    found["deepwarp.__version__"] = None if isinstance(deepwarp.__version__, str) else "no text"
    group = typer.main.get_command(app)
    for words, command in {"": group, **group.commands}.items():
        found |= _flags(f"$ deepwarp {words}".strip(), command)
    return found


def losses(released, current):
    """In words, each way in which a program for `released` could fail under `current`."""
    for name, old in released.items():
        if name not in current:
            yield f"{name} is gone"
        elif isinstance(old, list):
            yield from (f"{name}: {fault}" for fault in _changes(old, current[name] or []))
        elif isinstance(old, dict):
            new = current[name]
            if new["values"] != old["values"] or (old["repeats"] and not new["repeats"]):
                yield f"{name} takes other values"
            if new["default"] != old["default"]:
                yield f"{name} has another default"
    for name, new in current.items():
        if isinstance(new, dict) and new["required"]:
            command = name.rpartition(" ")[0]
            was_there = any(old.startswith(f"{command} ") for old in released)
            if was_there and not released.get(name, {}).get("required"):
                yield f"{name} is now required"


def _changes(old, new):
    by_name = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    for place, (name, kind, default) in enumerate(old):
        if name not in by_name:
            yield f"{name} is gone"
            continue
        new_place, new_kind, new_default = by_name[name]
        if kind == "positional" and (new_kind, new_place) != (kind, place):
            yield f"{name} has lost its position"
        if default is not None and new_default != default:
            yield f"{name} has another default"
    known = {name for name, _, _ in old}
    for name, kind, default in new:
        if name not in known and default is None and kind != "variadic":
            yield f"{name} is new and has no default"


def _declared(kind):
    """Its fields, and the methods and properties that are ours and not a library's."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("deepwarp")]
    return [name for base in ours for name in (*vars(base), *inspect.get_annotations(base))]


def _members(owner, kind, names):
    inherited = ["score", "get_params", "set_params", "get_feature_names_out", "set_output"]
    # Scikit-learn generates the methods for its metadata requests.
    names = {n for n in names if n in SPECIAL or not (n.startswith("_") or n.endswith("_request"))}
    found = {f"{owner}.{n}": None for n in inherited if hasattr(kind, n)}
    for name in sorted(names):
        member = getattr(kind, name, None)
        found[f"{owner}.{name}"] = _parameters(member) if inspect.isroutine(member) else None
    return found


def _parameters(function):
    kinds = {"POSITIONAL_OR_KEYWORD": "positional", "KEYWORD_ONLY": "keyword"}
    function = function.__init__ if inspect.isclass(function) else function
    return [
        [
            name,
            kinds.get(p.kind.name, "variadic"),
            None if p.default is p.empty else repr(p.default),
        ]
        for name, p in inspect.signature(function).parameters.items()
        if name != "self"
    ]


def _flags(prefix, command):
    found, position = {}, 0
    for own in command.params:
        is_option = own.param_type_name == "option"
        position += not is_option
        for name in [*own.opts, *own.secondary_opts] if is_option else [f"#{position}"]:
            found[f"{prefix} {name}"] = {
                "values": 0 if getattr(own, "is_flag", False) else 1,
                "repeats": own.multiple or own.nargs == -1,
                "required": own.required,
                "default": None if own.required or own.default is None else str(own.default),
            }
    return found
