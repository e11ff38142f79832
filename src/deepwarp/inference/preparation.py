"""From a table's readings and the arguments to a scaled dataset and its checked spec."""

import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.likelihoods import Likelihood
from deepwarp.data.checks import refuse_rows
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.views import refuse_empty
from deepwarp.data.dataset import Dataset, Units
from deepwarp.data.readings import Readings
from deepwarp.data.scaling import Scaling, guessed_spread
from deepwarp.data.targets import check_repeats, checked_bounds
from deepwarp.inference.efforts import Task
from deepwarp.inference.settling import same_model, settle
from deepwarp.inference.spec import Spec
from deepwarp.inference.tails import Fences
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.gps import GP, InterpolatingGP
from deepwarp.predictive.posterior import Ensemble

_FARTHEST_DRIFT = 10  # times the old scale, up to which a warm start keeps it
_SPAN, _MOST_STRETCH = 4.0, 8.0  # a column's range in scaled units, unless that shrinks it more


class Earlier(NamedTuple):
    """A fit to go on from."""

    fitted: Fitted
    settings: Mapping[str, object]


class Preparation(NamedTuple):
    """What a sample settles for the whole table."""

    spec: Spec
    units: Units
    fences: Fences | None  # beyond which a target is taken for a slip, and left out
    sample: Readings
    start: Ensemble | None = None

    def admitted(self, rows: Readings) -> Readings:
        """More rows, without those that do not count. Any that the model rules out is an error."""
        _refuse_misfits(rows, self.spec, self.units.y)
        noise_free = (rows.stds == 0) & ~np.isnan(rows.y)
        refuse_rows(rows.stds, noise_free, "have no noise", "So many rows need a noise above 0")
        return _counting(rows, self.fences)

    def dataset(self, rest: Iterable[Readings] | None, n_rows: int, *, shared: bool) -> Dataset:
        if rest is not None:
            return Dataset.spooled(self.units, self.sample, rest, n_rows, shared=shared)
        plan = self.spec.architecture
        # Of classes, every row is discounted alike, since a rare one may be copied on purpose.
        dataset = Dataset.in_memory(self.units, self.sample, evenly=bool(plan.n_classes))
        learns_noise = np.isnan(dataset.known_variance) & [
            not n.traits.discrete for n in plan.likelihoods
        ]
        guess = guessed_spread(self.sample.y) * learns_noise  # or it would learn that there is none
        return dataset.scattered(guess / self.units.y.scale) if guess.any() else dataset


def prepared(
    arguments: Mapping[str, object],
    task: Task,
    encoding: Encoding,
    rows: Readings,
    n_rows: int | None,
    earlier: Earlier | None = None,
) -> Preparation:
    """`n_rows` is that of the whole table, if the `rows` are a sample of it."""
    check_repeats(rows)
    bounds = checked_bounds(arguments.get("target_bounds"), task.outputs)
    weighty = rows.weights > 0
    refuse_empty(rows.y[weighty], task.outputs)
    task = task.with_noise(rows.stds[weighty])
    settled = partial(settle, arguments, n_rows or int(weighty.sum()), rows.x.shape[1], task)
    spec, fences = settled(), None
    if any(spec.open_noises):
        low, high = Fences.of_slips(rows.y[weighty])
        fences = Fences(
            np.where(spec.open_noises, low, -np.inf), np.where(spec.open_noises, high, np.inf)
        )
    sample = _counting(rows, fences)
    units = Units(_input_scaling(encoding, sample.x, task), _target_scaling(sample.y, spec), bounds)
    _refuse_misfits(rows, spec, units.y)
    for likelihood, ends in zip(spec.architecture.likelihoods, bounds or (), strict=False):
        if likelihood.traits.discrete and any(end is not None and end % 1 for end in ends):
            raise ValueError(f"The target_bounds of a count must be whole numbers; got {ends}.")
    if earlier is None:
        return Preparation(spec, units, fences, sample)
    before, warm = earlier.fitted, settled(earlier=earlier.settings)
    alike = before.encoding.labels() == encoding.labels() and same_model(earlier.settings, warm)
    if alike and _same_kinds(before, warm) and _has_kept_its_scale(before.units, units):
        return Preparation(
            warm, before.units._replace(bounds=bounds), fences, sample, before.posterior
        )
    warnings.warn(
        "warm_start has started afresh, since the columns, their scale or the model's shape "
        "have changed.",
        stacklevel=6,
    )
    return Preparation(spec, units, fences, sample)


def _counting(rows: Readings, fences: Fences | None) -> Readings:
    """Without rows of no weight. One gross outlier would give every row the heaviest tails."""
    rows = rows.rows(rows.weights > 0)
    if fences is None or not len(rows.y) or not (gross := fences.exclude(rows.y)).any():
        return rows
    warnings.warn(
        f"Left out {gross.sum()} row(s) whose target lies very far from all others, the first "
        f"being {np.squeeze(rows.y[gross][0])}. If such targets are real, give target_warp='log' "
        "or likelihood='gaussian'.",
        stacklevel=1,
    )
    return rows.rows(~gross)


def _refuse_misfits(rows: Readings, spec: Spec, scaling: Scaling) -> None:
    columns = zip(spec.architecture.observations, rows.y.T, scaling.apply(rows.y).T, strict=True)
    for likelihood, y, scaled in columns:
        if misfits := likelihood.misfits(scaled):
            refuse_rows(y, misfits.where & ~np.isnan(y) & (rows.weights > 0), *misfits[1:])


def _input_scaling(encoding: Encoding, x: Floats, task: Task) -> Scaling:
    centre, scale = encoding.scaling(x)
    if task.shares is None:
        return Scaling(centre, scale)
    # In a column that is nearly always the same, the rare other values must not lie far out.
    return Scaling(centre, scale * np.clip(np.ptp(x, axis=0) / scale / _SPAN, 1, _MOST_STRETCH))


def _target_scaling(y: Floats, spec: Spec) -> Scaling:
    flow = spec.architecture.flows[-1]
    positive = flow is not None and not flow.traits.whole_range

    def of_output(likelihood: Likelihood, column: Floats) -> Scaling:
        traits, column = likelihood.traits, column[~np.isnan(column)]
        if traits.discrete:
            return Scaling.none()
        if traits.heavy_tailed:  # so that a gross outlier does not squash the other targets
            column = column[~Fences.of(column, 0.1).exclude(column)]
        return Scaling.of_target(column, centred=not (positive or traits.anchored))

    each = list(map(of_output, spec.architecture.observations, y.T))
    return each[0] if len(each) == 1 else Scaling(*np.transpose(each))


def _same_kinds(before: Fitted, spec: Spec) -> bool:
    """Whether each output's noise is known if it was, and its last layer exact if it was."""
    firsts = {output: member.posterior for output, member in reversed([*before.posterior.leaves()])}
    specs = spec.alone or (spec,)
    return len(firsts) == len(specs) and all(
        isinstance(gp, GP)
        and isinstance(gp, InterpolatingGP) == wanted.interpolates
        and gp.likelihood.traits.known
        == any(n.traits.known for n in wanted.architecture.likelihoods)
        for gp, wanted in zip(reversed(firsts.values()), specs, strict=True)
    )


def _has_kept_its_scale(before: Units, now: Units) -> bool:
    return all(
        np.shape(new.scale) == np.shape(old.scale)
        and np.max(np.abs(old.apply(new.centre)) + new.scale / old.scale) <= _FARTHEST_DRIFT
        for new, old in ((now.x, before.x), (now.y, before.y))
    )
