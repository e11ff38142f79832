"""All that a fitted regressor or classifier predicts from, and all that others may read of it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from deepwarp.arrays import Floats, Indices, Mask, Matrix
from deepwarp.core.flows.inputs import warp_features, warp_inputs
from deepwarp.core.kernels import Feature
from deepwarp.core.kernels.base import Axis, Role
from deepwarp.core.marginals.base import Marginals
from deepwarp.data import preprocessing
from deepwarp.data.censoring import EventColumn
from deepwarp.data.columns.encoding import EncodedRows, Encoding
from deepwarp.data.columns.imputation import N_IMPUTATIONS
from deepwarp.data.columns.kinds import Categorical, Datetime, Numeric
from deepwarp.data.columns.roles import Exposure, Group
from deepwarp.data.dataset import Units
from deepwarp.data.scaling import Scaling
from deepwarp.data.spool import Spool
from deepwarp.models.lattice import MAX_QUICK_KNOTS, Lattice
from deepwarp.predictive import interpolation
from deepwarp.predictive.autoregressive import AutoregressiveOutput
from deepwarp.predictive.classes import OneVsRest
from deepwarp.predictive.distribution import PredictiveDistribution
from deepwarp.predictive.hurdles import Hurdle, MixtureOfExperts
from deepwarp.predictive.members import Leaf, leaves, loo_posterior, without_lattices
from deepwarp.predictive.ordinal import CumulativeLink
from deepwarp.predictive.posterior import Ensemble, Predictor
from deepwarp.predictive.remoteness import are_out_of_distribution
from deepwarp.predictive.warped import WarpedGP
from deepwarp.runtime.backend import in_threads

if TYPE_CHECKING:
    from deepwarp.predictive.gps import InterpolatingGP, SparseGP

# Inputs are clipped at this many standard deviations, so that their squares stay finite.
_FAR = 1e9
_BATCH_ROWS = 1024  # A classifier gives each thread this many rows at a time.
_MAX_UNCOMPILED_ROWS = 4096  # For more rows, compiling a deep GP's prediction pays.
_STEP = 1e-3  # A slope's step is this share of an input's spread, or of its size if that is less.


class _Classifying(Protocol):
    def classifier(self, *, many: bool) -> Callable[[Floats], Floats]: ...


class Fitted(NamedTuple):
    encoding: Encoding
    units: Units
    posterior: Ensemble
    representative_rows: Matrix  # These are training rows, as the encoding reads them.
    fingerprints: Indices  # These are hashes of the training rows.
    unnamed_width: int | None = None  # This counts the columns of a file without a header.
    event: EventColumn | None = None  # In a file of new rows too, it tells which are censored.
    sample: preprocessing.TrainingSample | None = (
        None  # A question is about it, unless rows are given.
    )

    @property
    def leaves(self) -> list[Leaf]:
        return list(leaves(self.posterior))

    @property
    def is_deep(self) -> bool:
        """Whether any GP that was trained on the ELBO has a weight."""
        return any(leaf.is_deep for leaf in self.leaves)

    @property
    def is_noise_free(self) -> bool:
        """Whether a run would give the same again."""
        return all(leaf.gp.is_noise_free for leaf in self.leaves)

    @property
    def features(self) -> list[Feature]:
        """The scaled inputs, after any warps that the user gave."""
        return warp_features(self.units.flows, features_of(self.encoding, self.units.x))

    @property
    def response_shape(self) -> tuple[int, ...]:
        """The shape of a drawn function's value at one row: by output, by class, or a number."""
        match self.posterior.members[0].posterior:
            case OneVsRest(gates):
                return (max(len(gates), 2),)
            case CumulativeLink(_, ranks):
                return ranks.shape
        return np.shape(self.units.y.scale)

    @property
    def lattice(self) -> Lattice | None:
        """That of a monotone model. All its members have the same knots."""
        return getattr(self.leaves[0].gp, "lattice", None)

    def for_summaries(self, values: Floats, max_knots: int = MAX_QUICK_KNOTS) -> "Fitted":
        """Leave out the projection onto monotone functions, if these rows need too many knots.

        It costs a lattice for each setting of the other inputs, and matters only where f is flat.
        """
        if self.lattice is None:
            return self
        is_quick = self.lattice.n_knots(self.encoding.transform(values)) <= max_knots
        return self if is_quick else self._replace(posterior=without_lattices(self.posterior))

    def direction(self, column: int) -> int:
        """Return 1 or -1 if the model is monotone along this column, and otherwise 0."""
        start, lattice = self.encoding.first_feature(self.encoding.names[column]), self.lattice
        return (
            dict(zip(lattice.columns, lattice.signs, strict=True)).get(start, 0) if lattice else 0
        )

    def first_deep_gp(self) -> "SparseGP":
        leaf = next(leaf for leaf in self.leaves if leaf.is_deep)
        return cast("SparseGP | InterpolatingGP", leaf.gp).sparse()

    def members(self, output_names: Sequence[object]) -> pd.DataFrame:
        inputs, rows = self.features, []
        for leaf in self.leaves:
            others = [
                Feature(f"predicted {output_names[k]}", -1, unit * self.units.y.scale[k])
                for part in leaf.within
                if isinstance(part, AutoregressiveOutput)
                for k, unit in zip(part.outputs, part.scaling.scale, strict=True)
            ]
            row = {} if leaf.output is None else {"output": output_names[leaf.output]}
            row |= leaf.gp.describe(inputs + others)
            if self.units.flows:
                row["inputs"] = f"as given, {row['inputs']}".removesuffix(", plain")
            if others:
                names = ", ".join(own.label.removeprefix("predicted ") for own in others)
                row["inputs"] = f"{row['inputs']}, and predicted {names}"
            if apart := self.modelled_apart(leaf):
                row["modelled_apart"] = " or ".join(apart)
            rows.append(
                row | {"left_out_score": leaf.member.loo_score, "weight": leaf.member.weight}
            )
        table = pd.DataFrame(rows).astype({"left_out_score": float})
        return table.fillna({"modelled_apart": ""})

    def modelled_apart(self, leaf: Leaf) -> list[str]:
        """Describe the targets that have a model of their own beside this one."""
        texts = []
        for part in leaf.within:
            if isinstance(part, Hurdle):
                ends = (self.units.point_masses or self.units.bounds or ())[leaf.output or 0]
                texts.append(f"exactly {ends[part.side > 0]:g}")
            elif isinstance(part, MixtureOfExperts):
                threshold = self.units.output(leaf.output or 0).y.undo(np.array(part.threshold))
                texts.append(f"{'more' if part.side > 0 else 'less'} than {threshold:.3g}")
        return texts

    def scaled(self, x: Floats) -> Floats:
        return warp_inputs(self.units.flows, np.clip(self.units.x.apply(x), -_FAR, _FAR))

    def loo_distribution(self) -> PredictiveDistribution:
        """Return the distribution of each training row, predicted without it."""
        predictor = loo_posterior(self.posterior).predictor(noise=True)
        moments = self.leaves[0].member.loo_moments
        assert moments is not None
        return self._in_units(predictor, np.arange(len(moments), dtype=float)[:, None])

    def distribution(
        self, rows: EncodedRows | Spool, *, noise: bool = True, verbose: bool | str = False
    ) -> PredictiveDistribution:
        """A spool holds each row's values, and then which of them are unseen."""
        packed = rows if isinstance(rows, Spool) else np.concatenate(rows, 1, dtype=np.float64)
        many = len(rows) > _MAX_UNCOMPILED_ROWS if isinstance(rows, Spool) else _are_many(rows)
        predictor = self.posterior.predictor(noise=noise, many=many)
        return self._in_units(partial(self._over_imputations, predictor, noise), packed, verbose)

    def probabilities(self, rows: EncodedRows) -> Floats:
        """Return them as (rows, classes)."""
        classifier = self._classifier(many=_are_many(rows))

        def piece(start: int) -> Floats:
            stacked, fills, _ = self.encoding.imputations(
                rows.take(slice(start, start + _BATCH_ROWS))
            )
            return classifier(stacked)[fills].mean(axis=1)

        whole = np.concatenate(list(in_threads(piece, range(0, len(rows.values), _BATCH_ROWS))))
        if np.isnan(whole).any():
            raise FloatingPointError(
                "The prediction overflowed. Check that the inputs are in the units of training."
            )
        return np.maximum(whole, 1e-15)  # No class is ever ruled out.

    def expectation(self, *, of_classes: bool) -> Callable[[Floats], Floats]:
        """Return a map from imputed features to each output's mean or each class's probability."""
        if of_classes:
            classifier = self._classifier(many=True)
            return lambda x: np.vstack(
                [*in_threads(classifier, np.array_split(x, 1 + len(x) // _BATCH_ROWS))]
            )
        predictor = self.posterior.predictor(noise=True, many=True)
        return lambda x: self._in_units(predictor, self.scaled(x)).mean().reshape(len(x), -1)

    def slopes(self, rows: EncodedRows) -> Floats:
        """Differentiate the mean along each column of numbers or dates, by central differences."""
        (values, unseen), encoding = rows, self.encoding
        slopes = np.zeros((*values.shape, *np.shape(self.units.y.scale)))
        starts = np.cumsum([0, *map(len, encoding.labels())])
        for j, column in enumerate(encoding.columns):
            if isinstance(column, Numeric | Datetime):
                size = _STEP * self.units.x.scale[starts[j]]
                # A date steps by _STEP days at most, and a number by that share of its value.
                relative = np.fmax(_STEP * np.abs(values[:, j]), 1e-4 * size)
                is_date = isinstance(column, Datetime)
                size = np.minimum(size, np.full(len(values), _STEP) if is_date else relative)
                step = np.outer(size, np.arange(len(encoding.names)) == j)
                up, down = (
                    self.distribution(EncodedRows(values + s, unseen)).mean() for s in (step, -step)
                )
                slopes[:, j] = ((up - down).T / (2 * size)).T
        return slopes

    def flags(self, rows: EncodedRows) -> NDArray[np.object_]:
        """Say for each row why its prediction is less sure, if it is."""
        encoding, flags = self.encoding, self.encoding.flags(rows)
        if encoding.gaps is None or not (plain := flags == "").any():
            return flags
        starts = np.cumsum([0, *map(len, encoding.labels())])
        pairs = zip(starts, encoding.columns, strict=False)
        quantities = [start for start, column in pairs if type(column) in (Numeric, Datetime)]
        sample = np.where(encoding.gaps.known, encoding.gaps.donors, np.nan)
        x, sample = encoding.transform(rows.values[plain]), encoding.gaps.transform(sample)
        x, sample = self.scaled(x)[:, quantities], self.scaled(sample)[:, quantities]
        remote = are_out_of_distribution(x, sample, self._kept_inputs()[:, quantities])
        flags[np.flatnonzero(plain)[remote]] = "far from the training rows"
        return flags

    def count_known(self, rows: EncodedRows, y: ArrayLike) -> tuple[int, int]:
        """Return how many of these rows are training rows, and of how many it can tell."""
        content = np.column_stack([rows.values[:, self.encoding.used], y])
        return preprocessing.count_known(self.fingerprints, content)

    def was_fitted_to(self, values: Floats) -> Mask:
        """Whether each row's inputs are among those that its exact GPs keep."""
        # Adding 0.0 turns -0.0 into 0.0, whose bytes differ.
        ours = {row.tobytes() for row in self._kept_inputs() + 0.0}
        asked = self.scaled(self.encoding.transform(values)) + 0.0
        return np.array([row.tobytes() in ours for row in asked], bool)

    def kept_values(self, names: Sequence[str]) -> Floats:
        """Return these columns with a role, at all training rows that its exact GPs keep."""
        return self.units.x.undo(self._kept_inputs())[
            :, list(map(self.encoding.first_feature, names))
        ]

    def _kept_inputs(self) -> Floats:
        """Return the scaled training rows that each output's exact GPs keep."""
        width, by_output = np.size(self.units.x.scale), dict[int | None, Floats]()
        for leaf in self.leaves:
            gates = (
                part.gate for part in leaf.within if isinstance(part, Hurdle | MixtureOfExperts)
            )
            # The outermost gate has seen every row.
            gp = next((gate.members[0].posterior for gate in gates), leaf.gp)
            if isinstance(gp, WarpedGP):
                by_output.setdefault(leaf.output, gp.model.x[:, :width])
        return np.vstack([np.zeros((0, width)), *by_output.values()])

    def _in_units(
        self, predictor: Predictor, x: Floats | Spool, verbose: bool | str = False
    ) -> PredictiveDistribution:
        units = self.units
        return PredictiveDistribution(
            predictor, x, units.y, units.bound_array, units.point_mass_array, verbose=verbose
        )

    def _classifier(self, *, many: bool) -> Callable[[Floats], Floats]:
        members = (cast(_Classifying, member.posterior) for member in self.posterior.members)
        each, weights = [member.classifier(many=many) for member in members], self.posterior.weights
        return lambda x: np.average([member(self.scaled(x)) for member in each], 0, weights)

    def _over_imputations(self, predictor: Predictor, noise: bool, packed: Floats) -> Marginals:
        values, unseen = packed[:, : (width := packed.shape[1] // 2)], packed[:, width:]
        stacked, fills, smoothing = self.encoding.imputations(EncodedRows(values, unseen != 0))
        x = self.scaled(stacked)
        if fills.shape[1] == 1:
            return predictor(x)
        if interpolation.pays(self.posterior):
            is_number = np.array([not (own.role or own.n_levels) for own in self.features])
            marginals = interpolation.marginals(self.posterior, x, fills, is_number, noise=noise)
        else:
            marginals = predictor(x)
        return marginals.pool_rows(fills, smoothing, len(x))


def features_of(encoding: Encoding, scaling: Scaling) -> list[Feature]:
    """Describe each scaled input. The indicators of a category have no unit, and form one group."""
    features = list[Feature]()
    for name, column, labels in zip(
        encoding.names, encoding.columns, encoding.labels(), strict=True
    ):
        start, n_grouped = len(features), 0
        if isinstance(column, Group | Exposure):
            role: Role = "group" if isinstance(column, Group) else "exposure"
            features.append(Feature(name, start, role=role))
            continue
        if isinstance(column, Categorical):
            n_grouped = len(labels) if column.has_number else column.n_indicators
        features += [Feature(name, start)] * n_grouped
        others = enumerate(labels[n_grouped:], len(features))
        features += [Feature(label, j, float(scaling.scale[j])) for j, label in others]
    axes: dict[str | None, Axis] = {encoding.time: "time"}
    axes |= dict(zip(encoding.coordinates, ("east", "north"), strict=False))
    for name, labels in zip(encoding.names, encoding.labels(), strict=True):
        for k in range(len(labels) if name in axes else 0):
            j = encoding.first_feature(name) + k
            features[j] = features[j]._replace(axis="cycle" if k else axes[name])
    # The imputer appends an indicator for each column that often has missing values.
    marked = range(0) if encoding.gaps is None else encoding.gaps.owners[len(features) :]
    names = enumerate((encoding.names[column] for column in marked), len(features))
    return features + [Feature(f"{name} is missing", j) for j, name in names]


def _are_many(rows: EncodedRows) -> bool:
    """A row with a missing value is predicted once for each imputation."""
    n_incomplete = int(np.isnan(rows.values).any(axis=1).sum())
    return len(rows.values) + (N_IMPUTATIONS - 1) * n_incomplete > _MAX_UNCOMPILED_ROWS
