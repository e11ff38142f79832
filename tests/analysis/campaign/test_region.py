"""Bounds, constraints, and the runs of a first round."""

import itertools

import numpy as np
import pandas as pd
import pytest
from marks import slow_except
from scipy.stats import beta, kstest, qmc

from deepwarp import suggest

MIXTURE = dict.fromkeys("abc", (0, 1))
KITCHEN = {"temp": (20, 90), "dose": (1e-4, 1, "log"), "ligand": ["A", "Pd-1", "P(t-Bu)3"]}


def first(n, bounds, *constraints, **more):
    return suggest(None, n, bounds=bounds, constraints=constraints, random_state=0, **more)


def test_a_first_plate_is_balanced_in_every_category():
    sizes = {"additive": 22, "base": 3, "ligand": 4, "halide": 3}
    levels = {name: [f"{name} {k}" for k in range(size)] for name, size in sizes.items()}
    plate = first(24, levels | {"temp": (20, 90), "hours": {1, 2, 8}})
    for name, size in (sizes | {"hours": 3}).items():
        counts = plate[name].value_counts()
        assert len(counts) == size and counts.max() - counts.min() <= 1
    assert pd.crosstab(plate.base, plate.ligand).to_numpy().min() >= 1


def test_it_fills_a_cube_better_than_any_of_many_latin_hypercubes():
    design = first(24, dict.fromkeys("abcd", (0, 1))).to_numpy()
    others = [qmc.discrepancy(qmc.LatinHypercube(4, rng=k).random(24)) for k in range(50)]
    assert qmc.discrepancy(design) < min(others)


def test_a_mixture_is_covered_evenly_in_round_numbers():
    design = first(60, MIXTURE, "a + b + c == 1")
    np.testing.assert_allclose(design.sum(axis=1), 1, atol=1e-12)
    assert design.equals(design.round(3))
    assert max(kstest(design[name], beta(1, 2).cdf).statistic for name in "abc") < 0.15


def test_steps_sets_and_logs():
    bounds = {
        "ml": (0.25, 3, 0.5),
        "rpm": [100, 250, 900],
        "dose": (1e-4, 1, "log"),
        "n": (1, 3, "int"),
    }
    design = first(24, bounds | {"stir": [True, False], "day": ("2024-01-01", "2024-03-01")})
    assert sorted({*design.ml}) == [0.25, 0.75, 1.25, 1.75, 2.25, 2.75]
    assert {*design.rpm} == {100, 250, 900} and design.n.dtype.kind == design.rpm.dtype.kind == "i"
    assert 10 <= (design.dose < 1e-2).sum() <= 14 and design.stir.sum() == 12
    assert (design.dose == design.dose.map("{:.4g}".format).astype(float)).all()
    assert (design.day == design.day.dt.normalize()).all()


GRID = {"x": (0, 3, "int"), "flow rate (mL/min)": (0, 1, 0.5), "ligand": KITCHEN["ligand"]}


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("x + 2 * flow rate (mL/min) <= 2", lambda x, f, g: x + 2 * f <= 2),
        (
            "1 < (x - 'flow rate (mL/min)') / 2 + 1 \u2264 2",
            lambda x, f, g: 1 < (x - f) / 2 + 1 <= 2,
        ),
        ("-X >= -1e0", lambda x, f, g: x <= 1),
        ("x = 2 * `flow rate (mL/min)`", lambda x, f, g: x == 2 * f),
        ("not (ligand == Pd-1 and x > 1)", lambda x, f, g: not (g == "Pd-1" and x > 1)),
        ("ligand in (A, P(t-Bu)3) or x not in [0, 3]", lambda x, f, g: g != "Pd-1" or 0 < x < 3),
        ("x * flow rate (mL/min) <= 1", lambda x, f, g: x * f <= 1),
        ("flow rate (mL/min) / x >= 0.3", lambda x, f, g: x > 0 and f / x >= 0.3),
        ("sqrt(x) + max(x, 2)^2 < 6", lambda x, f, g: x**0.5 + max(x, 2) ** 2 < 6),
        ("count(x, flow rate (mL/min)) == 1", lambda x, f, g: (x > 0) != (f > 0)),
        ("x + 2 * (ligand == A) <= 2", lambda x, f, g: x + 2 * (g == "A") <= 2),
        ("IF ligand != 'A' THEN x != 2", lambda x, f, g: g == "A" or x != 2),
    ],
)
def test_a_constraint_allows_what_it_says(text, holds):
    every = itertools.product(range(4), [0, 0.5, 1], KITCHEN["ligand"])
    wanted = {run for run in every if holds(*run)}
    assert set(first(len(wanted), GRID, text).itertuples(index=False)) == wanted
    with pytest.raises(ValueError, match=f"Only {len(wanted)} distinct"):
        first(len(wanted) + 1, GRID, text)


@pytest.mark.parametrize("seed", slow_except(range(8), 0, 1, 2))
def test_no_run_breaks_random_linear_constraints(seed):
    rng, names = np.random.default_rng(seed), list("abcdef")
    bounds = {name: (0, 10, 0.5) if rng.random() < 0.4 else (0, 10) for name in names}
    bounds |= {"e": (0, 10), "f": (0, 10)}
    a, inside = rng.normal(size=(4, 6)).round(2), rng.integers(4, 17, 6) / 2
    relations = ["=="] * (seed % 3) + ["<="] * (4 - seed % 3)
    b = (a @ inside + 0.3 * (np.array(relations) == "<=")).round(6)
    sums = [" + ".join(f"{w} * {name}" for w, name in zip(row, names, strict=True)) for row in a]
    design = first(12, bounds, *map("{} {} {}".format, sums, relations, b)).to_numpy()
    excess = design @ a.T - b
    assert excess.max() < 1e-8 and np.abs(excess[:, : seed % 3]).max(initial=0) < 1e-8
    stepped = [len(bounds[name]) == 3 for name in names]
    assert design.min() >= 0 and design.max() <= 10 and not (design[:, stepped] % 0.5).any()


def test_many_parts_in_steps_and_parts_that_exclude_each_other():
    design = first(10, dict.fromkeys("abcdefgh", (0, 60, 5)), "a+b+c+d+e+f+g+h == 100")
    assert (design.sum(axis=1) == 100).all() and not (design % 5).any(axis=None)
    design = first(6, MIXTURE, "a == 0 or b == 0")
    assert not (design.a * design.b).any()


def test_an_empty_space_names_just_the_constraints_that_clash():
    with pytest.raises(ValueError, match=r"meets 'a \+ b \+ c == 1' and 'a \+ b >= 1.2' together"):
        first(4, MIXTURE, "a <= 0.9", "a + b + c == 1", "c <= b", "a + b >= 1.2")
    with pytest.raises(ValueError, match=r"on their steps meets 'a \+ b == 0.7'\."):
        first(1, dict.fromkeys("ab", (0, 1, 0.5)), "a + b == 0.7")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('pathlib').Path('ran').touch() == temp", "must look like"),
        ("temp <= 9 ** 9 ** 9", "finite"),
        ("temp / 0 <= 1", "finite"),
        ("sin(temp) <= 1", "must look like"),
        ("sqrt(temp, dose) <= 1", "must look like"),
        ("same(temp) or dose < 1", "must look like|whole batch"),
        ("same(tmep)", "Did you mean 'temp'"),
        ("dose only if dose > 0.1", "depends on itself"),
        ("count(ligand, temp) <= 1", "holds no numbers"),
        ("temp + 40dose <= 100", "must look like"),
        ("temp <= 50,5", "must look like"),
        ("temp <= 50 # or 60", "must look like"),
        ("temp", "must look like"),
        ("tmep <= 50", "Did you mean 'temp'"),
        ("temp - temp <= 1", "needs an input"),
        ("temp <= 1e999", "finite"),
        ("ligand == B", "no level 'B'"),
        ("ligand <= 2", "holds no numbers"),
        ("(" * 400 + "temp" + ")" * 400 + " <= 1", "must look like"),
        ("temp <= 1" + " + 1" * 9000, "10,000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_constraint_is_named_and_never_run(text, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        first(2, KITCHEN, text)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ((0, 1, 2), "fit into its range"),
        ((0, 1, -0.1), "above 0"),
        ((0, 1, 0), "above 0"),
        ([0, 10, 0.5], "could be three values"),
        ((0, 1, "lin"), "must be one value"),
        ((0, np.inf), "finite"),
        ([], "must be one value"),
        (["A", ""], "marks a gap"),
    ],
)
def test_bad_bounds_are_named(spec, message):
    with pytest.raises(ValueError, match=message):
        first(2, {"x": spec})


def test_a_first_round_needs_a_space_and_a_sane_count():
    with pytest.raises(ValueError, match="no input to choose"):
        suggest(None, 3)
    with pytest.raises(ValueError, match="at most 10,000"):
        first(10**7, MIXTURE)
    with pytest.warns(UserWarning, match="counts only once there are results"):
        assert list(first(2, MIXTURE, "impurity <= 2")) == ["a", "b", "c"]


def test_a_first_round_from_candidates_avoids_what_is_pending():
    pool = pd.DataFrame(itertools.product("pqrs", range(5)), range(100, 120), ["kind", "x"])
    pending = pool[pool.kind < "r"][::5]
    picks = suggest(
        None, 2, candidates=pool, pending=pending, constraints=["x > 0"], random_state=0
    )
    assert sorted(picks.kind) == ["r", "s"] and picks.equals(pool.loc[picks.index])
