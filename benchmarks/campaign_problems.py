"""The campaigns of `campaigns.py`: what may be run, what it gives, and how good some runs are."""

from collections.abc import Callable
from functools import cache, partial
from itertools import combinations_with_replacement, product
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
import pandas as pd
from simulators import branin, franke, friedman

ROUNDS = 5


class Problem(NamedTuple):
    goal: dict[str, str]
    truth: Callable  # from inputs to outputs, without noise
    start: int
    batch: int
    inputs: tuple[str, ...] = ()  # each from 0 to 1, unless there is a pool
    pool: pd.DataFrame | None = None
    noise: dict[str, float] | None = None
    at_most: tuple[dict[str, float], float] | None = None  # weights of inputs, and their most
    is_mixture: bool = False
    limit: tuple[str, float] | None = None  # the most that an output may be
    optimum: float | None = None  # otherwise it is searched for
    bounds: dict[str, object] | None = None  # These and the `rules` describe the pool.
    rules: tuple[str, ...] = ()
    shared: str | None = None  # This input has one value in each round.

    @property
    def constraints(self):
        texts = [*self.rules, *[" + ".join(self.inputs) + " == 1"] * self.is_mixture]
        if self.at_most:
            terms = " + ".join(f"{weight} * {name}" for name, weight in self.at_most[0].items())
            texts.append(f"{terms} <= {self.at_most[1]}")
        return texts + ([f"{self.limit[0]} <= {self.limit[1]}"] if self.limit else [])

    def breaks(self, x):
        """Whether each row breaks a bound or a constraint on the inputs."""
        if self.pool is not None:
            return ~x.index.isin(self.pool.index)
        broken = ((x < 0) | (x > 1)).any(axis=1)
        if self.at_most:
            broken |= x[list(self.at_most[0])] @ pd.Series(self.at_most[0]) > self.at_most[1] + 1e-6
        return broken | (self.is_mixture & (abs(x.sum(axis=1) - 1) > 1e-6))

    def at_random(self, count, rng, done=()):
        if self.pool is not None:
            left = self.pool.drop(index=list(done))
            if self.shared and len(done):
                left = left[left[self.shared] == rng.choice(left[self.shared])]
            return left.sample(count, random_state=rng)
        size = len(self.inputs)
        x = (
            rng.dirichlet(np.ones(size), count)
            if self.is_mixture
            else rng.random((8 * count, size))
        )
        x = pd.DataFrame(x, columns=self.inputs)
        return x[~self.breaks(x)][:count].reset_index(drop=True)

    def measured(self, x, rng):
        y = self.truth(x)
        return y + rng.standard_normal(y.shape) * [(self.noise or {}).get(name, 0) for name in y]

    def gains(self, y):
        """The goals, each with the sign that makes more better."""
        signs = [1 if way == "maximize" else -1 for way in self.goal.values()]
        return y[list(self.goal)].to_numpy() * signs

    def regret(self, x, best):
        """How far the best of these runs lies behind the best of all, without noise.

        Of several goals, the share of the true front's hypervolume that is missing. Its corner
        lies a tenth of the front's range behind the front's worst.
        """
        ours = self.feasible_gains(x)
        if len(self.goal) == 1:
            return (self.optimum or best.max()) - ours.max(initial=best.min())
        corner = best.min(axis=0) - 0.1 * np.ptp(best, axis=0)
        return 1 - hypervolume(ours - corner) / hypervolume(best - corner)

    def feasible_gains(self, x):
        y = self.truth(x)
        return self.gains(y if self.limit is None else y[y[self.limit[0]] <= self.limit[1]])


def front(points):
    points, k = points[np.argsort(-points.sum(axis=1))], 0
    while k < len(points):
        kept = (points > points[k]).any(axis=1) | (np.arange(len(points)) <= k)
        points, k = points[kept], k + 1
    return points


def hypervolume(points):
    """Between the points and the origin, slice by slice."""
    points = points[(points > 0).all(axis=1)]
    if points.shape[1] == 1 or not len(points):
        return points.max(initial=0)
    points = points[np.argsort(-points[:, -1])]
    heights = -np.diff(points[:, -1], append=0)
    if points.shape[1] == 2:
        return heights @ np.maximum.accumulate(points[:, 0])
    return sum(h * hypervolume(points[: k + 1, :-1]) for k, h in enumerate(heights))


def hartmann(u):
    """In three or six dimensions, with its sign turned."""
    if u.shape[1] == 3:
        a = [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]]
        p = [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    else:
        a = [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8]]
        a += [[17, 8, 0.05, 10, 0.1, 14]]
        p = [[1312, 1696, 5569, 124, 8283, 5886], [2329, 4135, 8307, 3736, 1004, 9991]]
        p += [[2348, 1451, 3522, 2883, 3047, 6650], [4047, 8828, 8732, 5743, 1091, 381]]
    return np.exp(-np.sum(a * (u[:, None] - np.divide(p, 1e4)) ** 2, axis=2)) @ [1, 1.2, 3, 3.2]


def currin(u):
    a, b = u[:, 0], np.maximum(u[:, 1], 1e-9)
    top = (1 - np.exp(-0.5 / b)) * (2300 * a**3 + 1900 * a**2 + 2092 * a + 60)
    return top / (100 * a**3 + 500 * a**2 + 4 * a + 20)


def zdt(u):
    """The second goal of Zitzler, Deb and Thiele's first problem, with its front off the edges."""
    g = 1 + 9 * np.sum((u[:, 1:] - 0.35) ** 2, axis=1)
    return g - np.sqrt(u[:, 0] * g)


def blend(u):
    """Scheffe's special cubic, with a narrow window in which two of the parts work together."""
    a, b, c = u.T
    window = np.exp(-((a - 0.2) ** 2 + (b - 0.65) ** 2 + (c - 0.15) ** 2) / 0.04)
    return 12 * a + 9 * b + 14 * c + 12 * a * c - 8 * b * c + 20 * a * b * c + 9 * window


def cliff(u):
    """The yield rises with the heat until the product decomposes, sooner if it is held longer."""
    heat, hours, acid, stirring = u.T
    rising = 100 * (1 - np.exp(-2.5 * heat * (0.4 + hours))) - 60 * (acid - 0.3) ** 2 + 8 * stirring
    return np.where(heat + 0.5 * hours**2 < 0.9, rising, 15 + 0.1 * rising)


def ledge(u):
    return np.where(u[:, 0] - 0.4 * u[:, 1] > 0.15, 1, 0.2) * np.exp(-2 * np.sum((u - 0.3) ** 2, 1))


def formula(goal, n_inputs, start, batch, outputs, **more):
    inputs = tuple(ascii_lowercase[:n_inputs])

    def truth(x):
        u = x[list(inputs)].to_numpy(float)
        return pd.DataFrame({name: function(u) for name, function in outputs.items()}, x.index)

    return Problem(goal, truth, start, batch, inputs, **more)


def pool(path, ways, start, batch, data):
    """The last columns are the results, and only rows of the table can be run."""
    table = pd.read_csv(data / path, keep_default_na=False, na_values=[""]).dropna()
    inputs, outputs = list(table)[: -len(ways)], list(table)[-len(ways) :]
    table = table.groupby(inputs, as_index=False, sort=False).mean()
    goal = dict(zip(outputs, ways, strict=True))
    return Problem(goal, lambda x: table.loc[x.index, outputs], start, batch, pool=table[inputs])


def screen(seed, sizes, start, batch):
    """Every combination of some categories: effects of levels and of pairs, under a sigmoid."""
    rng, names = np.random.default_rng(seed), "abcd"[: len(sizes)]
    places = np.indices(sizes).reshape(len(sizes), -1)
    f = sum(
        rng.normal(0, rng.uniform(0.4, 1.2), size)[p] for size, p in zip(sizes, places, strict=True)
    )
    for j, k in zip(*np.triu_indices(len(sizes), 1), strict=True):
        f += rng.normal(0, 0.35, (sizes[j], sizes[k]))[places[j], places[k]]
    y = pd.DataFrame({"y": 100 / (1 + np.exp(1.5 - f)) + rng.normal(0, 2, len(f))})
    rows = pd.DataFrame({n: [f"{n}{k}" for k in p] for n, p in zip(names, places, strict=True)})
    return Problem(UP, lambda x: y.loc[x.index], start, batch, pool=rows)


def few_ingredients(seed, count, most, start, batch):
    """Recipes in tenths of at `most` so many parts, with Scheffe's quadratic and some scatter."""
    rng, names = np.random.default_rng(seed), list(ascii_lowercase[:count])
    tenths = np.array(
        [np.bincount(c, minlength=count) for c in combinations_with_replacement(range(count), 10)]
    )
    u = tenths[np.count_nonzero(tenths, axis=1) <= most] / 10
    pairs = np.triu(rng.normal(0, 40, (count, count)), 1)
    y = u @ rng.normal(50, 6, count) + np.sum(u @ pairs * u, axis=1) + rng.normal(0, 0.5, len(u))
    rules = (" + ".join(names) + " == 1", f"count({', '.join(names)}) <= {most}")
    space = {"pool": pd.DataFrame(u, columns=names), "bounds": dict.fromkeys(names, (0, 1, 0.1))}
    return Problem(
        UP, lambda x: pd.DataFrame({"y": y}).loc[x.index], start, batch, rules=rules, **space
    )


def oven(seed, start, batch):
    """A round shares one temperature, and only a run with an additive has a dose."""
    rng, additives = np.random.default_rng(seed), ["none", "p", "q", "r", "s"]
    runs = product(range(120, 241, 20), range(10, 61, 10), additives, range(6))
    rows = [run for run in runs if (run[2] == "none") == (run[3] == 0)]
    x = pd.DataFrame(rows, columns=["heat", "minutes", "additive", "dose"])
    kind, cure = x.additive.map(additives.index), x.minutes / 30 * 2 ** ((x.heat - 190) / 25)
    gain, best_dose, shift = rng.uniform([5, 1, -0.6], [30, 5, 0.6], (5, 3))[kind].T
    y = 60 * np.exp(-((np.log(cure) - shift) ** 2)) - ((x.heat - 170) / 20) ** 2
    y += (kind > 0) * gain * np.exp(-(((x.dose - best_dose) / 2) ** 2)) + rng.normal(0, 1, len(x))
    bounds = {
        "heat": (120, 240, 20),
        "minutes": (10, 60, 10),
        "additive": additives,
        "dose": (1, 5, 1),
    }
    rules = ("same(heat)", "dose only if additive != none")
    space = {"pool": x, "bounds": bounds, "rules": rules, "shared": "heat"}
    return Problem(UP, lambda runs: y.to_frame("y").loc[runs.index], start, batch, **space)


UP, DOWN, BOTH = {"y": "maximize"}, {"y": "minimize"}, dict.fromkeys("yz", "minimize")
SCORED = {
    "buchwald": partial(pool, "pools/buchwald_yield.csv", ["maximize"], 16, 8),
    "silver": partial(pool, "pools/silver_nanoparticles.csv", ["maximize"], 8, 3),
    "lipids": partial(pool, "pools/lipid_particles.csv", ["maximize"] * 2 + ["minimize"], 12, 4),
    "branin": formula(DOWN, 2, 8, 4, {"y": branin}, noise={"y": 2}, optimum=-0.397887),
    "hartmann": formula(UP, 6, 16, 8, {"y": hartmann}, noise={"y": 0.1}, optimum=3.32237),
    "constrained": formula(
        *(UP, 3, 10, 4, {"y": hartmann, "size": partial(np.linalg.norm, axis=1)}),
        noise={"y": 0.1, "size": 0.02},
        at_most=({"a": -1, "b": 1, "c": 1}, 1.1),
        limit=("size", 0.95),
    ),
    "mixture": formula(UP, 3, 8, 3, {"y": blend}, noise={"y": 0.2}, is_mixture=True),
    "two goals": formula(*(BOTH, 2, 8, 4, {"y": branin, "z": currin}), noise={"y": 2, "z": 0.1}),
    "cliff": formula(UP, 4, 12, 4, {"y": cliff}, noise={"y": 1}),
    "three of twenty": formula(
        *(UP, 20, 20, 6, {"y": lambda u: hartmann(u[:, [3, 11, 16]])}),
        noise={"y": 0.05},
        optimum=3.86278,
    ),
    "few ingredients": few_ingredients(1, 8, 3, 12, 4),
    "oven": oven(1, 10, 4),
}
TUNING = {
    "concrete": partial(pool, "uci/concrete.csv", ["maximize"], 12, 4),
    "energy": partial(pool, "uci/energy.csv", ["minimize"], 8, 3),
    "hplc": partial(pool, "field/hplc_peak.csv", ["maximize"], 12, 6),
    "penguins": partial(pool, "field/penguin_mass.csv", ["maximize"], 8, 2),
    "screen": screen(1, (4, 12, 8, 4), 12, 6),
    "wide screen": screen(2, (24, 5, 6), 12, 6),
    "franke": formula(UP, 2, 6, 2, {"y": franke}, noise={"y": 0.02}),
    "friedman": formula(UP, 6, 10, 4, {"y": friedman}, noise={"y": 1}, optimum=30),
    "ledge": formula(UP, 3, 10, 3, {"y": ledge}, noise={"y": 0.01}),
    "two of twelve": formula(
        UP, 12, 12, 4, {"y": lambda u: franke(u[:, [2, 7]])}, noise={"y": 0.02}
    ),
    "other ingredients": few_ingredients(2, 6, 3, 8, 3),
    "other oven": oven(2, 8, 6),
    "zdt": formula(
        BOTH, 4, 10, 4, {"y": lambda u: u[:, 0], "z": zdt}, noise={"y": 0.01, "z": 0.05}
    ),
}


@cache
def problem_of(name, data):
    """With the gains of its front or, of one goal, the worst and the best."""
    known = (SCORED | TUNING)[name]
    problem = known(data) if callable(known) else known
    rng = np.random.default_rng(0)
    rows = problem.at_random(1_000_000, rng) if problem.pool is None else problem.pool
    gains = problem.feasible_gains(rows)
    return problem, front(gains) if len(problem.goal) > 1 else np.quantile(gains, [0, 1])
