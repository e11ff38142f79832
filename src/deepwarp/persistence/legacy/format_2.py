"""From version 2 to version 3, part by part.

The tables are keyed by a part's name in version 2. The parts inside a part are converted first,
then its fields are renamed, and then it is rewritten or renamed.
"""

from collections.abc import Callable

from deepwarp.persistence.archive import Archive, Arrays, Json
from deepwarp.persistence.legacy.nodes import Nodes, is_manifest, mark_as_predating, part

RENAMED_PARTS = {"ExactGP": "LegacyExactGP", "ExactPosterior": "LegacyExactPosterior"}

RENAMED_FIELDS = {
    "Embedding": {"clock": "time_index", "precedents": "training_rows"},
    "Gaps": {"owner": "feature_columns"},
}


def _dialect(fields: Nodes, arrays: Arrays) -> Json:
    """The releases that did not write this field read 50% as 0.5."""
    return part("Dialect", **{"percent_as_fraction": True} | fields)


# Each function takes the fields of one kind of part, and returns the node that replaces the part.
REWRITES: dict[str, Callable[[Nodes, Arrays], Json]] = {"Dialect": _dialect}


def to_version_3(archive: Archive) -> Archive:
    content, arrays = archive.content, dict(archive.arrays)
    if is_manifest(content):
        return Archive(_convert_manifest(content), arrays)
    return Archive(_convert_fields(content, arrays), arrays)


def _convert_manifest(manifest: Nodes) -> Nodes:
    # The checksum of a warm start's model covers parts that this migration changes.
    warm_start = "the model that it goes on from"
    if isinstance(data := manifest.get("data"), dict) and warm_start in data:
        manifest = manifest | {"data": data | {warm_start: None}}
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
