"""Helpers with which migrations read and build the JSON of parts."""

import numpy as np

from deepwarp.persistence.archive import Arrays, Json
from deepwarp.persistence.errors import FormatError

Nodes = dict[str, Json]


def part(name: str, /, **fields: Json) -> Json:
    return {"type": name, "fields": fields}


def add_array(arrays: Arrays, array: np.ndarray) -> Json:
    """Store an array under a new name, and return the node that stands for it."""
    names = (f"migrated.{k}" for k in range(len(arrays) + 1))
    name = next(name for name in names if name not in arrays)
    arrays[name] = array
    return {"array": name}


def get_array(arrays: Arrays, node: Json) -> np.ndarray:
    match node:
        case {"array": str(name)} if name in arrays:
            return arrays[name]
    raise FormatError("an array is missing")


def get_fields(node: Json) -> Nodes:
    if isinstance(node, dict) and isinstance(fields := node.get("fields"), dict):
        return fields
    raise FormatError("a part has no fields")


def get_items(node: Json) -> list[Json]:
    if isinstance(node, list):
        return node
    raise FormatError("a list is missing")


def is_manifest(content: Nodes) -> bool:
    """Whether this is the file that says which fit a checkpoint belongs to."""
    return "seed" in content


def mark_as_predating(manifest: Nodes, feature: str) -> Nodes:
    """Make the fit resume without a feature: see `checkpoints.predates`."""
    return manifest | {"predates": [*get_items(manifest.get("predates", [])), feature]}
