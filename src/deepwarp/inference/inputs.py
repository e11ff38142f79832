"""What the arguments and the table say about each input: its warp, and whether f is monotone."""

from collections.abc import Mapping

import numpy as np

from deepwarp.arguments import look_up
from deepwarp.arrays import Floats
from deepwarp.core.flows.inputs import InputFlow, LevelEmbedding, LogWarp, RankWarp
from deepwarp.core.kernels import ARDKernel, Kernel
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Boolean, Categorical, Datetime, Numeric
from deepwarp.data.scaling import Scaling
from deepwarp.inference.base import InputLayout
from deepwarp.models.lattice import MAX_MONOTONE_INPUTS
from deepwarp.predictive.fitted import features_of

_INPUT_WARPS = {name: name for name in ("auto", "none", "log", "rank")}
_DIRECTIONS = {"increasing": 1, "decreasing": -1}
# A dilution series has between this many doses above 0, which span at least this ratio.
_MIN_DOSES, _MAX_DOSES, _MIN_RATIO = 4, 24, 8.0


def input_layout(
    given: object, encoding: Encoding, scaling: Scaling, x: Floats
) -> tuple[tuple[InputFlow, ...], InputLayout]:
    """Return the flows that `input_warp` asks for, and what is left to the search."""
    warps, origin, start = np.full(x.shape[1], "none"), scaling.apply(np.zeros(x.shape[1])), 0
    embeddings, flows = list[InputFlow](), list[InputFlow]()
    columns = zip(encoding.columns, encoding.labels(), _input_warps(given, encoding), strict=True)
    for column, labels, warp in columns:
        if type(column) is Numeric:
            warps[start] = warp
        elif isinstance(column, Categorical) and column.has_number:
            inputs, shape = (
                start + np.arange(len(labels)),
                (len(column.levels), column.n_indicators),
            )
            number = float(origin[inputs[-1]]), float(1 / scaling.scale[inputs[-1]])
            embeddings.append(LevelEmbedding.of(inputs, *number, shape))
        start += len(labels)
    if len(logged := np.flatnonzero(warps == "log")):
        flows.append(LogWarp.of(scaling.apply(x), logged, origin))
    if len(ranked := np.flatnonzero(warps == "rank")):
        flows.append(RankWarp.of(scaling.apply(x), ranked))
    layout = InputLayout(features_of(encoding, scaling), origin, warps == "auto", tuple(embeddings))
    if doses := [j for j in np.flatnonzero(layout.may_warp) if _is_dilution_series(x[:, j])]:
        layout = layout._replace(dilutions=LogWarp.of(scaling.apply(x), np.array(doses), origin))
    return tuple(flows), layout


def _input_warps(given: object, encoding: Encoding) -> list[str]:
    names = encoding.names
    if not isinstance(given, Mapping):
        return [look_up(str(given), _INPUT_WARPS, "input_warp")] * len(names)
    positions = {str(j): j for j in range(len(names))} | {name: j for j, name in enumerate(names)}
    warps = ["auto"] * len(names)
    for key, warp in given.items():
        if (j := positions.get(str(key))) is None:
            raise ValueError(
                f"input_warp names {key!r}, which is no column. Name one of {list(names[:20])}, or "
                "give its position from 0."
            )
        warps[j] = look_up(str(warp), _INPUT_WARPS, "input_warp")
        if warps[j] in ("log", "rank") and type(encoding.columns[j]) is not Numeric:
            raise ValueError(
                f"input_warp takes columns of numbers, and {names[j]!r} is read as "
                f"{encoding.columns[j]}. Leave it out."
            )
    return warps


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
