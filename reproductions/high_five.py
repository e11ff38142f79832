"""2013, section 4.2: two people walk toward each other and give a high five."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import IMAGES, parser

from deepwarp import DeepGPLVM, plot


def reach(model, layer, dim, spread):
    """How far each channel moves as one dimension varies, in its own standard deviations."""
    return pd.Series(model.sample_along(dim, 25, layer=layer).std(axis=0), spread.index) / spread


if __name__ == "__main__":
    folder = parser(__doc__).parse_args().data / "mocap"
    people = {
        name: pd.read_csv(folder / f"highfive_subject{number}.csv", index_col="frame")
        for name, number in (("A", 20), ("B", 21))
    }
    model = DeepGPLVM((8, 4), n_inducing=40, n_init=3, max_iter=3000, random_state=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Taken as constant")  # the clavicles
        model.fit(people)
    bottom, top = model.layers_
    print(f"bounds {model.restart_bounds_.round()}, shared {bottom.shared}, {bottom.private}")
    print(f"top: {top.n_active} active; SNR {bottom.snr.round()} and {top.snr.round()}")

    figure, axes = plt.subplots(2, 3, figsize=(12, 6.4), layout="constrained")
    plot.relevance(model, axes=axes[0, :2])
    frames = people["A"].index
    plot.latent_space(model, frames, layer=1, path=True, ax=axes[0, 2])
    spaces = {"shared": bottom.shared} | {f"private to {k}": v for k, v in bottom.private.items()}
    for ax, (name, dims) in zip(axes[1], spaces.items(), strict=True):
        plot.latent_space(model, frames, dims=[*dims, *bottom.shared][:2], path=True, ax=ax)
        ax.set_title(f"Layer 0, {name}", loc="left")
    figure.savefig(IMAGES / "high-five.png", dpi=80)

    spread = pd.Series(np.hstack([p.std() for p in people.values()]), model.feature_names_in_)
    spread[spread < 1e-9] = np.inf
    chosen = [(1, 0), *((0, dims[-1]) for dims in bottom.private.values() if dims)]
    figure, axes = plt.subplots(len(chosen), figsize=(10, 4.6), sharey=True, layout="constrained")
    for ax, (layer, dim) in zip(axes, chosen, strict=True):
        moved = reach(model, layer, dim, spread)
        print(f"layer {layer}, dim {dim}: {(moved > 0.25).sum()} channels move by over 0.25 std;")
        print("   most:", moved.nlargest(4).round(2).to_dict())
        ax.bar(range(124), moved, color=["#1f6fb2"] * 62 + ["#e69f00"] * 62)
        ax.set_title(f"Samples along dimension {dim} of layer {layer}", loc="left", size="medium")
        ax.set(xticks=[31, 93], xticklabels=["channels of A", "channels of B"], ylabel="movement")
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(IMAGES / "high-five-samples.png", dpi=80)
