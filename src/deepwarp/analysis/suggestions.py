"""Where to measure next. Every rule is worked out on functions drawn from the model."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from deepwarp.analysis.space import Space, fitted_regressor, one_output, space_of
from deepwarp.arguments import Seed, as_count, as_generator
from deepwarp.arrays import Floats, Frame, Mask
from deepwarp.data.columns.encoding import Rows
from deepwarp.data.frames import as_pandas
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.estimators.supervised import fitted_of, rows_of
from deepwarp.names import look_up
from deepwarp.predictive.functions import Drawn

_SIGNS = {"learn": 0, "minimize": 1, "minimise": 1, "maximize": -1, "maximise": -1}
_FUNCTIONS = 128
_SPREAD, _LOCAL = 512, 256  # points over the whole space, and around its best
_MOST_CANDIDATES = 20_000  # more are sampled
_APART = 0.02  # in the unit cube, between the picks of a batch


def suggest(
    model: DeepGPRegressor,
    n: int = 1,
    *,
    goal: str = "learn",
    method: str = "auto",
    bounds: object = None,
    candidates: Frame = None,
    pending: Frame = None,
    failed: Frame = None,
    output: str | int | None = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """The `n` rows of inputs to try next, according to a fitted `DeepGPRegressor`.

    Parameters
    ----------
    goal : {"learn", "minimize", "maximize"}
        To learn is to lower the model's uncertainty most, over the whole space.
    method : {"auto", "ei", "thompson"}
        For a minimum or maximum: the batch's expected improvement, which "auto" stands for, or
        the best row of a drawn function for each pick.
    bounds : dict or list
        By input, `(low, high)` with "log", "int" or both after them; some levels of a category;
        or one value to hold. An input that is left out keeps its training range.
    candidates : table
        Rows to choose from, instead of bounds. The chosen ones come back whole, with their index.
    pending, failed : table
        Runs that are under way, which count as made; and runs that gave no result, whose
        surroundings are avoided.
    output : str or int
        The one that is meant, of a model with several.
    """
    fitted = fitted_regressor(model)
    n, sign, rng = as_count(n, "n"), look_up(str(goal), _SIGNS, "goal"), as_generator(random_state)
    thompson = look_up(str(method), {"auto": False, "ei": False, "thompson": True}, "method")
    if not sign and method != "auto":
        raise ValueError(f"method={method!r} needs goal='minimize' or 'maximize'.")
    if bounds is not None and candidates is not None:
        raise ValueError("Give either bounds or candidates, not both.")
    space, runs = space_of(fitted.encoding, bounds), fitted.runs
    waiting, lost = _values(model, pending), _values(model, failed)
    functions = Drawn(fitted, max(_FUNCTIONS, 2 * n), rng)

    def drawn(values: Floats) -> Floats:
        return (sign or 1) * one_output(model, functions.at(Rows.of(values)), output)

    made = np.vstack([runs, waiting])
    of_made = drawn(made) if len(made) else np.full((1, len(functions)), np.inf)
    if candidates is None:
        values, f = _search(space, drawn, made, of_made, n, rng, refine=bool(sign))
        index = np.arange(len(values))
    else:
        if not len(values := _values(model, candidates := as_pandas(candidates))):
            raise ValueError("candidates has no rows. Give some, or bounds instead.")
        index = np.sort(rng.permutation(len(values))[:_MOST_CANDIDATES])
        values, f = values[index], drawn(values[index])
    noise = (
        one_output(model, model.predict_dist(Rows.of(values)).noise_var(), output)
        if not sign
        else None
    )
    u = space.place(values)
    allowed = _allowed(u, *map(space.place, (runs, waiting, lost)), repeat=not fitted.is_noise_free)
    if noise is not None:
        picks = _most_telling(f, noise, allowed, of_made[len(runs) :] if len(waiting) else f[:0])
    else:
        picks = (
            _best_draws(f, allowed)
            if thompson
            else _most_promising(f, of_made.min(axis=0), allowed)
        )
    chosen = _apart(picks, u, allowed, space.place(waiting), n)
    if candidates is None:
        return space.frame(values[chosen])
    if not isinstance(candidates, pd.DataFrame):
        cells = candidates.values if isinstance(candidates, Rows) else candidates
        candidates = pd.DataFrame(cells, columns=fitted.encoding.names)
    return candidates.iloc[index[chosen]]


def _values(model: DeepGPRegressor, rows: Frame) -> Floats:
    return (
        fitted_of(model).runs[:0] if rows is None or not len(rows) else rows_of(model, rows).values
    )


def _search(
    space: Space,
    drawn: Callable[[Floats], Floats],
    made: Floats,
    of_made: Floats,
    n: int,
    rng: np.random.Generator,
    *,
    refine: bool,
) -> tuple[Floats, Floats]:
    """Points all over the space and, twice over, around the functions' lowest so far."""
    n_inputs = len(space.axes)
    power = (max(_SPREAD * (1 + (n_inputs > 2)), 8 * n) - 1).bit_length()
    values = space.at(qmc.Sobol(n_inputs, rng=rng).random_base2(power))
    f = drawn(values)
    for _ in range(2 * refine):
        lowest = np.vstack([f, of_made[: len(made)]]).argmin(axis=0)
        centres = space.place(np.vstack([values, made]))[rng.choice(lowest, _LOCAL)]
        steps = 10 ** rng.uniform(-2.7, -0.7, (_LOCAL, 1)) * rng.standard_normal(centres.shape)
        near = space.at(np.clip(centres + steps, 0, 1))
        values, f = np.vstack([values, near]), np.vstack([f, drawn(near)])
    return values, f


def _nearest(u: Floats, others: Floats) -> Floats:
    return cdist(u, others).min(axis=1, initial=np.inf)


def _allowed(u: Floats, runs: Floats, waiting: Floats, lost: Floats, *, repeat: bool) -> Mask:
    """Not a run that is under way, nor one that would repeat, nor nearest to one that failed."""
    to_run, to_lost = _nearest(u, runs), _nearest(u, lost)
    doomed = (to_lost < np.minimum(to_run, 0.25 * u.shape[1] ** 0.5)) | (to_lost < _APART)
    return ~doomed & (_nearest(u, waiting) > 1e-9) & (repeat | (to_run > 1e-9))


def _apart(picks: Iterator[int], u: Floats, allowed: Mask, waiting: Floats, n: int) -> list[int]:
    """`picks` chooses among those `allowed`, which keep their distance while that is possible."""
    chosen, free, distance = list[int](), allowed.copy(), _nearest(u, waiting)
    while len(chosen) < n:
        if not free.any():
            raise ValueError(
                f"Only {len(chosen)} distinct row(s) are left to suggest, beside the pending, "
                f"failed and finished runs. Widen the choice, or ask for fewer than {n}."
            )
        roomy = free & (distance > _APART)
        allowed[:] = roomy if roomy.any() else free
        chosen.append(next(picks))
        distance = np.minimum(distance, _nearest(u, u[chosen[-1:]]))
        free &= distance > 1e-9
    return chosen


def _argmax(scores: Floats, allowed: Mask) -> int:
    return int(np.flatnonzero(allowed)[scores[allowed].argmax()])


def _best_draws(f: Floats, allowed: Mask) -> Iterator[int]:
    return (_argmax(-values, allowed) for values in f.T)


def _most_promising(f: Floats, best: Floats, allowed: Mask) -> Iterator[int]:
    """Each pick adds most to the batch's expected improvement on each function's own best run."""
    best, mean, std = np.minimum(best, f.max(axis=0)), f.mean(axis=1), f.std(axis=1)
    while True:
        gain = np.maximum(best - f, 0).mean(axis=1)
        if not gain[allowed].any():  # no draw sees any: take what comes nearest to doing so
            gain = (best.mean() - mean) / (std + 1e-300)
        yield (pick := _argmax(gain, allowed))
        best = np.minimum(best, f[pick])


def _most_telling(f: Floats, noise: Floats, allowed: Mask, waiting: Floats) -> Iterator[int]:
    """Each pick removes most of the variance that is left, summed over all points (Cohn 1996)."""
    root = np.vstack([f, waiting])
    root = (root - root.mean(axis=1, keepdims=True)) / np.sqrt(f.shape[1] - 1)
    noise = (
        np.pad(noise, (0, len(waiting)), constant_values=np.median(noise))
        + 1e-9 * np.mean(root**2)
        + 1e-300
    )

    def observe(row: int) -> None:
        seen, total = root[row].copy(), root[row] @ root[row] + noise[row]
        root[:] -= np.outer(root @ seen, seen) / (total + np.sqrt(total * noise[row]))

    for row in range(len(f), len(root)):
        observe(row)
    while True:
        points = root[: len(f)]
        gain = np.sum(points @ (points.T @ points) * points, axis=1) / (
            np.sum(points**2, axis=1) + noise[: len(f)]
        )
        yield (pick := _argmax(gain, allowed))
        observe(pick)
