"""Parsing of the times and sequences that `fit` and `forecast` are given."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.arguments import is_auto
from deepwarp.arrays import Floats
from deepwarp.core.kernels import Kernel, as_kernel
from deepwarp.data.validation import as_pandas, check_finite
from deepwarp.models.collapsed.priors import Timeline

_KERNEL = "matern32+white"
_MAX_SEQUENCE_ROWS = 3000  # Each latent dimension holds several square matrices of this size.


class TimeIndex(NamedTuple):
    """The conversion of times to numbers. They count from `origin`, and dates count in days."""

    origin: float
    dates: bool
    names: tuple[str, ...]  # the names of the sequences

    def read(self, times: object) -> Floats:
        values, dates = _as_numbers(times)
        if dates != self.dates:
            kind = "dates" if self.dates else "numbers"
            raise ValueError(f"The model was fitted with {kind} as times. Give {kind} here too.")
        return values - self.origin

    def number(self, sequence: object) -> int:
        if sequence is None and len(self.names) == 1:
            return 0
        if str(sequence) not in self.names:
            raise ValueError(
                f"sequence must be one of those in training, {list(self.names[:10])}; got "
                f"{sequence!r}."
            )
        return self.names.index(str(sequence))


def training_times(times: object, sequences: object, n_rows: int) -> tuple[TimeIndex, Timeline]:
    """Times may come in any order, and may repeat."""
    values, dates = _as_numbers(times)
    ids = np.zeros(n_rows, int) if sequences is None else np.asarray(sequences)
    if values.shape != (n_rows,) or ids.shape != (n_rows,):
        raise ValueError(
            f"times and sequences need one entry for each of the {n_rows} rows; got shapes "
            f"{values.shape} and {ids.shape}."
        )
    numbers, names = pd.factorize(ids)
    if (numbers < 0).any():
        raise ValueError(f"sequences has no value at row {np.argmin(numbers)}. Give it one.")
    if pd.Series(values).groupby(numbers).nunique().max() == 1:
        raise ValueError("No sequence has two different times. Fit without times.")
    if (longest := np.bincount(numbers).max()) > _MAX_SEQUENCE_ROWS:
        raise ValueError(
            f"A sequence has {longest} rows. The time prior costs the cube of that, and takes at "
            f"most {_MAX_SEQUENCE_ROWS}. Cut it into several with sequences=, or thin it."
        )
    time_index = TimeIndex(float(values.min()), dates, tuple(map(str, names)))
    return time_index, Timeline.of(values - time_index.origin, numbers)


def time_kernel(spec: object) -> str | Kernel:
    if isinstance(spec, str) and "periodic" in spec.lower():
        raise ValueError(
            "A periodic time_kernel needs its period, in the unit of the times: give an object, "
            "such as kernels.Periodic(period=12) + kernels.White(0.01)."
        )
    spec = _KERNEL if is_auto(spec) else spec
    as_kernel(spec).for_inputs(1)
    assert isinstance(spec, str | Kernel)
    return spec


def _as_numbers(times: object) -> tuple[Floats, bool]:
    try:
        given = as_pandas(times)
        series = pd.Series(np.ravel(given) if np.shape(given)[1:] in ((), (1,)) else None)
        dates = pd.api.types.infer_dtype(series) in ("datetime64", "datetime", "date")
        if dates:
            series = pd.to_datetime(series, utc=True) - pd.Timestamp(0, tz="UTC")
        if series.dtype.kind == "m":
            series = series / pd.Timedelta(days=1)
        values = series.to_numpy(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"times must be numbers or dates ({error}). Convert text with pandas.to_datetime."
        ) from None
    if not len(values):
        raise ValueError("times must be a flat list with at least one entry.")
    check_finite(values, "times", None)
    return values, dates
