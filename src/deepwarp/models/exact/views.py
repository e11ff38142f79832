"""The ways to see a table's inputs. A GP is fitted to each that differs enough from the others."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.flows.inputs import (
    Cycled,
    Embedded,
    InputFlow,
    Logged,
    Ranked,
    Rotated,
    WithIndicator,
    through,
)
from deepwarp.models.exact.kernel import Kernel
from deepwarp.models.exact.priors import Prior

_MOST_COLUMNS = 256  # any more share one weight
_ALIKE = 0.97  # the correlation of an input with its flow, above which that is not worth a fit
_SPAN, _TOLERATED_SKEW = 3.0, 0.5  # the ratio of an input's ends, and what its log may add
_FEWEST_ROTATED, _COLLINEAR = 4, 0.4  # the second is the effective share of the dimensions


class Layout(NamedTuple):
    """What is known of each feature."""

    owner: Ints  # a number that those of one source column share
    origin: Floats  # where its zero lies
    is_open: Mask  # whether it is a quantity whose warp is ours to choose
    embedded: tuple[Embedded, ...] = ()  # the categories of many levels
    controls: WithIndicator | None = None

    @property
    def plain(self) -> "View":
        levels = tuple((int(flow.columns[-1]), len(flow.places)) for flow in self.embedded)
        view = View(self.embedded, self.owner, levels)
        return view if self.controls is None else view.then(self.controls)

    def with_more(self, count: int) -> "Layout":
        """With so many more features, each a quantity that is taken as it is."""
        owner = np.append(self.owner, self.owner.max() + 1 + np.arange(count))
        origin, is_open = np.pad(self.origin, (0, count)), np.pad(self.is_open, (0, count))
        return self._replace(owner=owner, origin=origin, is_open=is_open)


class View(NamedTuple):
    flows: tuple[InputFlow, ...]
    owner: Ints  # of the features that they give
    levels: tuple[tuple[int, int], ...] = ()  # as a `Kernel` has them

    def then(self, flow: InputFlow) -> "View":
        owner, levels, new = self.owner, self.levels, self.owner.max() + 1
        if isinstance(flow, Cycled):
            owner = np.append(owner, [new, new])
        elif isinstance(flow, WithIndicator):
            owner = np.append(owner, new)
        elif isinstance(flow, Rotated):
            owner = np.append(
                np.delete(owner, flow.columns), new + np.arange(flow.directions.shape[1])
            )
            levels = tuple((j - int(np.sum(flow.columns < j)), count) for j, count in levels)
        return View((*self.flows, flow), owner, levels)

    def start(self, x: Floats) -> tuple[Kernel, Prior]:
        """At the prior's mean, for these rows."""
        _, owner, sizes = np.unique(self.owner, return_inverse=True, return_counts=True)
        curved = (sizes[owner] == 1) & is_quantity(through(self.flows, x))
        if len(sizes) > _MOST_COLUMNS:
            prior = Prior(1, breadth=len(sizes))
            return Kernel("matern52", 0 * owner, curved & False, prior.mean, self.levels), prior
        return Kernel("matern52", owner, curved, Prior(len(sizes)).mean, self.levels), Prior(
            len(sizes)
        )


def is_quantity(x: Floats) -> Mask:
    """By column, whether it has more than two values."""
    return ((x > x.min(axis=0)) & (x < x.max(axis=0))).any(axis=0)


def other_views(x: Floats, layout: Layout) -> Iterator[View]:
    """Beside the inputs as they are."""
    plain, columns = layout.plain, np.flatnonzero(layout.is_open & is_quantity(x))
    if not len(columns):
        return
    logs, seen = Logged.of(x, columns, layout.origin)(x), [x]
    least, most = (ends[columns] - layout.origin[columns] for ends in (x.min(0), x.max(0)))
    spanning = (least > -1e-9) & (most > _SPAN * least)
    spanning &= np.abs(_moment(logs, 3))[columns] < np.abs(_moment(x, 3))[columns] + _TOLERATED_SKEW
    spanning |= (least < 0) & (most > 0) & (_moment(x, 4)[columns] > 9)
    if spanning.any():
        yield (view := plain.then(Logged.of(x, columns[spanning], layout.origin)))
        seen.append(through(view.flows, x))
    ranked = (rank := Ranked.of(x, columns))(x)
    if all(_correlation(ranked[:, columns], other[:, columns]).min() < _ALIKE for other in seen):
        yield plain.then(rank)
    if min(len(columns), len(x) // 3) >= _FEWEST_ROTATED:
        variances = np.linalg.svd(x[:, columns], compute_uv=False) ** 2
        if variances.sum() ** 2 < _COLLINEAR * len(variances) * np.sum(variances**2):
            yield plain.then(Rotated.of(x, columns))


def _standard(x: Floats) -> Floats:
    return (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-100)


def _moment(x: Floats, order: int) -> Floats:
    return np.mean(_standard(x) ** order, axis=0)


def _correlation(a: Floats, b: Floats) -> Floats:
    return np.mean(_standard(a) * _standard(b), axis=0)
