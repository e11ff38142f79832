"""The mean and its uncertainty over two inputs."""

from collections.abc import Mapping

import numpy as np

from deepwarp.analysis import maps
from deepwarp.analysis.effects import at
from deepwarp.arrays import Floats
from deepwarp.predictive.distribution import mean_and_std
from deepwarp.predictive.fitted import Fitted
from deepwarp.report.bins import binned, counted
from deepwarp.report.page import canvas, picture
from deepwarp.report.style import INK, label, short

_CELLS_A_ROW, _COARSEST, _FINEST = 4, 40, 120  # the last two are along a side
_AREA = 9.0  # of the fullest bin's dot, in square points
_FLATTEST = 0.15  # height over width, beyond which a true scale would leave only a strip


def mapped(
    fitted: Fitted, values: Floats, importance: Mapping[str, float], output: int, target: str
) -> dict[str, object] | None:
    """None unless two inputs are coordinates or dominate. `values` are the training rows."""
    encoding = fitted.encoding
    place = maps.coordinates(encoding)
    if (pair := place or maps.dominant(encoding, importance)) is None:
        return None
    count = int(np.clip(np.sqrt(_CELLS_A_ROW * len(values)), _COARSEST, _FINEST))
    rows = maps.grid(fitted, pair, count, np.arange(count**2))
    across, up = (rows[:, j].reshape(count, count) for j in pair)
    aspect = maps.aspect(encoding, pair)
    shape = aspect * np.ptp(up) / np.ptp(across)
    to_scale = place is not None and _FLATTEST < shape < 1 / _FLATTEST
    wide = to_scale and shape < 0.5
    size = (
        (8.0, 1.0 + 6.4 * shape)
        if wide
        else (4.6, min(1.0 + 3.1 * shape, 5.5) if to_scale else 3.9)
    )
    axes, names = canvas(2, size, across=1 if wide else 2), [encoding.names[j] for j in pair]
    fields = mean_and_std(at(fitted, rows, noise=False, output=output))
    titles = f"Expected {short(target, 26)}", "Its standard deviation"
    for ax, field, title, colours in zip(axes, fields, titles, ("viridis", "Oranges"), strict=True):
        mesh = ax.pcolormesh(
            across,
            up,
            field.reshape(count, count),
            cmap=colours,
            shading="gouraud",
            rasterized=True,
        )
        ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.02 if wide else 0.04, 1)))
        ax.set_aspect(aspect if to_scale else "auto")
        ax.ticklabel_format(useOffset=False, scilimits=(-5, 8))
        ax.locator_params(nbins=4)
        label(ax, short(names[0]), short(names[1]), title)
    places = values[:, list(pair)]
    x, y, counts = counted(*(binned(along)[~np.isnan(places).any(axis=1)] for along in places.T))
    axes[1].scatter(x, y, np.fmax(_AREA * counts / counts.max(initial=1), 1), INK, alpha=0.6, lw=0)
    return {"picture": picture(axes), "names": names, "holds": len(encoding.used) > 2}
