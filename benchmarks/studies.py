"""Studies for `structure.py`: three published ones, and generated ones with a known answer."""

from typing import NamedTuple

import numpy as np
import pandas as pd

PUBLISHED = ("mice", "liver", "embryo")


class Study(NamedTuple):
    views: dict[str, pd.DataFrame]
    sheet: pd.DataFrame  # what is known of each sample


def study(name, folder, seed=0):
    if name not in PUBLISHED:
        return GENERATED[name](np.random.default_rng(seed))
    tables = {
        path.name.partition(".")[0]: pd.read_csv(path, index_col="sample")
        for path in sorted((folder / "views" / name).glob("*.csv*"))
    }
    if not tables:
        raise SystemExit(f"No views/{name} in {folder}: see docs/data.md.")
    sheet = tables.pop("samples").astype(str)
    return Study({view: table.loc[sheet.index] for view, table in tables.items()}, sheet)


def factors(rng, n=100, widths=(1000, 100, 20)):
    """MOFA's own model: sparse linear factors, some private, and a noise for each column."""
    group, z = _grouped(rng, n, 6)
    uses = np.array([[1, 1, 1, 1, 0, 0], [1, 1, 0, 0, 1, 0], [1, 0, 1, 0, 0, 1]])
    views = []
    for width, used in zip(widths, uses, strict=False):
        loadings = rng.normal(size=(6, width)) * (rng.random((6, width)) < 0.3) * used[:, None]
        views.append(z @ loadings + rng.uniform(0.5, 2, width) * rng.normal(size=(n, width)))
    return _study(views, group=group)


def curved(rng, n=150):
    """Two latents behind waves, so that neither view is a linear function of the other."""
    z = rng.uniform(-2, 2, (n, 2))
    views = [
        np.sin(z @ rng.normal(0, pace, (2, width)) + rng.uniform(0, 7, width))
        + 0.3 * rng.normal(size=(n, width))
        for width, pace in ((200, 0.5), (30, 1.3))
    ]
    return _study(views, group=2 * (z[:, 0] > 0) + (z[:, 1] > 0))


def dense(rng, n=120):
    """Forty fading factors: more than any of the models is given dimensions."""
    group, z = _grouped(rng, n, 40)
    z = z / np.arange(1, 41) ** 0.5
    views = [z @ rng.normal(size=(40, d)) + rng.standard_t(5, size=(n, d)) for d in (300, 40)]
    return _study(views, group=group)


def batches(rng, n=120, width=400):
    """Three batches, at random, move every column by more than the groups do."""
    (group, z), batch = _grouped(rng, n, 3, apart=4.0), rng.integers(3, size=n)
    y = z @ rng.normal(size=(3, width)) + rng.normal(0, 3, (3, width))[batch]
    return _study([y + 2 * rng.normal(size=y.shape)], group=group, batch=batch)


def counts(rng, n=200, width=1000, depth=3000):
    """Negative binomial counts, with libraries that differ tenfold and genes by far more."""
    group = rng.integers(5, size=n)
    changes = rng.normal(0, 0.7, (5, width)) * (rng.random((5, width)) < 0.1)
    shares = np.exp(rng.normal(0, 1.5, width) + changes[group])
    mean = shares / shares.sum(axis=1, keepdims=True) * depth * rng.lognormal(0, 0.7, (n, 1))
    return _study([rng.poisson(mean * rng.gamma(4, 1 / 4, mean.shape))], group=group)


def large(rng):
    return factors(rng, 200, (20_000,))


GENERATED = {f.__name__: f for f in (factors, curved, dense, batches, counts, large)}


def _grouped(rng, n, n_dims, apart=2.0):
    """Four groups at the corners of a tetrahedron, in the first three of the latents."""
    corners = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) * apart / 2
    group, z = rng.integers(4, size=n), rng.normal(size=(n, n_dims))
    z[:, :3] += corners[group]
    return group, z / z.std(axis=0)


def _study(views, **labels):
    ids = pd.Index([f"s{row}" for row in range(len(views[0]))], name="sample")
    tables = {
        name: pd.DataFrame(view, ids).add_prefix(name)
        for name, view in zip("abc", views, strict=False)
    }
    return Study(tables, pd.DataFrame(labels, ids).astype(str))
