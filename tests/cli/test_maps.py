"""From a survey's file to a map."""

import numpy as np
import pandas as pd
import pytest

from deepwarp import load
from deepwarp.analysis import maps
from deepwarp.analysis.splits import by_blocks
from deepwarp.cli.main import main
from deepwarp.data.columns.encoding import Encoding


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
    options = ["--split", "blocks:east,north", "--report", folder / "r.html"]
    assert not run("fit", folder / "t.csv", "--target", "zinc", "-o", folder / "m.dw", *options)
    return folder


def test_the_report_scores_by_blocks_and_has_a_map(folder):
    page = (folder / "r.html").read_text()
    assert "each predicted from other blocks" in page
    assert "The expected zinc over east and north, with the other inputs" in page


def test_a_grid_spans_the_training_range_and_reads_back_as_a_table(folder):
    assert not run("predict", folder / "m.dw", "--grid", "East,north:5", "-o", folder / "g.csv")
    grid, table = pd.read_csv(folder / "g.csv"), pd.read_csv(folder / "t.csv")
    assert list(grid)[:4] == ["east", "north", "soil", "mean"] and grid.flag.isna().all()
    across, up = (np.linspace(table[n].min(), table[n].max(), 5) for n in ("east", "north"))
    np.testing.assert_allclose([grid.east, grid.north], [np.tile(across, 5), up.repeat(5)])
    np.testing.assert_allclose(grid["mean"], load(folder / "m.dw").predict(folder / "g.csv"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Give either a TABLE"),
        ("t.csv --grid east,north", "Give either a TABLE"),
        ("--grid east", "Name two different columns"),
        ("--grid east,east", "Name two different columns"),
        ("--grid east,nort", "Did you mean 'north'"),
        ("--grid east,soil", "needs numbers or dates"),
        ("--grid east,north:1", "from 2 to 3000"),
        ("--grid east,north:100000", "from 2 to 3000"),
    ],
)
def test_a_mistake_in_a_grid_is_named(folder, capsys, words, message):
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
    assert maps.coordinates(encoding(*names)) == wanted


@pytest.mark.parametrize(
    ("costs", "wanted"), [((5, 0.5, 3), (0, 2)), ((5, 4, 3), None), ((5, 0, 0.1), None)]
)
def test_two_inputs_dominate_if_they_leave_little_to_the_others(costs, wanted):
    assert maps.dominant(encoding(*"abc"), dict(zip("abc", costs, strict=True))) == wanted
