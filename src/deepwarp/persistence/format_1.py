"""From version 1, where each estimator had a container of its own, to one `Fitted` for all."""

from collections import namedtuple

import numpy as np

from deepwarp.persistence.faults import FormatError, hold
from deepwarp.persistence.values import Arrays, Json, Stored

Fields = dict[str, Json]

# Pickles of the first release hold these containers themselves.
RETIRED = {
    name: namedtuple(name, fields)
    for name, fields in {
        "Posterior": "model draws x_scaling y_scaling others noise_draws bounds",
        "Member": "model draws weight",
        "Committee": "models draws x_scaling",
        "Cascade": "levels draws x_scaling y_scaling",
    }.items()
}
# How a regressor was fitted if its file is from before these arguments.
_EARLIER: Fields = {"n_members": 1, "exact_gp": False, "natural_gradients": False}


def as_records(value: object) -> object:
    """With a dict for each retired container, which is how a file would hold it."""
    if isinstance(value, tuple) and type(value) in RETIRED.values():
        return dict(zip(value._fields, map(as_records, value), strict=True))  # type: ignore[attr-defined]
    return tuple(map(as_records, value)) if type(value) is tuple else value


def to_version_2(stored: Stored) -> Stored:
    content, arrays = dict(stored.content), dict(stored.arrays)
    if "posterior" not in content:  # a checkpoint
        return stored
    if content.get("estimator") == "DeepGPLVM":
        content.setdefault("encodings", {"fields": {}})
        return Stored(content, arrays)
    if content.get("estimator") == "DeepGPRegressor":
        content["arguments"] = {"fields": _EARLIER | _fields(content.get("arguments"))}
        content["fitted"] = {"fields": {"settings": None, **_fields(content.get("fitted"))}}
    old = _fields(content.pop("posterior"))
    bounds = None if old.get("bounds") is None else [old["bounds"]]
    y_scaling = old.get("y_scaling", _part("Scaling", centre=0.0, scale=1.0))
    encoding = content.pop("encoding", None) or _of_numbers(content, old.get("x_scaling"), arrays)
    n_columns = len(_items(_fields(encoding).get("names")))
    content["model"] = _part(
        "Fitted",
        encoding=encoding,
        units=_part("Units", x=old.get("x_scaling"), y=y_scaling, bounds=bounds),
        posterior=_part("Ensemble", members=_members(old)),
        runs=content.pop("runs", None) or _array(arrays, "runs", np.zeros((0, n_columns))),
        fingerprints=content.pop("fingerprints", None)
        or _array(arrays, "fingerprints", np.zeros(0, np.int64)),
        unnamed_width=content.pop("unnamed_width", None),
    )
    return Stored(content, arrays)


def _members(old: Fields) -> list[Json]:
    if "levels" in old:
        return [_member(_part("CollapsedGP", levels=old["levels"], draws=old.get("draws")), 1.0)]
    if "models" in old:
        models, draws = _items(old["models"]), _items(old.get("draws"))
        hold(len(models) == len(draws))
        return [
            _member(_gp(*pair, None), 1 / len(models)) for pair in zip(models, draws, strict=True)
        ]
    # The first model had the weight that the others left. With none, it only stood in figures.
    others, noise_draws = list(map(_fields, _items(old.get("others", [])))), old.get("noise_draws")
    weights = [other.get("weight") for other in others]
    rest = 1 - sum(weight for weight in weights if isinstance(weight, int | float))
    members = [old | {"weight": rest}] * (rest > 1e-9) + others
    return [
        _member(_gp(m.get("model"), m.get("draws"), noise_draws), m.get("weight")) for m in members
    ]


def _gp(model: Json, draws: Json, noise_draws: Json) -> Json:
    match model:
        case {"type": "ExactPosterior"}:
            return _part("ExactGP", model=model, noise_draws=noise_draws)
        case {"type": "Conditioned"}:
            return _part("InterpolatingGP", model=model, draws=draws)
    return _part("SparseGP", model=model, draws=draws, noise_draws=noise_draws)


def _of_numbers(content: Fields, x_scaling: Json, arrays: Arrays) -> Json:
    """The encoding of a file from before there were any: all columns are plain numbers."""
    match _fields(x_scaling).get("scale"):
        case {"array": str(name)} if name in arrays:
            count = arrays[name].size
        case _:
            raise FormatError("it has no scale for its inputs")
    endless = np.full(count, np.finfo(np.float64).max)
    return _part(
        "Encoding",
        names=content.get("feature_names") or [f"x{j}" for j in range(count)],
        columns=[_part("Numeric")] * count,
        low=_array(arrays, "encoding.low", -endless),
        high=_array(arrays, "encoding.high", endless),
        gaps=None,
    )


def _member(posterior: Json, weight: Json) -> Json:
    return _part("Member", posterior=posterior, weight=weight, left_out=None)


def _part(name: str, **fields: Json) -> Json:
    return {"type": name, "fields": fields}


def _array(arrays: Arrays, name: str, array: np.ndarray) -> Json:
    arrays[name] = array
    return {"array": name}


def _fields(node: Json) -> Fields:
    if isinstance(node, dict) and isinstance(fields := node.get("fields"), dict):
        return fields
    raise FormatError("a part has no fields")


def _items(node: Json) -> list[Json]:
    if isinstance(node, list):
        return node
    raise FormatError("a list is missing")
