"""From a table's observations and the arguments to a scaled dataset and its configuration."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.likelihoods import with_warp
from deepwarp.data.censoring import inclusive_counts
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.dataset import Dataset, Units
from deepwarp.data.observations import Observations
from deepwarp.data.scaling import Scaling, guessed_spread
from deepwarp.data.streams import sample_size
from deepwarp.data.validation import (
    Bounds,
    check_bounds,
    check_no_empty_columns,
    check_repeats,
    reject_rows,
)
from deepwarp.exceptions import warn
from deepwarp.inference.base import InputLayout
from deepwarp.inference.configuration import Configuration, OutputSpec, configure, joined_settings
from deepwarp.inference.defaults import Task
from deepwarp.inference.inputs import input_layout, input_warps, monotone_inputs, with_positions
from deepwarp.inference.targets import Fences, find_extremes, find_point_masses
from deepwarp.predictive.fitted import Fitted, features_of
from deepwarp.predictive.posterior import Ensemble

_UNBOUNDED = (None, None)
_ARCHITECTURE_ARGUMENTS = (
    *("n_layers", "width", "n_inducing", "kernel", "flow", "flow_type", "output_flow"),
    *("likelihood", "n_members", "exact_gp", "input_warp"),
)
_FEW_ROWS = 4
_FARTHEST_DRIFT = 10  # A warm start keeps its scaling until the data have moved this far in it.
# A classifier's inputs are shrunk to a range of _SPAN, by at most this factor.
_SPAN, _MAX_STRETCH = 4.0, 8.0


class WarmStart(NamedTuple):
    """A fit to go on from."""

    fitted: Fitted
    settings: Mapping[str, object]


class Preparation(NamedTuple):
    """What a sample decides for the whole table."""

    configuration: Configuration
    units: Units
    layout: InputLayout
    fences: Fences | None  # A target beyond them is taken for a mistake, and left out.
    sample: Observations
    all_inputs: Floats | None  # `Observations.row_index` points into these scaled inputs.
    start: Ensemble | None = None  # A warm start goes on from this posterior.
    is_censored: bool = False

    def filter_chunk(self, rows: Observations) -> Observations:
        """Check further rows of a long table, and drop those that do not count."""
        if self.is_censored:
            rows = _with_inclusive_bounds(rows, self.configuration, self.units.bounds)
        elif self.units.bounds is None:  # The sample shows that hardly any row is censored.
            rows = rows.rows(np.flatnonzero(~rows.sides.any(axis=1)))._replace(side=None)
        _check_support(rows, self.configuration, self.units.y)
        noise_free = (rows.stds == 0) & ~np.isnan(rows.y)
        reject_rows(rows.stds, noise_free, "have no noise", "So many rows need a noise above 0")
        rows = _mark_point_masses(rows, self.units.point_masses)
        return _without_gross_outliers(rows, self.fences)

    def dataset(self, rest: Iterable[Observations] | None, n_rows: int, *, shared: bool) -> Dataset:
        if rest is not None:
            return Dataset.spooled(self.units, self.sample, rest, n_rows, shared=shared)
        # Of classes, every row is discounted alike, since a rare one may be copied on purpose.
        evenly = self.configuration.task.is_classification
        dataset = Dataset.in_memory(self.units, self.sample, evenly=evenly)
        continuous = [not output.likelihood.is_discrete for output in self.configuration.outputs]
        learns_noise = np.isnan(dataset.known_variance) & continuous
        # Without a guess of their spread, equal targets would show that there is no noise.
        guess = guessed_spread(self.sample.y) * learns_noise
        return dataset.with_pseudo_variance(guess / self.units.y.scale) if guess.any() else dataset


def prepare(
    arguments: Mapping[str, object],
    task: Task,
    encoding: Encoding,
    rows: Observations,
    n_rows: int | None,
    earlier: WarmStart | None = None,
    *,
    splits_targets: bool = True,
    is_censored: bool = False,
) -> Preparation:
    """Resolve the configuration and scaling. Given `n_rows`, the `rows` are a sample of them."""
    check_repeats(rows)
    arguments = {**arguments, "kernel": with_positions(arguments["kernel"], encoding)}
    bounds = check_bounds(arguments.get("target_bounds"), task.outputs)
    has_weight = rows.weights > 0
    check_no_empty_columns(rows.y[has_weight], task.outputs)
    if n_rows is None and rows.total < min(_FEW_ROWS, has_weight.sum() / _FEW_ROWS):
        warn(
            f"The sample_weight adds up to {rows.total:.2g}, so all rows together count as that "
            "many. If the weights are only relative, divide them by their mean."
        )
    monotone = monotone_inputs(arguments["monotone"], encoding)
    in_use = dict(encoding.roles._asdict(), monotone=monotone, order=task.ranks is not None)
    in_use |= {"time": encoding.time is not None, "coordinates": encoding.coordinates}
    warps = input_warps(arguments["input_warp"], encoding)
    in_use["a period in input_warp"] = any(isinstance(warp, float) for warp in warps)
    task = task._replace(roles=tuple(name for name, value in in_use.items() if value))
    if monotone and task.is_classification and task.ranks is None:
        if task.width > 1:
            raise ValueError("monotone takes two classes, or more that have an order. Give order.")
        task = task._replace(ranks=np.arange(2))
    task = task.with_noise(rows.stds[has_weight])._replace(
        bounded=tuple(ends != _UNBOUNDED for ends in bounds or [_UNBOUNDED] * len(task.outputs)),
    )
    configure_for = partial(
        configure, arguments, n_rows or int(has_weight.sum()), rows.x.shape[1], task
    )
    configuration, fences = configure_for(), None
    is_kept = n_rows is None and len(rows.y) <= sample_size(rows.x.shape[1])
    if is_numbered := is_kept and any(part.exact for part in configuration.parts):
        rows = rows._replace(row_index=np.arange(len(rows.y)))
    if is_censored:
        rows = _with_inclusive_bounds(rows, configuration, bounds)
    # A point mass and an expert of extremes need to know on which side of them every row lies.
    splits_targets &= not is_censored
    masses = _point_masses(rows.rows(has_weight), configuration, bounds) if splits_targets else None
    rows = _mark_point_masses(rows, masses)
    if any(is_default := [output.has_default_likelihood for output in configuration.outputs]):
        low, high = Fences.of_distinct(_off_point_masses(rows, masses)[has_weight])
        fences = Fences(np.where(is_default, low, -np.inf), np.where(is_default, high, np.inf))
    sample = _without_gross_outliers(rows, fences)
    targets = _off_point_masses(sample, masses)
    configuration = _with_extremes(targets, configuration) if splits_targets else configuration
    scaling = _input_scaling(encoding, sample.x, task)
    flows, layout = input_layout(
        arguments["input_warp"], encoding, scaling, sample.x, may_widen=configuration.kernel is None
    )
    layout = layout._replace(monotone=monotone)
    units = Units(scaling, _target_scaling(targets, configuration), bounds, flows, masses)
    _check_support(rows, configuration, units.y)
    for output, ends in zip(configuration.outputs, bounds or (), strict=False):
        if output.likelihood.is_discrete and any(end is not None and end % 1 for end in ends):
            raise ValueError(f"The target_bounds of a count must be whole numbers; got {ends}.")
    start = None  # Exact GPs are fitted afresh, which is as quick.
    if earlier is not None and earlier.fitted.is_deep and not task.roles:
        before, warm = earlier.fitted, configure_for(earlier=earlier.settings)
        alike = before.encoding.labels() == encoding.labels() and _same_model(earlier, warm)
        if alike and _has_kept_its_scale(before.units, units):
            pairs = zip(warm.outputs, configuration.outputs, strict=True)
            configuration = warm.with_outputs([a._replace(extremes=b.extremes) for a, b in pairs])
            units, start = (
                before.units._replace(bounds=bounds, point_masses=masses),
                before.posterior,
            )
            layout = layout._replace(origin=units.x.apply(0 * layout.origin))
        else:
            warn(
                "warm_start has started afresh, since the columns, their scale or the model's "
                "shape have changed."
            )
    all_inputs = units.scaled(rows).x if is_numbered else None
    return Preparation(configuration, units, layout, fences, sample, all_inputs, start, is_censored)


def _with_inclusive_bounds(
    rows: Observations, configuration: Configuration, bounds: tuple[Bounds, ...] | None
) -> Observations:
    """A count below 5 is one of at most 4. A target on one of the `bounds` stays as it is."""
    low, high = np.array(bounds or [_UNBOUNDED], np.float64).T
    is_count = np.array([output.likelihood.is_discrete for output in configuration.outputs])
    sides = rows.sides * (is_count & (rows.y != low) & (rows.y != high))
    return rows._replace(y=inclusive_counts(rows.y, sides), side=rows.sides)


def _point_masses(
    rows: Observations, configuration: Configuration, bounds: tuple[Bounds, ...] | None
) -> tuple[Bounds, ...] | None:
    """Find point masses at those ends of each output that have no bound."""
    masses: list[Bounds] = [_UNBOUNDED] * len(configuration.outputs)
    for k, part in enumerate(configuration.parts):
        if part.splits_targets and configuration.outputs[k].has_default_likelihood:
            pairs = zip(
                bounds[k] if bounds else _UNBOUNDED, find_point_masses(rows.output(k)), strict=True
            )
            low, high = (mass if bound is None else None for bound, mass in pairs)
            masses[k] = low, high
    return tuple(masses) if set(masses) != {_UNBOUNDED} else None


def _point_mass_sides(rows: Observations, masses: tuple[Bounds, ...] | None) -> Floats:
    """Return -1 or 1 for a target on the lower or the upper point mass, and otherwise 0."""
    low, high = np.array(masses or [_UNBOUNDED], np.float64).T
    return 1.0 * (rows.y == high) - (rows.y == low)


def _mark_point_masses(rows: Observations, masses: tuple[Bounds, ...] | None) -> Observations:
    return (
        rows if masses is None else rows._replace(side=rows.sides + _point_mass_sides(rows, masses))
    )


def _off_point_masses(rows: Observations, masses: tuple[Bounds, ...] | None) -> Floats:
    """Return the targets, with NaN for each that lies on a point mass."""
    return np.where(_point_mass_sides(rows, masses) != 0, np.nan, rows.y)


def _with_extremes(targets: Floats, configuration: Configuration) -> Configuration:
    outputs = list(configuration.outputs)
    for k, (part, y) in enumerate(zip(configuration.parts, targets.T, strict=False)):
        if part.splits_targets and outputs[k].has_default_likelihood:
            outputs[k] = outputs[k]._replace(extremes=find_extremes(y[~np.isnan(y)]))
    return configuration.with_outputs(outputs)


def _without_gross_outliers(rows: Observations, fences: Fences | None) -> Observations:
    """One gross outlier would give every row the heaviest tails. Rows of no weight go too."""
    rows = rows.rows(rows.weights > 0)
    inside = np.where(rows.sides == 0, rows.y, np.nan)
    if fences is None or not len(rows.y) or not (gross := fences.exclude(inside)).any():
        return rows
    warn(
        f"Left out {gross.sum()} row(s) whose target lies very far from all others, the first "
        f"being {np.squeeze(rows.y[gross][0])}. If such targets are real, give target_warp='log' "
        "or likelihood='gaussian'."
    )
    return rows.rows(~gross)


def _check_support(rows: Observations, configuration: Configuration, scaling: Scaling) -> None:
    columns = zip(configuration.outputs, rows.y.T, scaling.apply(rows.y).T, strict=True)
    for output, y, scaled in columns:
        if invalid := with_warp(output.likelihood, output.warp).invalid_targets(scaled):
            reject_rows(y, invalid.where & ~np.isnan(y) & (rows.weights > 0), *invalid[1:])


def _input_scaling(encoding: Encoding, x: Floats, task: Task) -> Scaling:
    centre, scale = encoding.scaling(x)
    if not task.is_classification:
        return Scaling(centre, scale)
    # In a column that is nearly always the same, the rare other values must not lie far out.
    stretch = np.clip(np.ptp(x, axis=0) / scale / _SPAN, 1, _MAX_STRETCH)
    has_role = [bool(feature.role) for feature in features_of(encoding, Scaling(centre, scale))]
    return Scaling(centre, scale * np.where(has_role, 1, stretch))


def _target_scaling(targets: Floats, configuration: Configuration) -> Scaling:
    flow = None if configuration.exact else configuration.deep().architecture.flows[-1]
    positive = flow is not None and not flow.traits.whole_range

    def of_output(output: OutputSpec, column: Floats) -> Scaling:
        likelihood, column = with_warp(output.likelihood, output.warp), column[~np.isnan(column)]
        if likelihood.is_discrete:
            return Scaling.none()
        for extremes in output.extremes:
            column = column[~extremes.include(column)]
        if likelihood.is_heavy_tailed:  # A gross outlier must not squash the other targets.
            column = column[~Fences.of(column, 0.1).exclude(column)]
        return Scaling.of_target(
            column, centred=not (positive or likelihood.needs_uncentred_target)
        )

    each = list(map(of_output, configuration.outputs, targets.T))
    return each[0] if len(each) == 1 else Scaling(*np.transpose(each))


def _same_model(earlier: WarmStart, configuration: Configuration) -> bool:
    """Whether the earlier deep GPs have the shape that is asked for, and the same kind of noise."""
    from deepwarp.predictive.gps import GP, InterpolatingGP

    firsts = {leaf.output: leaf.gp for leaf in reversed(earlier.fitted.leaves)}
    requested = joined_settings(
        [part.settings(deep=True) for part in configuration.parts], configuration.task.outputs
    )
    previous = {"input_warp": "auto"} | dict(earlier.settings)
    same_warp = {repr(settings.get("target_warp") or "auto") for settings in (previous, requested)}
    return (
        all(repr(previous.get(name)) == repr(requested[name]) for name in _ARCHITECTURE_ARGUMENTS)
        and len(same_warp) == 1
        and len(firsts) == len(configuration.parts)
        and all(
            isinstance(gp, GP)
            and isinstance(gp, InterpolatingGP) == part.deep().interpolates
            and gp.likelihood.learns_noise
            == all(output.likelihood.learns_noise for output in part.outputs)
            for gp, part in zip(reversed(firsts.values()), configuration.parts, strict=True)
        )
    )


def _has_kept_its_scale(before: Units, now: Units) -> bool:
    return all(
        np.shape(new.scale) == np.shape(old.scale)
        and np.max(np.abs(old.apply(new.centre)) + new.scale / old.scale) <= _FARTHEST_DRIFT
        for new, old in ((now.x, before.x), (now.y, before.y))
    )
