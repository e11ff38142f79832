"""Fit, save, load and predict, with whatever is installed beside this Python. It needs no pytest.

`.ci/installs` runs it in a scratch folder, with the extras installed.
"""

import json
import pickle
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import rasterio
from released import cases

from deepwarp import DeepGPRegressor, load
from deepwarp.data.samples.containers import write_h5ad


def command(line):
    subprocess.run([Path(sys.executable).with_name("deepwarp"), *line.split()], check=True)


def main():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"dose": rng.uniform(0, 4, 80), "site": rng.choice(["a", "b"], 80)})
    y = np.sin(table.dose) + (table.site == "b") + rng.normal(0, 0.05, 80)
    model = DeepGPRegressor(effort="fast", random_state=0).fit(table[:64], y[:64])
    assert model.score(table[64:], y[64:]) > 0.9
    model.save("model.dw")
    for twin in (load("model.dw"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict(table), model.predict(table))

    table.assign(y=y).to_excel("table.xlsx", index=False)
    brief = "--n-layers 1 --likelihood gaussian --max-iter 50 --holdout 0"
    command(f"fit table.xlsx --target y -o brief.dw --report brief.html {brief}")
    command("predict model.dw table.xlsx -o predicted.parquet")
    np.testing.assert_allclose(pd.read_parquet("predicted.parquet")["mean"], model.predict(table))

    table.assign(lon=table.dose, lat=rng.uniform(50, 52, 80), y=y).drop(columns="dose").to_csv(
        "survey.csv", index=False
    )
    command("fit survey.csv --target y -o survey.dw --holdout 0 --effort fast")
    command("predict survey.dw --grid lon,lat:8 -o map.tif")
    with rasterio.open("map.tif") as raster:
        assert raster.crs.to_epsg() == 4326 and raster.descriptions[0] == "mean"

    command("export brief.dw -o brief.onnx")

    names = [f"cell {row}" for row in table.index]
    cells = anndata.AnnData(rng.normal(size=(80, 4)), table.set_axis(names))
    write_h5ad(Path("cells.h5ad"), cells)
    command("embed cells.h5ad --label site --latent-dims 2 --max-iter 5 -o embedded.h5ad")
    embedded = anndata.read_h5ad("embedded.h5ad")
    assert list(embedded.obs_names) == names and embedded.obsm["X_deepwarp"].shape == (80, 2)

    with tempfile.TemporaryDirectory() as folder:
        rows = cases.models(Path(folder))["columns"][2]
    for path in Path(cases.__file__).parent.glob("*/models/*.dw"):
        released = load(path, custom_objects=cases.CUSTOM)
        if path.stem == "columns":
            wanted = json.loads((path.parent / "answers.json").read_text())["columns"]
            # That release's mean was wrong for a row with a missing cell or an unseen level.
            complete = ["missing" not in a and "unseen" not in a for a in released.flag_rows(rows)]
            found, moments = np.array(released.predict(rows, True)), np.array(wanted["moments"])
            assert any(complete)
            np.testing.assert_allclose(found[:, complete], moments[:, complete], 1e-6)
    print(f"The main job runs on Python {platform.python_version()} with NumPy {np.__version__}.")


if __name__ == "__main__":
    main()
