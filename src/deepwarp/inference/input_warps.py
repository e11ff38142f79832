"""The argument `input_warp`: flows that the user asks for, and inputs that are left to the fit."""

from collections.abc import Mapping

import numpy as np

from deepwarp.arguments import look_up
from deepwarp.arrays import Floats
from deepwarp.core.flows.inputs import Embedded, InputFlow, Logged, Ranked
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Categorical, Numeric
from deepwarp.data.scaling import Scaling
from deepwarp.models.exact.views import Layout

_NAMES = {name: name for name in ("auto", "none", "log", "rank")}


def input_flows(
    given: object, encoding: Encoding, scaling: Scaling, x: Floats
) -> tuple[tuple[InputFlow, ...], Layout]:
    """For the completed features `x`, once they are scaled."""
    warps, owner, start = np.full(x.shape[1], "none"), np.arange(x.shape[1]), 0
    origin, embedded = scaling.apply(np.zeros(x.shape[1])), []
    columns = zip(encoding.columns, encoding.labels(), _by_column(given, encoding), strict=True)
    for column, labels, warp in columns:
        if isinstance(column, Numeric):
            warps[start] = warp
        elif isinstance(column, Categorical) and column.has_number:
            owner[own := start + np.arange(len(labels))] = start
            number = float(origin[own[-1]]), float(1 / scaling.scale[own[-1]])
            embedded.append(Embedded.of(own, *number, (len(column.levels), column.n_indicators)))
        elif isinstance(column, Categorical):
            owner[start : start + column.n_indicators] = start
        start += len(labels)
    x, flows = scaling.apply(x), list[InputFlow]()
    if len(logged := np.flatnonzero(warps == "log")):
        flows.append(Logged.of(x, logged, origin))
    if len(ranked := np.flatnonzero(warps == "rank")):
        flows.append(Ranked.of(x, ranked))
    return tuple(flows), Layout(owner, origin, warps == "auto", tuple(embedded))


def _by_column(given: object, encoding: Encoding) -> list[str]:
    names = encoding.names
    if not isinstance(given, Mapping):
        return [look_up(str(given), _NAMES, "input_warp")] * len(names)
    places = {str(j): j for j in range(len(names))} | {name: j for j, name in enumerate(names)}
    warps = ["auto"] * len(names)
    for key, warp in given.items():
        if (j := places.get(str(key))) is None:
            raise ValueError(
                f"input_warp names {key!r}, which is no column. Name one of {list(names[:20])}, or "
                "give its position from 0."
            )
        warps[j] = look_up(str(warp), _NAMES, "input_warp")
        if warps[j] in ("log", "rank") and not isinstance(encoding.columns[j], Numeric):
            raise ValueError(
                f"input_warp takes columns of numbers, and {names[j]!r} is read as "
                f"{encoding.columns[j]}. Leave it out."
            )
    return warps
