"""GeoTIFF files and coordinate systems, through the optional rasterio."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.data.files.paths import write_atomically

DEGREES = "EPSG:4326"


def require_gis(purpose: str) -> ModuleType:
    try:
        import_module("rasterio.warp")
    except ImportError:
        raise ValueError(
            f"To {purpose}, install the GIS extra. In your clone of deepwarp, run: "
            "pip install '.[gis]'"
        ) from None
    return import_module("rasterio")


def is_in_degrees(crs: str) -> bool:
    rasterio = require_gis("use a coordinate system")
    try:
        with rasterio.Env():
            return bool(rasterio.CRS.from_user_input(crs).is_geographic)
    except ValueError:
        raise ValueError(
            f"{crs[:60]!r} is no known coordinate system. Give one like EPSG:28992."
        ) from None


def reprojected(points: Floats, source: object, target: object) -> Floats:
    warp = require_gis("convert between coordinate systems").warp
    return np.transpose(warp.transform(source, target, *points.T))


def crs_of(path: Path) -> str | None:
    with require_gis(f"read {path}").open(_local(path), driver="GTiff") as raster:
        return raster.crs.to_string() if raster.crs else None


def sample_raster(path: Path, points: Floats, crs: str | None) -> Floats:
    """Return the first band in the pixel of each point, and NaN where the raster has no value."""
    rasterio, values = require_gis(f"read {path}"), np.full(len(points), np.nan)
    with rasterio.open(_local(path), driver="GTiff") as raster:
        points = reprojected(points, crs, raster.crs) if crs and raster.crs else points
        columns, rows = np.floor(~raster.transform * tuple(points.T))
        inside = (columns >= 0) & (columns < raster.width) & (rows >= 0) & (rows < raster.height)
        for row in np.unique(rows[inside]).astype(int):  # A raster may not fit in memory.
            line = raster.read(1, window=((row, row + 1), (0, raster.width)), masked=True)
            own = inside & (rows == row)
            values[own] = line[0].astype(np.float64).filled(np.nan)[columns[own].astype(int)]
        return values * raster.scales[0] + raster.offsets[0]


def write_geotiff(
    path: Path, bands: Mapping[str, Floats], across: Floats, up: Floats, crs: str | None
) -> None:
    """Each band is (up, across), and each grid point is the centre of a pixel."""
    rasterio, width, height = require_gis(f"write {path}"), across[1] - across[0], up[1] - up[0]
    transform = rasterio.Affine(width, 0, across[0] - width / 2, 0, -height, up[-1] + height / 2)
    shape = {"width": len(across), "height": len(up), "count": len(bands), "dtype": "float32"}
    with rasterio.MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            crs=crs,
            transform=transform,
            nodata=np.nan,
            compress="deflate",
            interleave="band",
            **shape,
        ) as raster:
            for number, (name, band) in enumerate(bands.items(), 1):
                raster.write(band[::-1], number)
                raster.set_band_description(number, name)
        write_atomically(path, memory.read())


def _local(path: Path) -> Path:
    """GDAL would take some names for addresses, so only a file that opens is passed on."""
    with path.open("rb") as file:
        if file.read(2) not in (b"II", b"MM"):
            raise ValueError(f"{path} is no GeoTIFF. Export it as one from a GIS.")
    return path.resolve()
