"""Write coast.csv and coast_new.csv: heights of land and sea floor around Vancouver Island.

The survey ships with Matplotlib. The two tables are different random rows of it.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.cbook import get_sample_data

survey = get_sample_data("topobathy.npz")
east, north = np.meshgrid(survey["longitude"] - 360, survey["latitude"])
columns = {"longitude": east, "latitude": north, "height": survey["topo"]}
table = pd.DataFrame({name: grid.ravel() for name, grid in columns.items()})
table = table.sample(frac=1, random_state=0)
folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
table[:3000].to_csv(folder / "coast.csv", index=False)
table[3000:3500].to_csv(folder / "coast_new.csv", index=False)
