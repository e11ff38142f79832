"""The path from a table to a fitted deep GP, which the regressor and the classifier share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Self, TypeAlias, cast

import numpy as np
import pandas as pd

from deepwarp.arguments import is_auto
from deepwarp.arrays import Floats, Frame
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.roles import Roles
from deepwarp.data.files.tables import Table
from deepwarp.data.observations import Observations
from deepwarp.data.preprocessing import Preprocessor, row_hashes
from deepwarp.data.streams import Chunk, Stream, array_stream, locate_errors
from deepwarp.data.validation import as_table
from deepwarp.estimators.base import file_stream
from deepwarp.estimators.roles import found_groups, given_roles, id_candidates, time_and_place
from deepwarp.estimators.saving import plain_roles
from deepwarp.estimators.supervised import Supervised
from deepwarp.estimators.trained import fitted_of, is_path, output_names, validate_inputs
from deepwarp.inference import plan
from deepwarp.inference.base import FitResult, Job
from deepwarp.inference.defaults import Task
from deepwarp.inference.diagnostics import warn_of_contradiction, warn_of_unused_rows
from deepwarp.inference.preparation import Preparation, WarmStart, prepare
from deepwarp.persistence.checkpoints import predates
from deepwarp.persistence.codec import checksum
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.variances import variance_components

if TYPE_CHECKING:
    from deepwarp.core.flows.base import Flow
    from deepwarp.core.kernels import Kernel
    from deepwarp.models.dsvi.model import DeepGP
    from deepwarp.predictive.gps import GP

FlowSpec: TypeAlias = "str | Flow | None"
KernelSpec: TypeAlias = "str | Kernel"
InputWarp = str | Mapping[str, str | float | None] | Mapping[int, str | float | None] | None
Column = str | int
Groups = Column | Sequence[Column] | None
Coordinates = Sequence[Column] | None
Monotone = Mapping[str, str | int] | Mapping[int, str | int] | None


class DeepGPEstimator(Supervised):
    groups: Groups

    @property
    def model_(self) -> "DeepGP":
        if not (fitted := fitted_of(self)).is_deep:
            raise AttributeError(
                "This model has no model_, since it consists of exact GPs alone. members_ lists "
                "them. To fit a deep GP, give n_members=1."
            )
        return fitted.first_deep_gp().model

    @property
    def members_(self) -> pd.DataFrame:
        fitted = fitted_of(self)
        names = output_names(self, fitted.units.n_outputs)
        return fitted.members(getattr(self, "classes_", names))

    @property
    def variance_components_(self) -> pd.DataFrame:
        if not (fitted := fitted_of(self)).encoding.roles.groups:
            raise AttributeError("This model has no variance_components_, since it has no groups.")
        names = getattr(self, "classes_", output_names(self, fitted.units.n_outputs))
        return variance_components(fitted, list(names))

    def _task(self, sample: Observations, y: Frame) -> tuple[Task, Mapping[str, object]]:
        """Return what is to be learned, and the arguments in the regressor's terms."""
        raise NotImplementedError

    def _roles(
        self, table: Table | Floats, targets: Observations, stream: Stream
    ) -> tuple[Table | Floats, Roles]:
        arguments = self.get_params(deep=False)
        named = table if isinstance(table, Table) else as_table(pd.DataFrame(table), "X", ())
        roles = given_roles(named, arguments)
        if stream.groups is not None:
            roles = roles._replace(groups=stream.groups)
        elif isinstance(table, Table) and is_auto(self.groups):
            candidates = id_candidates(table.columns, arguments)
            roles = roles._replace(groups=found_groups(table, candidates, targets.y[:, 0]))
        return (table if roles == Roles() else named), roles

    def _earlier(self) -> WarmStart | None:
        return None

    def _finish(self, job: Job, result: FitResult) -> None:
        """Set the fitted attributes that belong to the subclass."""

    def _fit(self, data: Chunk) -> Self:
        def fit(draft: Self) -> None:
            draft._context()  # Bad arguments are found before a long file is read.
            earlier = draft._earlier()
            encoding = None if earlier is None else earlier.fitted.encoding
            stream = file_stream(draft, data, encoding) if is_path(data.x) else array_stream(data)
            train = draft._prepare(stream)
            train()

        return self._fit_atomically(fit)

    def _prepare(self, stream: Stream) -> Callable[[], None]:
        (context, checksums), earlier = self._context(), self._earlier()
        # The deep GPs of an old checkpoint were trained without level indices and point masses.
        is_legacy = checksums is not None and predates(self.get_params()["checkpoint"], "levels")
        with locate_errors(stream.sample.locate):
            like = None if earlier is None else earlier.fitted.encoding
            preprocessor = self._preprocess(stream, checksums, like, numbered=not is_legacy)
            preprocessor.encoding = self._with_axes(preprocessor, stream.n_rows)
            if earlier is not None:
                self._require_earlier_rows(earlier.fitted, stream, preprocessor)
            task, arguments = self._task(preprocessor.sample, stream.sample.y)
            task = task._replace(has_deep_checkpoint=context.has_checkpoint("member-0"))
            n_rows = None if stream.rest is None else stream.n_rows
            preparation = prepare(
                arguments,
                task,
                preprocessor.encoding,
                preprocessor.sample,
                n_rows,
                earlier,
                splits_targets=not is_legacy,
                is_censored=preprocessor.is_censored,
            )
        configuration, start = preparation.configuration, preparation.start
        rest = None if stream.rest is None else self._rest(stream.rest(), preprocessor, preparation)
        shared = rest is not None and context.n_workers(configuration.deep().n_members) > 1
        dataset = preparation.dataset(rest, stream.n_rows, shared=shared)
        if checksums is not None and earlier is not None and start is not None:
            models = [cast("GP", leaf.gp).model for leaf in earlier.fitted.leaves]
            checksums.parts["the model that it goes on from"] = checksum(models)
        seed = self._agree_on_seed(context, checksums)
        layout, all_inputs = preparation.layout, preparation.all_inputs
        job = Job(dataset, configuration, layout, all_inputs, start, context, seed)
        return partial(self._train, job, preprocessor, stream)

    def _with_axes(self, preprocessor: Preprocessor, n_rows: int) -> Encoding:
        encoding, arguments = preprocessor.encoding, self.get_params(deep=False)
        columns = dict(zip(encoding.names, encoding.columns, strict=True))
        cells = pd.DataFrame(preprocessor.values, columns=list(encoding.names), copy=False)
        time, place = time_and_place(columns, cells, arguments, max(n_rows, len(cells)))
        return encoding._replace(time=time, coordinates=place)

    def _require_earlier_rows(
        self, earlier: Fitted, stream: Stream, preprocessor: Preprocessor
    ) -> None:
        """Refuse a warm start without the earlier rows, since the fit would forget them."""
        sample, encoding = preprocessor.sample, earlier.encoding
        y, weighted = sample.y, sample.weights > 0
        same = {*encoding.names} == {*preprocessor.encoding.names}
        if not same or earlier.units.n_outputs != y.shape[1] or not len(earlier.fingerprints):
            return
        values = encoding.read(validate_inputs(self, stream.sample.x, encoding)).values
        x = values[weighted][:, encoding.used]
        found = np.isin(earlier.fingerprints, row_hashes(np.column_stack([x, y[weighted]]))).mean()
        if y.shape[1] > 1:  # Missing outputs may have been filled in since.
            earlier_inputs = row_hashes(earlier.representative_rows[:, encoding.used])
            found = max(found, np.isin(earlier_inputs, row_hashes(x)).mean())
        sampled = 1 if stream.rest is None else len(y) / stream.n_rows
        # Some rows may have been corrected or dropped on purpose.
        if found < sampled / 2:
            raise ValueError(
                "warm_start needs the earlier rows as well as the new ones, and most of them are "
                "missing or changed, so the model would forget them. Give all rows together, or "
                "leave warm_start out to fit afresh."
            )

    def _rest(
        self, chunks: Iterator[Chunk], preprocessor: Preprocessor, preparation: Preparation
    ) -> Iterator[Observations]:
        for chunk in chunks:
            with locate_errors(chunk.locate):
                targets = self._targets(chunk, len(chunk.y), first=False)
                table = validate_inputs(self, chunk.x, preprocessor.encoding)
                values = preprocessor.encoding.read(table).values
                rows = preparation.filter_chunk(preprocessor.add_chunk(values, targets))
            yield rows

    def _train(self, job: Job, preprocessor: Preprocessor, stream: Stream) -> None:
        result = plan.fit(job)
        dataset, training = result.dataset, result.training
        self._set_model(preprocessor, dataset.units, result.posterior, stream)
        self.lower_bound_ = float(training.bound - dataset.log_jacobian)
        self.training_curve_ = training.curve - dataset.log_jacobian
        self.n_iter_ = len(training.curve)
        groups = list(preprocessor.encoding.roles.groups)
        given = self.get_params(deep=False)
        roles = {name: given[name] for name in ("exposure", "monotone") if name in given}
        roles["groups"] = groups[0] if len(groups) == 1 else groups or None
        roles["time"] = preprocessor.encoding.time
        roles["coordinates"] = preprocessor.encoding.coordinates or None
        self._finish(job, result._replace(settings=result.settings | plain_roles(roles)))
        warn_of_contradiction(self._model.leaves)
        warn_of_unused_rows(job)
