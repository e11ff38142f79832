"""The rows of `deepwarp predict --grid`, and the GeoTIFF that holds their predictions."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis import maps
from deepwarp.analysis.mixtures import Mixture
from deepwarp.analysis.space.inputs import as_cells
from deepwarp.arguments import normalise_name
from deepwarp.arrays import Floats, Ints
from deepwarp.cli.models import Query, batch_slices
from deepwarp.cli.options import GridOptions, parse_assignments, two_columns
from deepwarp.cli.terminal import say
from deepwarp.data.columns.encoding import EncodedRows, Encoding
from deepwarp.data.columns.kinds import Categorical, Datetime, Ignored, Numeric
from deepwarp.data.files import rasters
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.outlines import Outline
from deepwarp.data.files.reader import read_table
from deepwarp.data.files.tables import Table
from deepwarp.estimators.trained import Trained, fitted_of, model_read_options
from deepwarp.exceptions import warn_of_unused
from deepwarp.predictive.fitted import Fitted

_SIDE, _MAX_SIDE = 100, 3000
_LISTED = 8


class Map(NamedTuple):
    fitted: Fitted
    grid: maps.Grid
    cells: Ints  # Only these points of the grid are predicted.
    inputs: dict[int, Floats]  # Each other input that is not held constant has a value at each.
    crs: str | None

    def query(self) -> Query:
        encoding = self.fitted.encoding
        pair = [encoding.names[j] for j in self.grid.columns]

        def batches(size: int) -> Iterator[tuple[pd.DataFrame, EncodedRows]]:
            for batch in batch_slices(len(self.cells), size):
                values = self.grid.rows(self.fitted, self.cells[batch])
                for j, column in self.inputs.items():
                    values[:, j] = column[batch]
                cells = as_cells(encoding, values).drop(columns=[*encoding.roles.groups])
                yield cells[[*pair, *cells.columns.drop(pair)]], EncodedRows.of(values)

        return Query(len(self.cells), batches)

    def write(self, path: Path, frames: Iterable[pd.DataFrame]) -> None:
        """Write a band for each column of numbers that the prediction has added."""
        bands, start, encoding = dict[str, Floats](), 0, self.fitted.encoding
        for frame in frames:
            added = frame.iloc[:, len(encoding.used) - len(encoding.roles.groups) :]
            for name, values in added.select_dtypes("number").items():
                if name not in bands:
                    bands[name] = np.full(self.grid.size, np.nan, np.float32)
                bands[name][self.cells[start : start + len(frame)]] = values
            start += len(frame)
        bands = {name: band.reshape(len(self.grid.up), -1) for name, band in bands.items()}
        rasters.write_geotiff(path, bands, self.grid.across, self.grid.up, self.crs)


def plan_map(
    model: Trained,
    options: GridOptions,
    table: Path | None,
    read_options: ReadOptions,
    *,
    is_raster: bool,
) -> Map:
    """Read all that the options name, and say where the other inputs come from."""
    fitted, encoding = fitted_of(model), fitted_of(model).encoding
    columns, count = _parse_grid(encoding, options.grid or "")
    if table is None and read_options != ReadOptions():
        warn_of_unused("An option for reading a table", "--grid reads none")
    given = parse_assignments("--raster", options.raster, "elevation=dem.tif")
    paths = {encoding.position(name, "--raster"): Path(path) for name, path in given.items()}
    crs = _coordinate_system(encoding, columns, options.crs, paths.values(), is_raster=is_raster)
    if options.crs and not (is_raster or paths or options.within):
        warn_of_unused("--crs", "a table holds no coordinate system")
    outline = options.within and _read_outline(options.within, fitted, columns, crs)
    grid = maps.Grid.of(fitted, columns, count, outline.points if outline else None)
    if is_raster and not (np.ptp(grid.across) and np.ptp(grid.up)):
        raise ValueError("The training rows lie on a line, so they cover no area. Give --within.")
    if outline:
        aligned = outline._replace(
            polygons=[[*map(grid.aligned, rings)] for rings in outline.polygons]
        )
        is_wrapped = np.ptp(grid.across) < np.ptp(outline.points[:, 0])
        inside = (aligned if is_wrapped else outline).contains(grid.points(np.arange(grid.size)))
    else:
        inside = maps.neighbourhood(fitted, grid)
    if not len(cells := np.flatnonzero(inside)):
        raise ValueError(f"None of the {count} by {count} points lies in the area. Ask for more.")

    points, sources = grid.points(cells), dict[int, tuple[str, Callable[[], Floats]]]()
    surveys = {"Interpolated from the training rows": maps.surveyed_inputs(fitted, grid)}
    if table is not None:
        known = read_table(table, model_read_options(model, read_options, encoding))
        surveys[f"Interpolated from {table}"] = _table_inputs(encoding, grid, known)
    for source, found in surveys.items():
        sources |= {
            j: (source, partial(own.at, grid.on_ground(points))) for j, own in found.items()
        }
    for j, path in paths.items():
        sources[j] = (
            "Read from rasters",
            partial(_raster_input, encoding, grid, j, path, points, crs),
        )
    inputs = {j: values() for j, (_, values) in sources.items()}
    _say_sources(fitted, grid, {j: source for j, (source, _) in sources.items()})
    return Map(fitted, grid, cells, inputs, crs)


def _parse_grid(encoding: Encoding, text: str) -> tuple[tuple[int, int], int]:
    """Parse X,Y or X,Y:N. A model's coordinates are taken east first, in whichever order."""
    names, _, side = text.rpartition(":")
    if not (names and side.strip().lstrip("-").isdecimal()):
        names, side = text, str(_SIDE)
    if not 2 <= (count := int(side)) <= _MAX_SIDE:
        raise ValueError(f"--grid takes from 2 to {_MAX_SIDE} points a side; got {count}.")
    inputs = pd.DataFrame(columns=[encoding.names[j] for j in encoding.used])
    pair = two_columns(Table("The model", inputs), names, "--grid X,Y or --grid X,Y:200")
    across, up = map(
        encoding.names.index, encoding.coordinates if {*pair} == {*encoding.coordinates} else pair
    )
    for j in across, up:
        if not isinstance(column := encoding.columns[j], Numeric | Datetime):
            raise ValueError(
                f"--grid needs numbers or dates, but {encoding.names[j]!r} holds {column}."
            )
    if encoding.gaps is None:
        raise ValueError("This model does not know its inputs' range. Fit it again.")
    return (across, up), count


def _coordinate_system(
    encoding: Encoding,
    columns: tuple[int, int],
    given: str | None,
    paths: Iterable[Path],
    *,
    is_raster: bool,
) -> str | None:
    """Take the one that is given, or else degrees by the columns' names, or else a raster's."""
    is_geographic = maps.is_map(encoding, columns) and encoding.is_geographic
    fits_degrees = np.all(np.abs([encoding.low, encoding.high])[:, columns] <= (360, 90))
    if given is not None and given.lower() == "none":
        return None
    if given is None:
        of_rasters = (
            crs for crs in map(rasters.crs_of, paths) if crs and not rasters.is_in_degrees(crs)
        )
        crs = rasters.DEGREES if is_geographic else next(of_rasters, None)
        if crs is None and is_raster:
            raise ValueError(
                "A GeoTIFF needs the coordinates' system. Give it, as in --crs EPSG:28992, or give "
                "--crs none for local coordinates."
            )
        return crs
    if is_geographic and not rasters.is_in_degrees(given):
        raise ValueError(f"The coordinates are degrees, and {given} is projected. Leave --crs out.")
    if rasters.is_in_degrees(given) and not fits_degrees:
        raise ValueError(
            f"{given} is in degrees, and the coordinates are not. Give their own system."
        )
    return given


def _read_outline(path: Path, fitted: Fitted, columns: tuple[int, int], crs: str | None) -> Outline:
    """Convert it to the survey's coordinates, if it lies elsewhere and both systems are known."""
    outline, ends = (
        Outline.read(path),
        np.array([fitted.encoding.low, fitted.encoding.high])[:, columns],
    )

    def overlaps(points: Floats) -> bool:
        turns = (-360, 0, 360) if crs == rasters.DEGREES else (0,)
        shifted = (points + np.array([turn, 0]) for turn in turns)
        return any(np.all((a.min(axis=0) <= ends[1]) & (a.max(axis=0) >= ends[0])) for a in shifted)

    is_placed = outline.crs is not None or np.all(np.abs(outline.points) <= (360, 90))
    if crs is not None and is_placed and not overlaps(outline.points):
        convert = partial(rasters.reprojected, source=outline.crs or rasters.DEGREES, target=crs)
        outline = Outline([[*map(convert, rings)] for rings in outline.polygons])
    if not overlaps(outline.points):
        raise ValueError(
            f"{path} lies outside the survey. If it is in another coordinate system, give the "
            "survey's own with --crs."
        )
    return outline


def _table_inputs(
    encoding: Encoding, grid: maps.Grid, table: Table
) -> dict[int, maps.Interpolation]:
    values, present = (
        np.full((table.n_rows, len(encoding.names)), np.nan),
        {*map(normalise_name, table.columns)},
    )
    for j, (name, column) in enumerate(zip(encoding.names, encoding.columns, strict=True)):
        if not isinstance(column, Ignored) and (
            j in grid.columns or normalise_name(name) in present
        ):
            values[:, j] = column.read(table, table.find(name, encoding.names))[0]
    if not (found := maps.interpolations(encoding, grid, values)):
        raise ValueError(
            f"With --grid, {table.source} gives other inputs at some places, but it has "
            "none of them. To predict its own rows, leave --grid out."
        )
    return found


def _raster_input(
    encoding: Encoding, grid: maps.Grid, j: int, path: Path, points: Floats, crs: str | None
) -> Floats:
    """A raster's numbers are the names of a category's levels."""
    name, column = encoding.names[j], encoding.columns[j]
    if j in grid.columns or isinstance(column, Ignored | Datetime) or encoding.is_id[j]:
        raise ValueError(f"--raster gives one of the model's other inputs, and {name!r} is none.")
    values = rasters.sample_raster(path, points, crs)
    if isinstance(column, Categorical):
        values = column.read(Table(str(path), pd.DataFrame({name: values})), name)[0]
    if np.isnan(values).all():
        raise ValueError(f"{path} has no value of {name!r} in the area. Check the file, and --crs.")
    return values


def _say_sources(fitted: Fitted, grid: maps.Grid, sources: dict[int, str]) -> None:
    encoding, by_source = fitted.encoding, dict[str, list[str]]()
    mixture = Mixture.find(encoding, fitted.representative_rows)
    typical = as_cells(encoding, grid.rows(fitted, np.arange(1))).iloc[0]
    for j in (j for j in encoding.used if j not in grid.columns and not encoding.is_id[j]):
        name = encoding.names[j]
        if mixture is not None and j in mixture.columns:
            sources = {j: f"Scaled to keep the mixture at {mixture.total:.6g}"} | sources
        text = name if j in sources else f"{name}={typical[name]}"
        by_source.setdefault(sources.get(j, "Held at typical values"), []).append(text)
    for source, texts in by_source.items():
        say(
            f"{source}: {', '.join(texts[:_LISTED])}{', ...' * (len(texts) > _LISTED)}.", aside=True
        )
