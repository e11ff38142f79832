"""Sources of unequal cost, such as a simulator and a laboratory (multi-fidelity optimisation).

The dearest source is the one that counts. A cheaper one takes a run if it would remove more of the
dear result's variance there for each unit of cost, much as in Huang et al. (2006).
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.goals import is_number
from deepwarp.analysis.space.inputs import Space
from deepwarp.arrays import Floats, Ints
from deepwarp.data.files.tables import Table

_MIN_DEAR = 3  # A first plate has this many dear runs, to show how the sources differ.
_CHANCE = 4.0  # A squared correlation of this over the count of draws could be chance.


class Sources(NamedTuple):
    column: int
    levels: Floats  # The dearest comes first.
    costs: Floats

    @classmethod
    def of(cls, given: object, space: Space) -> "Sources":
        name, costs = _one_input(given)
        name = Table("The space", pd.DataFrame(columns=list(space.inputs))).find(name)
        j, cells = space.encoding.names.index(name), pd.DataFrame({name: list(costs)}, dtype=object)
        levels = space.inputs[name].read(Table("costs", cells), name)[0]
        if not (known := space.axes[j].contains(levels)).all() or len({*levels}) < len(levels):
            raise ValueError(
                f"costs names {list(costs)[known.argmin()]!r}, which is no level of its own "
                f"within the bounds of {name!r}. List each source there."
            )
        values = np.array(list(costs.values()), float)
        if np.sum(values == values.max()) > 1:
            raise ValueError(
                "One source must cost more than the others: the one whose results count."
            )
        return cls(j, levels[np.argsort(-values)], -np.sort(-values))

    def variants(self, values: Floats) -> Floats:
        """Return each run on each source, as (sources, runs, columns)."""
        variants = np.tile(values, (len(self.levels), 1, 1))
        variants[..., self.column] = self.levels[:, None]
        return variants

    def first_plate(self, n: int, n_dear_so_far: int) -> Ints:
        """Return how many runs each source gets: in inverse proportion to the root of its cost."""
        shares = self.costs**-0.5 / np.sum(self.costs**-0.5)
        dear = min(max(round(n * shares[0]), _MIN_DEAR - n_dear_so_far), n)
        ends = np.rint((n - dear) * np.cumsum(shares[1:]) / shares[1:].sum()).astype(int)
        return np.diff(ends, prepend=[-dear, 0])

    def worth(self, draws: Floats, noise: Floats) -> Floats:
        """Return the share of the dear variance that a run removes, over its cost.

        The `draws` are (sources, runs, draws), and the `noise` variances (sources, runs).
        """
        deviations = draws - draws.mean(axis=2, keepdims=True)
        covariance, variance = np.mean(deviations * deviations[0], 2), np.mean(deviations**2, 2)
        removed = covariance**2 / (variance[0] * (variance + noise) + 1e-300)
        removed[1:] -= _CHANCE / draws.shape[2]
        return removed / self.costs[:, None]


def _one_input(given: object) -> tuple[str, Mapping[object, object]]:
    match list(given.items()) if isinstance(given, Mapping) else None:
        case [(name, Mapping() as costs)] if len(costs) > 1:
            if all(is_number(cost) and cost > 0 for cost in costs.values()):
                return str(name), costs
    raise ValueError(
        "costs must give two or more levels of one input a number above 0 each, as in "
        f"{{'source': {{'simulator': 1, 'lab': 20}}}}; got {given!r}."
    )
