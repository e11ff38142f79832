"""The checks of any table, as they bear on a table of runs."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.roles import Roles
from deepwarp.analysis.space.bounds import axis_for, column_for
from deepwarp.analysis.space.inputs import Space
from deepwarp.data.cells.parser import NA_VALUES
from deepwarp.data.columns.kinds import Categorical, Numeric
from deepwarp.data.files.tables import Table
from deepwarp.data.screening.leakage import leakage_warnings
from deepwarp.data.validation import describe_sentinel, likely_sentinels
from deepwarp.exceptions import warn


def without_codes(table: Table, roles: Roles, bounds: Mapping[str, object]) -> Table:
    """A search would chase a code such as -999, so it is a gap unless the bounds allow it."""
    kinds = roles.inputs | {name: column_for(name, spec) for name, spec in bounds.items()}
    names = [name for name, kind in kinds.items() if type(kind) is Numeric]
    for name in (*names, *(name for name in roles.results if name in table.columns)):
        filled = table.notna([name], as_numbers=True)
        values = np.where(filled, table.coerce_numbers([name])[:, 0], np.nan)
        for code in likely_sentinels(values):
            if name in bounds and axis_for(name, Numeric(), bounds[name]).holds(np.array([code])):
                continue
            failed = "Write 'failed' where a run gave no result. " * (name in roles.results)
            warn(
                f"{describe_sentinel(name, values, code)} It was read as an empty cell. "
                f"{failed}If the number is real, write it as {code + np.sign(code) * 1e-3:.15g}."
            )
            cells = table.cells[name].mask(values == code)
            table = table._replace(cells=table.cells.assign(**{name: cells}))
    return table


def warn_of_gaps(table: Table, space: Space) -> None:
    """A run is seldom made without knowing its level, so NA may well be one."""
    for name, column in space.inputs.items():
        if isinstance(column, Categorical):
            written = table.column(name, "text", NA_VALUES)
            if len(lost := written[np.isnan(column.read(table, name)[0])].dropna()):
                warn(
                    f"{name!r} is {lost.iloc[0]!r} in {len(lost)} run(s), which was read as an "
                    "empty cell. If it is a level, list it with the others in the input's bounds."
                )


def warn_of_leaks(table: Table, roles: Roles, y: pd.Series) -> None:
    """A column that was taken for an input may be another measure of the goal."""
    numbers = [name for name in roles.presumed if type(roles.inputs[name]) is Numeric]
    x = pd.DataFrame({name: table.column(name, "number").to_numpy() for name in numbers})
    for leak in leakage_warnings(x, y) if numbers else ():
        warn(leak)
