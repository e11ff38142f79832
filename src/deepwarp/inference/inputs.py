"""What the arguments and the table say about each input: its warp, and whether f is monotone."""

import re
from collections.abc import Mapping

import numpy as np

from deepwarp.arguments import look_up
from deepwarp.arrays import Floats
from deepwarp.core.flows.inputs import InputFlow, LevelEmbedding, LogWarp, RankWarp
from deepwarp.core.flows.periodic import Circle, Globe
from deepwarp.core.kernels import ARDKernel, Kernel
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Boolean, Categorical, Datetime, Numeric
from deepwarp.data.columns.names import usual_periods
from deepwarp.data.scaling import Scaling
from deepwarp.inference.axes import axes_of
from deepwarp.inference.base import InputLayout
from deepwarp.models.lattice import MAX_MONOTONE_INPUTS
from deepwarp.predictive.fitted import features_of

_INPUT_WARPS = {name: name for name in ("auto", "none", "log", "rank")}
_DIRECTIONS = {"increasing": 1, "decreasing": -1}
# A dilution series has between this many doses above 0, which span at least this ratio.
_MIN_DOSES, _MAX_DOSES, _MIN_RATIO = 4, 24, 8.0


def input_layout(
    given: object, encoding: Encoding, scaling: Scaling, x: Floats, *, may_widen: bool = True
) -> tuple[tuple[InputFlow, ...], InputLayout]:
    """Return the flows that `input_warp` asks for, and what is left to the search.

    A kernel that the user gave is laid out for the table's columns, so no flow `may_widen` them.
    """
    warps, origin, start = np.full(x.shape[1], "none"), scaling.apply(np.zeros(x.shape[1])), 0
    shared, flows = list[InputFlow](), list[InputFlow]()
    periods, likely_periods = dict[int, float](), dict[int, float]()
    columns = zip(encoding.names, encoding.columns, encoding.labels(), strict=True)
    for (name, column, labels), warp in zip(columns, input_warps(given, encoding), strict=True):
        if isinstance(warp, float):
            periods[start] = warp
        elif type(column) is Numeric and name not in (encoding.time, *encoding.coordinates):
            warps[start] = warp
            if warp == "auto" and (period := _likely_period(name, x[:, start])):
                likely_periods[start] = period
        elif isinstance(column, Categorical) and column.has_number:
            inputs, shape = (
                start + np.arange(len(labels)),
                (len(column.levels), column.n_indicators),
            )
            number = float(origin[inputs[-1]]), float(1 / scaling.scale[inputs[-1]])
            shared.append(LevelEmbedding.of(inputs, *number, shape))
        start += len(labels)
    if len(logged := np.flatnonzero(warps == "log")):
        flows.append(LogWarp.of(scaling.apply(x), logged, origin))
    if len(ranked := np.flatnonzero(warps == "rank")):
        flows.append(RankWarp.of(scaling.apply(x), ranked))
    if periods and not may_widen:
        raise ValueError("A period in input_warp takes no kernel. Give a Periodic kernel instead.")
    shared += [_circle(periods, scaling)] if periods else []
    if encoding.is_geographic and may_widen:
        place = np.array(list(map(encoding.first_feature, encoding.coordinates)))
        shared.append(
            Globe.of(scaling.apply(x), place, scaling.centre[place], scaling.scale[place])
        )
    layout = InputLayout(features_of(encoding, scaling), origin, warps == "auto", tuple(shared))
    if doses := [j for j in np.flatnonzero(layout.may_warp) if _is_dilution_series(x[:, j])]:
        layout = layout._replace(dilutions=LogWarp.of(scaling.apply(x), np.array(doses), origin))
    if likely_periods and may_widen:
        layout = layout._replace(angles=_circle(likely_periods, scaling))
    if encoding.time is not None or encoding.coordinates:
        layout = layout._replace(axes=axes_of(encoding, scaling, layout, scaling.apply(x)))
    return tuple(flows), layout


def input_warps(given: object, encoding: Encoding) -> list[str | float]:
    """Return the name of each column's warp, or the period at which it wraps around."""
    names = encoding.names
    if not isinstance(given, Mapping):
        return [look_up(str(given), _INPUT_WARPS, "input_warp")] * len(names)
    positions = {str(j): j for j in range(len(names))} | {name: j for j, name in enumerate(names)}
    warps: list[str | float] = ["auto"] * len(names)
    for key, warp in given.items():
        if (j := positions.get(str(key))) is None:
            raise ValueError(
                f"input_warp names {key!r}, which is no column. Name one of {list(names[:20])}, or "
                "give its position from 0."
            )
        is_period = re.fullmatch(r"\d*\.?\d+", text := str(warp)) and float(text) > 0
        warps[j] = float(text) if is_period else look_up(text, _INPUT_WARPS, "input_warp")
        if warps[j] in ("auto", "none"):
            continue
        if type(encoding.columns[j]) is not Numeric:
            raise ValueError(
                f"input_warp takes columns of numbers, and {names[j]!r} is read as "
                f"{encoding.columns[j]}. Leave it out."
            )
        if names[j] in (encoding.time, *encoding.coordinates):
            raise ValueError(f"{names[j]!r} is a time or a coordinate, so it takes no input_warp.")
    return warps


def _likely_period(name: str, values: Floats) -> float | None:
    """Return a period that the name suggests, if the values go most of the way around once."""
    return next((p for p in usual_periods(name) if 0.75 * p <= np.ptp(values) <= 1.001 * p), None)


def _circle(periods: Mapping[int, float], scaling: Scaling) -> Circle:
    columns = np.array(list(periods))
    return Circle(columns, 2 * np.pi * scaling.scale[columns] / list(periods.values()))


def with_positions(kernel: object, encoding: Encoding) -> object:
    """Replace the names of columns in a kernel, or in that of the first layer, by positions."""
    if isinstance(kernel, tuple | list):
        return type(kernel)(
            [*(with_positions(first, encoding) for first in kernel[:1]), *kernel[1:]]
        )
    if not isinstance(kernel, Kernel):
        return kernel
    starts = np.cumsum([0, *map(len, encoding.labels())])
    positions = dict(zip(encoding.names, map(range, starts, starts[1:]), strict=True))
    return kernel.map_parts(
        lambda part: part.with_positions(positions) if isinstance(part, ARDKernel) else part
    )


def monotone_inputs(given: object, encoding: Encoding) -> tuple[tuple[int, int], ...]:
    """Return each input that `monotone` names, with 1 if f rises along it and -1 if it falls."""
    if not isinstance(given, Mapping | None):
        raise ValueError(
            f"monotone must be a dict by column, as in {{'dose': 'decreasing'}}; got {given!r}."
        )
    starts, signs = np.cumsum([0, *map(len, encoding.labels())]), dict[int, int]()
    for key, direction in (given or {}).items():
        column = encoding.columns[j := encoding.position(key, "monotone")]
        if type(column) not in (Numeric, Boolean, Datetime) or starts[j + 1] - starts[j] > 1:
            raise ValueError(
                f"monotone takes columns of numbers, and {encoding.names[j]!r} is read as "
                f"{column}. Give it as a number, or leave it out."
            )
        text = str(direction)
        sign = int(text) if text in ("1", "0", "-1") else look_up(text, _DIRECTIONS, "direction")
        signs |= {int(starts[j]): sign} if sign else {}
    if len(signs) > MAX_MONOTONE_INPUTS:
        raise ValueError(
            f"monotone names {len(signs)} columns, and the limit is {MAX_MONOTONE_INPUTS}. Keep "
            "those that matter most."
        )
    return tuple(sorted(signs.items()))


def _is_dilution_series(values: Floats) -> bool:
    """Whether a few doses, beside any control at 0, lie more evenly in ratio than in distance."""
    doses = np.unique(values[values > 0])
    if not _MIN_DOSES <= len(doses) <= _MAX_DOSES or values.min() < 0:
        return False
    gaps, ratios = np.diff(doses / doses[-1]), np.diff(np.log(doses))
    is_geometric = ratios.std() / ratios.mean() < gaps.std() / gaps.mean() / 2
    return bool(is_geometric and doses[-1] >= _MIN_RATIO * doses[0] * 0.999)
