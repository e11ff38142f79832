"""`deepwarp sobol`."""

from pathlib import Path

from deepwarp.cli.options import (
    BoundsOption,
    Force,
    ModelPath,
    OutputPath,
    Raw,
    Seed,
    Target,
    parse_bounds,
)
from deepwarp.cli.outputs import TABLE, OutputFiles


def sobol(
    model: ModelPath,
    bounds: BoundsOption = None,
    target: Target = None,
    output: OutputPath = Path("-"),
    seed: Seed = 0,
    raw: Raw = False,
    force: Force = False,
) -> None:
    """Say how much of the output's variance each input causes, with 95% intervals.

    `first` is an input's share on its own, and `total` its share with all interactions. The
    inputs are taken as independent, and uniform within --bounds or their training range.
    """
    from deepwarp.analysis.sensitivity import sobol_indices
    from deepwarp.cli.models import load_regressor

    (outputs := OutputFiles("sobol", force, {"-o": (output, TABLE)})).check([model])

    fitted = load_regressor(model)
    indices = sobol_indices(fitted, parse_bounds(bounds), output=target, random_state=seed)
    outputs.write_table("-o", indices.round(3).reset_index(), raw=raw)
