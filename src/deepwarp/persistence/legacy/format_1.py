"""From version 1, where each estimator had a container of its own, to one `Fitted` for all."""

import numpy as np

from deepwarp.persistence.archive import Archive, Arrays, Json
from deepwarp.persistence.errors import require
from deepwarp.persistence.legacy.nodes import (
    Nodes,
    add_array,
    get_array,
    get_fields,
    get_items,
    is_manifest,
    mark_as_predating,
    part,
)

# A regressor whose file lacks these arguments was fitted as if they had these values.
_EARLIER_ARGUMENTS: Nodes = {"n_members": 1, "exact_gp": False, "natural_gradients": False}


def to_version_2(archive: Archive) -> Archive:
    content, arrays = dict(archive.content), dict(archive.arrays)
    if is_manifest(content):
        # The rows were then read without numbered levels, rare levels or point masses.
        return Archive(mark_as_predating(content, "levels"), arrays)
    if "posterior" not in content:  # a stage of a checkpoint
        return archive
    if content.get("estimator") == "DeepGPLVM":
        content.setdefault("encodings", {"fields": {}})
        return Archive(content, arrays)
    if content.get("estimator") == "DeepGPRegressor":
        content["arguments"] = {"fields": _EARLIER_ARGUMENTS | get_fields(content.get("arguments"))}
        content["fitted"] = {"fields": {"settings": None, **get_fields(content.get("fitted"))}}
    old = get_fields(content.pop("posterior"))
    bounds = None if old.get("bounds") is None else [old["bounds"]]
    y_scaling = old.get("y_scaling", part("Scaling", centre=0.0, scale=1.0))
    encoding = content.pop("encoding", None) or _numeric_encoding(
        content, old.get("x_scaling"), arrays
    )
    n_columns = len(get_items(get_fields(encoding).get("names")))
    content["model"] = part(
        "Fitted",
        encoding=encoding,
        units=part("Units", x=old.get("x_scaling"), y=y_scaling, bounds=bounds),
        posterior=part("Ensemble", members=_members(old)),
        runs=content.pop("runs", None) or add_array(arrays, np.zeros((0, n_columns))),
        fingerprints=content.pop("fingerprints", None) or add_array(arrays, np.zeros(0, np.int64)),
        unnamed_width=content.pop("unnamed_width", None),
    )
    return Archive(content, arrays)


def _members(old: Nodes) -> list[Json]:
    if "levels" in old:
        return [_member(part("CollapsedGP", levels=old["levels"], draws=old.get("draws")), 1.0)]
    if "models" in old:
        models, draws = get_items(old["models"]), get_items(old.get("draws"))
        require(len(models) == len(draws))
        return [
            _member(_gp(*pair, None), 1 / len(models)) for pair in zip(models, draws, strict=True)
        ]
    # The first model had the weight that the others left. If that is 0, only figures used it.
    others, noise_draws = (
        list(map(get_fields, get_items(old.get("others", [])))),
        old.get("noise_draws"),
    )
    weights = [other.get("weight") for other in others]
    rest = 1 - sum(weight for weight in weights if isinstance(weight, int | float))
    members = [old | {"weight": rest}] * (rest > 1e-9) + others
    return [
        _member(_gp(m.get("model"), m.get("draws"), noise_draws), m.get("weight")) for m in members
    ]


def _gp(model: Json, draws: Json, noise_draws: Json) -> Json:
    match model:
        case {"type": "ExactPosterior"}:
            return part("ExactGP", model=model, noise_draws=noise_draws)
        case {"type": "Conditioned"}:
            return part("InterpolatingGP", model=model, draws=draws)
    return part("SparseGP", model=model, draws=draws, noise_draws=noise_draws)


def _numeric_encoding(content: Nodes, x_scaling: Json, arrays: Arrays) -> Json:
    """The encoding of a file from before there were any: all columns are plain numbers."""
    count = get_array(arrays, get_fields(x_scaling).get("scale")).size
    unbounded = np.full(count, np.finfo(np.float64).max)
    return part(
        "Encoding",
        names=content.get("feature_names") or [f"x{j}" for j in range(count)],
        columns=[part("Numeric")] * count,
        low=add_array(arrays, -unbounded),
        high=add_array(arrays, unbounded),
        gaps=None,
    )


def _member(posterior: Json, weight: Json) -> Json:
    return part("Member", posterior=posterior, weight=weight, left_out=None)
