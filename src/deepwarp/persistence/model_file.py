"""What a model file holds of each estimator, and its conversion to and from their attributes."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, NotRequired, TypedDict, cast

import numpy as np

import deepwarp
from deepwarp.arrays import Vector
from deepwarp.data.files.paths import PathLike
from deepwarp.persistence.archive import Archive, Arrays, Json, migrate, read_archive
from deepwarp.persistence.codec import Reader, Writer
from deepwarp.persistence.errors import explain_load_errors, newer_release_error, require
from deepwarp.persistence.schema import Fields, check_fields, field_names, field_types

if TYPE_CHECKING:
    from deepwarp.data.columns.encoding import Encoding
    from deepwarp.data.files.dialect import Dialect
    from deepwarp.predictive.fitted import Fitted
    from deepwarp.predictive.latent.embedding import Embedding
    from deepwarp.predictive.latent.layers import LatentLayer


class _Attributes(TypedDict):
    """An estimator's public fitted attributes, each without its trailing underscore."""

    lower_bound: float
    n_iter: int
    n_features_in: int


class _DeepGPAttributes(_Attributes):
    training_curve: Vector
    target_name: str | tuple[str, ...] | None


class _RegressorAttributes(_DeepGPAttributes):
    precision: str
    settings: dict[str, object] | None


class _ClassifierAttributes(_DeepGPAttributes):
    settings: dict[str, object]
    classes: Annotated[np.ndarray, 1]


class _CollapsedAttributes(_Attributes):
    restart_bounds: Vector
    bic: float
    layers: "tuple[LatentLayer, ...]"


class _CollapsedRegressorAttributes(_CollapsedAttributes):
    target_name: str | tuple[str, ...] | None


class _LatentAttributes(_CollapsedAttributes):
    sample_ids: tuple[str, ...] | None


class _File(TypedDict):
    """A field that a subclass adds, other than `fitted`, is a private attribute: `_model`, say."""

    estimator: str
    written_by: str
    arguments: dict[str, object]
    feature_names: tuple[str, ...] | None


class _RegressorFile(_File):
    fitted: _RegressorAttributes
    model: "Fitted"


class _ClassifierFile(_File):
    fitted: _ClassifierAttributes
    model: "Fitted"


class _CollapsedRegressorFile(_File):
    fitted: _CollapsedRegressorAttributes
    model: "Fitted"


class _LatentFile(_File):
    fitted: _LatentAttributes
    posterior: "Embedding"
    encodings: "dict[str, Encoding]"
    dialect: NotRequired["Dialect | None"]


FILES: dict[str, type] = {
    "DeepGPRegressor": _RegressorFile,
    "DeepGPClassifier": _ClassifierFile,
    "CollapsedDeepGPRegressor": _CollapsedRegressorFile,
    "DeepGPLVM": _LatentFile,
}


def encode_estimator(
    name: str, arguments: Fields, attributes: Fields, writer: Writer
) -> dict[str, Json]:
    """The content of an estimator's file. What goes into it is removed from `attributes`."""
    public = field_names(cast(type, field_types(FILES[name])["fitted"]))
    columns = attributes.pop("feature_names_in_", None)
    content: Fields = {
        "estimator": name,
        "written_by": deepwarp.__version__,
        "arguments": arguments,
        "fitted": {k: attributes.pop(f"{k}_") for k in public if f"{k}_" in attributes},
        "feature_names": tuple(columns) if isinstance(columns, Iterable) else None,
    }
    content |= {k: attributes.pop(f"_{k}") for k in _private(name) if f"_{k}" in attributes}
    return {key: writer.encode(value, key) for key, value in content.items()}


def read_model(path: PathLike, custom: Sequence[type]) -> tuple[str, Fields, list[str]]:
    """Return the estimator's name, its attributes, and which of those are arguments."""
    content, arrays = read_archive(path)
    with explain_load_errors(path):
        require(isinstance(content.get("estimator"), str), "it names no estimator")
        if (name := str(content["estimator"])) not in FILES:
            raise newer_release_error(f"a {name[:80]!r}")
        check_fields(values := Reader(arrays, custom).decode_fields(content), FILES[name])
        return name, estimator_attributes(values), list(cast(Fields, values["arguments"]))


def estimator_attributes(content: Fields) -> Fields:
    """The arguments and fitted attributes in a file's decoded content."""
    attributes = dict(cast(Fields, content["arguments"]))
    attributes |= {f"{k}_": value for k, value in cast(Fields, content["fitted"]).items()}
    attributes |= {f"_{k}": content[k] for k in _private(str(content["estimator"])) if k in content}
    if (columns := content["feature_names"]) is not None:
        attributes["feature_names_in_"] = np.array(columns, dtype=object)
    return attributes


def _private(name: str) -> list[str]:
    return [k for k in field_names(FILES[name]) if k not in (*field_names(_File), "fitted")]


def attributes_from_pickle(
    version: int,
    content: dict[str, Json],
    arrays: Arrays,
    custom: list[type],
    pickled: list[object],
) -> Fields:
    content, arrays = migrate(Archive(content, arrays), version)
    return estimator_attributes(Reader(arrays, custom, pickled).decode_fields(content))
