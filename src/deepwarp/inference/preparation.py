"""From a table's readings and the arguments to a scaled dataset and its checked spec."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats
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
from deepwarp.inference.configuration import Configuration, Observation, configure, joined_settings
from deepwarp.inference.efforts import Task
from deepwarp.inference.input_warps import input_flows
from deepwarp.inference.piles import extremes_of, piles_of
from deepwarp.inference.tails import Fences
from deepwarp.models.exact.views import Layout
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.posterior import Ensemble

_OPEN = (None, None)
_SHAPE = (
    *("n_layers", "width", "n_inducing", "kernel", "flow", "flow_type", "output_flow"),
    *("likelihood", "n_members", "exact_gp"),
)
_FEW_ROWS = 4
_FARTHEST_DRIFT = 10  # times the old scale, up to which a warm start keeps it
_SPAN, _MOST_STRETCH = 4.0, 8.0  # a column's range in scaled units, unless that shrinks it more


class Earlier(NamedTuple):
    """A fit to go on from."""

    fitted: Fitted
    settings: Mapping[str, object]


class Preparation(NamedTuple):
    """What a sample settles for the whole table."""

    outline: Configuration
    units: Units
    layout: Layout
    fences: Fences | None  # beyond which a target is taken for a slip, and left out
    sample: Observations
    table: Floats | None  # as in a `Job`
    start: Ensemble | None = None

    def admitted(self, rows: Observations) -> Observations:
        """More rows, without those that do not count. Any that the model rules out is an error."""
        _refuse_misfits(rows, self.outline, self.units.y)
        noise_free = (rows.stds == 0) & ~np.isnan(rows.y)
        reject_rows(rows.stds, noise_free, "have no noise", "So many rows need a noise above 0")
        rows = _marked(rows, self.units.piles)
        return _counting(rows, self.fences)

    def dataset(self, rest: Iterable[Observations] | None, n_rows: int, *, shared: bool) -> Dataset:
        if rest is not None:
            return Dataset.spooled(self.units, self.sample, rest, n_rows, shared=shared)
        # Of classes, every row is discounted alike, since a rare one may be copied on purpose.
        evenly = self.outline.task.shares is not None
        dataset = Dataset.in_memory(self.units, self.sample, evenly=evenly)
        continuous = [not output.traits.discrete for output in self.outline.outputs]
        learns_noise = np.isnan(dataset.known_variance) & continuous
        guess = guessed_spread(self.sample.y) * learns_noise  # or it would learn that there is none
        return dataset.with_spread(guess / self.units.y.scale) if guess.any() else dataset


def prepared(
    arguments: Mapping[str, object],
    task: Task,
    encoding: Encoding,
    rows: Observations,
    n_rows: int | None,
    earlier: Earlier | None = None,
    *,
    finds_piles: bool = True,
) -> Preparation:
    """`n_rows` is that of the whole table, if the `rows` are a sample of it."""
    check_repeats(rows)
    bounds = check_bounds(arguments.get("target_bounds"), task.outputs)
    weighty = rows.weights > 0
    check_no_empty_columns(rows.y[weighty], task.outputs)
    if n_rows is None and rows.total < min(_FEW_ROWS, weighty.sum() / _FEW_ROWS):
        warn(
            f"The sample_weight adds up to {rows.total:.2g}, so all rows together count as that "
            "many. If the weights are only relative, divide them by their mean."
        )
    task = task.with_noise(rows.stds[weighty])._replace(
        bounded=tuple(ends != _OPEN for ends in bounds or [_OPEN] * len(task.outputs)),
    )
    planned = partial(configure, arguments, n_rows or int(weighty.sum()), rows.x.shape[1], task)
    outline, fences = planned(), None
    is_kept = n_rows is None and len(rows.y) <= sample_size(rows.x.shape[1])
    if is_numbered := is_kept and any(part.exact for part in outline.parts):
        rows = rows._replace(number=np.arange(len(rows.y)))
    piles = _piles(rows.rows(weighty), outline, bounds) if finds_piles else None
    rows = _marked(rows, piles)
    if any(is_open := [output.is_usual for output in outline.outputs]):
        low, high = Fences.of_slips(_off_piles(rows, piles)[weighty])
        fences = Fences(np.where(is_open, low, -np.inf), np.where(is_open, high, np.inf))
    sample = _counting(rows, fences)
    targets = _off_piles(sample, piles)
    outline = _with_extremes(targets, outline) if finds_piles else outline
    scaling = _input_scaling(encoding, sample.x, task)
    flows, layout = input_flows(arguments["input_warp"], encoding, scaling, sample.x)
    units, start = Units(scaling, _target_scaling(targets, outline), bounds, flows, piles), None
    _refuse_misfits(rows, outline, units.y)
    for output, ends in zip(outline.outputs, bounds or (), strict=False):
        if output.traits.discrete and any(end is not None and end % 1 for end in ends):
            raise ValueError(f"The target_bounds of a count must be whole numbers; got {ends}.")
    # Exact GPs are fitted afresh, which is as quick.
    if earlier is not None and earlier.fitted.is_deep:
        before, warm = earlier.fitted, planned(earlier=earlier.settings)
        alike = before.encoding.labels() == encoding.labels() and _same_model(earlier, warm)
        if alike and _has_kept_its_scale(before.units, units):
            pairs = zip(warm.outputs, outline.outputs, strict=True)
            outline = warm.with_outputs([a._replace(extremes=b.extremes) for a, b in pairs])
            units, start = before.units._replace(bounds=bounds, piles=piles), before.posterior
            layout = layout._replace(origin=units.x.apply(0 * layout.origin))
        else:
            warn(
                "warm_start has started afresh, since the columns, their scale or the model's "
                "shape have changed."
            )
    table = units.scaled(rows).x if is_numbered else None
    return Preparation(outline, units, layout, fences, sample, table, start)


def _piles(
    rows: Observations, outline: Configuration, bounds: tuple[Bounds, ...] | None
) -> tuple[Bounds, ...] | None:
    """By output, at the ends where the user has given no bound."""
    piles: list[Bounds] = [_OPEN] * len(outline.outputs)
    for k, part in enumerate(outline.parts):
        if part.finds_piles and outline.outputs[k].is_usual:
            pairs = zip(bounds[k] if bounds else _OPEN, piles_of(rows.output(k)), strict=True)
            low, high = (pile if bound is None else None for bound, pile in pairs)
            piles[k] = low, high
    return tuple(piles) if set(piles) != {_OPEN} else None


def _on_piles(rows: Observations, piles: tuple[Bounds, ...] | None) -> Floats:
    """By cell, -1 or 1 on the lower or the upper pile, and otherwise 0."""
    low, high = np.array(piles or [_OPEN], np.float64).T
    return 1.0 * (rows.y == high) - (rows.y == low)


def _marked(rows: Observations, piles: tuple[Bounds, ...] | None) -> Observations:
    return rows if piles is None else rows._replace(side=rows.sides + _on_piles(rows, piles))


def _off_piles(rows: Observations, piles: tuple[Bounds, ...] | None) -> Floats:
    """The targets, with a gap for each that lies on a pile."""
    return np.where(_on_piles(rows, piles) != 0, np.nan, rows.y)


def _with_extremes(targets: Floats, outline: Configuration) -> Configuration:
    outputs = list(outline.outputs)
    for k, (part, y) in enumerate(zip(outline.parts, targets.T, strict=False)):
        if part.finds_piles and outputs[k].is_usual:
            outputs[k] = outputs[k]._replace(extremes=extremes_of(y[~np.isnan(y)]))
    return outline.with_outputs(outputs)


def _counting(rows: Observations, fences: Fences | None) -> Observations:
    """Without rows of no weight. One gross outlier would give every row the heaviest tails."""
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


def _refuse_misfits(rows: Observations, outline: Configuration, scaling: Scaling) -> None:
    columns = zip(outline.outputs, rows.y.T, scaling.apply(rows.y).T, strict=True)
    for output, y, scaled in columns:
        if output.misfits and (misfits := output.misfits(scaled)):
            reject_rows(y, misfits.where & ~np.isnan(y) & (rows.weights > 0), *misfits[1:])


def _input_scaling(encoding: Encoding, x: Floats, task: Task) -> Scaling:
    centre, scale = encoding.scaling(x)
    if task.shares is None:
        return Scaling(centre, scale)
    # In a column that is nearly always the same, the rare other values must not lie far out.
    return Scaling(centre, scale * np.clip(np.ptp(x, axis=0) / scale / _SPAN, 1, _MOST_STRETCH))


def _target_scaling(targets: Floats, outline: Configuration) -> Scaling:
    flow = None if outline.exact else outline.deep().architecture.flows[-1]
    positive = flow is not None and not flow.traits.whole_range

    def of_output(output: Observation, column: Floats) -> Scaling:
        traits, column = output.traits, column[~np.isnan(column)]
        if traits.discrete:
            return Scaling.none()
        for extremes in output.extremes:
            column = column[~extremes.include(column)]
        if traits.heavy_tailed:  # so that a gross outlier does not squash the other targets
            column = column[~Fences.of(column, 0.1).exclude(column)]
        return Scaling.of_target(column, centred=not (positive or traits.anchored))

    each = list(map(of_output, outline.outputs, targets.T))
    return each[0] if len(each) == 1 else Scaling(*np.transpose(each))


def _same_model(earlier: Earlier, outline: Configuration) -> bool:
    """Whether the earlier deep GPs have the shape that is asked for, and the same kind of noise."""
    from deepwarp.predictive.gps import GP, InterpolatingGP

    firsts = {leaf.output: leaf.gp for leaf in reversed(earlier.fitted.leaves)}
    now = joined_settings(
        [part.settings(deep=True) for part in outline.parts], outline.task.outputs
    )
    then = {"input_warp": "auto"} | dict(earlier.settings)
    same_warp = {repr(settings.get("target_warp") or "auto") for settings in (then, now)}
    return (
        all(repr(then.get(name)) == repr(now[name]) for name in (*_SHAPE, "input_warp"))
        and len(same_warp) == 1
        and len(firsts) == len(outline.parts)
        and all(
            isinstance(gp, GP)
            and isinstance(gp, InterpolatingGP) == part.deep().interpolates
            and gp.likelihood.traits.known == any(output.traits.known for output in part.outputs)
            for gp, part in zip(reversed(firsts.values()), outline.parts, strict=True)
        )
    )


def _has_kept_its_scale(before: Units, now: Units) -> bool:
    return all(
        np.shape(new.scale) == np.shape(old.scale)
        and np.max(np.abs(old.apply(new.centre)) + new.scale / old.scale) <= _FARTHEST_DRIFT
        for new, old in ((now.x, before.x), (now.y, before.y))
    )
