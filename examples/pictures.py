"""Draw the pictures of docs/surrogates.md and docs/targets.md into docs/images."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import qmc

from deepwarp import DeepGPClassifier, DeepGPRegressor, plot, sobol_indices, suggest

IMAGES = Path(__file__).parent.parent / "docs" / "images"
BLUE, ORANGE, INK = "#1f6fb2", "#d55e00", "#222222"
rng, line = np.random.default_rng(0), np.linspace(0, 1, 300)[:, None]
plt.rcParams |= {"axes.spines.top": False, "axes.spines.right": False, "axes.titlelocation": "left"}


def surrogate(left, right):
    x = qmc.LatinHypercube(1, rng=1).random(16)
    y = np.where(x[:, 0] < 0.55, np.sin(14 * x[:, 0]), -1.5)
    model = DeepGPRegressor(noise=0, random_state=0).fit(x, y)
    left.fill_between(
        line[:, 0], *model.predict_dist(line).interval(), color=BLUE, alpha=0.15, lw=0
    )
    left.plot(line, model.sample_functions(6, random_state=0)(line), color=BLUE, lw=0.8)
    left.plot(x, y, "o", color=INK, ms=4)
    left.set(title="Six functions through 16 runs, and the 95% band", xlabel="x", ylabel="y")
    x = np.pi * (2 * qmc.Sobol(3, rng=0).random(128) - 1)
    y = np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2
    model = DeepGPRegressor(noise=0, random_state=0).fit(x, y)
    found = sobol_indices(model, [(-np.pi, np.pi)] * 3, random_state=0)
    exact = {"first": [0.314, 0.442, 0], "total": [0.558, 0.442, 0.244]}
    for name, shift, colour in (("first", -0.2, BLUE), ("total", 0.2, "#9cc3e4")):
        errors = abs(found[[f"{name}_lower", f"{name}_upper"]].T - found[name])
        right.bar(np.arange(3) + shift, found[name], 0.38, yerr=errors, color=colour, label=name)
        (true,) = right.plot(np.arange(3) + shift + 0.1, exact[name], "D", color=ORANGE, ms=5)
    true.set_label("exact")
    right.set(
        title="Sobol indices of Ishigami's function, 128 runs",
        xticks=range(3),
        xticklabels=found.index,
    )
    right.legend(frameon=False)


def next_runs(*axes):
    def simulate(u):
        return (
            (u[:, 0] - 0.7) ** 2 + (u[:, 1] - 0.3) ** 2 + 0.4 * np.tanh(15 * (u.sum(axis=1) - 1.25))
        )

    x, grid = qmc.LatinHypercube(2, rng=0).random(16), np.mgrid[0:1:50j, 0:1:50j]
    model = DeepGPRegressor(noise=0, random_state=0).fit(x, simulate(x))
    mean, std = model.predict(grid.reshape(2, -1).T, return_std=True)
    for ax, goal, shade, what in zip(
        axes, ("learn", "minimize"), (std, mean), ("std", "mean"), strict=True
    ):
        plt.colorbar(ax.contourf(*grid, shade.reshape(50, 50), 12, cmap="Blues"), label=what)
        batch = suggest(model, 4, goal=goal, bounds=[(0, 1)] * 2, random_state=0)
        ax.plot(*x.T, "o", color=INK, ms=4, label="runs")
        ax.plot(*batch.T.values, "*", color=ORANGE, ms=12, clip_on=False, label="suggested")
        ax.set(title=f'goal="{goal}"', xlabel="x0", ylabel="x1")
    axes[0].figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )


def targets(classes, outputs, bounded, counts):
    x, quick = rng.uniform(0, 1, (200, 1)), {"effort": "fast", "random_state": 0}
    wave = np.sin(9 * x[:, 0])
    kinds = np.array(["low", "middle", "high"])[np.digitize(rng.normal(wave, 0.3), [-0.5, 0.5])]
    model = DeepGPClassifier(**quick).fit(x, kinds)
    classes.plot(line, model.predict_proba(line), label=model.classes_)
    classes.set(title="Classes", ylabel="probability", ylim=(0, 1.25))
    classes.legend(frameon=False, ncols=3, loc="upper center")
    y = rng.normal(np.column_stack([wave, 4 - 1.5 * wave]), 0.15)
    y[x[:, 0] > 0.45, 1] = np.nan
    lower, upper = DeepGPRegressor(random_state=0).fit(x, y).predict_dist(line).interval()
    for k, colour in enumerate((BLUE, ORANGE)):
        outputs.fill_between(line[:, 0], lower[:, k], upper[:, k], color=colour, alpha=0.2, lw=0)
        outputs.plot(x, y[:, k], ".", color=colour, ms=3)
    outputs.plot(line, 4 - 1.5 * np.sin(9 * line), ":", color=INK, lw=1)
    outputs.set(title="Two outputs, one measured on the left only")
    rain = np.maximum(rng.normal(10 * wave + 2, 3), 0)
    plot.fit(DeepGPRegressor(target_bounds=(0, None), **quick).fit(x, rain), x, rain, ax=bounded)
    bounded.set(title="target_bounds=(0, None)")
    visits = rng.poisson(np.exp(1 + 1.5 * wave))
    plot.fit(DeepGPRegressor(likelihood="poisson", **quick).fit(x, visits), x, visits, ax=counts)
    counts.set(title='likelihood="poisson"')


for draw, rows in ((surrogate, 1), (next_runs, 1), (targets, 2)):
    figure, axes = plt.subplots(rows, 2, figsize=(10, 3.7 * rows**0.8), layout="constrained")
    draw(*axes.ravel())
    figure.savefig(IMAGES / f"{draw.__name__.replace('_', '-')}.png", dpi=90)
