"""A short file is read as the training file was, wherever it could be read in two ways."""

import io
import shutil
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from commands import run

from deepwarp import DeepGPRegressor, load

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "город": RNG.choice(["Пермь", "Омск"], 40),
        "day": pd.date_range("2024-03-20", periods=40),
        "mass": RNG.integers(5, 90, 40),
        "dose": RNG.uniform(1, 2, 40).round(2),
    }
)
TABLE["y"] = (TABLE["mass"] / 9 + TABLE["dose"] + (TABLE["город"] == "Пермь")).round(2)
TEXT = TABLE.assign(mass=TABLE["mass"].astype(str) + " kg").to_csv(
    index=False, sep="§", decimal=",", date_format="%y/%m/%d"
)
FLAGS = "--encoding cp1251 --separator § --dates ymd"
NEW = "город§day§mass§dose\n" + "Пермь" + "§24/04/03§12 kg§1,234\n"
CLEAN = pd.DataFrame({"город": ["Пермь"], "day": "2024-04-03", "mass": 12, "dose": 1.234})


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dialects")
    (folder / "t.csv").write_text(TEXT, "cp1251")
    with chdir(folder):
        assert run(f"fit t.csv --target y -o m.dw --holdout 0 {FLAGS}")[0] == 0
    return folder / "m.dw"


@pytest.fixture
def fitted(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return load(shutil.copy(model_file, "m.dw"))


@pytest.mark.parametrize(
    ("content", "encoding", "flags"),
    [
        (NEW, "cp1251", ""),
        (NEW, "utf-16", ""),
        (NEW.replace("§", "\t").replace(" kg", ""), "utf-8", ""),
        (CLEAN.to_csv(index=False), "utf-8", ""),
        (NEW.replace("24/04/03", "03/04/24"), "cp1251", "--dates dmy"),
    ],
)
def test_a_new_file_gives_the_clean_result(fitted, tmp_path, content, encoding, flags):
    (tmp_path / "new.csv").write_text(content, encoding)
    code, out, error = run(f"predict m.dw new.csv -o - {flags}")
    assert (code, error) == (0, "")
    assert pd.read_csv(io.StringIO(out))["mean"][0] == pytest.approx(fitted.predict(CLEAN)[0])
    if not flags:
        assert fitted.predict("new.csv") == fitted.predict(CLEAN)


def test_another_unit_is_refused(fitted, tmp_path):
    (tmp_path / "new.csv").write_text(NEW.replace("kg", "lb"), "cp1251")
    code, _, error = run("predict m.dw new.csv -o -")
    assert code == 2 and "'12 lb' is in 'lb', but the model learned this column in 'kg'" in error


def test_a_frame_of_text_is_remembered_too():
    frame = pd.DataFrame({"price": [f"${n}" for n in range(20)], "day": "25/03/2024"})
    frame.loc[::2, "day"] = "02/04/2024"
    model = DeepGPRegressor(n_members=0).fit(frame, np.arange(20.0) + 9 * (frame.index % 2))
    assert model.predict(frame[:1]) == pytest.approx(model.predict(frame)[0])
    with pytest.raises(ValueError, match="is in '€'"):
        model.predict(frame[:1].assign(price="€3"))


def test_an_embedding_keeps_its_dialect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text(TEXT, "cp1251")
    options = "--model m.dw --drop y --latent-dims 2 --max-iter 5"
    assert run(f"embed t.csv -o z.csv {options} {FLAGS}")[0] == 0
    (tmp_path / "new.csv").write_text(NEW, "cp1251")
    found = pd.read_csv(io.StringIO(run("embed new.csv --model m.dw -o -")[1]))
    np.testing.assert_allclose(found[["z0", "z1"]], load("m.dw").transform(CLEAN))
