"""The parts of a structural time series (Harvey 1989), as kernels of one input, the time."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import field
from functools import partial
from typing import Literal, final

import numpy as np

from deepwarp.arrays import Floats, Ints, Tensor
from deepwarp.core.kernels.base import Feature, Gram, Kernel, Spectrum, contract
from deepwarp.core.kernels.degenerate import Degenerate
from deepwarp.core.parameters import STATIC, Positive

Calendar = Literal["day of the month", "day of the year", "weekday of the month"]

# A trend returns to the mean at this rate, which takes about ten times the span of the rows. It is
# then stationary, and has a spectrum to draw functions from.
_REVERSION = 1 / 40
_FREQUENCIES = 1e-4, 1e7  # Spectra are sampled in this range, in radians per standard deviation.
_OVERSAMPLING = 3  # So wide a range needs more frequencies than other kernels do.
_CALENDAR_LEVELS = {"day of the month": 31, "day of the year": 372, "weekday of the month": 420}


class Temporal(Kernel):
    """A function of the lag |a - b| along one input."""

    column: int = field(kw_only=True, metadata=STATIC)

    @abstractmethod
    def covariance(self, lag: Floats) -> Floats: ...

    @abstractmethod
    def derivatives(self, lag: Floats, k: Floats) -> tuple[Floats, ...]:
        """Return the derivative of k by each log parameter."""

    @abstractmethod
    def spectral_density(self, frequency: Floats) -> Floats:
        """Return S, for which k(lag) is the integral of S(w) cos(w lag) over w > 0."""

    def __call__(self, a: Floats, b: Floats) -> Floats:
        return self.covariance(self._lags(a, b))

    def diagonal(self, a: Floats) -> Floats:
        return np.full(len(a), self.covariance(np.zeros(())))

    def gram(self, a: Floats, b: Floats) -> Gram:
        k = self.covariance(lag := self._lags(a, b))
        return Gram(k, lambda: partial(contract, self.derivatives(lag, k), shape=k.shape))

    def batched(self, points: Floats) -> Floats:
        return self.covariance(self._lags(points, points))

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        """Stratify the frequencies by their logarithm, since every scale counts."""
        (low, high), count = np.log(_FREQUENCIES), _OVERSAMPLING * count
        frequency = np.exp(low + (high - low) * (np.arange(count) + rng.random(count)) / count)
        power = self.spectral_density(frequency) * frequency * (high - low) / count
        along = np.arange(n_inputs) == self.column
        return Spectrum(np.outer(frequency, along), power, np.zeros(n_inputs))

    def _lags(self, a: Floats, b: Floats) -> Floats:
        return np.abs(a[..., :, None, self.column] - b[..., None, :, self.column])

    def _duration(self, name: str, value: float, features: Sequence[Feature] | None) -> str:
        if features is None:
            return type(self).__name__
        label, _, unit, *_ = features[self.column]
        return f"{type(self).__name__}({label}: {name}{value * unit:.4g})"


@final
class OrnsteinUhlenbeck(Temporal):
    """k = diffusion timescale / 2 exp(-lag / timescale): a random walk that slowly forgets."""

    diffusion: Positive
    timescale: Positive

    def covariance(self, lag: Floats) -> Floats:
        timescale = self.timescale.value
        return self.diffusion.value * timescale / 2 * np.exp(lag * (-1 / timescale))

    def derivatives(self, lag: Floats, k: Floats) -> tuple[Floats, ...]:
        return k, k * (1 + lag / self.timescale.value)

    def spectral_density(self, frequency: Floats) -> Floats:
        return self.diffusion.value / np.pi / (self.timescale.value**-2 + frequency**2)

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        return self._duration("", self.timescale.value, features)


@final
class DampedTrend(Temporal):
    """A level whose slope is an Ornstein-Uhlenbeck process, so a forecast goes on and flattens.

    k = slope_variance (b exp(-a lag) - a exp(-b lag)) / (a b (b - a)), where a is a slow reversion
    to the mean and b = a + 1 / timescale.
    """

    slope_variance: Positive
    timescale: Positive

    def covariance(self, lag: Floats) -> Floats:
        a, gap = _REVERSION, 1 / self.timescale.value
        variance = self.slope_variance.value / (a * (a + gap))
        return variance * np.exp(-a * lag) * (1 - a / gap * np.expm1(-gap * lag))

    def derivatives(self, lag: Floats, k: Floats) -> tuple[Floats, ...]:
        a, gap = _REVERSION, 1 / self.timescale.value
        decay = np.expm1(-gap * lag)
        of_bracket = a * (decay / gap + lag * (1 + decay)) / (1 - a / gap * decay)
        return k, k * (gap / (a + gap) - of_bracket)

    def spectral_density(self, frequency: Floats) -> Floats:
        a, b, squares = _REVERSION, _REVERSION + 1 / self.timescale.value, frequency**2
        size = 2 / np.pi * self.slope_variance.value * (a + b)
        return size / ((a**2 + squares) * (b**2 + squares))

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        return self._duration("", self.timescale.value, features)


@final
class DriftingSeason(Temporal):
    """A cycle each of whose harmonics wanders as an Ornstein-Uhlenbeck process does.

    Harmonic j has the share (1 - rho) rho^(j - 1) of the variance, with rho = overtones / (1 +
    overtones). The sum over all j is Poisson's kernel, less its mean.
    """

    envelope: OrnsteinUhlenbeck
    overtones: Positive
    period: float = field(metadata=STATIC)

    def covariance(self, lag: Floats) -> Floats:
        rho, cosine = self._rho, np.cos(2 * np.pi / self.period * lag)
        correlation = (1 - rho) * (cosine - rho) / (1 + rho**2 - 2 * rho * cosine)
        return self.envelope.covariance(lag) * correlation

    def derivatives(self, lag: Floats, k: Floats) -> tuple[Floats, ...]:
        rho, cosine = self._rho, np.cos(2 * np.pi / self.period * lag)
        denominator = 1 + rho**2 - 2 * rho * cosine
        by_rho = self.envelope.covariance(lag) * (2 * rho - 1 - cosine) + 2 * k * (cosine - rho)
        return *self.envelope.derivatives(lag, k), rho * (1 - rho) * by_rho / denominator

    def spectral_density(self, frequency: Floats) -> Floats:
        """Return the envelope's, which `spectrum` shifts to the harmonics."""
        return self.envelope.spectral_density(frequency)

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        frequency, power, slope = super().spectrum(n_inputs, 2 * count, rng)
        harmonics = rng.geometric(1 - self._rho, len(power)) * rng.choice([-1, 1], len(power))
        frequency[:, self.column] += 2 * np.pi / self.period * harmonics
        return Spectrum(frequency, power, slope)

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        return self._duration("period ", self.period, features)

    @property
    def _rho(self) -> float:
        return float(self.overtones.value / (1 + self.overtones.value))


@final
class Season(Degenerate):
    """A Fourier series that stays as it is. Harmonic j has the variance `amplitude` j^-decay."""

    amplitude: Positive
    decay: Positive
    column: int = field(metadata=STATIC)
    period: float = field(metadata=STATIC)
    n_harmonics: int = field(metadata=STATIC)

    def features(self, a: Tensor) -> Tensor:
        harmonics = np.arange(1, self.n_harmonics + 1)
        angles = 2 * np.pi / self.period * np.outer(a[:, self.column], harmonics)
        scale = np.sqrt(self.amplitude.value * harmonics**-self.decay.value)
        return np.hstack([scale * np.cos(angles), scale * np.sin(angles)])

    def exponents(self, n_inputs: int) -> Floats:
        logs = np.tile(np.log(np.arange(1, self.n_harmonics + 1)), 2)
        return np.column_stack([np.ones(len(logs)), -self.decay.value * logs])

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        if features is None:
            return type(self).__name__
        label, _, unit, *_ = features[self.column]
        return f"{type(self).__name__}({label}: period {self.period * unit:.4g})"


@final
class CalendarEffect(Degenerate):
    """A random effect for each day of a `calendar`, such as pay days or holidays have.

    The input is the date, as (days since 1970 - origin) / unit.
    """

    variance: Positive
    column: int = field(metadata=STATIC)
    origin: float = field(metadata=STATIC)
    unit: float = field(metadata=STATIC)
    calendar: Calendar = field(metadata=STATIC)

    def features(self, a: Tensor) -> Tensor:
        levels = np.arange(_CALENDAR_LEVELS[self.calendar])
        return np.sqrt(self.variance.value) * (self._levels(a[:, self.column])[:, None] == levels)

    def exponents(self, n_inputs: int) -> Floats:
        return np.ones((_CALENDAR_LEVELS[self.calendar], 1))

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        return f"{type(self).__name__}({self.calendar})"

    def _levels(self, times: Floats) -> Ints:
        # The margin keeps a midnight that scaling has rounded down from being the day before.
        days = np.floor(self.origin + self.unit * times + 1e-6).astype(np.int64)
        months = days.astype("datetime64[D]").astype("datetime64[M]")
        first, following = ((months + k).astype("datetime64[D]").astype(np.int64) for k in (0, 1))
        day, month = days - first, months.astype(np.int64) % 12
        if self.calendar == "day of the month":  # The last days of all months are one level.
            return np.where(days == following - 1, 30, day)
        if self.calendar == "day of the year":
            return 31 * month + day
        return 35 * month + 7 * (day // 7) + days % 7
