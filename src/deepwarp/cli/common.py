"""What the commands share."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from deepwarp.storage.files import check_writable

if TYPE_CHECKING:
    from deepwarp.analysis.scores import Scores
    from deepwarp.estimators.regressor import DeepGPRegressor
    from deepwarp.storage.tables import Table

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `deepwarp fit`.")]
TablePath = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV file with a header row.")]


def option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=False)


def parsed(value: Any) -> Any:
    """An option's text as the estimator's argument: "4,2" is (4, 2) and "none" is None."""
    if not isinstance(value, str):
        return value
    if "," in value:
        return tuple(parsed(part.strip()) for part in value.split(","))
    return int(value) if value.isdecimal() else None if value.lower() == "none" else value


def use_compilation_cache() -> None:
    """Keep compiled programs for the next run, in a folder that only this user can write."""
    import jax
    from platformdirs import user_cache_path

    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = user_cache_path("deepwarp") / "compiled"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return  # a read-only home only costs time
    # What is in the cache gets executed.
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def load_regressor(path: Path) -> Any:
    """A model that predicts one column."""
    from deepwarp.estimators.loading import load

    model = load(path)
    if not hasattr(model, "predict_dist"):
        raise ValueError(f"{path} holds an embedding. Use it with `deepwarp embed --model`.")
    if model._posterior.y_scaling.scale.ndim:
        raise ValueError(f"{path} predicts a table of outputs. Open it in Python with load().")
    return model


def check_output(output: Path, *inputs: Path) -> None:
    for path in inputs:
        if output.exists() and output.samefile(path):
            raise ValueError(f"The output would overwrite {path}. Give -o another name.")
    check_writable(output)


def model_inputs(model: "DeepGPRegressor", table: "Table", target: str | None) -> Any:
    """The columns that the model reads: by name or, if it knows no names, all but the target."""
    if hasattr(model, "feature_names_in_"):
        return table.numbers(list(model.feature_names_in_))
    names = [name for name in table.columns if name != target]
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"The model was fitted to {model.n_features_in_} unnamed columns, but {table.source} "
            f"has {len(names)}. Give just those columns, in the same order."
        )
    return table.numbers(names).to_numpy()


def print_scores(scores: Mapping[str, "Scores"]) -> None:
    print(f"{'':8}{'NLL':>12}{'RMSE':>12}{'CRPS':>12}{'95% coverage':>15}")
    for name, s in scores.items():
        print(f"{name:8}{s.nll:12.3f}{s.rmse:#12.4g}{s.crps:#12.4g}{s.coverage:15.1%}", flush=True)
