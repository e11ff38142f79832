"""From version 2 to version 3, part by part.

The tables are keyed by a part's name in version 2. The parts inside a part are converted first,
then its fields are renamed, and then it is rewritten or renamed.
"""

from collections.abc import Callable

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

RENAMED_PARTS = {"ExactGP": "LegacyExactGP", "ExactPosterior": "LegacyExactPosterior"}
RENAMED_PARTS |= {"Spread": "Calibration", "Shared": "WeightPosterior"}

RENAMED_FIELDS = {
    "Embedding": {"clock": "time_index", "precedents": "training_rows"},
    "Gaps": {"owner": "feature_columns"},
    "Fitted": {"runs": "representative_rows"},
    "Member": {"left_out": "loo_score", "table": "loo_moments"},
    "Units": {"piles": "point_masses"},
    "TransformedGP": {"noise": "noise_variance"},
    "Spread": {"shares": "weights", "tested": "loo_variance"},
    "Shared": {"beta": "mean", "spread": "root"},
    "OnAllRows": {"spread": "calibration", "shared": "vecchia"},
}


def _dialect(fields: Nodes, arrays: Arrays) -> Json:
    """The releases that did not write this field read 50% as 0.5."""
    return part("Dialect", **{"percent_as_fraction": True} | fields)


def _exact_model(fields: Nodes, arrays: Arrays) -> Json:
    """Name the parameters of the one kernel that exact GPs had.

    They were one vector of logarithms: the smooth, rough, linear, nonlinear and noise variances,
    then each column's 1 / lengthscale^2, and then each column's relevance.
    """
    old, root = (
        get_fields(fields.pop("kernel", None)),
        get_array(arrays, fields.pop("uncertainty", None)),
    )
    log, groups, curved = (get_array(arrays, old.get(key)) for key in ("log", "owner", "curved"))
    count, name = (
        (log.size - 5) // 2,
        {"rbf": "RBF", "matern52": "Matern52"}.get(str(old.get("smoothness"))),
    )
    require(
        name is not None and log.shape == (5 + 2 * count,) == root.shape[:1], "its kernel is wrong"
    )
    require(groups.dtype.kind == "i" and np.isin(groups, range(count)).all(), "its kernel is wrong")

    def positive(values: np.ndarray) -> Json:
        return part("Positive", log=add_array(arrays, np.array(values)))

    weights, relevances = np.arange(5, 5 + count), np.arange(5 + count, 5 + 2 * count)
    radial: Nodes = {"lengthscale": positive(-log[weights] / 2), "variance": positive(log[0])}
    radial |= {"columns": None, "groups": groups.tolist()}
    is_present = log > -40  # A part that was absent had the logarithm -60.
    has_rough = name == "Matern52" and bool(is_present[1])
    kernel = (
        part("MaternMixture", **radial, rough=positive(log[1]))
        if has_rough
        else part(str(name), **radial)
    )
    effects = part(
        "MainEffects",
        relevance=positive(log[relevances]),
        linear=positive(log[2]),
        nonlinear=positive(log[3]),
        groups=groups.tolist(),
        continuous=[int(j) for j in np.flatnonzero(curved & is_present[3])],
        levels=get_items(old.get("levels")),
    )
    fields["covariance"] = part(
        "Covariance", kernel=kernel, basis=[effects], noise=positive(log[4])
    )
    others = [0, *[1] * has_rough, *relevances, 2, 3, 4]
    fields["theta_root"] = add_array(arrays, np.vstack([-root[weights] / 2, root[others]]))
    if fields.get("vecchia") is not None:  # Its inducing points were in lengthscales.
        beta = get_fields(fields["vecchia"])
        inducing = get_array(arrays, beta.get("inducing"))
        require(inducing.shape[1:] == groups.shape, "its inducing points are wrong")
        beta["inducing"] = add_array(arrays, inducing * np.exp(-log[5 + groups] / 2))
        absent = groups.size + np.arange(0 if is_present[3] else 6 * np.count_nonzero(curved))
        for key in ("mean", "root"):  # An absent part had features too.
            weights = get_array(arrays, beta.get(key))
            require(
                weights.ndim and len(weights) > groups.size + len(absent), "its weights are wrong"
            )
            beta[key] = add_array(arrays, np.delete(weights, absent, axis=0))
    return part("ExactModel", **fields)


def _transformed_gp(fields: Nodes, arrays: Arrays) -> Json:
    """Its likelihood was a flag. An exact GP reads no parameter of the likelihood."""
    if fields.pop("counts", None):
        return part("TransformedGP", **fields, likelihood=part("Poisson", offset=0.0))
    return part("TransformedGP", **fields, likelihood=part("Known", variance=0.0))


# Each function takes the fields of one kind of part, and returns the node that replaces the part.
REWRITES: dict[str, Callable[[Nodes, Arrays], Json]] = {
    "Dialect": _dialect,
    "OnAllRows": _exact_model,
    "TransformedGP": _transformed_gp,
}


def to_version_3(archive: Archive) -> Archive:
    content, arrays = archive.content, dict(archive.arrays)
    if is_manifest(content):
        return Archive(_convert_manifest(content), arrays)
    converted = _convert_fields(content, arrays)
    match converted.get("fitted"):
        case {"fields": {"settings": {"fields": dict(settings)}}} if settings.get("n_members") == 0:
            settings["kernel"] = "auto"  # Exact GPs ignored the kernel that was recorded here.
    return Archive(converted, arrays)


def _convert_manifest(manifest: Nodes) -> Nodes:
    # The checksum of a warm start's model covers parts that this migration changes.
    warm_start = "the model that it goes on from"
    if isinstance(data := manifest.get("data"), dict) and warm_start in data:
        manifest = manifest | {"data": data | {warm_start: None}}
    # Such a fit looked for no ids, and took no order from its classes.
    manifest = mark_as_predating(manifest, "groups")
    # Until the manifest had this key, "auto" gave a latent model one start and no restarts.
    return manifest if "defaults" in manifest else mark_as_predating(manifest, "restarts")


def _convert(node: Json, arrays: Arrays) -> Json:
    match node:
        case list(items):
            return [_convert(item, arrays) for item in items]
        case {"list": list(items)}:
            return {"list": _convert(items, arrays)}
        case {"type": str(name), "fields": dict(fields)}:
            new_names = RENAMED_FIELDS.get(name, {})
            fields = {new_names.get(k, k): v for k, v in _convert_fields(fields, arrays).items()}
            if name in REWRITES:
                return REWRITES[name](fields, arrays)
            return part(RENAMED_PARTS.get(name, name), **fields)
        case {"fields": dict(fields)} if isinstance(node, dict):
            return node | {"fields": _convert_fields(fields, arrays)}
    return node


def _convert_fields(fields: Nodes, arrays: Arrays) -> Nodes:
    return {name: _convert(node, arrays) for name, node in fields.items()}
