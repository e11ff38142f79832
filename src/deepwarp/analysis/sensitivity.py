"""How much of the output's variance each input causes."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import pandas as pd
from scipy import stats
from scipy.stats import qmc

from deepwarp.analysis.mixtures import Mixture
from deepwarp.analysis.outputs import fitted_regressor, output_named
from deepwarp.analysis.space.axes import Choice
from deepwarp.analysis.space.inputs import Space, bounds_by_name, make_space
from deepwarp.arguments import Seed, as_count, as_generator
from deepwarp.arrays import Floats
from deepwarp.data.columns.encoding import EncodedRows, Encoding
from deepwarp.data.columns.kinds import Categorical, Numeric
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.exceptions import warn
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.functions import Drawn
from deepwarp.runtime import limits
from deepwarp.runtime.progress import clock

_FUNCTIONS_A_DESIGN = 8  # Few share a set of points, so the intervals include its error.
_TAIL, _OUTSIDE = 1e-9, 0.1
_MAX_CORRELATION = 0.4


@clock("Sampling")
def sobol_indices(
    model: DeepGPRegressor,
    bounds: object = None,
    *,
    level: float = 0.95,
    n_functions: int = 64,
    n_points: int = 1024,
    output: str | int | None = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """First-order and total Sobol indices of a fitted `DeepGPRegressor`, a row for each input.

    The inputs are independent and uniform within `bounds`, which are given as to `suggest`. An
    input of numbers may have a SciPy distribution there instead, such as `stats.norm(20, 2)`.
    The parts of a mixture vary independently, and are then scaled to its total.

    Each of `n_functions` drawn functions gets its own indices, from `n_points` points. The columns
    `first` and `total` are their means, and `*_lower` and `*_upper` hold the share `level` of them.
    """
    fitted = fitted_regressor(model)
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    named = bounds_by_name(fitted.encoding, bounds)
    quantiles = _quantile_functions(fitted.encoding, named)
    uniform = {k: v for k, v in named.items() if fitted.encoding.names.index(k) not in quantiles}
    space = _space_of_tried_levels(fitted.encoding, uniform)
    rng = as_generator(random_state)
    count, n_inputs = as_count(n_functions, "n_functions", limits.FUNCTIONS), len(space.axes)
    numbers = (n_inputs + 2) * (len(fitted.encoding.names) + _FUNCTIONS_A_DESIGN)
    power = max(limits.as_draws(n_points, "n_points", numbers, limits.POINTS) - 1, 1).bit_length()
    mixture = _mixture_within(fitted, space, quantiles)
    others = {
        j: axis for j, axis in space.axes.items() if mixture is None or j not in mixture.columns
    }
    _warn_of_correlation(fitted.representative_rows, space._replace(axes=others))
    by_batch = []
    for start in range(0, count, _FUNCTIONS_A_DESIGN):
        a, b = np.split(qmc.Sobol(2 * n_inputs, rng=rng).random_base2(power), 2, axis=1)
        mixed = (np.where(swapped, b, a) for swapped in np.eye(n_inputs, dtype=bool))
        u = np.vstack([a, b, *mixed])
        functions = Drawn(fitted, min(_FUNCTIONS_A_DESIGN, count - start), rng)
        values = space.from_unit(u)
        for j, quantile in quantiles.items():
            values[:, j] = quantile(u[:, list(space.axes).index(j)].clip(_TAIL, 1 - _TAIL))
        if mixture is not None:  # Exponential amounts over their sum are uniform on a simplex.
            places = [list(space.axes).index(j) for j in mixture.columns]
            room, amounts = (
                mixture.high - mixture.low,
                -np.log1p(-u[:, places].clip(_TAIL, 1 - _TAIL)),
            )
            amounts *= room * (mixture.total - mixture.low.sum()) / (amounts @ room)[:, None]
            values[:, mixture.columns] = mixture.low + amounts
            values = mixture.balanced(values)
        f = functions.at(EncodedRows.of(values))
        f = f[:, output_named(model, output)] if np.ndim(fitted.units.y.scale) else f
        f = (f - f.mean(axis=0)).reshape(n_inputs + 2, len(a), -1)
        variance, change = np.maximum(f[:2].var(axis=(0, 1)), 1e-300), f[2:] - f[0]
        # The estimators of Saltelli et al. (2010) and of Jansen (1999).
        by_batch.append([(f[1] * change).mean(axis=1), (change**2).mean(axis=1) / 2] / variance)
    columns, ends = dict[str, Floats](), [0.5 - level / 2, 0.5 + level / 2]
    for name, indices in zip(("first", "total"), np.concatenate(by_batch, axis=2), strict=True):
        lower, upper = np.quantile(indices, ends, axis=1, method="weibull")
        columns |= {name: indices.mean(axis=1), f"{name}_lower": lower, f"{name}_upper": upper}
    names = pd.Index([fitted.encoding.names[j] for j in space.axes], name="input")
    return pd.DataFrame(columns, names).clip(0, 1)


def _mixture_within(fitted: Fitted, space: Space, distributed: Collection[int]) -> Mixture | None:
    """Return the table's mixture, with the bounds that were given as its parts' ranges."""
    if (mixture := Mixture.find(fitted.encoding, fitted.representative_rows)) is None:
        return None
    low, high = np.transpose([(space.axes[j].low, space.axes[j].high) for j in mixture.columns])
    if {*mixture.columns} & {*distributed} or not low.sum() < mixture.total < high.sum():
        names = ", ".join(fitted.encoding.names[j] for j in mixture.columns)
        raise ValueError(
            f"{names} add up to {mixture.total:.6g} in every row. Give each a range, and leave "
            "room for that total."
        )
    return mixture._replace(low=low, high=high)


def _quantile_functions(
    encoding: Encoding, bounds: Mapping[str, object]
) -> dict[int, Callable[[Floats], Floats]]:
    """Find the inputs that have a distribution, of either of SciPy's two interfaces."""
    found = {}
    for name, spec in bounds.items():
        if (quantile := getattr(spec, "ppf", getattr(spec, "icdf", None))) is None:
            continue
        if not isinstance(column := encoding.columns[j := encoding.names.index(name)], Numeric):
            raise ValueError(f"{name!r} holds {column}, so it takes no distribution of numbers.")
        if isinstance(spec, stats.rv_continuous | stats.rv_discrete):
            raise ValueError(
                f"Give the distribution of {name!r} its parameters, as in norm(20, 2)."
            )
        values = quantile(np.linspace(0.005, 0.995, 100))
        if np.shape(values) != (100,) or not np.isfinite(values).all():
            raise ValueError(
                f"The distribution of {name!r} gives no numbers. Check its parameters."
            )
        if (
            outside := np.mean((values < encoding.low[j]) | (values > encoding.high[j]))
        ) > _OUTSIDE:
            warn(
                f"{outside:.0%} of the distribution of {name!r} lies outside its training range, "
                "where the model is unsure. Narrow it, or add runs there."
            )
        found[j] = quantile
    return found


def _space_of_tried_levels(encoding: Encoding, bounds: Mapping[str, object]) -> Space:
    """A level that no row had could only add the model's uncertainty to its input's index."""
    tried = [c._replace(untried=()) if isinstance(c, Categorical) else c for c in encoding.columns]
    space = make_space(encoding._replace(columns=tuple(tried)), bounds)
    for name, before, now in zip(encoding.names, tried, space.encoding.columns, strict=True):
        if isinstance(before, Categorical) and isinstance(now, Categorical):
            for level in now.levels[len(before.levels) :]:
                raise ValueError(f"{name!r} cannot be {level!r}: it is {before}. Leave it out.")
    return space


def _warn_of_correlation(runs: Floats, space: Space) -> None:
    ranged = [j for j, axis in space.axes.items() if not isinstance(axis, Choice)]
    if len(ranged) < 2 or len(runs) < 5:
        return
    matrix = pd.DataFrame(runs[:, ranged]).corr("spearman").fillna(0).to_numpy()
    matrix = matrix - np.eye(len(ranged))
    pair = np.unravel_index(np.abs(matrix).argmax(), matrix.shape)
    if abs(matrix[pair]) > max(_MAX_CORRELATION, 3.5 / len(runs) ** 0.5):
        first, second = (space.encoding.names[ranged[j]] for j in pair)
        warn(
            f"{first!r} and {second!r} are correlated in the training rows ({matrix[pair]:.2f}). "
            "Sobol indices take the inputs as independent, so they rest on combinations that the "
            "model has not seen, and may not describe your data."
        )
