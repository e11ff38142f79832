"""Maps of the prediction and of its uncertainty."""

from collections.abc import Mapping

import numpy as np

from deepwarp.analysis import maps
from deepwarp.analysis.effects import predict_at
from deepwarp.arrays import Floats
from deepwarp.predictive.distribution import mean_and_std
from deepwarp.predictive.fitted import Fitted
from deepwarp.report.diagnostics import bin_centres, count_points
from deepwarp.report.page import canvas, picture
from deepwarp.report.style import INK, label, shorten

_CELLS_A_ROW, _COARSEST, _FINEST = 4, 40, 120  # The last two are cells along a side.
_COARSEST_SURVEY = 80  # The edge of a survey needs smaller cells than a smooth surface does.
_AREA = 9.0  # of the fullest bin's dot, in square points
_FLATTEST = 0.15  # height over width, beyond which a true scale would leave only a strip


def draw_maps(
    fitted: Fitted, values: Floats, importance: Mapping[str, float], output: int, target: str
) -> dict[str, object] | None:
    """Map the mean and its std over two inputs, if they are coordinates or dominate the rest."""
    encoding = fitted.encoding
    place = maps.coordinates(encoding)
    if (pair := place or maps.dominant(encoding, importance)) is None:
        return None
    coarsest = _COARSEST_SURVEY if place else _COARSEST
    count = int(np.clip(np.sqrt(_CELLS_A_ROW * len(values)), coarsest, _FINEST))
    grid = maps.Grid.of(fitted, pair, count)
    cells, surveyed = (
        np.flatnonzero(maps.neighbourhood(fitted, grid)),
        maps.surveyed_inputs(fitted, grid),
    )
    rows = grid.rows(fitted, cells)
    for j, interpolation in surveyed.items():
        rows[:, j] = interpolation.at(grid.on_ground(grid.points(cells)))
    shape = grid.aspect * np.ptp(grid.up) / np.ptp(grid.across)
    to_scale = place is not None and _FLATTEST < shape < 1 / _FLATTEST
    wide = to_scale and shape < 0.5
    size = (4.6, min(1.0 + 3.1 * shape, 5.5) if to_scale else 3.9)
    axes = canvas(2, (8.0, 1.0 + 6.4 * shape), across=1) if wide else canvas(2, size, across=2)
    names = [encoding.names[j] for j in pair]
    fields = mean_and_std(predict_at(fitted, rows, noise=False, output=output))
    titles = f"Expected {shorten(target, 26)}", "Its standard deviation"
    for ax, field, title, colours in zip(axes, fields, titles, ("viridis", "Oranges"), strict=True):
        image = np.full((count, count), np.nan)
        image.flat[cells] = field
        mesh = ax.pcolormesh(
            grid.across,
            grid.up,
            image,
            cmap=colours,
            shading="nearest" if place else "gouraud",
            rasterized=True,
        )
        ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.02 if wide else 0.04, 1)))
        ax.set_aspect(grid.aspect if to_scale else "auto")
        ax.ticklabel_format(useOffset=False, scilimits=(-5, 8))
        ax.locator_params(nbins=4)
        label(ax, shorten(names[0]), shorten(names[1]), title)
    places = grid.aligned(values[:, pair])
    x, y, counts = count_points(
        *(bin_centres(along)[~np.isnan(places).any(axis=1)] for along in places.T)
    )
    axes[1].scatter(x, y, np.fmax(_AREA * counts / counts.max(initial=1), 1), INK, alpha=0.6, lw=0)
    return {
        "picture": picture(axes),
        "names": names,
        "interpolated": [encoding.names[j] for j in surveyed],
        "holds": len(encoding.used) > 2 + len(surveyed),
    }
