"""`export`: a model for people and programs that have no deepwarp."""

import os
from pathlib import Path

from deepwarp.analysis.distillation.student import Fidelity, distil
from deepwarp.arguments import as_confidence, as_flag
from deepwarp.data.files.paths import check_writable, write_atomically
from deepwarp.estimators.trained import Trained, fitted_of, target_names
from deepwarp.exceptions import warn_of_unused
from deepwarp.report import calculator, onnx_graph
from deepwarp.report.handover import SIGNATURE, Handover
from deepwarp.runtime.progress import clock

_CONFIDENCE = 0.95
_WRITERS = {".html": calculator.render, ".htm": calculator.render, ".onnx": onnx_graph.render}


def export(
    model: Trained,
    path: str | os.PathLike[str],
    *,
    confidence: float = _CONFIDENCE,
    force: bool = False,
    verbose: bool = True,
) -> Fidelity:
    """Write a calculator that runs in any browser, or an ONNX file.

    Either holds no training rows, but a small network that was fitted to the model's predictions.
    It is tested on fresh points like the data. Unless its means and interval ends are within a
    tenth of the predictive standard deviation on 99% of them, nothing is written.

    Parameters
    ----------
    model : a fitted regressor or classifier
    path : str or path
        Its ending is .html or .onnx. ONNX needs the extra `onnx`.
    confidence : float
        The probability from `lower` to `upper`.
    force : bool
        Whether to replace a file that is no earlier export.
    verbose : bool
        Whether to print the result of the test, and to show progress on a terminal.

    Returns
    -------
    Fidelity
        `within` is the share of the points like the data that passed, and `within_along_controls`
        that of points where a few inputs are moved across their ranges.
    """
    check_writable(path := Path(path))
    _check_replaceable(path, force=as_flag(force, "force"))
    shown = as_flag(verbose, "verbose") and "auto"
    with clock("Exporting", shown):
        content, fidelity = prepare_export(model, path, confidence, verbose=shown)
    _check_replaceable(path, force=force)
    write_atomically(path, content)
    if verbose:
        print(fidelity)
    return fidelity


def prepare_export(
    model: Trained, path: Path, confidence: float, *, verbose: bool | str
) -> tuple[bytes, Fidelity]:
    """Return what a file of this name should hold."""
    if not isinstance(model, Trained):
        raise ValueError(
            f"export needs a regressor or classifier, not a {type(model).__name__}. Of a Pipeline, "
            "give its last step, whose inputs are the transformed ones."
        )
    fitted, classes = fitted_of(model), getattr(model, "classes_", None)
    if (render := _WRITERS.get(path.suffix.lower())) is None:
        raise ValueError(f"{path} must end in .html, for a calculator, or in .onnx.")
    confidence = as_confidence(confidence, "confidence")
    if classes is not None and confidence != _CONFIDENCE:
        warn_of_unused("confidence", "a classifier gives probabilities, and no interval")
    if render is onnx_graph.render:
        onnx_graph.require_onnx()
    student = distil(fitted, confidence, of_classes=classes is not None, verbose=verbose)
    count = 1 if classes is not None else fitted.units.n_outputs
    targets = target_names(model) or ([f"y{k}" for k in range(count)] if count > 1 else ["y"])
    labels = None if classes is None else list(map(str, classes))
    return render(Handover(student, fitted.encoding, targets, labels, confidence)), student.fidelity


def _check_replaceable(path: Path, *, force: bool) -> None:
    if not force and path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if SIGNATURE.encode() not in file.read(1024):
                raise FileExistsError(
                    f"{path} exists, and is no export of deepwarp. Give another name, or "
                    "force=True to replace it."
                )
