"""From a survey's file to a map."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import rasterio
from rasterio.warp import transform

from deepwarp import DeepGPRegressor, load
from deepwarp.analysis import maps
from deepwarp.analysis.splits import by_blocks
from deepwarp.cli.main import main
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.names import named_coordinates
from deepwarp.estimators.trained import fitted_of


def run(*words):
    with pytest.raises(SystemExit) as exit:
        main(list(map(str, words)))
    return exit.value.code or 0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("maps"), np.random.default_rng(0)
    east, north = rng.uniform(size=(2, 120))
    table = pd.DataFrame({"north": 5e6 + 1e3 * north, "soil": rng.choice(["clay", "=sand"], 120)})
    table = table.assign(east=6e5 + 2e3 * east, zinc=rng.normal(np.sin(4 * east) + north, 0.1))
    table.to_csv(folder / "t.csv", index=False)
    table.assign(height=10 * east**2).to_csv(folder / "hills.csv", index=False)
    options = ["--target", "zinc", "--holdout", "0", "--effort", "fast"]
    assert not run("fit", folder / "hills.csv", "-o", folder / "hills.dw", *options)
    options = ["--holdout", "0.3", "--effort", "fast", "--report", folder / "r.html"]
    assert not run("fit", folder / "t.csv", "--target", "zinc", "-o", folder / "m.dw", *options)
    return folder


def test_the_report_scores_by_blocks_and_has_a_map(folder):
    page = (folder / "r.html").read_text()
    assert "each predicted from other blocks" in page and "places between known ones" in page
    assert "The expected zinc over east and north, with the other inputs" in page


def test_a_grid_spans_the_training_range_and_reads_back_as_a_table(folder):
    assert not run("predict", folder / "m.dw", "--grid", "East,north:5", "-o", folder / "g.csv")
    grid, table = pd.read_csv(folder / "g.csv"), pd.read_csv(folder / "t.csv")
    assert list(grid)[:4] == ["east", "north", "soil", "mean"] and grid.flag.isna().all()
    for name in "east", "north":
        along = np.linspace(table[name].min(), table[name].max(), 5)
        np.testing.assert_allclose(np.unique(grid[name]), along)
    np.testing.assert_allclose(grid["mean"], load(folder / "m.dw").predict(folder / "g.csv"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Give either a TABLE"),
        ("--ahead 2 --grid east,north", "Give either a TABLE"),
        ("--ahead 2", "needs a model of a series"),
        ("--ahead 2000000", "at most 1,000,000"),
        ("t.csv --crs EPSG:4326", "need --grid"),
        ("--grid east,north --crs EPSG:4326", "is in degrees"),
        ("--grid east,north --crs Dutch", "no known coordinate system"),
        ("--grid east,north --within t.csv", "not valid GeoJSON"),
        ("--grid east,north --raster soil=t.csv", "is no GeoTIFF"),
        ("--grid east", "Name two different columns"),
        ("--grid east,east", "Name two different columns"),
        ("--grid east,nort", "Did you mean 'north'"),
        ("--grid east,soil", "needs numbers or dates"),
        ("--grid east,north:1", "from 2 to 3000"),
        ("--grid east,north:100000", "from 2 to 3000"),
    ],
)
def test_a_mistake_in_a_grid_is_named(folder, capsys, monkeypatch, words, message):
    monkeypatch.chdir(folder)
    assert run("predict", folder / "m.dw", *words.split(), "-o", folder / "no.csv")
    assert message in capsys.readouterr().err and not (folder / "no.csv").exists()


def test_blocks_are_held_out_whole():
    places = np.random.default_rng(0).uniform(size=(2000, 2))
    places[:2] = [[0, 0], [1, 1]]
    ((train, test),) = by_blocks(places, None, 0, "x and y").folds
    squares = np.minimum(10 * places, 9).astype(int) @ [1, 10]
    assert len(set(squares[test])) == 20 and not set(squares[test]) & set(squares[train])


def encoding(*names):
    return Encoding.of_numbers(names)


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        (("Latitude", "depth", "Longitude"), (2, 0)),
        (("site_x", "site_y", "z"), (0, 1)),
        (("utmEasting (m)", "utmNorthing (m)"), (0, 1)),
        (("latency", "longest", "year"), None),
        (("x", "depth"), None),
    ],
)
def test_coordinates_are_known_by_their_names(names, wanted):
    assert named_coordinates(names) == tuple(names[j] for j in wanted or ())


@pytest.mark.parametrize(
    ("costs", "wanted"), [((5, 0.5, 3), (0, 2)), ((5, 4, 3), None), ((5, 0, 0.1), None)]
)
def test_two_inputs_dominate_if_they_leave_little_to_the_others(costs, wanted):
    assert maps.dominant(encoding(*"abc"), dict(zip("abc", costs, strict=True))) == wanted


def predicted(folder, words, model="hills.dw"):
    assert not run("predict", folder / model, *words, "-o", folder / "out.csv")
    return pd.read_csv(folder / "out.csv")


def test_a_geotiff_holds_the_table_of_the_same_grid_where_it_belongs(folder):
    words = ["--grid", "north,east:12", "--above", "1", "--samples", "2"]
    assert not run(
        "predict", folder / "m.dw", *words, "--crs", "EPSG:32632", "-o", folder / "m.tif"
    )
    table = predicted(folder, words, "m.dw")
    with rasterio.open(folder / "m.tif") as raster:
        assert raster.crs.to_epsg() == 32632 and np.isnan(raster.nodata)
        names = list(raster.descriptions)
        pixels = list(raster.sample(table[["east", "north"]].to_numpy()))
    assert names == ["mean", "std", "lower", "upper", "p_above_1", "sample_1", "sample_2"]
    np.testing.assert_allclose(pixels, table[names], atol=1e-5)


def test_a_geotiff_says_what_it_lacks(folder, capsys, monkeypatch):
    words = "predict", folder / "m.dw", "--grid", "east,north:4", "-o", folder / "no.tif"
    assert run(*words) and "--crs EPSG" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "rasterio.warp", None)
    assert run(*words) and "pip install '.[gis]'" in capsys.readouterr().err


def square(west, south, side):
    return [
        [west + side * a, south + side * b] for a, b in ((0, 0), (1, 0), (1, 1), (0, 1), (0, 0))
    ]


@pytest.mark.parametrize("in_degrees", [False, True])
def test_a_grid_keeps_inside_an_outline_and_out_of_its_hole(folder, capsys, in_degrees):
    rings = [square(600_200, 5_000_100, 800), square(600_400, 5_000_300, 400)]
    if in_degrees:
        rings = [
            np.transpose(transform(32632, 4326, *np.transpose(ring))).tolist() for ring in rings
        ]
    feature = {"type": "Feature", "geometry": {"type": "MultiPolygon", "coordinates": [rings]}}
    text = json.dumps({"type": "FeatureCollection", "features": [feature]})
    (folder / "o.geojson").write_text(text, "utf-8-sig")
    words = ["--grid", "east,north:40", "--within", folder / "o.geojson"]
    grid = predicted(folder, [*words, "--crs", "EPSG:32632"])
    distance = np.abs(grid[["east", "north"]] - [600_600, 5_000_500]).max(axis=1)
    assert 199 < distance.min() < 220 and 370 < distance.max() < 401 and len(grid) > 1000
    if in_degrees:
        assert run("predict", folder / "m.dw", *words, "-o", folder / "no.csv")
        assert "lies outside the survey" in capsys.readouterr().err


def test_surfaces_have_no_noise(folder):
    outline = {"type": "Polygon", "coordinates": [square(600_500, 5_000_500, 0.05)]}
    (folder / "tiny.geojson").write_text(json.dumps(outline))
    words = ["--grid", "east,north:5", "--within", folder / "tiny.geojson", "--samples", "9"]
    draws = predicted(folder, words, "m.dw").filter(like="sample_")
    assert draws.std().max() < 0.1 * draws.iloc[0].std()


def test_other_inputs_come_from_the_survey_a_table_or_a_raster(folder, capsys):
    grid = predicted(folder, words := ["--grid", "east,north:9"])
    np.testing.assert_allclose(grid.height, 10 * ((grid.east - 6e5) / 2e3) ** 2, atol=2)
    said = capsys.readouterr().err
    assert "training rows: height." in said and "Held at typical values: soil=" in said
    grid.assign(height=grid.north % 7)[["north", "east", "height"]].to_csv(
        folder / "p.csv", index=False
    )
    np.testing.assert_allclose(
        predicted(folder, [folder / "p.csv", *words]).height, grid.north % 7, atol=1e-4
    )
    place = {"transform": rasterio.Affine(1000, 0, 6e5, 0, -1000, 5_001_000), "crs": "EPSG:32632"}
    with rasterio.open(
        folder / "h.tif", "w", "GTiff", 2, 1, 1, dtype="int16", nodata=-1, **place
    ) as raster:
        raster.write(np.array([[[3, -1]]], np.int16))
    found = predicted(folder, [*words, "--raster", f"height={folder / 'h.tif'}"])
    is_west = found.east < 601_000
    assert set(found.height[is_west]) == {3} and set(found.flag[~is_west]) == {"missing: height"}


def test_a_grid_fills_a_hole_crosses_the_date_line_and_leaves_far_corners_out():
    radius, angle = np.random.default_rng(0).uniform([3, 0], [4, 2 * np.pi], (200, 2)).T
    ring = pd.DataFrame({"lon": radius * np.cos(angle) % 360 - 180, "lat": radius * np.sin(angle)})
    fitted = fitted_of(DeepGPRegressor(max_iter=1, n_members=0).fit(ring, np.sin(angle)))
    grid = maps.Grid.of(fitted, (0, 1), 30)
    assert np.ptp(grid.across) < 8 and np.abs(grid.rows(fitted, np.arange(900))).max() <= 180
    distance = np.hypot(*(grid.points(np.arange(900)) - [180, 0]).T)
    kept = maps.neighbourhood(fitted, grid)
    assert kept[distance < 3.7].all() and not kept[distance > 4.6].any()
