"""Write pours.csv and planned.csv: made-up tests of concrete, from a German spreadsheet."""

import numpy as np
import pandas as pd

rng, n = np.random.default_rng(0), 720
day = np.sort(rng.integers(730, size=n))
cement, water = rng.uniform(200, 500, n).round(1), rng.uniform(0.35, 0.7, n).round(2)
plant, additive = rng.integers(3, size=n), rng.integers(2, size=n)
strength = 20 + 25 * np.tanh((cement - 250) / 120) * (1.3 - water) + 3 * additive
strength += np.array([0, 4, -2])[plant] + 2.5 * np.cos(2 * np.pi * (day - 195) / 365)
strength += rng.normal(0, 0.5 + cement / 300)
table = pd.DataFrame(
    {
        "Batch ID": 1001 + np.arange(n),
        "Poured": pd.Timestamp("2023-01-05") + pd.to_timedelta(day, "D"),
        "Plant": np.array(["Köln", "Graz", "Basel"])[plant],
        "Cement (kg)": cement,
        "Water/cement": np.where(rng.random(n) < 0.02, np.nan, water),
        "Additive": np.array(["no", "yes"])[additive],
        "Humidity": np.where(rng.random(n) < 0.04, -999, rng.integers(30, 90, n)),
        "Remarks": [f"checked by shift {i} before loading" for i in rng.integers(200, size=n)],
        "Strength": np.where(rng.random(n) < 0.01, np.nan, strength.round(1)),
    }
)
text = table.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
with open("pours.csv", "w", encoding="cp1252") as file:
    file.write(f"Cube tests 2023-2024\n\n{text}")
planned = {"Poured": "2024-12-16", "Plant": ["Graz", "Graz", "Linz", "Graz"], "Additive": "yes"}
planned |= {"Cement (kg)": [400, None, 400, 800], "Water/cement": 0.5, "Humidity": 60}
pd.DataFrame(planned).to_csv("planned.csv", index=False)
