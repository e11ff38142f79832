"""What the times and places of the rows say about the scales on which f can be seen to vary."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from deepwarp.arrays import Floats, evenly_spaced
from deepwarp.core.flows.inputs import warp_features, warp_inputs
from deepwarp.core.kernels import Feature
from deepwarp.core.kernels.base import Axis
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Datetime
from deepwarp.data.scaling import Scaling
from deepwarp.inference.base import Axes, InputLayout, Timeline

_PROBES = 2048  # The spacing is measured at this many places.
_MIN_MONTHS = 3  # Fewer cannot tell a day of the month from chance.


def axes_of(encoding: Encoding, scaling: Scaling, layout: InputLayout, x: Floats) -> Axes:
    """`x` holds the scaled inputs."""
    axes = Axes()
    if encoding.time is not None:
        j, column = (
            encoding.first_feature(encoding.time),
            encoding.columns[encoding.names.index(encoding.time)],
        )
        times, unit = np.unique(x[:, j]), float(scaling.scale[j])
        time = Timeline(float(np.median(np.diff(times))) if len(times) > 1 else 1.0)
        if isinstance(column, Datetime):
            is_daily = time.step * unit < 3.5 and np.ptp(times) * unit > 30 * _MIN_MONTHS
            time = time._replace(
                periods=tuple(period / unit for period in column.periods),
                calendars=("day of the month",) if is_daily else (),
                origin=float(scaling.centre[j]),
            )
        axes = axes._replace(time=time)
    if encoding.coordinates:
        features = warp_features(layout.flows, layout.features)
        points = np.unique(places(features, warp_inputs(layout.flows, x)), axis=0)
        distances = KDTree(points).query(points[evenly_spaced(len(points), _PROBES)], [2])[0]
        axes = axes._replace(spacing=float(np.clip(np.median(distances), 1e-4, 1)))
    return axes


def along(features: Sequence[Feature], *axes: Axis) -> list[int]:
    """Return the inputs of these axes, in this order."""
    return [j for axis in axes for j, feature in enumerate(features) if feature.axis == axis]


def place_units(features: Sequence[Feature]) -> Floats:
    """Return the factors that give the scaled coordinates one unit, and a spread of 1."""
    units = np.array([features[j].unit for j in along(features, "east", "north")])
    return units / np.sqrt(np.mean(units**2))


def places(features: Sequence[Feature], x: Floats) -> Floats:
    return x[:, along(features, "east", "north")] * place_units(features)
