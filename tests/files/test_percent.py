"""% is a unit like any other."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from commands import run
from helpers import small, wave

from deepwarp import DeepGPRegressor, load, suggest
from deepwarp.data.columns.encoding import infer_encoding
from deepwarp.data.files.writing import write_table
from deepwarp.data.validation import as_table
from deepwarp.persistence.archive import read_archive, write_archive

SHARES = np.arange(10, 95, 5)
SIGNED = [f"{share}%" for share in SHARES]


def table(cells):
    return as_table(pd.DataFrame({"share": cells}), "X", ())


@pytest.mark.parametrize("learned", [SIGNED, SHARES], ids=["with the sign", "without"])
@pytest.mark.parametrize("cells", [["50%", "7 %"], ["50", "7"], [50, 7], ["50%", 7]], ids=str)
def test_a_number_is_the_same_with_the_sign_or_without(learned, cells):
    assert list(infer_encoding(table(learned)).read(table(cells)).values[:, 0]) == [50, 7]


@pytest.mark.parametrize(("learned", "cell"), [(SHARES / 100, "50%"), (SIGNED, "$50")])
def test_what_may_be_in_another_unit_is_refused(learned, cell):
    with pytest.raises(ValueError, match="but the model learned this column in"):
        infer_encoding(table(learned)).read(table([cell]))


def test_a_long_file_of_small_percentages_is_read_to_its_end(tmp_path, short_blocks):
    share = np.random.default_rng(0).uniform(0.1, 0.9, 900).round(2)
    frame = pd.DataFrame({"share": [f"{own}%" for own in share], "y": np.sin(9 * share)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    model = DeepGPRegressor(effort="fast", n_members=0).fit(tmp_path / "t.csv", "y")
    assert model.score(pd.DataFrame({"share": share}), frame.y) > 0.99


def test_bounds_and_picks_are_in_the_unit_of_the_sheet():
    runs = pd.DataFrame({"share": SIGNED, "y": -((SHARES - 42.0) ** 2)})
    pick = suggest(runs, goal={"y": "maximize"}, bounds={"share": (10, 90)}, random_state=0)
    assert pick.share[0] == pytest.approx(42, abs=2)


def test_the_command_writes_its_picks_with_the_sign_of_the_sheet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("runs.xlsx", pd.DataFrame({"share": SIGNED[:2], "y": [1, 2]}))
    assert run("suggest runs.xlsx --maximize y --bounds share=42 -o next.xlsx")[0] == 0
    cell = openpyxl.load_workbook("next.xlsx").active["A2"]
    assert (cell.value, cell.number_format) == (0.42, "0%")


@pytest.mark.parametrize("had_dialect", [True, False])
def test_a_model_that_learned_fractions_from_the_sign_goes_on_so(
    tmp_path, had_dialect, monkeypatch
):
    x, y = wave()
    model = small().fit(pd.DataFrame({"share": 0.5 + x[:, 0] / 4, "b": x[:, 1]}), y)
    expected = model.predict(pd.DataFrame({"share": [0.5], "b": 0}))
    model.save(tmp_path / "m.dw")
    content, arrays = read_archive(tmp_path / "m.dw")
    encoding = content["model"]["fields"]["encoding"]["fields"]
    dialect = encoding.pop("dialect")
    del dialect["fields"]["percent_as_fraction"]
    if had_dialect:
        encoding["dialect"] = json.loads(json.dumps(dialect).replace("fractions", "%"))
    with monkeypatch.context() as earlier:
        earlier.setattr("deepwarp.persistence.archive.VERSION", 2)
        write_archive(tmp_path / "m.dw", content, arrays)
    for cell in ("50%", 0.5):
        found = load(tmp_path / "m.dw").predict(pd.DataFrame({"share": [cell], "b": 0}))
        assert found == pytest.approx(expected)
