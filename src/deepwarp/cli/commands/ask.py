"""`deepwarp ask`."""

import warnings
from pathlib import Path
from typing import Annotated, TypedDict

import typer

from deepwarp.cli.options import Force, ModelPath, OutputPath, Raw, Seed, Texts, option
from deepwarp.cli.outputs import TABLE, OutputFiles
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.exceptions import warn_of_unused


class _Shared(TypedDict):
    """The arguments that every question takes."""

    by: list[str] | None
    confidence: float
    output: str | None
    random_state: int


def ask(
    *,
    model: ModelPath,
    table: Annotated[
        Path | None,
        typer.Argument(
            metavar="[TABLE]",
            help="The rows to ask about, if not the training rows.",
            show_default=False,
        ),
    ] = None,
    average: Annotated[bool, typer.Option("--average", help="The mean response.")] = False,
    compare: Annotated[str | None, option("Its mean change from A to B.", "COLUMN=A,B")] = None,
    slope: Annotated[str | None, option("Its mean derivative.", "COLUMN")] = None,
    invert: Annotated[
        str | None, option("The input at which the response is VALUE.", "COLUMN=VALUE")
    ] = None,
    by: Annotated[Texts, option("Answer for each of its values. May repeat.", "COLUMN")] = None,
    level: Annotated[
        float, typer.Option(metavar="P", help="The probability from lower to upper.")
    ] = 0.95,
    target: Annotated[str | None, option("Which output or class, of several.", "NAME")] = None,
    output: OutputPath = Path("-"),
    seed: Seed = 0,
    raw: Raw = False,
    force: Force = False,
    read_options: ReadOptions,
) -> None:
    """Answer a question about a model, with an interval.

    The answer is averaged over the rows and, if there are groups, speaks of their population.
    Only --invert with a TABLE and without --by answers for each row.
    """
    if [average, *(text is not None for text in (compare, slope, invert))].count(True) != 1:
        raise ValueError("Ask one question: --average, --compare, --slope or --invert.")
    (outputs := OutputFiles("ask", force, {"-o": (output, TABLE)})).check([model, table])
    from deepwarp.analysis.questions import contrasts, inversion
    from deepwarp.arguments import as_confidence
    from deepwarp.cli.models import load_model, with_columns
    from deepwarp.cli.options import parse_numbers
    from deepwarp.data.files.reader import read_table
    from deepwarp.estimators.trained import expected_format

    estimator = load_model(model)
    rows = None if table is None else read_table(table, *expected_format(estimator, read_options))
    if table is None and read_options != ReadOptions():
        warn_of_unused("An option for reading a table", "there is no TABLE")
    shared = _Shared(
        by=by or None, confidence=as_confidence(level, "--level"), output=target, random_state=seed
    )
    if average:
        answers = contrasts.average(estimator, rows, **shared)
    elif slope is not None:
        answers = contrasts.slopes(estimator, rows, slope, **shared)
    elif compare is not None:
        column, _, values = compare.partition("=")
        if len(pair := [value.strip() for value in values.split(",")]) != 2:
            raise ValueError(f"--compare must look like diet=2,3; got {compare!r}.")
        answers = contrasts.compare(estimator, rows, column.strip(), pair, **shared)
    else:
        ((column, value),) = parse_numbers("--invert", [str(invert)], "dose=4").items()
        with warnings.catch_warnings(action="ignore"):  # The notes below say the same.
            answers = inversion.invert(estimator, rows, column, value, **shared)
    columns = {name: values.map("{:.6g}".format).astype(float) for name, values in answers.items()}
    labels = answers.index.to_frame(index=False).drop(columns=0, errors="ignore").convert_dtypes()
    if invert is not None and rows is not None and not by:
        labels = rows.cells
    found = {name: values.to_numpy() for name, values in columns.items()}
    outputs.write_table("-o", with_columns(labels, found), raw=raw)
    for note in answers.attrs["notes"]:
        outputs.say(note)
