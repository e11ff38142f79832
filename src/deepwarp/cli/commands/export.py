"""`deepwarp export`."""

from pathlib import Path
from typing import Annotated

import typer

from deepwarp.cli.options import Force, ModelPath
from deepwarp.cli.outputs import EXPORT, OutputFiles
from deepwarp.cli.terminal import say
from deepwarp.data.files.paths import write_atomically


def export(
    model: ModelPath,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Ends in .html or .onnx.")
    ],
    level: Annotated[
        float, typer.Option(metavar="P", help="The probability from lower to upper.")
    ] = 0.95,
    force: Force = False,
) -> None:
    """Write a calculator that runs in any browser, or an ONNX file.

    Either holds no training rows, but a small copy of the model, which is tested against it. Most
    take some seconds to make, and the hardest a few minutes.
    """
    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, such as 0.95; got {level:g}.")
    (outputs := OutputFiles("export", force, {"-o": (output, EXPORT)})).check([model])
    from deepwarp.estimators.trained import load_trained
    from deepwarp.report.export import prepare_export

    content, fidelity = prepare_export(load_trained(model), output, level, verbose="auto")
    with outputs.writing("-o") as path:
        write_atomically(path, content)
    say(fidelity)
    say(f"Wrote {output}.")
