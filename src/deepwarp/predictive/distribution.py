"""What `predict_dist` returns."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn, TypeVar, final

import numpy as np
from numpy.typing import ArrayLike

from deepwarp.arguments import Seed, as_generator
from deepwarp.arrays import Floats
from deepwarp.core.marginals.base import ClippedMarginals, Marginals
from deepwarp.data.scaling import Scaling
from deepwarp.data.spool import Spool
from deepwarp.runtime import limits
from deepwarp.runtime.backend import in_threads, one_blas_thread
from deepwarp.runtime.progress import DELAY, progress_bar

Answer = TypeVar("Answer")
Block = Marginals | ClippedMarginals

_BLOCK = 512  # rows times outputs worked on at a time
_KEPT_BYTES = 2**27  # Later blocks are recomputed on each call, which bounds the memory.


@final
class PredictiveDistribution:
    """Each row's own predictive distribution, in the target's units.

    The methods follow a frozen `scipy.stats` distribution with a parameter for each row: an
    argument is broadcast against `(rows,)`, or against `(rows, outputs)` if there are several.
    """

    def __init__(
        self,
        marginals: Callable[[Floats], Marginals],
        x: Floats | Spool,
        scaling: Scaling,
        ends: Floats | None = None,
        point_masses: Floats | None = None,
        *,
        verbose: bool | str = False,
    ) -> None:
        self._marginals, self._x, self._scaling, self._verbose = marginals, x, scaling, verbose
        self._ends, self._point_masses = ends, point_masses  # Each holds (lower, upper).
        self._kept: dict[int, Block] = {}
        self._layout = (len(x), *np.shape(scaling.scale))  # `marginals` lays it out flat

    def __len__(self) -> int:
        return len(self._x)

    def __getitem__(self, rows: int | slice | ArrayLike) -> "PredictiveDistribution":
        """The distribution of some rows: by position, slice or mask, as of an array of them.

        So `dist[3].mean()` is `dist.mean()[3]`, and `dist[3].pdf(grid)` has the grid's shape.
        """
        if self._is_one_row or isinstance(rows, tuple):
            raise IndexError("A distribution is indexed by its rows alone, and only once.")
        places = np.arange(len(self))[rows if isinstance(rows, slice) else np.asarray(rows)]
        if not places.size or places.ndim > 1:
            raise IndexError("Give one row, or a flat selection of at least one.")
        if isinstance(self._x, Spool):
            x = np.vstack([self._x[k : k + 1] for k in places.ravel()])
        else:
            x = self._x[places.ravel()]
        part = PredictiveDistribution(
            self._marginals, x, self._scaling, self._ends, self._point_masses, verbose=self._verbose
        )
        part._layout = part._layout[places.ndim == 0 :]
        return part

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("A distribution is no array. Ask for its mean(), interval() or rvs().")

    @property
    def _is_one_row(self) -> bool:
        return len(self._layout) == np.ndim(self._scaling.scale)

    def __repr__(self) -> str:
        return f"<PredictiveDistribution of {len(self)} rows>"

    def mean(self) -> Floats:
        """The mean."""
        return mean_and_std(self)[0]

    def std(self) -> Floats:
        """The standard deviation, which includes the spread of the components' means."""
        return mean_and_std(self)[1]

    def var(self) -> Floats:
        """The variance: `model_var() + noise_var()`."""
        return self.std() ** 2

    def model_var(self) -> Floats:
        """The part of the variance that comes from not knowing the function."""
        return self._gather(lambda block: block.variance_parts()[0]) * self._scaling.scale**2

    def noise_var(self) -> Floats:
        """The part of the variance that more data would not remove."""
        return self._gather(lambda block: block.variance_parts()[1]) * self._scaling.scale**2

    def logpdf(self, y: ArrayLike) -> Floats:
        """The log density. For a count, a bound or a point mass, it is the log of a probability."""
        log, unit = self._at("logpdf", self._scaled(y)), np.log(self._scaling.scale)
        for value in () if self._point_masses is None else self._point_masses:
            unit = np.where(np.asarray(y, np.float64) == value, 0, unit)
        return log - unit

    def pdf(self, y: ArrayLike) -> Floats:
        """The density."""
        return np.exp(self.logpdf(y))

    def cdf(self, y: ArrayLike) -> Floats:
        """The probability of a value at or below `y`."""
        return self._at("cdf", self._scaled(y))

    def ppf(self, q: ArrayLike) -> Floats:
        """The quantile: the value with probability `q` at or below it."""
        return self._undo(self._at("ppf", _probability(q, "q")))

    def interval(self, confidence: ArrayLike = 0.95) -> tuple[Floats, Floats]:
        """The central interval that holds the value with this probability."""
        tail = (1 - _probability(confidence, "confidence")) / 2
        tail = np.broadcast_to(tail, self._shape(tail))
        lower, upper = self.ppf([tail, 1 - tail])
        return lower, upper

    def crps(self, y: ArrayLike) -> Floats:
        """The continuous ranked probability score of `y`, in its units. Lower is better."""
        return self._at("crps", self._scaled(y)) * self._scaling.scale

    def rvs(self, size: int | None = None, random_state: Seed = None) -> Floats:
        """`(size, rows)` draws, independent across rows; `(rows,)` without a size."""
        if size is not None and (not isinstance(size, int | np.integer) or size < 1):
            raise ValueError(f"size must be a whole number of draws, at least 1; got {size!r}.")
        limits.as_draws(size or 1, "size", len(self) * np.size(self._scaling.scale))
        rng = as_generator(random_state)
        blocks = self._by_block(lambda block, _: block)  # one generator serves them in turn
        draws = self._joined(block.sample(size or 1, rng) for block in blocks)
        return self._undo(draws[0] if size is None else draws)

    def _undo(self, values: Floats) -> Floats:
        return unscaled(values, self._scaling, self._ends, self._point_masses)

    def _block(self, x: Floats) -> Block:
        if self._ends is None:
            return self._marginals(x)
        by_output = (*self._scaling.apply(self._ends), self._scaling.scale)
        low, high, unit = (np.tile(a, len(x)) for a in by_output)
        return ClippedMarginals(self._marginals(x), (low, high), unit)

    def _by_block(self, job: Callable[[Block, slice], Answer]) -> Iterator[Answer]:
        """`job` of each block and its place in the flat layout, in the order of the rows."""
        outputs = np.size(self._scaling.scale)
        size = max(_BLOCK // outputs, 16)

        def run(start: int) -> Answer:
            if (block := self._kept.get(start)) is None:
                block = self._block(self._x[start : start + size])
                if not start or _n_bytes(block) * start / size < _KEPT_BYTES:
                    self._kept[start] = block
            return job(block.without_cache(), slice(start * outputs, (start + size) * outputs))

        starts = range(0, len(self), size)
        if len(starts) == 1:
            yield run(0)
            return
        with progress_bar(len(self), self._verbose, "row", "Predicting", DELAY) as bar:
            for answer in in_threads(run, starts):
                bar.update(size)
                yield answer

    def _gather(self, question: Callable[[Block], Floats | tuple[Floats, Floats]]) -> Floats:
        return self._joined(self._by_block(lambda block, _: question(block)))

    def _joined(self, answers: Iterable[Floats | tuple[Floats, Floats]]) -> Floats:
        with one_blas_thread:  # Setting the limit anew for each member would take a row's time.
            flat = np.concatenate(list(answers), axis=-1)
        return self._checked(flat).reshape((*flat.shape[:-1], *self._layout))[()]

    def _at(self, question: str, values: Floats) -> Floats:
        shape = self._shape(values)
        values = np.broadcast_to(values, shape).reshape(-1, math.prod(self._layout))
        answers = np.empty(values.shape)

        def answer(block: Block, rows: slice) -> None:
            for answered, value in zip(answers, values, strict=True):
                answered[rows] = getattr(block, question)(value[rows])

        with one_blas_thread:
            list(self._by_block(answer))
        return self._checked(answers).reshape(shape)[()]

    def _shape(self, values: Floats) -> tuple[int, ...]:
        try:
            return np.broadcast_shapes(values.shape, self._layout)
        except ValueError:
            raise ValueError(
                f"Got values of shape {values.shape} for {len(self)} rows. Give one number, shape "
                f"{self._layout}, or shape (k{', 1' * len(self._layout)}) to ask k questions of "
                "every row."
            ) from None

    def _checked(self, flat: Floats) -> Floats:
        if np.isnan(flat).any():
            row = np.argwhere(np.isnan(flat))[0, -1] // np.size(self._scaling.scale)
            raise FloatingPointError(
                f"The prediction overflowed at row {row} (counted from 0). Check that its inputs "
                "are in the units of the training data."
            )
        return flat

    def _scaled(self, y: ArrayLike) -> Floats:
        values = np.asarray(y, np.float64)
        if np.isnan(values).any():
            raise ValueError("y contains NaN. Leave out the rows that have no target.")
        self._shape(values)
        return self._scaling.apply(values)


def mean_and_std(distribution: PredictiveDistribution) -> tuple[Floats, Floats]:
    """Return the mean and the standard deviation, in one pass over the rows."""
    mean, variance = distribution._gather(lambda block: block.moments())
    moments = np.array([distribution._undo(mean), np.sqrt(variance) * distribution._scaling.scale])
    distribution._checked(np.where(np.isinf(moments), np.nan, moments).reshape(2, -1))
    return moments[0], moments[1]


def mass_at(distribution: PredictiveDistribution, y: ArrayLike) -> Floats:
    """The probability of exactly `y`."""
    return distribution._at("mass", distribution._scaled(y))


def of_output(distribution: PredictiveDistribution, index: int) -> PredictiveDistribution:
    """Return the distribution of one output."""
    scaling, ends = distribution._scaling, (distribution._ends, distribution._point_masses)
    if not np.ndim(scaling.scale):
        return distribution
    return PredictiveDistribution(
        lambda x: distribution._marginals(x).output(index, len(scaling.scale)),
        distribution._x,
        Scaling(scaling.centre[index], scaling.scale[index]),
        *(None if a is None or np.isinf(a[:, index]).all() else a[:, index] for a in ends),
    )


def unscaled(
    values: Floats, scaling: Scaling, ends: Floats | None, point_masses: Floats | None
) -> Floats:
    """Convert to the user's units, keeping values on a bound or a point mass exactly there."""
    undone = scaling.undo(values)
    for value in () if point_masses is None else point_masses:
        undone = np.where(values == scaling.apply(value), value, undone)
    if ends is None:
        return undone
    low, high = scaling.apply(ends)
    return np.select([values <= low, values >= high], list(ends), np.clip(undone, *ends))


def _n_bytes(part: object) -> int:
    """Return the size of all the arrays that it holds."""
    if isinstance(part, np.ndarray):
        return part.nbytes
    inner = part if isinstance(part, tuple | list) else getattr(part, "__dict__", {}).values()
    return sum(map(_n_bytes, inner))


def _probability(value: ArrayLike, name: str) -> Floats:
    array = np.asarray(value, np.float64)
    if not ((array >= 0) & (array <= 1)).all():
        raise ValueError(f"{name} must lie between 0 and 1, such as 0.95; got {value!r}.")
    return array
