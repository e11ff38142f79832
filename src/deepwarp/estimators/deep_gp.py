"""The one way from a table to a fitted deep GP, for numbers and for classes."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Self, TypeAlias, cast

import numpy as np
import pandas as pd

from deepwarp.data.observations import Observations
from deepwarp.data.preprocessing import Preprocessor, row_hashes
from deepwarp.data.streams import Chunk, Stream, array_stream, locate_errors
from deepwarp.estimators.base import file_stream, is_path, validate_inputs
from deepwarp.estimators.supervised import Supervised, fitted_of, output_names
from deepwarp.inference import plan
from deepwarp.inference.base import Job, Result
from deepwarp.inference.diagnostics import warn_of_unused_rows
from deepwarp.inference.efforts import Task
from deepwarp.inference.preparation import Earlier, Preparation, prepared
from deepwarp.persistence.checkpoints import predates
from deepwarp.persistence.codec import checksum
from deepwarp.predictive.fitted import Fitted

if TYPE_CHECKING:
    from deepwarp.core.flows.base import Flow
    from deepwarp.core.kernels import Kernel
    from deepwarp.models.dsvi.model import DeepGP
    from deepwarp.predictive.gps import GP

FlowSpec: TypeAlias = "str | Flow | None"
KernelSpec: TypeAlias = "str | Kernel"
InputWarp = str | Mapping[str, str | None] | Mapping[int, str | None] | None


class DeepGPEstimator(Supervised):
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

    def _task(self, sample: Observations) -> tuple[Task, Mapping[str, object]]:
        """What is to be learned, and under which of the regressor's arguments."""
        raise NotImplementedError

    def _earlier(self) -> Earlier | None:
        return None

    def _finish(self, job: Job, result: Result) -> None:
        """Set the attributes that are its own."""

    def _fit(self, whole: Chunk) -> Self:
        def fit(draft: Self) -> None:
            draft._context()  # whose mistakes are found before a long file is read
            known = (earlier := draft._earlier()) and earlier.fitted.encoding
            stream = file_stream(draft, whole, known) if is_path(whole.x) else array_stream(whole)
            draft._prepare(stream)()

        return self._fit_atomically(fit)

    def _prepare(self, stream: Stream) -> Callable[[], None]:
        (context, digest), earlier = self._context(), self._earlier()
        # The deep GPs in such a checkpoint have seen neither the levels' numbers nor any pile.
        old = predates(self.get_params()["checkpoint"], "levels")
        with locate_errors(stream.sample.place):
            like = earlier and earlier.fitted.encoding
            intake = self._preprocess(stream, digest, like, numbered=not old)
            if earlier is not None:
                self._require_earlier_rows(earlier.fitted, stream, intake)
            task, arguments = self._task(intake.sample)
            task = task._replace(shares_layers=context.has_checkpoint("member-0"))
            n_rows = None if stream.rest is None else stream.n_rows
            preparation = prepared(
                arguments,
                task,
                intake.encoding,
                intake.sample,
                n_rows,
                earlier,
                finds_piles=not old,
            )
        outline, _, layout, _, _, table, start = preparation
        rest = stream.rest and self._rest(stream.rest(), intake, preparation)
        shared = rest is not None and context.n_workers(outline.deep().n_members) > 1
        dataset = preparation.dataset(rest, stream.n_rows, shared=shared)
        if digest is not None and earlier is not None and start is not None:
            models = [cast("GP", leaf.gp).model for leaf in earlier.fitted.leaves]
            digest.parts["the model that it goes on from"] = checksum(models)
        job = Job(
            dataset, outline, layout, table, start, context, self._agree_on_seed(context, digest)
        )
        return partial(self._train, job, intake, stream)

    def _require_earlier_rows(self, earlier: Fitted, stream: Stream, intake: Preprocessor) -> None:
        """A fit learns from the rows that it is given, so the earlier ones would be forgotten."""
        y, encoding, counts = intake.sample.y, earlier.encoding, intake.sample.weights > 0
        same = {*encoding.names} == {*intake.encoding.names}
        if not same or earlier.units.n_outputs != y.shape[1] or not len(earlier.fingerprints):
            return
        x = encoding.read(validate_inputs(self, stream.sample.x, encoding)).values[counts][
            :, encoding.used
        ]
        found = np.isin(earlier.fingerprints, row_hashes(np.column_stack([x, y[counts]]))).mean()
        if y.shape[1] > 1:  # Gaps in the outputs may have been filled since.
            found = max(
                found, np.isin(row_hashes(earlier.runs[:, encoding.used]), row_hashes(x)).mean()
            )
        sampled = 1 if stream.rest is None else len(y) / stream.n_rows
        # Some rows may have been corrected or dropped on purpose.
        if found < sampled / 2:
            raise ValueError(
                "warm_start needs the earlier rows as well as the new ones, and most of them are "
                "missing or changed, so the model would forget them. Give all rows together, or "
                "leave warm_start out to fit afresh."
            )

    def _rest(
        self, parts: Iterator[Chunk], intake: Preprocessor, preparation: Preparation
    ) -> Iterator[Observations]:
        for part in parts:
            with locate_errors(part.place):
                targets = self._targets(part, len(part.y), first=False)
                values = intake.encoding.read(validate_inputs(self, part.x, intake.encoding)).values
                rows = preparation.admitted(intake.more(values, targets))
            yield rows

    def _train(self, job: Job, intake: Preprocessor, stream: Stream) -> None:
        result = plan.fit(job)
        dataset, training = result.dataset, result.training
        self._set_model(intake, dataset.units, result.posterior, stream)
        self.lower_bound_ = float(training.bound - dataset.log_jacobian)
        self.training_curve_ = training.curve - dataset.log_jacobian
        self.n_iter_ = len(training.curve)
        self._finish(job, result)
        warn_of_unused_rows(job)
