"""A GP for seeking an optimum, which takes the function to be bumpy until the rows show otherwise.

The models that predict best from a few rows are smooth and follow trends. They would lead a search
to the corners of the space, and write off an input after a handful of runs.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.flows.inputs import Logged, Ranked, through
from deepwarp.core.flows.targets import Standardised
from deepwarp.data.columns.kinds import Categorical
from deepwarp.inference.input_warps import input_flows
from deepwarp.models.exact.evidence import Evidence, Rows, learned_noise
from deepwarp.models.exact.newton import summit
from deepwarp.models.exact.posterior import Exact
from deepwarp.models.exact.priors import Bumpy
from deepwarp.models.exact.spread import Spread
from deepwarp.models.exact.views import Layout, View
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.hurdles import Hurdle, MixtureOfExperts
from deepwarp.predictive.posterior import Ensemble, Member, SideBySide
from deepwarp.predictive.transformed import TransformedGP
from deepwarp.runtime.backend import on_numpy

_MOST_ROWS = 1000  # by which its share has fallen from all to nothing
_STEPS, _OUTCLASSED = 30, 3.0
_DISTRUSTED = 1e3  # times the usual noise variance, which only a gross outlier is given


class _Search(NamedTuple):
    """How the search sees each feature."""

    layout: Layout
    widths: Floats  # NaN for a category, and 0 where only the rows can tell
    logged: Ints
    signs: Sequence[int]  # by output

    def view(self, x: Floats) -> View:
        plain, logged = self.layout.plain, self.logged
        return plain.then(Logged.of(x, logged, self.layout.origin)) if len(logged) else plain


def wary(
    fitted: Fitted, spans: Floats, logs: Collection[int] = (), signs: Sequence[int] = ()
) -> Fitted:
    """With such a GP beside each output's exact ones.

    `spans` are the searched columns' ranges, and `logs` the columns that are searched by ratio.
    `signs` are -1 or 1 for each output that is minimised or maximised, and otherwise 0.
    """
    encoding, units = fitted.encoding, fitted.units
    layout = input_flows(None, encoding, units.x, units.x.centre[None])[1]
    warped = [k for flow in units.flows if isinstance(flow, Logged | Ranked) for k in flow.columns]
    widths, logged, start = np.zeros(len(layout.owner)), [], 0
    columns = zip(encoding.columns, encoding.labels(), spans, strict=True)
    for j, (column, labels, span) in enumerate(columns):
        if isinstance(column, Categorical):
            widths[start : start + len(labels)] = np.nan
        elif labels and j in logs and start not in warped:
            logged.append(start)
        elif labels and not units.flows:  # which would have changed the span
            widths[start] = span / units.x.scale[start]
        start += len(labels)
    ends = np.outer([-np.inf, np.inf], np.ones(units.n_outputs))
    ends = ends if units.bound_array is None else units.y.apply(units.bound_array).reshape(2, -1)
    with on_numpy():
        search = _Search(layout, widths, np.array(logged, int), signs or [0] * units.n_outputs)
        return fitted._replace(posterior=_joined(fitted.posterior, search, ends))


def _joined(ensemble: Ensemble, search: _Search, ends: Floats) -> Ensemble:
    match max(ensemble.members, key=lambda member: member.weight).posterior:
        case SideBySide(outputs):
            each = (
                _joined(own, search._replace(signs=[search.signs[k]]), ends[:, [k]])
                for k, own in enumerate(outputs)
            )
            return Ensemble.of_one(SideBySide(tuple(each)))
        case Hurdle() as hurdle:
            return Ensemble.of_one(hurdle._replace(rest=_joined(hurdle.rest, search, ends)))
        case MixtureOfExperts() as experts:
            return Ensemble.of_one(experts._replace(usual=_joined(experts.usual, search, ends)))
        case TransformedGP() as gp if not gp.counts and len(gp.model.y) < _MOST_ROWS:
            own, kept = _refitted(gp, search, ends), len(gp.model.y) / _MOST_ROWS
            if gp.is_noise_free and _usual_error(own) > _OUTCLASSED * _usual_error(gp):
                return ensemble  # a very smooth function, whose optimum it can place to many digits
            others = (member._replace(weight=member.weight * kept) for member in ensemble.members)
            return Ensemble((Member(own, 1 - kept), *others))
    return ensemble


def _usual_error(gp: TransformedGP) -> float:
    """The geometric mean over the rows, each left out, of a GP without noise."""
    model, ones = gp.model, np.ones(len(gp.model.y))
    rows = Rows(through(model.flows, model.x), model.y, ones, ones, model.noise)
    errors = model.y - Evidence(model.kernel, rows).left_out()[0]
    return gp.target.scale * float(np.exp(np.log(np.abs(errors) + 1e-300).mean()))


def _refitted(gp: TransformedGP, search: _Search, ends: Floats) -> TransformedGP:
    """To the same rows under the same warp.

    An outlier may be the optimum, so only those on the side that is not sought stay left out.
    """
    model, kept = gp.model, np.ones(len(gp.model.y), bool)
    if model.learns_noise:
        distrusted = model.noise > _DISTRUSTED * np.median(model.noise)
        kept = ~(distrusted & (search.signs[0] * (model.y - np.median(model.y)) < 0))
    model = model._replace(x=model.x[kept], y=model.y[kept], noise=model.noise[kept])
    ones, view = np.ones(len(model.y)), search.view(model.x)
    x, y = through(view.flows, model.x), np.clip(gp.target.inverse(model.y), *ends)
    target = Standardised.of(gp.target.warp, y, ones)
    unit = (gp.target.scale / target.scale) ** 2
    known = None if model.learns_noise else unit * model.noise * bool(gp.noise)
    kernel = view.start(model.x)[0]
    spans = np.zeros(kernel.n_columns)
    np.maximum.at(spans, kernel.owner, np.maximum(search.widths, np.ptp(x, axis=0)))
    prior, rows = Bumpy.over(spans), Rows(x, target(y), ones, ones, known)
    top, uncertainty = summit(Evidence(kernel._replace(log=prior.mean), rows), prior, _STEPS)
    fit = top.kernel, uncertainty, Spread.even(x.shape[1]), model.x, rows.y, top.noise
    noise = learned_noise(top.kernel) if model.learns_noise else unit * gp.noise
    return TransformedGP(Exact(view.flows, *fit, model.learns_noise), target, noise, counts=False)
