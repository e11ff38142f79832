"""The latent model by minibatches: all of USPS beside PCA, and 100,000 generated rows.

python benchmarks/minibatch.py DATA
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors

from deepwarp import DeepGPLVM

RESULTS = Path(__file__).parent / "results" / "minibatch.csv"


def errors(points, labels):
    """How many rows have a nearest neighbour of another class."""
    nearest = NearestNeighbors(n_neighbors=1).fit(points).kneighbors()[1][:, 0]
    return int(np.sum(labels[nearest] != labels))


def fitted(rows, *dims, **arguments):
    start = time.perf_counter()
    model = DeepGPLVM(*dims, random_state=0, **arguments).fit(rows)
    return model, {"seconds": time.perf_counter() - start, "active": model.layers_[0].n_active}


def generated():
    """Three signals, bent into 30 columns. The score is how much of them the latents hold."""
    rng = np.random.default_rng(0)
    z = rng.standard_normal((100_000, 3))
    rows = np.tanh(z @ rng.standard_normal((3, 30)) + rng.standard_normal(30))
    rows += 0.05 * rng.standard_normal(rows.shape)
    model, found = fitted(rows)
    places = {"deepwarp": model.embedding_, "pca": PCA(3).fit_transform(rows)}
    scores = {
        name: cross_val_score(KNeighborsRegressor(), own[:20_000], z[:20_000]).mean()
        for name, own in places.items()
    }
    return {"data": "generated", "dims": "auto", "score": "R2"} | scores | found


def digits(folder, dims):
    table = pd.read_csv(folder / "usps" / "usps_test.csv.gz")
    labels, images = table.pop("label").to_numpy(), table.to_numpy()
    model, found = fitted(images, dims, scale="view", batch_size=256)
    places = {"deepwarp": model.embedding_, "pca": PCA(dims).fit_transform(images)}
    scores = {name: errors(own, labels) for name, own in places.items()}
    return {"data": "usps", "dims": dims, "score": "errors"} | scores | found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds usps/usps_test.csv.gz")
    folder = parser.parse_args().data
    table = pd.DataFrame([generated(), digits(folder, 2), digits(folder, 5)]).round(3)
    print(table.to_string(index=False))
    table.to_csv(RESULTS, index=False)


if __name__ == "__main__":
    main()
